"""Puts into words why a cell could not be decoded."""

import math
from collections.abc import Sequence

from fastcass._cql.cells import member_at, member_cells
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._cql.values import decode_value
from fastcass._cql.wire import CELL_LIMIT, MalformedReplyError
from fastcass._decode.outputs import ArrayOutput, Field, storage_dtype
from fastcass._native.decoder import CellError, Rows
from fastcass._spec.table import NullPolicy
from fastcass.errors import DataError

_REPAIR = "Repair the row, or leave the column out."
_ONLY_STATIC = (
    'That partition has only static values, and no rows. Give the Table nulls="skip" to leave it '
    "out, or delete it."
)
_MAX_SHOWN_BYTES = 64 << 10


class Fault:
    """The cell that a `CellError` is about. `fields`, `arrays` and `nulls` are its format's."""

    def __init__(
        self,
        error: CellError,
        columns: Sequence[ColumnSpec],
        fields: Sequence[Field],
        arrays: Sequence[ArrayOutput],
        nulls: NullPolicy,
    ) -> None:
        rows: Rows
        self.row: int
        self._problem, rows, self.row, column, field = error.args
        self._field = None if field is None else fields[field]
        self._arrays, self._nulls, self._cause = arrays, nulls, error.__cause__
        self.rows = rows
        self.column: ColumnSpec = columns[column]
        (self.cell,) = rows.values(self.row, self.row + 1, column, False)
        self.origin = rows.origin(self.row)
        self._type, self._value = self.column.type, self.cell  # Those of the field, if it is one.

    def error(self, row: str, *, is_static: bool = False) -> DataError:
        """Return the error to raise. `row` says which row it is, as in "the row with id=7".

        `is_static` says that it stands for a partition which has only static values.
        """
        subject = f"The column {self.column.name!r}"
        try:
            for number in self._field.path if self._field else ():
                subject = f"The field {self._type.member_names[number]!r} of t{subject[1:]}"
                self._type, self._value = member_at(self._type, self._value, [number])
            finding, remedy = self._explain()
        except (MalformedReplyError, ValueError):
            finding, remedy = self._explain_malformed()
        if is_static and self._problem == "null" and self.cell is None:
            remedy = _ONLY_STATIC
        return DataError(f"{subject} {finding} in {row}. {remedy}")

    def _explain(self) -> tuple[str, str]:
        if self._problem == "value":
            return "cannot be decoded", f"{self._cause} {_REPAIR}"
        if self._problem == "text":
            return "holds text that is not UTF-8", _REPAIR
        if self._field is None:
            return self._explain_malformed()
        array = self._arrays[self._field.array]
        if self._problem == "null":
            return self._explain_null(self._field)
        if self._problem == "length":
            return self._explain_length(self._field, array)
        if self._problem == "unknown":
            return self._explain_unknown(self._field)
        if self._problem == "range":
            return self._explain_range(self._field, array)
        if self._problem == "size":
            return f"is over {CELL_LIMIT} as {array.dtype}", "Choose a narrower dtype=."
        return self._explain_malformed()

    def _explain_malformed(self) -> tuple[str, str]:
        return f"has {len(self._value or b'')} bytes that are no valid {self._type}", _REPAIR

    def _explain_range(self, field: Field, array: ArrayOutput) -> tuple[str, str]:
        if field.encoding == "cast":
            return f"holds a number that {array.dtype} cannot hold,", "Choose a wider cast=."
        value = _shown(self._type, self._value)
        if field.source in ("category", "hashed"):
            return f"holds {value}, whose index {array.dtype} cannot hold,", "Leave dtype= out."
        return f"holds {value}, which {array.dtype} cannot hold,", "Choose a wider dtype=."

    def _explain_unknown(self, field: Field) -> tuple[str, str]:
        assert field.categories is not None
        known, cql_type, cells = dict(field.categories.words), self._type, [self._value]
        if field.keys is not None:
            entries = self._entries()
            cql_type, cells = cql_type.members[1], [entries.get(k) for k, _ in field.keys.words]
        elif field.encoding == "listed":
            cql_type, cells = cql_type.members[0], member_cells(cql_type, self._value or b"")
        takes_empty = field.takes_empty or field.takes_empty_element
        values = (cell for cell in cells if cell or (takes_empty and cell is not None))
        unknown = next((cell for cell in values if cell not in known), None)
        return (
            f"holds {_shown(cql_type, unknown)}, which is not among its categories,",
            f"Add it to categories=, or give such values one index, as in unknown={len(known)}.",
        )

    def _explain_null(self, field: Field) -> tuple[str, str]:
        fill = "fill=0" if field.extent == "fixed" else "fill=[]"
        if field.extent == "fixed" and field.source in ("category", "hashed"):
            unused = field.buckets or len(field.categories.words if field.categories else ())
            is_bag = field.encoding == "listed" and not self._value
            fill = "ragged=True, fill=[]" if is_bag else f"fill={unused}"
        remedy = f"Say what a null becomes, as in Column({self.column.name!r}, {fill})"
        finding = "is null"
        if field.keys is not None:
            entries, least = self._entries(), 0 if field.takes_empty_element else 1
            present = {
                k for k, value in entries.items() if value is not None and len(value) >= least
            }
            absent = next((key for key, _ in field.keys.words if key not in present), None)
            finding = f"has no value for the key {_shown(self._type.members[0], absent)}"
        elif self._value:
            return "has a null element", f"{remedy}." if field.extent == "fixed" else _REPAIR
        elif self._nulls == "mask":
            return "has no bytes", f"Keys are not masked. {remedy}."
        return finding, f'{remedy}, or give the Table nulls="mask" or nulls="skip".'

    def _explain_length(self, field: Field, array: ArrayOutput) -> tuple[str, str]:
        cell, is_list = self._value or b"", field.encoding == "listed"
        dtype = field.source if field.encoding == "cast" else array.dtype
        width, needed = storage_dtype(dtype).itemsize, math.prod(array.shape)
        size = int.from_bytes(cell[:4]) * width if is_list else len(cell)
        if field.extent == "padded" and size > needed * width:
            pad_to = array.shape[0]
            items = math.ceil(size / (needed * width // pad_to))
            return (
                f"has {items} items, which is more than pad_to={pad_to},",
                f"Give the Column a pad_to= of {items} or more, truncate={pad_to} or ragged=True.",
            )
        if is_list or size % width == 0:
            found, wanted = f"{size // width} elements", str(needed)
        else:
            found, wanted = f"{size} bytes", f"{needed * width} ({width} an element)"
        if field.extent == "fixed":
            rule = "All rows must have the shape of shape=, or else of the table's first row"
            return (
                f"has {found} where shape {array.shape} of {dtype} needs {wanted},",
                f"{'truncate= only shortens rows' if field.limit else rule}. For rows of different "
                "lengths, give the Column ragged=True or pad_to=.",
            )
        item = array.shape[1:] if field.extent == "padded" else array.shape
        return (
            f"has {found}, which is no whole number of {dtype} items with shape {item},",
            "With ragged= or pad_to=, dtype= and shape= describe one item of a row. Correct them.",
        )

    def _entries(self) -> dict[bytes | None, bytes | None]:
        cells = member_cells(self._type, self._value) if self._value else []
        return dict(zip(cells[::2], cells[1::2], strict=True))


def _shown(cql_type: CqlType, cell: bytes | None) -> str:
    try:
        if len(cell or b"") <= _MAX_SHOWN_BYTES:
            value = repr(decode_value(cql_type, cell))
            return value if len(value) < 80 else f"{value[:75]}..."
    except (DataError, ValueError):  # Such as a timestamp beyond Python's years.
        pass
    return "a value"
