"""Recognises columns of pandas and Arrow, without loading a library that the user has not."""

import sys
from typing import Any

import numpy as np

from fastcass._ops.write.series import Series, masked, series_of


def is_instance(value: object, module: str, *names: str) -> bool:
    """Return whether `value` is of one of the named classes, without importing `module`."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, n) for n in names))


def any_series(column: Any) -> Series:
    """Return a column of any supported library as a `Series`."""
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        from fastcass._ops.write.arrow import arrow_series  # It imports pyarrow.

        return arrow_series(column)
    is_extension = is_instance(column, "pandas.api.extensions", "ExtensionArray")
    if is_extension or is_instance(column, "pandas", "Series", "Index"):
        return _from_pandas(sys.modules["pandas"].Series(column, copy=False))
    return series_of(column)


def _from_pandas(column: Any) -> Series:
    dtype = column.dtype
    if hasattr(dtype, "pyarrow_dtype") or getattr(dtype, "storage", None) == "pyarrow":
        return any_series(sys.modules["pyarrow"].array(column))
    if getattr(dtype, "tz", None):
        return series_of(column.dt.tz_convert(None).to_numpy())
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return series_of(column.to_numpy())
    valid = column.notna().to_numpy()
    if hasattr(dtype, "numpy_dtype"):
        return masked(series_of(column.to_numpy(dtype.numpy_dtype, na_value=0)), valid)
    series = masked(series_of(column.astype(object).to_numpy()), valid)
    return series._replace(cql_type="text" if dtype.name in ("str", "string") else None)
