"""Reads an Arrow column for writing, with nothing lost. Import it only once pyarrow is loaded.

Numbers and times become NumPy arrays, and other types Python values. Arrow's own `to_pylist` uses
Python's dates and times, which hold fewer years and digits than Cassandra's. Here a time is
NumPy's, a struct is a dict, and a map is a `Map`, whose keys need not be hashable.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cassandra import util
from pyarrow import types

from fastcass._ops.write.series import Numbers, Series, UnfitError, Values

_EARLIEST_MILLISECOND = -(2**63)


class Map:
    """The entries of a map. It is not a list, so that it is never mistaken for an array."""

    def __init__(self, entries: list[tuple[Any, Any]]) -> None:
        self._entries = entries

    def items(self) -> list[tuple[Any, Any]]:
        return self._entries

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: {value!r}" for key, value in self._entries) + "}"


def arrow_series(column: Any) -> Series:
    """Return an Arrow array or chunked array as a `Series`."""
    kind = column.type
    if types.is_dictionary(kind):
        return arrow_series(column.cast(kind.value_type))
    if types.is_time(kind):  # Python's times have no nanoseconds.
        elapsed = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        return arrow_series(elapsed)._replace(cql_type="time")
    shape, is_tensor = [], isinstance(kind, pa.FixedShapeTensorType)
    if is_tensor and list(kind.permutation or ()) != sorted(kind.permutation or ()):
        raise UnfitError("its tensors have permuted axes. Give them as a NumPy array")
    leaf = kind.storage_type if is_tensor else kind
    if is_ragged := types.is_list(leaf) or types.is_large_list(leaf):
        leaf = leaf.value_type
    while types.is_fixed_size_list(leaf):
        shape.append(leaf.list_size)
        leaf = leaf.value_type
    depth, item = is_ragged + len(shape), tuple(kind.shape if is_tensor else shape)
    is_number = types.is_boolean(leaf) or types.is_integer(leaf) or types.is_floating(leaf)
    is_time = types.is_timestamp(leaf) or types.is_date(leaf) or types.is_duration(leaf)
    if not (is_number or is_time):
        return _object_series(column)

    def take(start: int, stop: int) -> Values:
        rows = column.slice(start, stop - start)
        rows = rows.combine_chunks() if isinstance(rows, pa.ChunkedArray) else rows
        rows = rows.storage if is_tensor else rows
        valid = rows.is_valid().to_numpy(zero_copy_only=False) if rows.null_count else None
        rows = rows.drop_null()
        lengths = rows.value_lengths().to_numpy().astype(np.int64) if is_ragged else None
        count = len(rows) if lengths is None else int(lengths.sum())
        for level in range(1, depth + 1):
            rows = rows.flatten()
            if rows.null_count and not (level == depth and is_time):
                return values_of(column.slice(start, stop - start))
        values = rows.to_numpy(zero_copy_only=False).reshape(count, *item)
        # NumPy's NaT has the same bits as the earliest time, which would be taken for a null.
        if depth and is_time and np.isnat(values).sum() > rows.null_count:
            return values_of(column.slice(start, stop - start))
        return Numbers(values, values.dtype.name, lengths, valid)

    sizes = max(leaf.bit_width // 8, 1) * math.prod(item)
    if is_ragged:
        sizes = sizes * np.asarray(pc.list_value_length(column).fill_null(0), np.int64)
    return Series(len(column), take, sizes)


def _object_series(column: Any) -> Series:
    name = str(column.type).removeprefix("large_")
    cql_type = {"string": "text", "binary": "blob"}.get(name.removesuffix("_view"))
    sizes = column.nbytes // max(len(column), 1)
    if name in ("string", "binary"):
        sizes = np.asarray(pc.binary_length(column).fill_null(0), np.int64)

    def take(start: int, stop: int) -> list[Any]:
        return values_of(column.slice(start, stop - start))

    return Series(len(column), take, sizes, cql_type)


def values_of(array: Any) -> list[Any]:
    """Return a value for each row of an array or a chunked array, and None for a null."""
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values_of(chunk)]
    if types.is_dictionary(array.type):
        return values_of(array.dictionary_decode())
    if not len(array):
        return []
    rows = _containers(array) if types.is_nested(array.type) else _scalars(array)
    if rows is None:
        return list(array.to_pylist())
    if array.null_count:  # Arrow's drop_null fails for a type that has a UUID inside it.
        for row in np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False)).tolist():
            rows[row] = None
    return rows


def _scalars(array: Any) -> list[Any] | None:
    """Return the values of a scalar array, or None if `to_pylist` gives its type exactly.

    The value of a null row is arbitrary.
    """
    kind = array.type
    if types.is_interval(kind):
        return [parts and util.Duration(*parts) for parts in array.to_pylist()]
    if types.is_time(kind):
        nanoseconds = array.cast(pa.time64("ns")).cast(pa.int64()).fill_null(0)
        return list(map(util.Time, nanoseconds.to_pylist()))
    if not (types.is_temporal(kind) or types.is_float32(kind)):  # A float32 prints fewer digits.
        return None
    values = array.to_numpy(zero_copy_only=False)
    if values.dtype == "datetime64[ms]":  # NumPy takes the earliest timestamp for a null.
        return [_EARLIEST_MILLISECOND if np.isnat(value) else value for value in values]
    return list(values)


def _containers(array: Any) -> list[Any] | None:
    """Return the values of a nested array, or None to leave its type to `to_pylist`.

    The value of a null row is arbitrary. Note that `array.values` ignores any slicing of `array`.
    """
    kind = array.type
    if types.is_struct(kind):
        fields = {field.name: values_of(array.field(place)) for place, field in enumerate(kind)}
        return [{name: fields[name][row] for name in fields} for row in range(len(array))]
    if types.is_fixed_size_list(kind):
        offsets = (array.offset + np.arange(len(array) + 1)) * kind.list_size
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        offsets = array.offsets.to_numpy()
    else:
        return None
    own = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    if types.is_map(kind):
        items = list(zip(values_of(own.field(0)), values_of(own.field(1)), strict=True))
    else:
        items = values_of(own)
    rows = [items[start:stop] for start, stop in pairwise((offsets - offsets[0]).tolist())]
    return list(map(Map, rows)) if types.is_map(kind) else rows
