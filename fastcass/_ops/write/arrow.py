"""An Arrow array as Python values, with nothing lost.

Arrow's own `to_pylist` goes through Python's dates and times, which hold fewer years and digits
than Cassandra's. Here a time is NumPy's, a struct is a dict, and a map is a `Map`, whose keys
need no hash.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from cassandra import util

_EARLIEST_MILLISECOND = -(2**63)


class Map:
    """The entries of a map. It is no list, so that it is never taken for an array of numbers."""

    def __init__(self, entries: list[tuple[Any, Any]]) -> None:
        self._entries = entries

    def items(self) -> list[tuple[Any, Any]]:
        return self._entries

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: {value!r}" for key, value in self._entries) + "}"


def values_of(array: Any) -> list[Any]:
    """Return a value for each row of an array or a chunked array, and None for a null."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values_of(chunk)]
    if pa.types.is_dictionary(array.type):
        return values_of(array.dictionary_decode())
    if not len(array):
        return []
    rows = _containers(array) if pa.types.is_nested(array.type) else _scalars(array)
    if rows is None:
        return list(array.to_pylist())
    if array.null_count:  # Arrow's drop_null fails for a type that has a UUID inside it.
        for row in np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False)).tolist():
            rows[row] = None
    return rows


def _scalars(array: Any) -> list[Any] | None:
    """Return None for a type that `to_pylist` gives exactly. A null row may hold anything."""
    import pyarrow as pa

    kind, is_a = array.type, pa.types
    if is_a.is_interval(kind):
        return [parts and util.Duration(*parts) for parts in array.to_pylist()]
    if is_a.is_time(kind):
        nanoseconds = array.cast(pa.time64("ns")).cast(pa.int64()).fill_null(0)
        return list(map(util.Time, nanoseconds.to_pylist()))
    if not (is_a.is_temporal(kind) or is_a.is_float32(kind)):  # A float32 prints fewer digits.
        return None
    values = array.to_numpy(zero_copy_only=False)
    if values.dtype == "datetime64[ms]":  # NumPy takes the earliest timestamp for a null.
        return [_EARLIEST_MILLISECOND if np.isnat(value) else value for value in values]
    return list(values)


def _containers(array: Any) -> list[Any] | None:
    """The same for a nested type. `array.values` are those of the array before it was sliced."""
    import pyarrow as pa

    kind, is_a = array.type, pa.types
    if is_a.is_struct(kind):
        fields = {field.name: values_of(array.field(place)) for place, field in enumerate(kind)}
        return [{name: fields[name][row] for name in fields} for row in range(len(array))]
    if is_a.is_fixed_size_list(kind):
        offsets = (array.offset + np.arange(len(array) + 1)) * kind.list_size
    elif is_a.is_list(kind) or is_a.is_large_list(kind) or is_a.is_map(kind):
        offsets = array.offsets.to_numpy()
    else:
        return None
    own = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    if is_a.is_map(kind):
        items = list(zip(values_of(own.field(0)), values_of(own.field(1)), strict=True))
    else:
        items = values_of(own)
    rows = [items[start:stop] for start, stop in pairwise((offsets - offsets[0]).tolist())]
    return list(map(Map, rows)) if is_a.is_map(kind) else rows
