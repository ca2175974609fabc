"""Casts numbers to their column's dtype. Floats round to the nearest. Any other change raises."""

import numpy as np

from fastcass._ops.write.series import Array, UnfitError
from fastcass._util.bfloat16 import to_bfloat16


def cast(values: Array, dtype: str) -> Array:
    """Return `values` as `dtype`. bfloat16 is returned as its bits, in uint16."""
    if dtype == "bfloat16":
        return _bfloat16(values)
    source, target = values.dtype, np.dtype(dtype)
    if source.name == target.name:
        return values.astype(target, copy=False)
    if not values.size:
        return np.empty(values.shape, target)
    if target.kind in "mM" and source.kind in "iu":  # Torch holds times as integers.
        return cast(values, "int64").view(target.name).astype(target)
    if source.kind != target.kind and {source.kind, target.kind} & set("mM"):
        raise UnfitError(f"it is {source.name}, and the table holds {target.name}. Convert it")
    with np.errstate(all="ignore"):
        converted = values.astype(target.name)
        if target.kind == source.kind == "f":
            altered = np.isinf(converted) & np.isfinite(values)
        elif target.kind in "mM":
            altered = (converted.astype(source) != values) & ~np.isnat(values)
        else:
            altered = (converted.astype(source) != values) | ((converted < 0) != (values < 0))
    _refuse(values, altered, target.name)
    return converted.astype(target, copy=False)


def _bfloat16(values: Array) -> Array:
    is_float = values.dtype.kind == "f"
    wide = values if is_float else cast(values, "float32")
    bits, overflows = to_bfloat16(wide)
    _refuse(values, overflows if is_float else wide.view(np.uint32) & 0xFFFF != 0, "bfloat16")
    return bits


def _refuse(values: Array, altered: Array, dtype: str) -> None:
    if altered.any():
        raise UnfitError(
            f"{values[altered][0]} does not fit the table's {dtype}. Round or clip the values, or "
            "write a new table whose first batch has a wider dtype"
        )
