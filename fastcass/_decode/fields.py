"""Plans the output of each entry of `columns`, from its options and its columns' types."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._cql.wire import CELL_LIMIT, MAX_CELL_BYTES
from fastcass._decode.encodings import array_dtype, entry_form, fill_of
from fastcass._decode.fills import constant_row
from fastcass._decode.forms import BIG_NUMBERS, Form, form_of, refusal
from fastcass._decode.outputs import (
    ArrayOutput,
    Field,
    ListOutput,
    Output,
    PairOutput,
    storage_dtype,
)
from fastcass._native.decoder import NUMBERS
from fastcass._spec.columns import UNSET, Column, Stack, native_name
from fastcass._util.containers import Masked, Padded, Ragged


class Selected(NamedTuple):
    """A column of the query, or one field of it."""

    index: int  # type: ignore[assignment]
    spec: ColumnSpec  # For a field, its own type, and a name such as "address.floor".
    first_value: bytes | None = None  # Read only where `takes_shape_from_data`.
    can_be_null: bool = True
    empty_is_null: bool = False  # True of a non-frozen collection.
    path: tuple[int, ...] = ()  # The number of the field in its column, and in any nested type.
    whole: ColumnSpec | None = None  # That column.


def takes_shape_from_data(entry: Column | Stack, spec: ColumnSpec) -> bool:
    """Return whether the entry's shape must be inferred from the column's first value."""
    if isinstance(entry, Stack) or entry.shape is not None or _varies(entry) or entry.truncate:
        return False
    form = entry_form(entry, spec)
    return form is not None and form.shape is None


def plan_output(entry: Column | Stack, columns: Sequence[Selected], nulls: str = "raise") -> Output:
    masks = nulls == "mask" and entry.fill is UNSET
    masked = masks and any(column.can_be_null for column in columns)
    if isinstance(entry, Stack):
        stack = _plan_stack(entry, columns, masked)
        return _masked(stack, stack.fields, stack.shape) if masked else stack
    (column,) = columns
    form = entry_form(entry, column.spec)
    if _varies(entry):
        masked = masked and not column.empty_is_null
        pair = _plan_varying(entry, column, form, masked)
        return _masked(pair, pair.description.fields, ()) if masked else pair
    if form is None:
        return _plan_list(entry, column)
    if form.encoding == "mapped":  # Each key has a flag of its own.
        array = _plan_fixed(entry, column, form, masks)
        return _masked(array, array.fields, array.shape) if masks else array
    array = _plan_fixed(entry, column, form, masked)
    return _masked(array, array.fields, ()) if masked else array


def _varies(entry: Column) -> bool:
    return entry.ragged or entry.pad_to is not None


def _plan_list(entry: Column, column: Selected) -> ListOutput:
    for option in ("dtype", "cast", "shape", "truncate"):
        if (value := getattr(entry, option)) is not None:
            remedy = _way_to_numbers(column.spec.type)
            raise refusal(column.spec, f"{option}={value!r} does not apply to it. {remedy}.")
    fill = None if entry.fill is UNSET else entry.fill
    return ListOutput(column.index, column.spec.type, fill, column.path)


def _way_to_numbers(cql_type: CqlType) -> str:
    """Return advice on a column that, as it is asked for, gives Python values."""
    kind = cql_type.members[0].kind if cql_type.kind in ("list", "set") else cql_type.kind
    if cql_type.kind == "blob":
        return "Add the dtype= that it was written with"
    if kind in BIG_NUMBERS:
        return "Add a dtype=, such as 'float32'"
    if cql_type.kind == "map":
        return "Remove it, or choose the map's values with keys="
    if cql_type.kind in ("udt", "tuple"):
        return "Remove it, or choose a field with field="
    if kind in ("vector", "list", "set", "map"):
        return "Remove it, and turn its values into numbers in a batch_transform="
    return "Remove it, or turn its values into numbers with categories= or hash_buckets="


def _plan_fixed(entry: Column, column: Selected, form: Form, masked: bool) -> ArrayOutput:
    dtype, shape = array_dtype(entry, form), _row_shape(entry, column, form)
    _check_size(column.spec, shape, dtype)
    fill = None if entry.fill is UNSET else constant_row(fill_of(entry), dtype, shape, column.spec)
    field = _field(column, form, dtype, math.prod(shape), fill, "zero" if masked else "raise")
    return ArrayOutput(dtype, shape, (field._replace(limit=field.count if entry.truncate else 0),))


def _plan_varying(entry: Column, column: Selected, form: Form | None, masked: bool) -> PairOutput:
    spec = column.spec
    if form is None or form.shape is not None:
        option = "ragged=" if entry.ragged else "pad_to="
        remedy = _way_to_numbers(spec.type) if spec.type.kind in ("list", "set") else "Remove it"
        raise refusal(spec, f"{option} is for blobs, and lists and sets of numbers. {remedy}.")
    dtype, item = array_dtype(entry, form), _item_shape(entry, spec)
    shape = (entry.pad_to, *item) if isinstance(entry.pad_to, int) else item
    _check_size(spec, shape, dtype)
    fill = None if entry.fill is UNSET else constant_row(fill_of(entry), dtype, (-1, *item), spec)
    nulls = "empty" if masked or column.empty_is_null else "raise"
    field = _field(column, form, dtype, math.prod(item), fill, nulls)
    group = field.count
    field = field._replace(group=group, limit=group * (entry.truncate or 0), count=0)
    if fill and entry.truncate:
        field = field._replace(fill=fill[: entry.truncate * ArrayOutput(dtype, item, ()).row_bytes])
    if entry.pad_to is None:
        field = field._replace(extent="ragged")
        return PairOutput(Ragged, ArrayOutput(dtype, shape, (field,)), _counts(field, "offsets"))
    pad = constant_row(entry.pad_value, dtype, shape, spec, "pad_value")
    if entry.pad_to == "longest":
        field = field._replace(extent="longest", pad=pad)
    elif field.fill and len(field.fill) > len(pad):
        raise refusal(spec, f"fill= is longer than pad_to={entry.pad_to}. Shorten it.")
    else:
        field = field._replace(extent="padded", count=group * entry.pad_to, pad=pad)
    return PairOutput(Padded, ArrayOutput(dtype, shape, (field,)), _counts(field, "lengths"))


def _item_shape(entry: Column, spec: ColumnSpec) -> tuple[int, ...]:
    item = entry.shape if isinstance(entry.shape, tuple) else ()
    if 0 in item:
        raise refusal(spec, f"items of shape={item} hold nothing. Correct the shape.")
    return item


def _plan_stack(stack: Stack, columns: Sequence[Selected], masked: bool) -> ArrayOutput:
    dtype, shape = native_name(stack.dtype), (len(columns),)
    width = storage_dtype(dtype).itemsize
    fills = None if stack.fill is UNSET else constant_row(stack.fill, dtype, shape, columns[0].spec)
    fields = []
    for place, column in enumerate(columns):
        form = form_of(column.spec, dtype if column.spec.type.kind in BIG_NUMBERS else None)
        if form is None or form.shape != ():
            raise refusal(column.spec, "a Stack takes single numbers. List it beside the Stack.")
        offset = place * width
        fill = fills and fills[offset : offset + width]
        field = _field(column, form, dtype, 1, fill, "zero" if masked else "raise")
        fields.append(field._replace(offset=offset))
    return ArrayOutput(dtype, shape, tuple(fields))


def _counts(field: Field, role: str) -> ArrayOutput:
    """Return the int64 array of offsets or lengths that goes with the values of `field`."""
    return ArrayOutput("int64", (), (field._replace(role=role),))


def _masked(
    values: ArrayOutput | PairOutput, fields: Sequence[Field], shape: tuple[int, ...]
) -> PairOutput:
    flags = (field._replace(role="valid", offset=place) for place, field in enumerate(fields))
    return PairOutput(Masked, values, ArrayOutput("bool", shape, tuple(flags)))


def _field(
    column: Selected, form: Form, dtype: str, count: int, fill: bytes | None, nulls: str
) -> Field:
    """Return the decoder's `Field` for a column. `nulls` applies only if `fill` is None."""
    if form.encoding == "raw":
        target = form.source
    elif dtype in NUMBERS:
        target = dtype
    elif dtype == native_name(form.dtype):  # A time.
        target = "int64"
    else:
        raise refusal(column.spec, f"it cannot become {dtype}. Leave dtype= out for {form.dtype}.")
    if (
        form.encoding == "raw" and form.source == "uint8"
    ):  # The bytes are copied as they are, so count bytes.
        count *= storage_dtype(dtype).itemsize
    nulls = nulls if fill is None else "fill"
    field = Field(column.index, form.encoding, form.source, target, count, fill)
    return field._replace(nulls=nulls, path=column.path, **form.details)


