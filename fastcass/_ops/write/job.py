"""One call of `write`: its table, and the way of each batch into it.

Rows are encoded on the caller's thread, while the engine's thread sends those before them.
"""

from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from fastcass._cql import statements, wire, writes
from fastcass._cql.frames import MAX_FRAME_BYTES
from fastcass._cql.statements import TableName
from fastcass._cql.types import CqlType
from fastcass._ops.write.batches import Batch, blaming, length_of
from fastcass._ops.write.bursts import bursts_of
from fastcass._ops.write.cells import EncodedCells, TableColumn, encode
from fastcass._ops.write.design import declared, design
from fastcass._ops.write.keys import GENERATED, Numbering, PrimaryKey, check_keys, joined
from fastcass._ops.write.names import column_for
from fastcass._ops.write.series import chunks
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.outflow import Outflow
from fastcass._sources.cassandra.runner import Runner
from fastcass._sources.cassandra.writing import WritingClient
from fastcass._spec.columns import Column, match_name
from fastcass._spec.recorded import Recorded, make_comment, read_comment
from fastcass._spec.settings import Settings
from fastcass.errors import ConfigError, DataError, SchemaError


class Job:
    key: PrimaryKey
    _targets: dict[str, TableColumn]
    _statement: Statement

    def __init__(self, table: TableName, settings: Settings, *, upsert: bool) -> None:
        self.table, self.settings, self.upsert = table, settings, upsert
        self.created = False
        self.rows = self.batches = 0  # Those handed over so far.
        self.numbering: Numbering | None = None
        self.outflow: Outflow | None = None
        self.unrecorded: dict[str, Column] = {}  # What a new table's comment should say and lacks.
        self._names: dict[str, str] = {}  # From those in the data to those in the table.
        self._client = WritingClient(table, settings)
        self._runner = Runner(at_close=self._client.close)
        self._checked: Batch | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._runner.close()

    def find_table(self) -> bool:
        """Called before any data is taken from the user."""
        exists = self._runner.run(self._client.find_table())
        if exists and not self.upsert:
            raise self._exists()
        return exists

    def create(
        self, first: Batch, key: PrimaryKey | None, replication: Mapping[str, str] | None
    ) -> None:
        targets = {}
        if key:
            own = [tuple(match_name(name, list(first), "data") for name in part) for part in key]
            key = PrimaryKey(*own)
        elif self.upsert:
            raise ConfigError(
                f"There is no table {self.table}, and if_exists='upsert' cannot generate "
                "keys. Name the key's columns in key=."
            )
        elif taken := [name for name in GENERATED.names if name in first]:
            raise ConfigError(
                f"data has a column {taken[0]!r}, which is the name of a generated key. Rename it "
                f"or leave it out, or pass key={list(GENERATED.names)} to keep those keys."
            )
        else:
            targets = {
                name: TableColumn(CqlType("bigint"), Column(name)) for name in GENERATED.names
            }
        for name, series in first.items():
            with blaming(name):
                targets[name] = design(name, series)
        if key:
            check_keys(first, key, targets, 0)
        types = {name: declared(target.type) for name, target in targets.items()}
        comment = make_comment({n: Recorded(types[n], t.column) for n, t in targets.items()})
        text = statements.create_table(self.table, types, *(key or GENERATED), comment)
        self.created = self._runner.run(self._client.create(text, replication))
        if self.created:
            self._checked, self.numbering = first, None if key else Numbering()
            self.unrecorded = {name: t.column for name, t in targets.items() if t.column.dtype}
        elif not self.upsert:
            raise self._exists()

    def learn(self, key: PrimaryKey | None) -> None:
        client = self._client
        self._runner.run(client.learn())
        schema, table = client.schema, self.table
        self.key = PrimaryKey(schema.partition_key, schema.clustering_key)
        if self.unrecorded and read_comment(schema.comment, schema.types, table):
            self.unrecorded = {}
        if key and self.key != tuple(
            tuple(match_name(name, schema.columns, table) for name in part) for part in key
        ):
            raise SchemaError(f"{table} has the key {self.key}, and not {key}. Leave key= out.")

    def open(self, first: Batch) -> None:
        """Prepare to write the columns that `first` has."""
        client, schema, table = self._client, self._client.schema, self.table
        self._names = {name: column_for(name, first[name], schema.columns, table) for name in first}
        columns = [*(GENERATED.names if self.numbering else ()), *self._names.values()]
        if missing := [name for name in self.key.names if name not in columns]:
            raise SchemaError(
                f"data lacks {', '.join(map(repr, missing))}, and if_exists='upsert' needs the "
                f"whole key of {table}, which is {self.key}. Add that, or write a new table."
            )
        try:
            self._statement = self._runner.run(client.prepare(statements.insert(table, columns)))
        except ConfigError as refusal:
            raise SchemaError(f"Rows cannot be inserted into {table}: {refusal}.") from None
        recorded = read_comment(schema.comment, schema.types, table)
        arrays = self.unrecorded | {name: record.column for name, record in recorded.items()}
        self._targets = {
            name: TableColumn(marker.type, arrays.get(name) or Column(name))
            for name, marker in zip(columns, self._statement.prepared.markers, strict=True)
        }
        has_lists = any(schema.types[name].startswith("list<") for name in columns)
        self.outflow = Outflow(client, restamp=has_lists)

    def add(self, given: Batch, on_progress: Callable[[int], None]) -> None:
        """When this returns, the user's arrays are no longer needed."""
        assert self.outflow is not None
        if given.keys() != self._names.keys():
            raise DataError(
                f"The batch that starts at row {self.rows:,} has the columns {list(given)}, and "
                f"the first had {list(self._names)}. Give every batch the same columns."
            )
        batch = {self._names[name]: series for name, series in given.items()}
        if not self.numbering and given is not self._checked:
            check_keys(batch, self.key, self._targets, self.rows)
        # Only a row that may replace another needs tombstones for its nulls.
        is_new = self.created and not (self.upsert and self.batches)
        self._checked, self.batches = None, self.batches + bool(length_of(batch))
        for start, stop in chunks(list(batch.values())):
            cells = self._encode(batch, start, stop, writes.UNSET if is_new else writes.NULL)
            count = EncodedCells([wire.short(len(cells))] * (stop - start), None, 2)
            keys = joined([cells[name] for name in self.key.partition])
            self._write_statics_once(cells, keys)
            rows = joined([count, *(cells[name] for name in self._targets)])
            is_composite = len(self.key.partition) > 1
            bursts = bursts_of(rows, keys, is_composite, self._client.topology, self.settings)
            self.rows += stop - start
            self._runner.run(self.outflow.put(self._statement, bursts))
            on_progress(self.outflow.stored)

    def drain(self) -> None:
        if self.outflow:
            self._runner.run(self.outflow.drain())

    def _encode(self, batch: Batch, start: int, stop: int, null: bytes) -> dict[str, EncodedCells]:
        cells, place = {}, f" in rows {self.rows:,} to {self.rows + stop - start - 1:,}"
        for name, series in batch.items():
            with blaming(name, place):
                cells[name] = encode(series.take(start, stop), self._targets[name], null)
        sizes = np.zeros(stop - start, np.int64)
        for each in cells.values():
            sizes += each.sizes
        if sizes.max() >= MAX_FRAME_BYTES:
            raise DataError(
                f"Row {self.rows + sizes.argmax():,} has {sizes.max():,} bytes, which no request "
                "can hold. Cut it into several rows."
            )
        return cells | self.numbering.keys(sizes) if self.numbering else cells

    def _write_statics_once(self, cells: dict[str, EncodedCells], keys: list[bytes]) -> None:
        """Leave the static columns to the last row of each partition.

        The rows of a chunk share a timestamp, so the server would merge their static values: a
        list that is not frozen would hold its elements once for each row.
        """
        if statics := [name for name in self._client.schema.static_columns if name in cells]:
            last_rows = {key: row for row, key in enumerate(keys)}.values()
            cells |= {name: cells[name].only(last_rows, writes.UNSET) for name in statics}

    def _exists(self) -> SchemaError:
        return SchemaError(
            f"{self.table} exists, and fastcass never drops a table. Choose another name, or pass "
            "if_exists='upsert' to add and replace rows by their keys."
        )
