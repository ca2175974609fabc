"""The columns of pandas and Arrow. Whoever holds one has loaded its library, so we never do."""

import math
import sys
from typing import Any

import numpy as np

from fastcass._ops.write.arrow import values_of
from fastcass._ops.write.series import Numbers, Piece, Series, UnfitError, masked, series_of


def is_instance(value: object, module: str, *names: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, n) for n in names))


def any_series(column: Any) -> Series:
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(column)
    is_extension = is_instance(column, "pandas.api.extensions", "ExtensionArray")
    if is_extension or is_instance(column, "pandas", "Series", "Index"):
        return _from_pandas(sys.modules["pandas"].Series(column, copy=False))
    return series_of(column)


def _from_pandas(column: Any) -> Series:
    dtype = column.dtype
    if hasattr(dtype, "pyarrow_dtype") or getattr(dtype, "storage", None) == "pyarrow":
        return _from_arrow(sys.modules["pyarrow"].array(column))
    if getattr(dtype, "tz", None):
        return series_of(column.dt.tz_convert(None).to_numpy())
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return series_of(column.to_numpy())
    valid = column.notna().to_numpy()
    if hasattr(dtype, "numpy_dtype"):
        return masked(series_of(column.to_numpy(dtype.numpy_dtype, na_value=0)), valid)
    series = masked(series_of(column.astype(object).to_numpy()), valid)
    return series._replace(cql_type="text" if dtype.name in ("str", "string") else None)


def _from_arrow(column: Any) -> Series:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind, is_a = column.type, pa.types
    if is_a.is_dictionary(kind):
        return _from_arrow(column.cast(kind.value_type))
    if is_a.is_time(kind):  # Python's times have no nanoseconds.
        elapsed = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        return _from_arrow(elapsed)._replace(cql_type="time")
    shape, is_tensor = [], isinstance(kind, pa.FixedShapeTensorType)
    if is_tensor and list(kind.permutation or ()) != sorted(kind.permutation or ()):
        raise UnfitError("its tensors have permuted axes. Give them as a NumPy array")
    leaf = kind.storage_type if is_tensor else kind
    if is_ragged := is_a.is_list(leaf) or is_a.is_large_list(leaf):
        leaf = leaf.value_type
    while is_a.is_fixed_size_list(leaf):
        shape.append(leaf.list_size)
        leaf = leaf.value_type
    depth, item = is_ragged + len(shape), tuple(kind.shape if is_tensor else shape)
    numeric = (is_a.is_boolean, is_a.is_integer, is_a.is_floating)
    if not any(
        test(leaf) for test in (*numeric, is_a.is_timestamp, is_a.is_date, is_a.is_duration)
    ):
        return _arrow_objects(column)

    def take(start: int, stop: int) -> Piece:
        rows = column.slice(start, stop - start)
        rows = rows.combine_chunks() if isinstance(rows, pa.ChunkedArray) else rows
        rows = rows.storage if is_tensor else rows
        valid = rows.is_valid().to_numpy(zero_copy_only=False) if rows.null_count else None
        rows = rows.drop_null()
        lengths = rows.value_lengths().to_numpy().astype(np.int64) if is_ragged else None
        count = len(rows) if lengths is None else int(lengths.sum())
        for level in range(1, depth + 1):
            rows = rows.flatten()
            if rows.null_count and not (level == depth and is_a.is_temporal(leaf)):
                return values_of(column.slice(start, stop - start))
        values = rows.to_numpy(zero_copy_only=False).reshape(count, *item)
        # In an array, NaT stands for a null, and the earliest time has the same bits.
        if depth and is_a.is_temporal(leaf) and np.isnat(values).sum() > rows.null_count:
            return values_of(column.slice(start, stop - start))
        return Numbers(values, values.dtype.name, lengths, valid)

    sizes = max(leaf.bit_width // 8, 1) * math.prod(item)
    if is_ragged:
        sizes = sizes * np.asarray(pc.list_value_length(column).fill_null(0), np.int64)
    return Series(len(column), take, sizes)


def _arrow_objects(column: Any) -> Series:
    import pyarrow.compute as pc

    name = str(column.type).removeprefix("large_")
    cql_type = {"string": "text", "binary": "blob"}.get(name.removesuffix("_view"))
    sizes = column.nbytes // max(len(column), 1)
    if name in ("string", "binary"):
        sizes = np.asarray(pc.binary_length(column).fill_null(0), np.int64)

    def take(start: int, stop: int) -> list[Any]:
        return values_of(column.slice(start, stop - start))

    return Series(len(column), take, sizes, cql_type)
