"""Seeded columns of every dtype and form that `write` takes."""

import numpy as np

from fastcass import Masked, Padded, Ragged

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "timedelta64[ns]", "timedelta64[s]"),
    *(f"datetime64[{unit}]" for unit in ("D", "s", "ms", "us", "ns")),
]
SHAPES = {"one": (), "single": (1,), "none": (0,), "cube": (2, 3, 2), "long": (300,)}


def random_array(random, dtype, shape):
    """Any bits at all, so NaNs, infinities and the extremes too."""
    if dtype == "bool":
        return random.random(shape) < 0.5
    if dtype == "datetime64[D]":
        return random.integers(-(2**31), 2**31, shape).view(dtype)
    raw = random.integers(256, size=(*shape, np.dtype(dtype).itemsize), dtype="uint8")
    array = raw.view(dtype).reshape(shape)
    if dtype == "float16" and len(shape) == 1:  # By way of a float, a NaN loses its payload.
        array[np.isnan(array)] = np.nan
    return array


def every_column(random, size, null_share):
    columns = {}
    for dtype in DTYPES:
        for label, shape in SHAPES.items():
            columns[f"{dtype} {label}"] = random_array(random, dtype, (size, *shape))
        for label, item in (("flat", ()), ("pairs", (2,))):
            lengths = random.integers(4, size=size)
            values = random_array(random, dtype, (lengths.sum(), *item))
            columns[f"{dtype} ragged {label}"] = Ragged(values, np.cumsum([0, *lengths]))
        lengths, values = random.integers(4, size=size), random_array(random, dtype, (size, 3))
        values[np.arange(3) >= lengths[:, None]] = 0
        columns[f"{dtype} padded"] = Padded(values, lengths)
    return {name: Masked(c, random.random(size) >= null_share) for name, c in columns.items()}


def rows_of(column):
    """Each row's dtype, shape and bytes, or None."""
    if isinstance(column, Masked):
        return [
            r if ok else None for r, ok in zip(rows_of(column.values), column.valid, strict=True)
        ]
    if isinstance(column, Ragged):
        return rows_of(np.split(column.values, column.offsets[1:])[:-1])
    if isinstance(column, Padded):
        return list(zip(rows_of(column.values), column.lengths.tolist(), strict=True))
    return [(row.dtype, row.shape, row.tobytes()) for row in column]
