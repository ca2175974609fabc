"""Encodes the values of parameters and keys, and decodes single cells."""

import datetime
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastcass._cql.cells import count_values
from fastcass._cql.codecs import codec_of
from fastcass._cql.foreign import elements_of, is_frame, is_null, plain
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.serializers import serializer
from fastcass._cql.types import CqlType
from fastcass._cql.units import warn_of_other_units
from fastcass._cql.wire import CELL_LIMIT, MAX_CELL_BYTES, PROTOCOL_VERSION, MalformedReplyError
from fastcass.errors import ConfigError, DataError

_MAX_VALUES = MAX_CELL_BYTES // 8  # Each decoded value takes at least an 8-byte pointer.

_IN_ADVICE = "The values for `IN ?` are one of them, as in params=[values]."
_short = reprlib.Repr()
_short.maxstring = _short.maxother = _short.maxlong = 100


def checked_params(params: object) -> tuple[Any, ...]:
    """Return a table's `params` in a form that pickles, and can be encoded more than once."""
    is_whole = isinstance(params, str | bytes | Mapping) or is_frame(params)
    if is_whole or not isinstance(params, Iterable):
        raise ConfigError(
            f"params is a {type(params).__name__}: give a list with one value for each ?, "
            "even if there is only one."
        )
    return tuple(map(plain, elements_of(params)))


def encode_params(markers: Sequence[ColumnSpec], params: Sequence[object]) -> tuple[bytes, ...]:
    if len(markers) != len(params):
        advice = f" {_IN_ADVICE}" if any(map(_is_in_list, markers)) else ""
        raise ConfigError(
            f"`where` has {len(markers)} ? marker(s), but `params` has {len(params)} value(s). "
            f"Give one value for each marker.{advice}"
        )
    return tuple(encode_value(*pair, "params") for pair in zip(markers, params, strict=True))


def decode_value(cql_type: CqlType, data: bytes | None) -> Any:
    return value_decoder(cql_type)(data)


def value_decoder(cql_type: CqlType) -> Callable[[bytes | None], Any]:
    """Return a function that decodes a cell as the driver does. It raises only `DataError`."""
    return partial(_decode, cql_type, codec_of(cql_type))


def _decode(cql_type: CqlType, codec: Any, data: bytes | None) -> Any:
    if data is None:
        return None
    try:
        if cql_type.members and count_values(cql_type, memoryview(data)) > _MAX_VALUES:
            raise ValueError(f"its Python values would be over {CELL_LIMIT}")
        return codec.from_binary(data, PROTOCOL_VERSION)
    except MalformedReplyError:
        reason = "a length or a count does not fit the cell"
    except Exception as error:  # The codecs raise whatever Python's own types do.
        reason = str(error)[:200] or type(error).__name__
    raise DataError(f"{len(data)} bytes give no Python value of {cql_type}: {reason}.")


def encode_value(marker: ColumnSpec, param: object, argument: str) -> bytes:
    return encode_values(marker, [plain(param)], argument)[0]


def encode_values(marker: ColumnSpec, values: Iterable[object], argument: str) -> list[bytes]:
    """Encode values that are compared with a column. `argument` is where the user gave them."""
    serialize, cells = serializer(marker.type, exact=False), []
    for value in (values := elements_of(values)):
        try:
            cells.append(serialize(value))
        except Exception as error:  # A serializer raises whatever the value's own methods do.
            reason = "CQL cannot compare with null" if is_null(value) else error
            raise ConfigError(
                f"The value {_short.repr(value)} for {marker.name!r} is not a valid {marker.type} "
                f"({reason}). {_remedy(marker, value, argument)}"
            ) from None
    warn_of_other_units(marker, values, argument)
    return cells


def _is_in_list(marker: ColumnSpec) -> bool:
    return marker.type.kind == "list" and marker.name.lower().startswith("in(")


def _remedy(marker: ColumnSpec, value: Any, argument: str) -> str:
    """Return the sentence of advice for a value that could not be encoded."""
    column_type = marker.type
    if _is_in_list(marker):
        try:
            elements = elements_of(value)
        except TypeError:
            return f"Give params= one value for each marker. {_IN_ADVICE}"
        if any(map(is_null, elements)):
            return "CQL cannot compare with null: leave the nulls out, as with dropna()."
        column_type, value = column_type.members[0], plain(next(iter(elements), None))
    if column_type.kind == "blob" and isinstance(value, datetime.date | np.datetime64):
        return (
            "fastcass.write stores a time as a blob unless its unit is milliseconds or days. To "
            "filter by it, write it to a new table as datetime64[ms], which becomes a timestamp: "
            "use array.astype('datetime64[ms]'), or series.dt.as_unit('ms') in pandas, or types=."
        )
    if column_type.kind == "blob" and isinstance(value, int | datetime.timedelta | np.timedelta64):
        return (
            f"Pass bytes in {argument}=. If fastcass.write stored a uint64 or a timedelta64 there, "
            "write it to a new table as int64, which becomes a bigint."
        )
    return f"Pass a value of the column's type in {argument}=."
