"""Warns when a number that is bound to a timestamp or a date seems to be in the wrong unit."""

import numbers
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastcass._cql.foreign import elements_of, is_null, plain
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.serializers import fields_of
from fastcass._cql.types import CqlType

_UNITS = {"timestamp": ("milliseconds", "ms"), "date": ("days", "D")}
# (low, high, unit): a number from low up to high is far more likely to be meant in that unit. For a
# timestamp, each range is about the years 1975 to 2100 in that unit.
_LOOKALIKES = {
    "timestamp": [
        (1e8, 4.1e9, "seconds"),
        (2.6e14, 4.1e15, "microseconds"),  # Just below is the year 9999, a common "never".
        (1e17, 4.1e18, "nanoseconds"),
    ],
    "date": [(1e7, 1e8, "YYYYMMDD"), (1e8, 2**31 - 1, "seconds")],
}


def warn_of_other_units(marker: ColumnSpec, values: Iterable[Any], argument: str) -> None:
    """Warn about the first suspicious number in `values`, which must be valid for the marker."""
    for value in values if _holds_times(marker.type) else ():
        for kind, number in _numbers(marker.type, value):
            for low, high, lookalike in _LOOKALIKES[kind]:
                if low <= number < high:
                    unit, code = _UNITS[kind]
                    warnings.warn(
                        f"The number {number} for {marker.name!r} in {argument}= looks like "
                        f"{lookalike}, but a {kind} counts {unit} since 1970, so it was taken as "
                        f"{np.array(int(number), f'M8[{code}]')}. Pass a datetime or a "
                        "numpy.datetime64, which needs no unit.",
                        stacklevel=1,
                    )
                    return


def _holds_times(cql_type: CqlType) -> bool:
    return any(map(cql_type.holds, _UNITS))


def _numbers(cql_type: CqlType, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the kind and the value of each time that was given as a bare number."""
    kind, members = cql_type.kind, cql_type.members
    if kind in _UNITS:
        if isinstance(number := plain(value), numbers.Number):
            yield kind, number
    elif kind in ("tuple", "udt") and not is_null(value):
        for member, field in zip(members, fields_of(cql_type, value), strict=False):
            yield from _numbers(member, field)
    elif kind in ("list", "set", "vector") and _holds_times(cql_type) and not is_null(value):
        for element in elements_of(value):
            yield from _numbers(members[0], element)
