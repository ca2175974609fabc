"""Converts values of NumPy, pandas, Arrow and torch to plain Python values and NumPy arrays.

They are recognised by their methods, so that only NumPy has to be imported.
"""

from collections.abc import Iterable, Iterator, Mapping, MappingView
from decimal import Decimal
from typing import Any

import numpy as np

_NULL_CLASSES = ("NoneType", "NAType", "NaTType", "MaskedConstant")


def is_null(value: object, *, nan_is_null: bool = True) -> bool:
    """Return whether `value` is None, or a missing value of NumPy or pandas."""
    if isinstance(value, float | np.floating):
        return nan_is_null and bool(value != value)
    if isinstance(value, Decimal):
        return nan_is_null and value.is_nan()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return type(value).__name__ in _NULL_CLASSES


def plain(value: Any) -> Any:
    """Return `value` in a form that pickles and can be read twice, or else `value` itself.

    A Series, a tensor, an Arrow array, a generator or the keys of a dict become a list or a NumPy
    array. A scalar of those libraries becomes Python's, unless that would lose a unit or a width.
    """
    if isinstance(value, Iterator | MappingView):
        return list(value)  # type: ignore[arg-type]
    if isinstance(value, list | tuple) or is_frame(value):
        return value
    if hasattr(value, "detach"):  # NumPy has no bfloat16.
        tensor = value.float() if str(value.dtype).endswith("bfloat16") else value
        value = tensor.numpy(force=True)
    elif hasattr(value, "as_py"):
        return value.as_py()
    elif hasattr(value, "to_pylist"):
        return _from_arrow(value)
    elif hasattr(value, "to_numpy") and isinstance(value, Iterable):
        return _from_series(value)
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    keeps_more = isinstance(value, np.floating | np.datetime64 | np.timedelta64)
    return value.item() if isinstance(value, np.generic) and not keeps_more else value


def elements_of(value: object) -> list[Any]:
    """Return the values in any collection. Raises `TypeError` for anything else."""
    if isinstance(value, list):
        return value
    collection = plain(value)
    if isinstance(collection, np.ndarray):
        is_native = collection.dtype.kind in "biuOSU" or collection.dtype == np.float64
        return collection.tolist() if is_native and collection.ndim == 1 else list(collection)
    # Strings, bytes and mappings are iterable too, but would give characters, bytes or keys.
    is_whole = isinstance(collection, str | bytes | bytearray | memoryview | Mapping)
    if is_whole or is_frame(collection) or not isinstance(collection, Iterable):
        raise TypeError(f"it is a {type(value).__name__}, and a collection of values is needed")
    return list(collection)


def is_frame(value: object) -> bool:
    """Return whether `value` is a DataFrame, an Arrow table or a record batch."""
    return hasattr(type(value), "columns") and hasattr(type(value), "shape")


def _from_series(series: Any) -> Any:
    """Return a Series as an array if it has a NumPy dtype, and otherwise as a list.

    NumPy would turn nullable integers with a null among them into floats.
    """
    if isinstance(getattr(series, "dtype", None), np.dtype):
        return np.array(series)
    return series.tolist() if hasattr(series, "tolist") else list(series)


def _from_arrow(array: Any) -> Any:
    """Return an Arrow array as a list, or as a NumPy array if it holds times and no nulls.

    Python's own dates and times hold fewer years and digits than Arrow's.
    """
    if array.null_count or not str(array.type).startswith(("timestamp", "date", "time64[ns]")):
        return array.to_pylist()
    return np.asarray(array.cast("int64") if str(array.type) == "time64[ns]" else array)
