"""From the indices of a map-style dataset to their rows, which are fetched by their keys."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple, Self

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.base import BatchFormat, Decoded, Slab, Take
from fastcass._native.decoder import CellError, Rows
from fastcass._ops.keys import Keys
from fastcass._pipeline.opening import OpenRequest, OpenTable, TableHandle
from fastcass._sources.base import Lookup, RowKey, describe_key
from fastcass._sources.indexing import index_rows
from fastcass._sources.profile import TableProfile
from fastcass.errors import DataError


class _Started(NamedTuple):
    table: OpenTable
    keys: list[RowKey]
    lookup: Lookup


class KeyedRows:
    """The `IndexedRows` of a table without a cache. It connects on first use, in each process."""

    def __init__(self, request: OpenRequest, keys: Keys, key_columns: Sequence[ColumnSpec]) -> None:
        self.handle = TableHandle(request)
        self.keys = keys
        self._key_columns = key_columns

    @classmethod
    def like(cls, table: OpenTable, keys: Keys, key_columns: Sequence[ColumnSpec]) -> Self:
        """It opens `table` again when it is needed, but does not sample it again."""
        return cls(table.request._replace(profile=table.profile, cache=None), keys, key_columns)

    def close(self) -> None:
        self.handle.close()

    def shared_by(self, processes: int) -> Self:
        request = self.handle.request
        own = request._replace(settings=request.settings.shared_by(processes))
        return type(self)(own, self.keys, self._key_columns)

    def read(self, indices: Iterable[int], take: Take[Slab]) -> Decoded[Slab]:
        return self._finish(self._start(indices), take, batched=True)

    def read_ahead(
        self, batches: Iterable[Sequence[int]], ahead: int, take: Take[Slab], *, batched: bool
    ) -> Generator[tuple[None, Decoded[Slab]], None, None]:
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
                    unused.lookup.cancel()

    def fetch_into(self, rows: Rows, indices: Iterable[int]) -> list[int]:
        """Add the rows at `indices` to `rows`, and return the number of each there."""
        return self._add_found(rows, self._start(indices))

    def describe(self, key: RowKey) -> str:
        name = self.handle.request.table.name
        return f"the row with {describe_key(self._key_columns, key)} of {name}"

    def _forget_a_replaced_table(self) -> None:
        """If the table's id or comment has changed, make the next look-up open the table again."""
        if table := self.handle.kept:
            unsampled = TableProfile(table.profile.density, {})
            check = table.source.start_check(table.row_filter.names, unsampled, probe=False)
            if not (check and check(None)):
                self.handle.replace(table, None)

    def _start(self, indices: Iterable[int]) -> _Started:
        keys, table = self.keys.take(indices), self.handle.open()
        return _Started(table, keys, table.source.start_lookup(table.row_filter.names, keys))

    def _finish(self, started: _Started, take: Take[Slab], *, batched: bool) -> Decoded[Slab]:
        table, keys, names = started.table, started.keys, started.table.row_filter.names
        rows = Rows(len(names))
        rows.select(self._add_found(rows, started))
        columns = [table.blame.specs[name] for name in names]
        return decode_found(
            table.format, columns, rows, take, lambda row: self.describe(keys[row]), batched
        )

    def _add_found(self, rows: Rows, started: _Started) -> list[int]:
        last = started.table.row_filter.names.index(self._key_columns[-1].name)
        places: dict[tuple[bytes | None, ...], int] = {}
        for prefix, page in started.lookup.wait():
            first = len(rows)
            index_rows(rows, page.data, page.row_count, page.origin)
            cells = enumerate(rows.values(first, len(rows), last, False), first)
            places.update({(*prefix, cell): row for row, cell in cells})
        try:
            return [places[key] for key in started.keys]
        except KeyError as missing:
            raise DataError(
                f"{started.table.spec.name} has no row with "
                f"{describe_key(self._key_columns, missing.args[0])}. If it was deleted or has "
                "expired, make the dataset again. Otherwise correct keys=."
            ) from None


def decode_found(
    batch_format: BatchFormat,
    columns: Sequence[ColumnSpec],
    rows: Rows,
    take: Take[Slab],
    describe: Callable[[int], str],
    batched: bool,
) -> Decoded[Slab]:
    """Decode all of `rows`. For an error, `describe` names the row with a given number."""
    try:
        return batch_format.decode([(rows, 0, len(rows))], len(rows) if batched else None, take)
    except CellError as error:
        fault = batch_format.explain(error, columns)
    raise fault.error(describe(fault.row))
