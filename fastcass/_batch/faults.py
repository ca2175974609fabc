"""Puts into words why a cell could not be decoded."""

from collections.abc import Sequence
from typing import Any

from fastcass._batch._native import CellError as CellError
from fastcass._batch.fields import ArrayOutput, storage_dtype
from fastcass._batch.layout import Layout
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.values import decode_value
from fastcass.errors import DataError


class Fault:
    def __init__(self, error: CellError, layout: Layout, columns: Sequence[ColumnSpec]) -> None:
        self._problem, rows, row, column, field = error.args
        self._field = None if field is None else layout.fields[field]
        self._arrays = [output for output in layout.outputs if isinstance(output, ArrayOutput)]
        self.column: ColumnSpec = columns[column]
        self.cell: bytes | None = rows.values(row, row + 1, column, False)[0]
        self.origin: Any = rows.origin(row)

    def error(self, row: str) -> DataError:
        """`row` says which row it is."""
        finding, remedy = self._explain()
        return DataError(f"The column {self.column.name!r} {finding} in {row}. {remedy}")

    def _explain(self) -> tuple[str, str]:
        name, cell = self.column.name, self.cell or b""
        if self._field is None:
            return "holds text that is not UTF-8", "Repair the row, or leave the column out."
        array = self._arrays[self._field.array]
        if self._problem == "null":
            finding = "has a null element" if cell else "is null"
            return finding, f"Say what a null becomes, as in Column({name!r}, fill=0)."
        if self._problem == "range":
            value = repr(decode_value(self.column.type, cell))
            shown = value if len(value) < 80 else f"{value[:75]}..."
            return f"holds {shown}, which {array.dtype} cannot hold,", "Choose a wider dtype=."
        if self._problem == "length":
            if self._field.encoding == "listed":
                found, wanted = f"{int.from_bytes(cell[:4])} elements", self._field.count
            else:
                width = storage_dtype(array.dtype).itemsize
                found, wanted = f"{len(cell)} bytes", f"{array.row_bytes} ({width} an element)"
            return (
                f"has {found} where shape {array.shape} of {array.dtype} needs {wanted},",
                "All rows must have one shape: that of shape=, or else of the table's first row.",
            )
        return f"has {len(cell)} bytes that are no valid {self.column.type}", "Repair the row."
