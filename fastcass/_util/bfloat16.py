"""Rounding to bfloat16, which NumPy lacks. It agrees with `store_half` in csrc/casts.pxd."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIGN, _MAGNITUDE = 0x8000, 0x7FFF
_INFINITY, _NAN = 0x7F80, 0x7FC0


def to_bfloat16(values: NDArray[Any]) -> tuple[NDArray[np.uint16], NDArray[np.bool_]]:
    """Return the bits of the nearest bfloat16 to each float, and where a finite one overflows.

    A bfloat16 is the upper half of a float32. Ties go to the even neighbour.
    """
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        single = flat.astype(np.float32)
        bits = single.view(np.uint32)
        if flat.itemsize > 4:
            # Rounding twice would mistake 1 + 2**-8 + 2**-40 for a tie. So a double is truncated
            # towards zero, and the last bit records that it was inexact ("round to odd").
            is_inexact, has_grown = single != flat, np.abs(single) > np.abs(flat)
            bits = (bits - has_grown) | is_inexact
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    needs_rounding = bits & 0xFFFF != 0  # A NaN that was a bfloat16 before keeps its payload.
    nans = np.isnan(flat) & needs_rounding
    rounded[nans] = bits[nans] >> 16 & _SIGN | _NAN
    overflows = (rounded & _MAGNITUDE == _INFINITY) & np.isfinite(flat)
    return rounded.reshape(values.shape), overflows.reshape(values.shape)
