"""Puts into words why a cell could not be decoded."""

import math
from collections.abc import Sequence

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.values import decode_value
from fastcass._cql.wire import CELL_LIMIT
from fastcass._decode.outputs import ArrayOutput, Field, storage_dtype
from fastcass._native.decoder import CellError, Rows
from fastcass._spec.table import NullPolicy
from fastcass.errors import DataError

_REPAIR = "Repair the row, or leave the column out."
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
        self.column: ColumnSpec = columns[column]
        (self.cell,) = rows.values(self.row, self.row + 1, column, False)
        self.origin = rows.origin(self.row)

    def error(self, row: str) -> DataError:
        """Return the error to raise. `row` says which row it is, as in "the row with id=7"."""
        finding, remedy = self._explain()
        return DataError(f"The column {self.column.name!r} {finding} in {row}. {remedy}")

    def _explain(self) -> tuple[str, str]:
        if self._problem == "value":
            return "cannot be decoded", f"{self._cause} {_REPAIR}"
        if self._field is None:
            return "holds text that is not UTF-8", _REPAIR
        array = self._arrays[self._field.array]
        if self._problem == "null":
            return self._explain_null(self._field)
        if self._problem == "length":
            return self._explain_length(self._field, array)
        if self._problem == "range":
            finding = f"holds {self._value()}, which {array.dtype} cannot hold,"
            return finding, "Choose a wider dtype=."
        if self._problem == "size":
            return f"is over {CELL_LIMIT} as {array.dtype}", "Choose a narrower dtype=."
        return f"has {len(self.cell or b'')} bytes that are no valid {self.column.type}", _REPAIR

    def _explain_null(self, field: Field) -> tuple[str, str]:
        fill = "fill=0" if field.extent == "fixed" else "fill=[]"
        remedy = f"Say what a null becomes, as in Column({self.column.name!r}, {fill})"
        if self.cell:
            return "has a null element", f"{remedy}." if field.extent == "fixed" else _REPAIR
        if self._nulls == "mask":
            return "has no bytes", f"Keys are not masked. {remedy}."
        return "is null", f'{remedy}, or give the Table nulls="mask" or nulls="skip".'

    def _explain_length(self, field: Field, array: ArrayOutput) -> tuple[str, str]:
        cell, width = self.cell or b"", storage_dtype(array.dtype).itemsize
        is_list = field.encoding == "listed"
        size = int.from_bytes(cell[:4]) * width if is_list else len(cell)
        if field.extent == "padded" and size > array.row_bytes:
            pad_to = array.shape[0]
            items = math.ceil(size / (array.row_bytes // pad_to))
            return (
                f"has {items} items, which is more than pad_to={pad_to},",
                f"Give the Column a pad_to= of {items} or more, or ragged=True.",
            )
        if is_list or size % width == 0:
            found, wanted = f"{size // width} elements", str(array.row_bytes // width)
        else:
            found, wanted = f"{size} bytes", f"{array.row_bytes} ({width} an element)"
        if field.extent == "fixed":
            return (
                f"has {found} where shape {array.shape} of {array.dtype} needs {wanted},",
                "All rows must have the shape of shape=, or else of the table's first row. For "
                "rows of different lengths, give the Column ragged=True or pad_to=.",
            )
        item = array.shape[1:] if field.extent == "padded" else array.shape
        return (
            f"has {found}, which is no whole number of {array.dtype} items with shape {item},",
            "With ragged= or pad_to=, dtype= and shape= describe one item of a row. Correct them.",
        )

    def _value(self) -> str:
        cell = self.cell or b""
        try:
            if len(cell) <= _MAX_SHOWN_BYTES:
                value = repr(decode_value(self.column.type, cell))
                return value if len(value) < 80 else f"{value[:75]}..."
        except DataError:  # Such as a timestamp beyond Python's years.
            pass
        return "a value"
