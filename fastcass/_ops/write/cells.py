"""Encodes some rows of one column as the protocol's values. NumPy does the work for numbers."""

import math
from collections.abc import Iterable
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.serializers import serializer
from fastcass._cql.values import decode_value
from fastcass._cql.writes import NULL
from fastcass._decode.forms import UUIDS, Form, form_of
from fastcass._ops.write.casts import cast
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.objects import marking_nulls, to_numbers, to_objects
from fastcass._ops.write.series import Array, Numbers, StoredCells, UnfitError, Values, spread
from fastcass._sources.packed.cells import VARYING, ColumnData
from fastcass._spec.columns import Column
from fastcass._spec.recorded import spelled_out

_SMALL_CELL_BYTES = 256  # Up to here, a copy costs less than a view.


class EncodedCells(NamedTuple):
    """The encoded cells of one column, one for each row.

    Cell `i` is `heads[i]`, which starts with the cell's length, followed by `bodies[i]` unless
    `bodies` is None. A body may be a view of the user's array. `sizes` counts the bytes of both.
    """

    heads: list[bytes]
    bodies: list[Any] | None
    sizes: int | Array

    @property
    def parts(self) -> list[list[Any]]:
        return [self.heads] if self.bodies is None else [self.heads, self.bodies]

    def only(self, rows: Iterable[int], other: bytes) -> "EncodedCells":
        """Return the same cells in `rows`, and the cell `other` in all the rest."""
        keep = np.zeros(len(self.heads), bool)
        keep[list(rows)] = True
        heads = list(compress(self.heads, keep))
        bodies = None if self.bodies is None else list(compress(self.bodies, keep))
        sizes = np.broadcast_to(self.sizes, keep.shape)[keep]
        return _with_nulls(EncodedCells(heads, bodies, sizes), keep, other)


def encode(given: Values, target: TableColumn, null: bytes) -> EncodedCells:
    """Encode the `given` rows for the column `target`. A null row becomes the cell `null`."""
    cells = _encode(given, target, null)
    return cells if isinstance(cells, EncodedCells) else fixed_cells(cells)


def encode_column(given: Values, target: TableColumn) -> ColumnData:
    """Encode the `given` rows as one column of a pack. For arrays, it makes no object a row."""
    cells = _encode(given, target, NULL)
    if isinstance(cells, EncodedCells):
        return VARYING, b"".join(chain.from_iterable(zip(*cells.parts, strict=True)))
    return cells.itemsize * math.prod(cells.shape[1:]), _bytes_of(cells).data


def _encode(given: Values, target: TableColumn, null: bytes) -> EncodedCells | Array:
    """Where no row is null and all have one size, it returns an array with a cell's bytes a row."""
    kind, stored = target.type.kind, target.column
    if isinstance(given, StoredCells):
        if _holds_alike(given.source, target):
            return _variable_cells(given, [cell for cell in given if cell is not None], null)
        given = [None if cell is None else _decoded(cell, given.source) for cell in given]
    given = marking_nulls(given, nan_is_null=kind not in ("float", "double"))
    form = form_of(ColumnSpec(stored.name, target.type), None)
    if kind != "blob" and (form is None or form.encoding == "spaced"):
        return _objects(to_objects(given) if isinstance(given, Numbers) else given, target, null)
    if not isinstance(given, Numbers):
        if (numbers := to_numbers(given)) is None:
            if stored.dtype and any(value is not None for value in given):
                raise UnfitError(f"it does not hold {stored.dtype} alone, as the table does")
            return _objects(given, target, null)
        given = numbers
    cells = _blobs(given, stored) if form is None else _numbers(given, form, target)
    if given.valid is None:
        return cells
    whole = cells if isinstance(cells, EncodedCells) else fixed_cells(cells)
    return _with_nulls(whole, given.valid, null)


def fixed_cells(values: Array) -> EncodedCells:
    """Return a cell for each row of `values`, which holds that row's raw bytes."""
    count, width = len(values), values.itemsize * math.prod(values.shape[1:])
    head, data = width.to_bytes(4), _bytes_of(values)
    if width > _SMALL_CELL_BYTES:
        view = data.data
        bodies = [view[start : start + width] for start in range(0, count * width, width)]
        return EncodedCells([head] * count, bodies, 4 + width)
    cells = np.empty((count, 4 + width), np.uint8)
    cells[:, :4], cells[:, 4:] = np.frombuffer(head, np.uint8), data.reshape(count, width)
    return EncodedCells(_rows_as_bytes(cells), None, 4 + width)


def _numbers(numbers: Numbers, form: Form, target: TableColumn) -> EncodedCells | Array:
    kind, values, lengths = target.type.kind, numbers.values, numbers.lengths
    if kind in UUIDS and numbers.dtype != "uint8" and values.size:
        raise UnfitError(f"it is {numbers.dtype}. Give UUIDs, or 16 uint8 for each row")
    if narrow := target.column.dtype:  # The CQL type is wider than the recorded dtype.
        values = cast(values, narrow)
        if narrow == "bfloat16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
    values = cast(values, form.dtype)
    if kind == "date":
        values = cast(values.view(np.int64) + 2**31, "uint32")
    elif values.dtype.kind in "mM":
        values = values.view(np.int64)
    big_endian, item = values.dtype.newbyteorder(">"), math.prod(values.shape[1:])
    if form.shape is not None:
        size = math.prod(form.shape)
        found = np.full(len(values), item) if lengths is None else lengths * item
        if (found != size).any():
            raise UnfitError(
                f"a row has {found[found != size][0]} value(s), and {target.type} holds {size}"
            )
        return values.astype(big_endian).reshape(len(found), size)
    if lengths is None and values.ndim == 1 and len(values):
        raise UnfitError(f"a row is a single number, and the table holds {target.type}")
    elements = np.empty(values.size, [("length", ">i4"), ("value", big_endian)])
    elements["length"], elements["value"] = values.itemsize, values.reshape(-1)
    counts = np.full(len(values), item) if lengths is None else lengths * item
    sizes = counts * elements.itemsize
    heads = np.stack([sizes + 4, counts], axis=1).astype(">i4")
    return EncodedCells(_rows_as_bytes(heads), _cut(elements, sizes), sizes + 8)


