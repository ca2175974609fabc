"""Encodes the batches of one `write`, and sends them to the table.

Rows are encoded on the caller's thread, while the engine's thread sends earlier rows.
"""

from collections.abc import Callable, Mapping

import numpy as np

from fastcass._cql import statements, wire, writes
from fastcass._cql.frames import MAX_FRAME_BYTES
from fastcass._ops.write.batches import InputBatch, blaming, check_columns, length_of
from fastcass._ops.write.bursts import bursts_of
from fastcass._ops.write.cells import EncodedCells, encode
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.creation import Creation
from fastcass._ops.write.keys import GENERATED, Numbering, PrimaryKey, check_keys, joined
from fastcass._ops.write.names import check_key_is_given, column_for
from fastcass._ops.write.request import WriteRequest
from fastcass._ops.write.series import chunks
from fastcass._sources.cassandra.engine import Engine
from fastcass._sources.cassandra.outflow import Outflow
from fastcass._sources.cassandra.writing import WritingClient
from fastcass._spec.columns import Column
from fastcass._spec.recorded import read_comment
from fastcass.errors import ConfigError, DataError, SchemaError


class Inserter:
    """Writes batches that have the columns of `first` to a table that exists.

    `made` has the columns that this write has created or added.
    """

    def __init__(
        self,
        engine: Engine,
        client: WritingClient,
        first: InputBatch,
        request: WriteRequest,
        creation: Creation | None,
        made: Mapping[str, TableColumn],
    ) -> None:
        schema, table = client.schema, client.table
        self._engine, self._client, self._upsert = engine, client, request.upsert
        self._is_created = creation is not None
        self._checked = first if creation else None  # Its keys were checked before the CREATE.
        self._numbering = Numbering() if creation and creation.generates_keys else None
        self.key = PrimaryKey.of(schema)
        self.rows = self.batches = 0  # The rows and batches queued so far.
        # From the names in the data to those in the table.
        self.names = {name: column_for(name, first[name], schema.columns, table) for name in first}
        columns = [*(GENERATED.names if self._numbering else ()), *self.names.values()]
        check_key_is_given(columns, schema, table)
        # The time to live is bound after the columns.
        self._ttl = [] if request.ttl is None else [wire.value(wire.int32(request.ttl))]
        try:
            insert = statements.insert(table, columns, with_ttl=bool(self._ttl))
            self._statement = engine.run(client.prepare(insert))
        except ConfigError as refusal:
            raise SchemaError(f"Rows cannot be inserted into {table}: {refusal}.") from None
        recorded = read_comment(schema.comment, schema.types, table)
        arrays = {name: each.column for name, each in made.items()}  # The comment may lack these.
        arrays |= {name: record.column for name, record in recorded.items()}
        markers = self._statement.prepared.markers[: len(columns)]
        self._targets = {
            name: TableColumn(marker.type, arrays.get(name) or Column(name))
            for name, marker in zip(columns, markers, strict=True)
        }
        for name, wanted in request.types_of(list(first)).items():
            if (held := self._targets[self.names[name]].type) != wanted.type:
                raise SchemaError(
                    f"The column {name!r} of {table} has the type {held}, and types= cannot change "
                    f"it to {wanted.type}. Leave it out of types=, or write a new table."
                )
        has_lists = any(schema.types[name].startswith("list<") for name in columns)
        self.outflow = Outflow(client, restamp=has_lists)

    def add(self, given: InputBatch, on_progress: Callable[[int], None]) -> None:
        """Queue a batch. When this returns, the user's arrays are no longer needed."""
        check_columns(given, self.names, self.rows)
        batch = {self.names[name]: series for name, series in given.items()}
        if not self._numbering and given is not self._checked:
            check_keys(batch, self.key, self._targets, self.rows)
        # Only a row that may replace another needs tombstones for its nulls.
        is_new = self._is_created and not (self._upsert and self.batches)
        self._checked, self.batches = None, self.batches + bool(length_of(batch))
        for start, stop in chunks(list(batch.values())):
            cells = self._encode(batch, start, stop, writes.UNSET if is_new else writes.NULL)
            values = wire.short(len(cells) + len(self._ttl))
            count, *ttl = (
                EncodedCells([same] * (stop - start), None, len(same))
                for same in (values, *self._ttl)
            )
            keys = joined([cells[name] for name in self.key.partition])
            self._write_statics_once(cells, keys)
            rows = joined([count, *(cells[name] for name in self._targets), *ttl])
            is_composite = len(self.key.partition) > 1
            bursts = bursts_of(
                rows, keys, is_composite, self._client.topology, self._client.settings
            )
            self.rows += stop - start
            self._engine.run(self.outflow.put(self._statement, bursts))
            on_progress(self.outflow.stored)

    def drain(self) -> None:
        """Wait until every queued row is stored."""
        self._engine.run(self.outflow.drain())

    def _encode(
        self, batch: InputBatch, start: int, stop: int, null: bytes
    ) -> dict[str, EncodedCells]:
        cells, place = {}, f" in rows {self.rows:,} to {self.rows + stop - start - 1:,}"
        for name, series in batch.items():
            with blaming(name, place, advice=series.advice):
                cells[name] = encode(series.take(start, stop), self._targets[name], null)
        sizes = np.zeros(stop - start, np.int64)
        for each in cells.values():
            sizes += each.sizes
        if sizes.max() >= MAX_FRAME_BYTES:
            raise DataError(
                f"Row {self.rows + sizes.argmax():,} has {sizes.max():,} bytes, which no request "
                "can hold. Cut it into several rows."
            )
        return cells | self._numbering.keys(sizes) if self._numbering else cells

    def _write_statics_once(self, cells: dict[str, EncodedCells], keys: list[bytes]) -> None:
        """Leave the static columns to the last row of each partition.

        The rows of a chunk share a timestamp, so the server would merge their static values: a
        list that is not frozen would hold its elements once for each row.
        """
        if statics := [name for name in self._client.schema.static_columns if name in cells]:
            last_rows = {key: row for row, key in enumerate(keys)}.values()
            cells |= {name: cells[name].only(last_rows, writes.UNSET) for name in statics}