def _check_size(spec: ColumnSpec, shape: tuple[int, ...], dtype: str) -> None:
    if math.prod(size or 1 for size in shape) * storage_dtype(dtype).itemsize > MAX_CELL_BYTES:
        raise refusal(
            spec,
            f"a row of {dtype} with shape {shape} is over {CELL_LIMIT}. Make shape=, pad_to= or "
            "dtype= smaller, or leave the column out.",
        )


def _row_shape(entry: Column, column: Selected, form: Form) -> tuple[int, ...]:
    if entry.truncate:
        shape = (entry.truncate, *_item_shape(entry, column.spec))
        if form.shape == () or (form.shape and math.prod(shape) > math.prod(form.shape)):
            holds = f"{math.prod(form.shape)} value(s), and truncate={entry.truncate} needs more"
            raise refusal(column.spec, f"a row holds {holds}. Lower it, or leave it out.")
        return shape
    if isinstance(entry.shape, tuple):
        size = math.prod(entry.shape)
        if form.shape is not None and size != math.prod(form.shape):
            holds = f"{math.prod(form.shape)} value(s), and shape={entry.shape} holds {size}"
            raise refusal(column.spec, f"a row holds {holds}. Correct the shape, or leave it out.")
        return entry.shape
    if form.shape is not None:
        return form.shape
    if column.first_value is None:
        if entry.fill is UNSET:
            return (0,)  # No row has a value, or the first one will be refused as a null.
        raise refusal(column.spec, "no row has a value that gives its length. Pass shape=.")
    if form.encoding == "listed":
        return (min(int.from_bytes(column.first_value[:4]), len(column.first_value)),)
    count, odd = divmod(len(column.first_value), storage_dtype(form.dtype).itemsize)
    if odd:
        raise refusal(
            column.spec,
            f"its first value has {len(column.first_value)} bytes, which is no whole number of "
            f"{form.dtype}. Pass the dtype= that it was written with.",
        )
    return (count,)
