"""Converts an Arrow table to a DataFrame. pyarrow itself turns integers with nulls into floats."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NAT = np.iinfo(np.int64).min
_MASKED = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}


def as_frame(table: Any, *, always_nullable: bool) -> Any:
    """Return `table` as a DataFrame.

    A column gets a nullable dtype if it holds a null. With `always_nullable` it gets one if it
    could hold a null, so that dtypes do not depend on the data.
    """
    columns = {
        field.name: _column(column, bool(column.null_count) or (always_nullable and field.nullable))
        for field, column in zip(table.schema, table.columns, strict=True)
    }
    return pd.DataFrame(columns, copy=False)


def _column(column: Any, nullable: bool) -> Any:
    kind, types = column.type, pa.types
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind):
        if not nullable:
            return _writable(column.to_numpy())
        if not types.is_float16(kind):  # Built by hand, so that a NaN stays apart from a null.
            values = _writable(column.fill_null(pa.scalar(0).cast(kind)).to_numpy())
            return _MASKED[values.dtype.kind](values, _writable(column.is_null().to_numpy()))
    elif types.is_large_string(kind):
        default = pd.api.types.pandas_dtype("str")  # Before pandas 3.0, this is NumPy's.
        usual = not nullable and isinstance(default, pd.StringDtype)
        return (default if usual else pd.StringDtype("pyarrow")).__from_arrow__(column)
    elif types.is_date(kind):
        return _times(column.cast(pa.timestamp("s")))
    elif types.is_time(kind):  # Python's times have no nanoseconds.
        return _times(column.cast(pa.int64()).cast(pa.duration("ns")))
    elif types.is_timestamp(kind) or types.is_duration(kind):
        return _times(column)
    elif types.is_interval(kind):
        return column.to_pandas()
    elif kind == pa.uuid():
        return pd.Series(column.to_pylist(), dtype=object)
    elif isinstance(kind, pa.FixedShapeTensorType):
        return _tensors(column)
    return pd.arrays.ArrowExtensionArray(column)


def _times(column: Any) -> Any:
    if pc.min(column.cast(pa.int64())).as_py() == _NAT:  # pandas would take that value for a null.
        return pd.arrays.ArrowExtensionArray(column)
    return column.to_pandas().copy()


def _tensors(column: Any) -> Any:
    """Return an object array with an array for each row. A chunk's rows are views of one block."""
    cells, row = np.full(len(column), None, object), 0
    for chunk in column.chunks:
        block = _writable(chunk.storage.flatten().to_numpy(zero_copy_only=False))
        places = row + np.flatnonzero(chunk.is_valid().to_numpy(zero_copy_only=False))
        for place, tensor in zip(places, block.reshape(-1, *column.type.shape), strict=True):
            cells[place] = tensor
        row += len(chunk)
    return cells


def _writable(array: Any) -> Any:
    return array if array.flags.writeable else array.copy()
