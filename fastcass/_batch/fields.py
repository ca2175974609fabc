"""What each CQL type becomes: an entry of `columns` and its types give an output and its fields."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcass._batch._native import NUMBERS
from fastcass._columns import UNSET, Column, Stack
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass.errors import SchemaError

_NUMBERS = {
    "boolean": "bool",
    "tinyint": "int8",
    "smallint": "int16",
    "int": "int32",
    "bigint": "int64",
    "counter": "int64",
    "float": "float32",
    "double": "float64",
}
_TIMES = {"timestamp": ("int64", "datetime64[ms]")}
_UUIDS = ("uuid", "timeuuid")
_TEXTS = ("text", "ascii")
_VARIABLE_IN_VECTORS = ("tinyint", "smallint")


class Field(NamedTuple):
    """One column's way into an array. `csrc/fields.pxd` describes the members."""

    column: int
    encoding: str
    source: str
    target: str
    count: int  # type: ignore[assignment]
    fill: bytes | None
    array: int = 0
    offset: int = 0


class ArrayOutput(NamedTuple):
    dtype: str  # A NumPy name, or "bfloat16".
    shape: tuple[int, ...]  # Of one row.
    fields: tuple[Field, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * storage_dtype(self.dtype).itemsize


class ListOutput(NamedTuple):
    column: int
    as_text: bool
    fill: Any


class Selected(NamedTuple):
    """A column of the query."""

    index: int  # type: ignore[assignment]
    spec: ColumnSpec
    first_value: bytes | None = None  # Read only where `takes_shape_from_data`.


class _Form(NamedTuple):
    """How a type lies in a cell. `shape` is None where each cell has its own."""

    encoding: str
    source: str
    dtype: str
    shape: tuple[int, ...] | None


def storage_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


def takes_shape_from_data(entry: Column | Stack, spec: ColumnSpec) -> bool:
    if isinstance(entry, Stack) or entry.shape is not None:
        return False
    form = _form(spec, entry.dtype)
    return form is not None and form.shape is None


def plan_output(entry: Column | Stack, columns: Sequence[Selected]) -> ArrayOutput | ListOutput:
    if isinstance(entry, Stack):
        return _plan_stack(entry, columns)
    (column,) = columns
    form = _form(column.spec, entry.dtype)
    if form is None:
        if entry.dtype or entry.shape is not None:
            remedy = "Add the dtype= that it was written with" if not entry.dtype else "Remove it"
            option = f"dtype={entry.dtype!r}" if entry.dtype else f"shape={entry.shape}"
            raise _refusal(column.spec, f"{option} does not apply to it. {remedy}.")
        fill = None if entry.fill is UNSET else entry.fill
        return ListOutput(column.index, column.spec.type.kind in _TEXTS, fill)
    dtype = form.dtype if form.encoding == "raw" else entry.dtype or form.dtype
    dtype = dtype if dtype == "bfloat16" else np.dtype(dtype).name
    shape = _row_shape(entry, column, form)
    fill = _fill_bytes(entry.fill, dtype, shape, column.spec)
    return ArrayOutput(dtype, shape, (_field(column, form, dtype, math.prod(shape), fill),))


def _plan_stack(stack: Stack, columns: Sequence[Selected]) -> ArrayOutput:
    dtype = stack.dtype if stack.dtype == "bfloat16" else np.dtype(stack.dtype).name
    width = storage_dtype(dtype).itemsize
    fills = _fill_bytes(stack.fill, dtype, (len(columns),), columns[0].spec)
    fields = []
    for place, column in enumerate(columns):
        form = _form(column.spec, None)
        if form is None or form.shape != ():
            raise _refusal(column.spec, "a Stack takes single numbers. List it beside the Stack.")
        offset = place * width
        fill = fills and fills[offset : offset + width]
        fields.append(_field(column, form, dtype, 1, fill)._replace(offset=offset))
    return ArrayOutput(dtype, (len(columns),), tuple(fields))


def _field(column: Selected, form: _Form, dtype: str, count: int, fill: bytes | None) -> Field:
    if form.encoding == "raw" or dtype == form.dtype:
        target = form.source
    elif dtype in NUMBERS:
        target = dtype
    else:
        raise _refusal(column.spec, f"it cannot become {dtype}. Leave dtype= out for {form.dtype}.")
    if form.source == "uint8":  # Plain bytes, whatever the array makes of them.
        count *= storage_dtype(dtype).itemsize
    return Field(column.index, form.encoding, form.source, target, count, fill)


def _form(spec: ColumnSpec, dtype: str | None) -> _Form | None:
    """None for a column that becomes a list of Python values."""
    kind = spec.type.kind
    if kind in _TEXTS or (kind == "blob" and dtype is None):
        return None
    if kind == "blob" and dtype is not None:
        stored = storage_dtype(dtype)
        swapped = "uint8" if stored.isnative else f"int{8 * stored.itemsize}"
        return _Form("raw", "bool" if stored.kind == "b" else swapped, dtype, None)
    if kind in _UUIDS:
        if dtype not in (None, "uint8"):
            raise _refusal(spec, f"it becomes 16 uint8, and not {dtype}. Leave dtype= out.")
        return _Form("packed", "uint8", "uint8", (16,))
    if kind in _TIMES:
        return _Form("packed", *_TIMES[kind], ())
    if form := _numeric_form(spec.type):
        return form
    raise _refusal(
        spec,
        "fastcass cannot read that type yet. Name the other columns in columns=. It reads numbers, "
        "boolean, timestamp, uuid, text, blob, and lists, sets and vectors of numbers.",
    )


def _numeric_form(cql_type: CqlType) -> _Form | None:
    if number := _NUMBERS.get(cql_type.kind):
        return _Form("packed", number, number, ())
    if cql_type.kind not in ("list", "set", "vector"):
        return None
    (element,) = cql_type.members
    if not (number := _NUMBERS.get(element.kind)):
        return None
    if cql_type.kind != "vector":
        return _Form("listed", number, number, None)
    encoding = "spaced" if element.kind in _VARIABLE_IN_VECTORS else "packed"
    return _Form(encoding, number, number, (cql_type.dimension,))


def _row_shape(entry: Column, column: Selected, form: _Form) -> tuple[int, ...]:
    if isinstance(entry.shape, tuple):
        size = math.prod(entry.shape)
        if form.shape is not None and size != math.prod(form.shape):
            holds = f"{math.prod(form.shape)} value(s), and shape={entry.shape} holds {size}"
            raise _refusal(column.spec, f"a row holds {holds}. Correct the shape, or leave it out.")
        if size >= 1 << 28:
            raise _refusal(column.spec, f"shape={entry.shape} is larger than any cell. Correct it.")
        return entry.shape
    if form.shape is not None:
        return form.shape
    if column.first_value is None:
        if entry.fill is UNSET:
            return (0,)  # There are no rows, or the first one will be refused as a null.
        raise _refusal(column.spec, "no row has a value that gives its length. Pass shape=.")
    if form.encoding == "listed":
        return (min(int.from_bytes(column.first_value[:4]), len(column.first_value)),)
    count, odd = divmod(len(column.first_value), storage_dtype(form.dtype).itemsize)
    if odd:
        raise _refusal(
            column.spec,
            f"its first value has {len(column.first_value)} bytes, which is no whole number of "
            f"{form.dtype}. Pass the dtype= that it was written with.",
        )
    return (count,)


def _fill_bytes(fill: Any, dtype: str, shape: tuple[int, ...], spec: ColumnSpec) -> bytes | None:
    if fill is UNSET:
        return None
    if spec.type.kind in _UUIDS and hasattr(fill, "bytes"):
        fill = tuple(fill.bytes)
    try:
        given = np.asarray(fill)
        with np.errstate(over="raise", invalid="raise"):
            row = given.astype("float32" if dtype == "bfloat16" else dtype)
        if row.dtype.kind != "M" and given.dtype.kind not in "biuf":
            raise ValueError("it is not a number")
        if row.dtype.kind in "biu" and not np.array_equal(row, given):
            raise ValueError("it would be altered")
        row = np.broadcast_to(row, shape)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise _refusal(
            spec,
            f"fill={fill!r} does not fit rows of {dtype} with shape {shape} ({error}). "
            "Change fill= or dtype=.",
        ) from None
    if dtype == "bfloat16":
        bits = row.view("uint32")
        row = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("uint16")
    return row.tobytes()


def _refusal(spec: ColumnSpec, reason: str) -> SchemaError:
    return SchemaError(f"The column {spec.name!r} has the type {spec.type}: {reason}")
