"""A table in a snapshot, as a source of pages."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.page import Origin, Page, Row
from fastcass._cql.types import CqlType
from fastcass._native.pool import Pool
from fastcass._native.sstable import token_of
from fastcass._plan.epoch import Slice
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.sizing import Density
from fastcass._sources import base
from fastcass._sources.base import Names, RowKey, ScanOptions
from fastcass._sources.cassandra.key_list import routing_key
from fastcass._sources.cassandra.key_order import row_order
from fastcass._sources.indexing import page_of, rows_of
from fastcass._sources.profile import TableProfile
from fastcass._sources.snapshot.definition import Definition
from fastcass._sources.snapshot.layouts import table_layout
from fastcass._sources.snapshot.query import PAGE_BYTES, Query, Selection
from fastcass._sources.snapshot.sampling import density_of, take_sample, warn_of_gaps
from fastcass._sources.snapshot.scan import Request, Workers
from fastcass._sources.snapshot.sstable import SSTable
from fastcass.errors import DataError

_FIRST_BYTES = 64 << 10


class SnapshotSource:
    """The `TableSource` of a snapshot. TTLs are judged at the second `now`."""

    def __init__(
        self,
        info: base.TableInfo,
        definition: Definition,
        sstables: Sequence[SSTable],
        now: int,
        workers: Workers,
        pool: Pool,
    ) -> None:
        self.info, self.workers, self.pool = info, workers, pool
        self._definition, self._sstables, self._now = definition, sstables, now
        self._selections: dict[Names, Selection] = {}

    def selection(self, names: Names) -> Selection:
        if names not in self._selections:
            layout = table_layout(self._definition, names, self._now)
            self._selections[names] = Selection(self._sstables, layout, len(names), self.pool)
        return self._selections[names]

    def describe(self, names: Names) -> base.Description:
        types = self._definition.types  # Any other name is that of a write time.
        specs = tuple(ColumnSpec(name, types.get(name, CqlType("bigint"))) for name in names)
        return base.Description(specs, b"snapshot")

    def probe(self, names: Names) -> Density:
        warn_of_gaps(self._sstables, self.info.ring, self.info.name, self.workers.map)
        return density_of(self.selection(names), self.info.ring)

    def first_value(self, name: str, density: Density, *, skip_nulls: bool) -> bytes | None:
        cells = (cell for (cell,) in self._rows((name,), self.info.ring.ranges))
        return next((cell for cell in cells if cell is not None or not skip_nulls), None)

    def sort_key(self, key: Sequence[bytes | None]) -> tuple[Any, ...]:
        columns = self.describe(self.info.schema.primary_key).specs
        return row_order(key, columns, self.info.schema, MURMUR3, is_listed=False)

    def first_rows(self, names: Names, arc: Arc, count: int) -> list[Row]:
        return list(islice(self._rows(names, arc.ranges), count))

    def estimate(
        self, names: Names, density: Density, deciding: Names, kept: Callable[[Page], int]
    ) -> base.Estimate:
        judged = take_sample(self.selection(deciding), self.info.arc)
        rows = round(sum(map(kept, judged.pages)) * judged.scale)
        row_bytes = take_sample(self.selection(names), self.info.arc).row_bytes
        return base.Estimate(rows, round(rows * row_bytes))

    def pages(self, slices: base.Slices, options: ScanOptions) -> Generator[Page, None, None]:
        return self.workers.pages(self.selection(options.names), _requests(slices()), options)

    def start_lookup(self, names: Names, keys: Sequence[RowKey]) -> base.Lookup:
        """It reads each key's whole partition."""
        by_token, count = defaultdict[int, set[RowKey]](set), len(self.info.schema.partition_key)
        for key in keys:
            by_token[token_of(routing_key(key[:count]))].add(key)

        def find(token: int) -> list[base.Found]:
            return list(self._found(names, token, by_token[token]))

        def wait() -> list[base.Found]:
            return [each for found in self.workers.map(find, by_token) for each in found]

        return base.Lookup(wait, cancel=bool)

    def start_head(self, names: Names, partition: RowKey, count: int) -> None:
        return None

    def find_key(self, tokens: TokenRange, name: str, cell: bytes | None) -> str | None:
        names = (*self.info.schema.primary_key, name)
        with suppress(DataError, ValueError):  # The latter is for a varint too long to print.
            for row in self._rows(names, [tokens]):
                if row[-1] == cell:
                    return base.describe_key(self.describe(names).specs, row[:-1])
        return None

    def start_check(self, names: Names, profile: TableProfile, *, probe: bool) -> base.Check:
        return lambda timeout: profile

    def pages_here(self, names: Names, ranges: Iterable[TokenRange]) -> Iterator[Page]:
        """Read on this thread, in pages that begin small."""
        size = _FIRST_BYTES
        for tokens in ranges:
            query = Query(self.selection(names), Origin(tokens))
            while not query.merger.is_done:
                yield from query.pages(size)
                size = min(2 * size, PAGE_BYTES)

    def _rows(self, names: Names, ranges: Iterable[TokenRange]) -> Iterator[Row]:
        return (row for page in self.pages_here(names, ranges) for row in page.cells())

    def _found(self, names: Names, token: int, keys: set[RowKey]) -> Iterator[base.Found]:
        key, tokens = self.info.schema.primary_key, [TokenRange(token - 1, token)]
        places = {
            tuple(row): n for n, row in enumerate(self._rows(key, tokens)) if tuple(row) in keys
        }
        first = 0
        for page in self.pages_here(names, tokens):
            rows = rows_of(page)
            for own in keys:
                if 0 <= (place := places.get(own, -1) - first) < page.row_count:
                    yield own[:-1], page_of(rows, np.array([place]), page.origin)
            first += page.row_count


def _requests(slices: Iterable[Slice]) -> Iterator[Request]:
    for piece in slices:
        origins = [
            Origin(tokens, number)
            for number, region in enumerate(piece.own_regions())
            for tokens in region.arc.ranges
        ]
        *earlier, last = origins or [Origin()]
        yield from (Request(origin, ends_slice=False) for origin in earlier)
        yield Request(last, ends_slice=True)
