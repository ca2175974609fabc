"""Says which row an error is about."""

import reprlib
from collections.abc import Mapping
from typing import NamedTuple

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.values import decode_value
from fastcass._decode.base import BatchFormat
from fastcass._native.decoder import CellError, Rows
from fastcass._plan.ring import TokenRange
from fastcass._sources.base import Names, TableSource, describe_key
from fastcass.errors import DataError

_SHOWN_COLUMNS = 6


class Blame(NamedTuple):
    source: TableSource
    specs: Mapping[str, ColumnSpec]  # Of every column that a row may hold.

    def for_cell(self, error: CellError, batch_format: BatchFormat, names: Names) -> DataError:
        """A scan may select no keys. The bad row's key is then fetched for the error."""
        fault = batch_format.explain(error, [self.specs[name] for name in names])
        tokens = TokenRange(*fault.origin.tokens)
        key = self._key(fault.rows, fault.row, names)
        key = key or self.source.find_key(tokens, fault.column.name, fault.cell)
        row = f"the row with {key}" if key else f"a row with a token in {tokens}"
        is_static = bool(key and key.endswith("=None"))  # No real row has a null in its key.
        return fault.error(f"{row} of {self.source.info.name}", is_static=is_static)

    def describe(self, rows: Rows, row: int, names: Names, columns: Names) -> str:
        """Name a row by its values in `columns`, and by as much of its key as it holds."""
        wanted = dict.fromkeys(self.source.info.schema.primary_key + columns[:_SHOWN_COLUMNS])
        values = (f"{n}={self._shown(rows, row, names, n)}" for n in wanted if n in names)
        return f"the row with {', '.join(values)} of {self.source.info.name}"

    def _key(self, rows: Rows, row: int, names: Names) -> str | None:
        key = self.source.info.schema.primary_key
        if not set(key) <= set(names):
            return None
        cells = [rows.values(row, row + 1, names.index(name), False)[0] for name in key]
        try:
            return describe_key([self.specs[name] for name in key], cells)
        except (DataError, ValueError):  # The latter is for a varint that is too long to print.
            return None

    def _shown(self, rows: Rows, row: int, names: Names, name: str) -> str:
        (cell,) = rows.values(row, row + 1, names.index(name), False)
        try:
            value = decode_value(self.specs[name].type, cell)
            return reprlib.repr(value) if isinstance(value, bytes | list) else repr(value)[:100]
        except (DataError, ValueError):
            return "?"
