"""From the indices of a map-style dataset to their rows, decoded in the order asked."""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import NamedTuple, Self

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.base import Decoded, Slab, Take
from fastcass._decode.projection import Projection
from fastcass._native.decoder import CellError, Rows
from fastcass._ops.keys import Keys, given_keys, scanned_keys
from fastcass._pipeline.opening import OpenRequest, OpenTable, TableHandle, cluster_of
from fastcass._pipeline.stages import index_rows
from fastcass._sources.base import Names, describe_key
from fastcass._sources.cassandra.fetcher import Found, RowKey
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass.errors import ConfigError, DataError


class _Started(NamedTuple):
    table: OpenTable
    keys: list[RowKey]
    pages: Future[list[Found]]


class KeyedRows:
    """A table's rows by index. It connects on first use, in each process."""

    def __init__(self, request: OpenRequest, keys: Keys, key_columns: Sequence[ColumnSpec]) -> None:
        self.handle = TableHandle(request)
        self.keys = keys
        self._key_columns = key_columns

    @classmethod
    def open(cls, table: TableSpec, keys: object, settings: Settings) -> Self:
        """Encode the user's `keys` or, with None, scan the table for its own."""
        request = OpenRequest(table, settings, format_columns=_with_last_key_column)
        with closing(TableHandle(request)) as handle:
            opened = handle.open()
            key_columns = opened.source.describe(opened.source.info.schema.primary_key).specs
        is_filtered = table.where or table._splits or opened.row_filter.stages
        if keys is not None and (is_filtered or table.nulls == "skip"):
            raise ConfigError(
                'keys= names the rows, so the table can have no where=, split or nulls="skip". '
                "Leave keys= out to get the rows that those choose."
            )
        found = scanned_keys(table, settings) if keys is None else given_keys(keys, key_columns)
        return cls(request._replace(profile=opened.profile), found, key_columns)

    def shared_by(self, processes: int) -> Self:
        """Return a copy for one of `processes` workers, with its share of the settings' limits."""
        request = self.handle.request
        own = request._replace(settings=request.settings.shared_by(processes))
        return type(self)(own, self.keys, self._key_columns)

    def read(self, indices: Iterable[int], take: Take[Slab]) -> Decoded[Slab]:
        return self._finish(self._start(indices), take, batched=True)

    def read_ahead(
        self, batches: Iterable[Sequence[int]], ahead: int, take: Take[Slab], *, batched: bool
    ) -> Generator[tuple[None, Decoded[Slab]], None, None]:
        """Yield one epoch. While one batch is in use, the next `ahead` are fetched."""
        self._forget_a_replaced_table()
        started: deque[_Started] = deque()
        try:
            for indices in batches:
                started.append(self._start(indices))
                if len(started) > ahead:
                    yield None, self._finish(started.popleft(), take, batched=batched)
            while started:
                yield None, self._finish(started.popleft(), take, batched=batched)
        finally:
            for unused in started:
                if unused.table.lifetime.alive:
                    unused.pages.cancel()

    def _forget_a_replaced_table(self) -> None:
        """If the table's id or comment has changed, make the next look-up open the table again."""
        if table := self.handle.kept:
            source = cluster_of(table)
            if not source.engine.run(source.client.table_is_unchanged()):
                self.handle.replace(table, None)

    def _start(self, indices: Iterable[int]) -> _Started:
        keys, table = self.keys.take(indices), self.handle.open()
        return _Started(table, keys, cluster_of(table).start_lookup(table.row_filter.names, keys))

    def _finish(self, started: _Started, take: Take[Slab], *, batched: bool) -> Decoded[Slab]:
        table, keys, names = started.table, started.keys, started.table.row_filter.names
        last = names.index(self._key_columns[-1].name)
        rows, places = Rows(len(names)), dict[tuple[bytes | None, ...], int]()
        for prefix, page in cluster_of(table).engine.wait(started.pages):
            first = len(rows)
            index_rows(rows, page.data, page.row_count, page.origin)
            cells = enumerate(rows.values(first, len(rows), last, False), first)
            places.update({(*prefix, cell): row for row, cell in cells})
        try:
            rows.select([places[key] for key in keys])
        except KeyError as missing:
            raise DataError(
                f"{table.spec.name} has no row with "
                f"{describe_key(self._key_columns, missing.args[0])}. If it was deleted or has "
                "expired, make the dataset again. Otherwise correct keys=."
            ) from None
        try:
            return table.format.decode([(rows, 0, len(keys))], len(keys) if batched else None, take)
        except CellError as error:
            fault = table.format.explain(error, table.source.describe(names).specs)
        key = describe_key(self._key_columns, keys[fault.row])
        raise fault.error(f"the row with {key} of {table.spec.name}")


def _with_last_key_column(projection: Projection) -> Names:
    """Rows are matched to their keys by the last column of the key, so that is selected too."""
    return (*projection.names, projection.schema.primary_key[-1])
