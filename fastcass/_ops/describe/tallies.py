"""Running figures of one column's cells. A container hands its members to tallies of their own."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcass._cql.cells import member_cells
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._cql.values import value_decoder
from fastcass._decode.forms import BIG_NUMBERS, form_of
from fastcass._decode.outputs import storage_dtype
from fastcass._ops.describe.summary import Lengths, Summary

_MAX_VALUES, _MAX_KEYS, _MAX_VALUES_OF_KEY = 10_000, 1000, 100
_MAX_COUNTED_BYTES = 256  # A longer value is no category.
_STRINGS = ("text", "ascii", "blob")
_UNCOUNTED = ("float", "double", "decimal", "duration", "timestamp", "time", "custom")

Cells = Sequence[bytes | None]


class Moments:
    """The extremes, mean and deviation of numbers that come in batches. NaN is left out."""

    def __init__(self) -> None:
        self.minimum: Any = None
        self.maximum: Any = None
        self._count, self._mean, self._squares = 0, 0.0, 0.0

    def add(self, numbers: NDArray[Any]) -> None:
        numbers = numbers[numbers == numbers]
        if not numbers.size:
            return
        low, high = numbers.min(), numbers.max()
        self.minimum = low if self.minimum is None else min(self.minimum, low)
        self.maximum = high if self.maximum is None else max(self.maximum, high)
        reals = numbers.astype(np.float64) if numbers.dtype.kind not in "mM" else np.zeros(0)
        if (reals := reals[np.isfinite(reals)]).size:  # Chan's rule for joining two variances.
            mean, total = float(reals.mean()), self._count + reals.size
            shift = mean - self._mean
            self._squares += float(reals.var()) * reals.size
            self._squares += shift * shift * self._count * reals.size / total
            self._count, self._mean = total, self._mean + shift * reals.size / total

    def figures(self) -> dict[str, Any]:
        found = {"minimum": _plain(self.minimum), "maximum": _plain(self.maximum)}
        if not self._count:
            return found
        return found | {"mean": self._mean, "deviation": math.sqrt(self._squares / self._count)}


class Tally:
    """`stored` is the dtype of the arrays in a blob, if that is known."""

    def __init__(
        self, cql_type: CqlType, stored: str | None = None, max_values: int = _MAX_VALUES
    ) -> None:
        self._type, self._stored, self._max_values = cql_type, stored, max_values
        self._rows = self._values = 0
        self._numbers, self._lengths = Moments(), Moments()
        self._counts: Counter[bytes] = Counter()
        self._is_complete = True
        self._members = [] if cql_type.kind == "map" else [*map(Tally, cql_type.members)]
        self._by_key: dict[bytes | None, Tally] = {}

    def add(self, cells: Cells) -> None:
        """Raises `ValueError` or `MalformedReplyError` for a cell that is not of its type."""
        kind = self._type.kind
        values = [cell for cell in cells if cell or (kind in _STRINGS and cell is not None)]
        self._rows, self._values = self._rows + len(cells), self._values + len(values)
        if self._stored:
            numbers = _stored_numbers(b"".join(values), self._stored)
            self._numbers.add(numbers)
            self._add_lengths(
                [len(cell) // storage_dtype(self._stored).itemsize for cell in values]
            )
        elif kind == "vector" and self._type.members[0].fixed_width:
            self._members[0]._add_numbers([b"".join(values)])
        elif self._type.members:
            self._add_members([member_cells(self._type, cell) for cell in values])
        else:
            self._add_numbers(values)
            self._add_lengths([*map(len, values)] if kind in _STRINGS else [])
            self._count(values if kind not in _UNCOUNTED else [])

    def summary(self, rows: int | None = None) -> Summary:
        """`rows` is for a member, which has seen only the rows that have it."""
        kind, rows = self._type.kind, self._rows if rows is None else rows
        holder = self._members[0] if kind in ("list", "set", "vector") else self
        figures: dict[str, Any] = holder._numbers.figures() | {"is_complete": holder._is_complete}
        figures["counts"] = _decoded(holder._type, holder._counts.most_common(holder._max_values))
        if kind == "map":
            figures |= self._figures_of_map(rows)
        elif kind in ("udt", "tuple"):
            names = self._type.field_names or range(len(self._members))
            each = (member.summary(rows) for member in self._members)
            figures["fields"] = dict(zip(names, each, strict=True))
        if lengths := self._lengths.figures() if self._lengths.minimum is not None else None:
            figures["lengths"] = Lengths(lengths["minimum"], lengths["mean"], lengths["maximum"])
        return Summary(str(self._type), rows, rows - self._values, **figures)

    def _figures_of_map(self, rows: int) -> dict[str, Any]:
        found = sorted(self._by_key.items(), key=lambda item: (-item[1]._values, item[0]))
        fields = _decoded(self._type.members[0], [(k, each.summary(rows)) for k, each in found])
        numeric = [each for each in fields.values() if each.minimum is not None]
        if not numeric:
            return {"fields": fields}
        return {
            "fields": fields,
            "minimum": min(each.minimum for each in numeric),
            "maximum": max(each.maximum for each in numeric),
            "mean": [math.nan if each.mean is None else each.mean for each in fields.values()],
            "deviation": [
                math.nan if e.deviation is None else e.deviation for e in fields.values()
            ],
        }

    def _add_members(self, containers: list[list[bytes | None]]) -> None:
        step = len(self._type.members)
        if self._type.kind not in ("udt", "tuple"):
            self._add_lengths([len(cells) // step for cells in containers])
        flat = [cell for cells in containers for cell in cells]
        for place, member in enumerate(self._members):
            member.add(flat[place::step])
        if self._type.kind == "map":
            self._add_entries(flat)

    def _add_entries(self, flat: Cells) -> None:
        by_key = defaultdict[bytes | None, list[bytes | None]](list)
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            by_key[key].append(value)
        for key, values in sorted(by_key.items(), key=lambda item: -len(item[1])):
            if key not in self._by_key and len(self._by_key) < _MAX_KEYS:
                self._by_key[key] = Tally(self._type.members[1], None, _MAX_VALUES_OF_KEY)
            if key in self._by_key:
                self._by_key[key].add(values)
            else:
                self._is_complete = False

    def _add_numbers(self, values: Sequence[bytes]) -> None:
        kind = self._type.kind
        if kind in BIG_NUMBERS:
            self._numbers.add(np.array([*map(_real, map(value_decoder(self._type), values))]))
        elif (form := form_of(ColumnSpec("", self._type), None)) and form.shape == ():
            wire_type = np.dtype("uint32" if kind == "date" else form.source).newbyteorder(">")
            numbers = np.frombuffer(b"".join(values), "uint8" if kind == "boolean" else wire_type)
            numbers = numbers.astype(np.int64) - (1 << 31) if kind == "date" else numbers
            self._numbers.add(numbers.astype(form.dtype))

    def _add_lengths(self, lengths: list[int]) -> None:
        self._lengths.add(np.array(lengths, np.int64))

    def _count(self, values: Sequence[bytes]) -> None:
        short = [cell for cell in values if len(cell) <= _MAX_COUNTED_BYTES]
        self._counts.update(short)
        self._is_complete &= len(short) == len(values) and len(self._counts) <= self._max_values
        if len(self._counts) > 4 * self._max_values:
            self._counts = Counter(dict(self._counts.most_common(2 * self._max_values)))


def _stored_numbers(data: bytes, dtype: str) -> NDArray[Any]:
    numbers = np.frombuffer(data, storage_dtype(dtype))
    return (numbers.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else numbers


def _real(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _plain(number: Any) -> Any:
    """Times stay NumPy's, since Python's hold fewer years."""
    return number.item() if number is not None and number.dtype.kind not in "mM" else number


def _decoded(cql_type: CqlType, pairs: Sequence[tuple[bytes | None, Any]]) -> dict[Any, Any]:
    """Key the pairs by Python values. One that has none, or none with a hash, is left out."""
    decode, found = value_decoder(cql_type), {}
    for cell, figure in pairs:
        with suppress(TypeError, ValueError):
            value = decode(cell)
            found[value.date() if cql_type.kind == "date" else value] = figure
    return found
