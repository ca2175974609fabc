"""From the indices of a map-style dataset to their rows, decoded in the order asked."""

import sys
from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from fastcass._decode.faults import CellError, Fault
from fastcass._decode.layout import Decoded, Take
from fastcass._decode.projection import BatchPlan, TableSchema
from fastcass._decode.slabs import NumpySlabs
from fastcass._native.decoder import Rows
from fastcass._ops.lookups.fetcher import Fetcher, Found
from fastcass._ops.lookups.keys import Key, KeyPlan, Keys, given_keys, scanned_keys
from fastcass._pipeline.runner import Feed
from fastcass._pipeline.windows import index_rows
from fastcass._sources.base import Findings
from fastcass._sources.cassandra.source import Source, describe_key
from fastcass._spec.cluster import settings_for
from fastcass._spec.columns import Columns
from fastcass._spec.options import Options
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import AuthenticationError, ConfigError, DataError

if TYPE_CHECKING:
    from fastcass._table import Table

_KEYS_IN_BATCH = 1 << 16
_KEYS_COMPARED = 4096


class _Started(NamedTuple):
    source: Source
    keys: list[Key]
    pages: Future[list[Found]]


class _RowPlan(BatchPlan):
    """Also selects the last column of the key, by which rows are matched to their keys."""

    def __init__(self, columns: Columns, nulls: str, schema: TableSchema, table: object) -> None:
        super().__init__(columns, nulls, schema, table)
        last = (*schema.partition_key, *schema.clustering_key)[-1]
        self.names = list(dict.fromkeys([*self.names, last]))


class Reader:
    """It has its keys once it is made. It connects again on first use, in each process."""

    def __init__(self, table: "Table", keys: object, keywords: Mapping[str, object]) -> None:
        self.table, self.settings = table, settings_for(table.cluster, keywords)
        if keys is not None and (table.where or table._splits or table.nulls == "skip"):
            raise ConfigError(
                'keys= names the rows, so the table can have no where=, split or nulls="skip". '
                "Leave keys= out to get the rows that those choose."
            )
        self._findings = Findings()
        self._open: tuple[Source, Fetcher] | None = None
        self._connecting = ProcessLock()
        with closing(self):
            source = self._connect()[0]
            names = source.client.schema.primary_key
            self._key_columns = source.runner.run(source.selection.describe(names))
        if keys is None:
            with closing(Feed(table, Options(_KEYS_IN_BATCH), self.settings, KeyPlan)) as feed:
                self.keys = scanned_keys(feed.batches(NumpySlabs()), len(names), table.name)
            _refuse_masked(self.keys, table.name)
        else:
            self.keys = given_keys(keys, self._key_columns)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": None}

    def close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            opened[0].close()

    def read(self, indices: Iterable[Any], take: Take) -> Decoded:
        return self._finish(self._start(indices), take, True)

    def read_ahead(
        self, batches: Iterable[Sequence[Any]], ahead: int, take: Take, batched: bool
    ) -> Generator[Decoded, None, None]:
        """While one batch is in use, the next `ahead` are fetched."""
        started: deque[_Started] = deque()
        self._forget_if_replaced()
        try:
            for indices in batches:
                started.append(self._start(indices))
                if len(started) > ahead:
                    yield self._finish(started.popleft(), take, batched)
            while started:
                yield self._finish(started.popleft(), take, batched)
        finally:
            for unused in started:
                if unused.source.alive:
                    unused.pages.cancel()

    def _forget_if_replaced(self) -> None:
        """If the table has another id or comment, the next look-up learns it anew."""
        opened = self._open
        if opened and opened[0].alive:
            source = opened[0]
            if not source.runner.run(source.client.table_is_unchanged()):
                self._findings, self._open = Findings(), None

    def _connect(self) -> tuple[Source, Fetcher]:
        with self._connecting.current:
            opened = self._open
            if opened is None or not opened[0].alive:
                source = Source(self.table, None, self.settings, _RowPlan, findings=self._findings)
                source.open()
                fetcher = Fetcher(source.client, source.pace)
                source.runner.run(fetcher.prepare(source.plan.names))
                opened = self._open = source, fetcher
            return opened

    def _start(self, indices: Iterable[Any]) -> _Started:
        keys = self.keys.take(indices)
        source, fetcher = self._connect()
        return _Started(source, keys, source.runner.submit(fetcher.fetch(keys)))

    def _finish(self, started: _Started, take: Take, batched: bool) -> Decoded:
        source, keys, pages = started
        last = source.plan.names.index(self._key_columns[-1].name)
        rows, places = Rows(source.column_count), dict[Key, int]()
        for prefix, page in source.runner.wait(pages):
            first = len(rows)
            index_rows(rows, page.data, page.row_count, sys.maxsize, None)
            cells = enumerate(rows.values(first, len(rows), last, False), first)
            places.update({(*prefix, cell): row for row, cell in cells})
        try:
            rows.select([places[key] for key in keys])
        except KeyError as missing:
            raise DataError(
                f"{self.table.name} has no row with {self._describe(missing.args[0])}. If it was "
                "deleted or has expired, make the dataset again. Otherwise correct keys=."
            ) from None
        try:
            spans = [(rows, 0, len(keys))]
            return source.layout.decode(spans, len(keys) if batched else None, take)
        except CellError as error:
            fault = Fault(error, source.layout, source.selection.statement.prepared.columns)
            row = f"the row with {self._describe(keys[error.args[2]])} of {self.table.name}"
            raise fault.error(row) from None

    def _describe(self, key: Key) -> str:
        return describe_key(self._key_columns, key)


def _refuse_masked(keys: Keys, table: str) -> None:
    """Primary keys differ, unless a mask hides them. Many indices would then give one row."""
    first = keys.take(range(min(len(keys), _KEYS_COMPARED)))
    if len(set(first)) < len(first):
        raise AuthenticationError(
            f"The key of {table} is masked for this role, so rows cannot be looked up by it. Grant "
            "the role UNMASK on the table, or scan it with fastcass.torch.DataLoader(table)."
        )
