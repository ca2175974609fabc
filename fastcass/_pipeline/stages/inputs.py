"""Decodes the columns that a stage judges rows by."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.arrays import array_format
from fastcass._decode.base import BatchFormat, FirstValue
from fastcass._decode.projection import Projection, project
from fastcass._decode.slabs import NumpySlabs
from fastcass._native.decoder import CellError, Rows
from fastcass._pipeline.blame import Blame
from fastcass._sources.base import Names
from fastcass._sources.samples.source import LINK
from fastcass._spec.columns import Batch
from fastcass._spec.schema import Schema
from fastcass._spec.table import TableSpec

_CHUNK_BYTES, _MAX_CHUNK_ROWS = 4 << 20, 1 << 16


class Context(NamedTuple):
    """What the stages need of an open table."""

    schema: Schema
    specs: Mapping[str, ColumnSpec]  # Of every column that a row may hold.
    first_value: FirstValue
    blame: Blame

    def project(self, table: TableSpec, leading: Names = ()) -> Projection:
        return project(
            table, self.schema, lambda names: [self.specs[n] for n in names], leading=leading
        )


@dataclass
class StageInput:
    """Gives rows as NumPy batches with the `columns` of `table`, whatever else the rows hold."""

    table: TableSpec
    context: Context
    make_format: Callable[[Projection, FirstValue], BatchFormat] = array_format
    _formats: dict[tuple[Names, int], BatchFormat] = field(default_factory=dict)
    _slabs: NumpySlabs = field(default_factory=NumpySlabs)

    def __post_init__(self) -> None:
        projection = self.context.project(self.table)
        self.columns, self._reads_members = projection.names, bool(projection.grouping)
        self._slabs.empty_batch(self._format(self.columns, 0))  # It refuses what cannot work.

    def chunks(self, rows: Rows, names: Names) -> Iterator[tuple[int, int]]:
        """Yield the start and stop of each batch, so that none takes much memory."""
        size = max(
            self._format(self._held(rows, names), rows.table).row_bytes, rows.nbytes // len(rows)
        )
        step = max(min(_CHUNK_BYTES // size, _MAX_CHUNK_ROWS), 1)
        for start in range(0, len(rows), step):
            yield start, min(start + step, len(rows))

    def batch(self, rows: Rows, names: Names, start: int, stop: int) -> Batch:
        batch_format = self._format(held := self._held(rows, names), rows.table)
        try:
            decoded = batch_format.decode([(rows, start, stop)], stop - start, self._slabs.take)
        except CellError as error:
            failure = self.context.blame.for_cell(error, batch_format, held)
        else:
            return decoded.batch(self._slabs.view)
        raise failure

    def _held(self, rows: Rows, names: Names) -> Names:
        members = rows.origins()[0].members if self._reads_members else None
        return members.names if members else names

    def _format(self, names: Names, table: int) -> BatchFormat:
        """`table` is the place of the rows' table in a mix, up to which a format must count."""
        if (names, table) not in self._formats:
            projection = self.context.project(self.table, tuple(n for n in names if n != LINK))
            own: Any = self.make_format(projection, self.context.first_value)
            self._formats[names, table] = own.joined_with([own] * table)
        return self._formats[names, table]