def _blobs(numbers: Numbers, stored: Column) -> EncodedCells | Array:
    values, lengths = numbers.values, numbers.lengths
    if not stored.dtype and lengths is None and values.ndim == 1 and len(values):
        raise UnfitError("a row is a single number, and the table holds a blob")
    values = cast(values, stored.dtype or numbers.dtype)
    if stored.dtype and len(values if lengths is None else lengths):
        _check_shape(values.shape[1:], lengths, stored)
    if lengths is None:
        return values
    sizes = lengths * (values.itemsize * math.prod(values.shape[1:]))
    return EncodedCells(_heads(sizes), _cut(values, sizes), sizes + 4)


def _check_shape(shape: tuple[int, ...], lengths: Array | None, stored: Column) -> None:
    extremes = {shape} if lengths is None else {(int(f(lengths)), *shape) for f in (np.min, np.max)}
    for row in extremes:
        if not (stored.ragged or stored.pad_to):
            fits, held = row == stored.shape, f"rows of the shape {stored.shape}"
        else:
            fits = row == (0,) or (bool(row) and row[1:] == stored.shape)
            fits = fits and not (isinstance(stored.pad_to, int) and row[0] > stored.pad_to)
            held = f"{f'up to {stored.pad_to} ' * bool(stored.pad_to)}items of {stored.shape}"
        if not fits:
            raise UnfitError(
                f"a row has the shape {row}, and the table holds {held}. For rows of any length, "
                "give a new table's first batch as fastcass.Ragged"
            )


def _objects(values: list[Any], target: TableColumn, null: bytes) -> EncodedCells:
    cql_type, bodies = target.type, []
    is_text, is_blob = cql_type.kind == "text", cql_type.kind == "blob"
    serialize = serializer(cql_type, exact=True)
    for value in values:
        try:
            if is_text and type(value) is str:
                bodies.append(value.encode())
            elif is_blob and type(value) is bytes:
                bodies.append(value)
            elif value is not None:
                bodies.append(serialize(value))
        except Exception as error:  # A serializer raises whatever the value's own methods do.
            raise UnfitError(
                f"{value!r:.80} is not a valid {cql_type} ({error!s:.200}). Convert it"
            ) from None
    return _variable_cells(values, bodies, null)


def _holds_alike(source: TableColumn, target: TableColumn) -> bool:
    """Return whether the bytes of a cell mean the same in both columns."""
    options = ("dtype", "shape", "ragged", "pad_to") if target.column.dtype else ()
    return source.type == target.type and all(
        getattr(source.column, option) == getattr(target.column, option) for option in options
    )


def _decoded(cell: bytes, source: TableColumn) -> Any:
    column = source.column
    if source.type.kind != "blob" or not column.dtype:
        return decode_value(source.type, cell)
    is_bfloat16 = column.dtype == "bfloat16"
    shape = column.shape if isinstance(column.shape, tuple) else (-1,)
    try:
        values = np.frombuffer(cell, "uint16" if is_bfloat16 else column.dtype)
        values = values.reshape((-1, *shape) if column.ragged or column.pad_to else shape)
    except ValueError:
        raise UnfitError(f"a cell of {len(cell):,} bytes is no {spelled_out(column)}") from None
    return (values.astype(np.uint32) << 16).view(np.float32) if is_bfloat16 else values


def _variable_cells(values: list[Any], bodies: list[bytes], null: bytes) -> EncodedCells:
    """Return the cells of `values`. `bodies` has the bytes of those that are not None."""
    sizes = np.fromiter(map(len, bodies), np.int64, len(bodies))
    valid = None if len(bodies) == len(values) else np.array([v is not None for v in values])
    return _with_nulls(EncodedCells(_heads(sizes), bodies, sizes + 4), valid, null)


def _with_nulls(cells: EncodedCells, valid: Array | None, null: bytes) -> EncodedCells:
    """Insert the cell `null` wherever `valid` is false. `cells` has only the valid rows."""
    if valid is None:
        return cells
    sizes = np.full(len(valid), len(null))
    sizes[valid] = cells.sizes
    bodies = None if cells.bodies is None else spread(cells.bodies, valid, b"")
    return EncodedCells(spread(cells.heads, valid, null), bodies, sizes)


def _bytes_of(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def _rows_as_bytes(matrix: Array) -> list[bytes]:
    rows: list[bytes] = _bytes_of(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").tolist()
    return rows


def _heads(sizes: Array) -> list[bytes]:
    return _rows_as_bytes(sizes.astype(">i4")[:, None])


def _cut(values: Array, sizes: Array) -> list[memoryview]:
    view = _bytes_of(values).data
    return [view[start:stop] for start, stop in pairwise([0, *np.cumsum(sizes).tolist()])]
