"""The columns of a new table, chosen from the first batch.

The server's cost is per cell, so an array is one blob. A single number gets a type that other
clients understand, where there is one that holds it exactly.
"""

import datetime
import decimal
import uuid
from typing import Any

import numpy as np

from fastcass._cql.types import CqlType
from fastcass._decode.forms import NUMBER_DTYPES
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.objects import common_dtype, marking_nulls, to_numbers
from fastcass._ops.write.series import Numbers, Series, UnfitError, chunks
from fastcass._spec.columns import Column

# The CQL type that reads back as the same dtype.
_SAME = {dtype: kind for kind, dtype in NUMBER_DTYPES.items() if kind != "counter"}
_SAME |= {"datetime64[ms]": "timestamp", "datetime64[D]": "date"}
# The next wider CQL type, for dtypes that have none of their own.
_WIDER = {
    "uint8": "smallint",
    "uint16": "int",
    "uint32": "bigint",
    "float16": "float",
    "bfloat16": "float",
}
_CLASSES: dict[Any, str] = {
    str: "text",
    bytes | bytearray | memoryview: "blob",
    uuid.UUID: "uuid",
    decimal.Decimal: "decimal",
    datetime.time: "time",
    int: "varint",  # Reached only if an integer is too large for an array.
}


def design(name: str, series: Series) -> TableColumn:
    """Choose the CQL type of a new column, and the dtype and shape to record for it."""
    if series.chosen:
        return series.chosen
    if series.cql_type:
        return TableColumn(CqlType(series.cql_type), Column(name))
    if isinstance(empty := series.take(0, 0), Numbers):
        return _of_numbers(name, empty.dtype, *_shape(empty), series.padding)
    dtypes, shapes, types = set[str](), set[tuple[tuple[int, ...], bool]](), set[CqlType]()
    empties = None
    for start, stop in chunks([series]):
        values = list(series.take(start, stop))
        if (numbers := to_numbers(values)) is None:  # In a column of non-numbers, NaN is a null.
            values = list(marking_nulls(values, nan_is_null=True))
            numbers = to_numbers(values)
        if numbers is None:
            types |= {found for value in values if (found := _type_of(value))}
        elif numbers.values.size or any(hasattr(value, "dtype") for value in values):
            dtypes.add(numbers.dtype)
            shapes.add(_shape(numbers))
        else:  # Empty lists have neither a dtype nor the shape of their items.
            empties = numbers
    if len(types) > 1:
        raise UnfitError(f"it mixes {' and '.join(sorted(map(str, types)))}. Give it one type")
    if types:
        return TableColumn(types.pop(), Column(name))
    if empties and not dtypes:
        return _of_numbers(name, empties.dtype, *_shape(empties), None)
    if not dtypes:
        raise UnfitError(
            "the first batch has no value that shows its type. Give it as an array with a dtype, "
            "masked where it is null, or name its type in types="
        )
    if len(shapes) > 1 or empties:
        shapes = {(shape if is_ragged else shape[1:], True) for shape, is_ragged in shapes}
    if len(shapes) > 1:
        raise UnfitError("its rows differ in more than their first axis. Pad or flatten them")
    return _of_numbers(name, common_dtype(dtypes), *shapes.pop(), None)


def design_as(name: str, series: Series, wanted: TableColumn) -> TableColumn:
    """Return a new column of the type that the user wants. A blob still records its arrays."""
    plain = wanted._replace(column=Column(name))
    if wanted.type.kind != "blob":
        return plain
    try:
        own = design(name, series)
    except UnfitError:  # It may hold only nulls so far. Encoding names any other fault.
        return plain
    if own.type.kind == "blob":
        return own
    dtype = own.column.dtype or {kind: dtype for dtype, kind in _SAME.items()}.get(own.type.kind)
    return plain._replace(column=Column(name, dtype=dtype, shape=())) if dtype else plain


def _shape(numbers: Numbers) -> tuple[tuple[int, ...], bool]:
    """Return the shape of a row, or of an item if rows are ragged, and whether they are."""
    return numbers.values.shape[1:], numbers.lengths is not None


def _of_numbers(
    name: str, dtype: str, shape: tuple[int, ...], is_ragged: bool, padding: tuple[int, Any] | None
) -> TableColumn:
    options: dict[str, Any] = {}
    if is_ragged and 0 in shape:
        raise UnfitError(f"items of the shape {shape} hold nothing. Leave the column out")
    if padding and padding[0]:
        options = {"pad_to": padding[0], "pad_value": padding[1]}
    elif is_ragged:
        options = {"ragged": True}
    elif not shape:
        if dtype in _SAME:
            return TableColumn(CqlType(_SAME[dtype]), Column(name))
        if dtype in _WIDER:
            return TableColumn(CqlType(_WIDER[dtype]), Column(name, dtype=dtype))
        dtype = np.dtype(dtype).newbyteorder(">").str  # Big-endian, which CQL's blobAsBigint reads.
    return TableColumn(CqlType("blob"), Column(name, dtype=dtype, shape=shape, **options))


def _type_of(value: object) -> CqlType | None:
    """Return the CQL type for a Python value, or None for a null or an empty list."""
    for classes, kind in _CLASSES.items():
        if isinstance(value, classes):
            return CqlType(kind)
    if value is None:
        return None
    if isinstance(value, list | tuple | np.ndarray) and all(isinstance(v, str) for v in value):
        return CqlType("list", (CqlType("text"),)) if len(value) else None
    raise UnfitError(
        f"fastcass chooses no type for a {type(value).__name__} such as {value!r:.60}. Convert it, "
        "or name its type in types="
    )
