"""The decoder's NumPy arrays as Arrow arrays, on the same memory wherever the layouts agree."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from fastcass._util.containers import Masked, Padded, Ragged

_UNITS = ("s", "ms", "us", "ns")
_COARSE_UNITS = ("Y", "M", "W", "D", "h", "m")


def bitmap(valid: Any) -> Any:
    """Return Arrow's validity bitmap for an array of booleans, or None if no value is null."""
    if valid is None or valid.all():
        return None
    return pa.py_buffer(np.packbits(valid, bitorder="little"))


def number_type(dtype: str) -> Any:
    """Return the Arrow type that holds every value of `dtype`, or None if there is none."""
    if dtype == "bfloat16":
        return pa.float32()
    if np.dtype(dtype).kind not in "mM":
        return pa.from_numpy_dtype(np.dtype(dtype))
    (unit, step), is_date = np.datetime_data(dtype), np.dtype(dtype).kind == "M"
    if step != 1 or unit not in (*_UNITS, *_COARSE_UNITS[0 if is_date else 2 :]):
        return None
    if is_date and unit == "D":
        return pa.date32()
    return (pa.timestamp if is_date else pa.duration)(unit if unit in _UNITS else "s")


def numbers(part: Any, element: Any, *, nat_is_null: bool) -> Any:
    """Convert one entry of a batch to Arrow values of the type `element`, or lists of them."""
    part, valid = part if isinstance(part, Masked) else (part, None)
    if valid is not None and valid.ndim > 1:  # A Stack or a map: each number may be null.
        return _nested(_flat(part, element, valid.reshape(-1), nat_is_null), part.shape, None)
    values = part.values if isinstance(part, Ragged | Padded) else part
    if isinstance(part, Ragged):
        items = _nested(_flat(values, element, None, nat_is_null), values.shape, None)
        return lists(items, part.offsets, valid)
    if values.ndim == 1:
        return _flat(values, element, valid, nat_is_null)
    flat, (rows, *shape) = _flat(values, element, None, nat_is_null), values.shape
    if len(shape) == 1 or 0 in shape:
        return _nested(flat, values.shape, valid)
    storage = fixed_lists(flat, rows, math.prod(shape), valid)
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(element, shape), storage)


def strings(part: Any, arrow_type: Any) -> Any:
    """Convert ragged bytes to text or blobs. Raises `ArrowInvalid` for text that is not UTF-8."""
    (values, offsets), valid = part if isinstance(part, Masked) else (part, None)
    buffers = [bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(values)]
    array = pa.Array.from_buffers(arrow_type, len(offsets) - 1, buffers)
    array.validate(full=True)
    return array


def uuids(part: Any) -> Any:
    values, valid = part if isinstance(part, Masked) else (part, None)
    buffers = [bitmap(valid), pa.py_buffer(values.reshape(-1))]
    storage = pa.Array.from_buffers(pa.binary(16), len(values), buffers)
    return pa.ExtensionArray.from_storage(pa.uuid(), storage)


def lists(items: Any, offsets: Any, valid: Any) -> Any:
    buffers = [bitmap(valid), pa.py_buffer(offsets)]
    list_type = pa.large_list(items.type)
    return pa.Array.from_buffers(list_type, len(offsets) - 1, buffers, children=[items])


def fixed_lists(items: Any, rows: int, size: int, valid: Any) -> Any:
    list_type = pa.list_(items.type, size)
    return pa.Array.from_buffers(list_type, rows, [bitmap(valid)], children=[items])


def _nested(array: Any, shape: tuple[int, ...], valid: Any) -> Any:
    """Wrap a flat array in a fixed-size list for each axis of `shape` after the first."""
    for axis in reversed(range(1, len(shape))):
        rows = math.prod(shape[:axis])
        array = fixed_lists(array, rows, shape[axis], valid if axis == 1 else None)
    return array


def _flat(values: Any, element: Any, valid: Any, nat_is_null: bool) -> Any:
    data = values = values.reshape(-1)
    if values.dtype.kind == "b":
        data = np.packbits(values, bitorder="little")
    elif values.dtype.kind in "mM":
        if nat_is_null:
            valid = ~np.isnat(values) if valid is None else valid & ~np.isnat(values)
        data = _ticks(values, element)
    elif values.dtype == np.uint16 and element == pa.float32():  # The upper half of a float32.
        data = values.astype(np.uint32) << 16
    array = pa.Array.from_buffers(element, len(values), [bitmap(valid), pa.py_buffer(data)])
    if pa.types.is_time(element):  # The server stores any number as a time.
        array.validate(full=True)
    return array


def _ticks(values: Any, element: Any) -> Any:
    """Return times as integers in the unit of `element`."""
    if np.datetime_data(values.dtype)[0] in _UNITS:
        return values.view(np.int64)
    known = np.where(np.isnat(values), np.zeros((), values.dtype), values)
    if element == pa.date32():
        ticks = known.view(np.int64).astype(np.int32)
        restored = ticks.astype(values.dtype)
    else:
        seconds = known.astype(f"{values.dtype.kind}8[s]")
        ticks, restored = seconds.view(np.int64), seconds.astype(values.dtype)
    if (restored != known).any():
        raise OverflowError(f"a {values.dtype} is out of range")
    return ticks
