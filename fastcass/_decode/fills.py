"""`fill=` and `pad_value=`, as the bytes that the decoder copies into an array."""

from typing import Any

import numpy as np

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.forms import UUIDS, refusal
from fastcass._util.bfloat16 import to_bfloat16


def constant_row(
    value: Any, dtype: str, shape: tuple[int, ...], spec: ColumnSpec, option: str = "fill"
) -> bytes:
    """Return the bytes of `value`, broadcast to `shape`.

    If the first size is -1, the row has as many items as `value` has.
    """
    if spec.type.kind in UUIDS and hasattr(value, "bytes"):
        value = tuple(value.bytes)
    try:
        given = np.asarray(value)
        with np.errstate(over="raise", invalid="raise"):
            row = given.astype("float64" if dtype == "bfloat16" else dtype)
        if row.dtype.kind not in "mM" and given.dtype.kind not in "biuf":
            raise ValueError("it is not a number")
        if row.dtype.kind in "biu" and not np.array_equal(row, given):
            raise ValueError("it would be altered")
        if dtype == "bfloat16":
            row, overflows = to_bfloat16(row)
            if overflows.any():
                raise ValueError("it would become infinite")
        if shape[:1] == (-1,):
            if not row.size:
                return b""
            shape = (len(row) if row.ndim == len(shape) else 1, *shape[1:])
        row = np.broadcast_to(row, shape)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise refusal(
            spec,
            f"{option}={value!r} does not fit rows of {dtype} with shape {shape} ({error}). "
            f"Change {option}= or dtype=.",
        ) from None
    return row.tobytes()
