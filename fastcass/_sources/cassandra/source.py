"""A table on a Cassandra cluster, as a source of pages.

This is where the consumer's thread hands work to the engine's. Everything that it calls in this
package, apart from building queries, runs on the engine's thread.
"""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from fastcass._cql.page import Origin, Page, Row
from fastcass._plan.epoch import Slice
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.runs import extent_of
from fastcass._plan.shards import Region, Sharding
from fastcass._plan.sizing import Density, slice_count
from fastcass._sources import base
from fastcass._sources.base import Names, ScanOptions
from fastcass._sources.cassandra.client import Client
from fastcass._sources.cassandra.engine import Engine
from fastcass._sources.cassandra.estimate import Estimator
from fastcass._sources.cassandra.fetcher import KeyFetcher
from fastcass._sources.cassandra.key_order import row_order
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.pacing import Pace
from fastcass._sources.cassandra.probe import probe, probe_keys
from fastcass._sources.cassandra.queries import UNBOUNDED, QueryBuilder, Statements
from fastcass._sources.cassandra.scan import PageRequest, Scan
from fastcass._sources.profile import TableProfile
from fastcass._spec.table import TableSpec
from fastcass._util.lifetime import Lifetime
from fastcass.errors import Error

_MIN_SEARCH_SLICES = 4


def open_plain(
    table: TableSpec,
    sharding: Sharding,
    whole: base.TableInfo,
    engine: Engine,
    client: Client,
    lifetime: Lifetime,
) -> "CassandraSource":
    """Have the server check what `table` asks for. `whole` describes all of its rows."""
    builder = engine.run(QueryBuilder.open(client, table, sharding))
    info = whole._replace(
        arc=reduce(lambda arc, split: split.of(arc), table._splits, whole.ring),
        params=builder.params,
        bounds=builder.bounds,
        partition_limit=builder.partition_limit,
        checks_masking=not table.where,  # Under a filter, finding any row may take a whole scan.
    )
    return CassandraSource(info, engine, client, builder, lifetime)


class CassandraSource:
    """The `TableSource` of a plain table on a live cluster."""

    def __init__(
        self,
        info: base.TableInfo,
        engine: Engine,
        client: Client,
        builder: QueryBuilder,
        lifetime: Lifetime,
    ) -> None:
        self.info = info
        self.engine = engine
        self.client = client
        self.pace = Pace(client.settings, len(client.topology.hosts))
        self._builder = builder
        self._lifetime = lifetime
        self._statements: dict[Names, Statements] = {}
        self._head_statements: dict[Names, Statement | None] = {}
        self._fetcher = KeyFetcher(client, self.pace)

    def describe(self, names: Names) -> base.Description:
        prepared = self._prepared(names)[UNBOUNDED].prepared
        return base.Description(prepared.columns, prepared.raw_columns)

    def probe(self, names: Names) -> Density:
        return self.engine.run(self._probe(names))

    def first_value(self, name: str, density: Density, *, skip_nulls: bool) -> bytes | None:
        return self.engine.run(self._first_value(name, density, skip_nulls))

    def sort_key(self, key: Sequence[bytes | None]) -> tuple[Any, ...]:
        schema, partitioner = self.info.schema, self.client.topology.partitioner
        columns, is_listed = self.describe(schema.primary_key).specs, bool(self._builder.key_list)
        return row_order(key, columns, schema, partitioner, is_listed=is_listed)

    def first_rows(self, names: Names, arc: Arc, count: int) -> list[Row]:
        queries = self.engine.run(self._builder.over(names, arc.ranges))
        return self.engine.run(self.client.first_rows(queries, count))

    def estimate(
        self, names: Names, density: Density, deciding: Names, kept: Callable[[Page], int]
    ) -> base.Estimate:
        estimator = Estimator(self.client, self._builder, self.info, density)
        return self.engine.run(estimator.estimate(names, deciding, kept))

    def pages(self, slices: base.Slices, options: ScanOptions) -> Generator[Page, None, None]:
        return self.scan(self.requests(slices(), options), options)

    def requests(self, slices: Iterable[Slice], options: ScanOptions) -> Iterator[PageRequest]:
        """Return the first page of each query that the slices take. They are made lazily."""
        statements = self._prepared(options.names)
        return _requests(self._builder, statements, slices, options.first_page_rows)

    def scan(
        self, requests: Iterator[PageRequest], options: ScanOptions
    ) -> Generator[Page, None, None]:
        return Scan(self.engine, self.client, self.pace, requests, options).pages(self._lifetime)

    def start_lookup(self, names: Names, keys: Sequence[base.RowKey]) -> base.Lookup:
        found = self.engine.submit(self._fetcher.fetch(names, keys))
        return base.Lookup(partial(self.engine.wait, found), found.cancel)

    def start_head(self, names: Names, partition: base.RowKey, count: int) -> base.Lookup | None:
        if names not in self._head_statements:
            self._head_statements[names] = self.engine.run(self._builder.prepare_head(names))
        if (statement := self._head_statements[names]) is None:
            return None
        fetching = self._fetcher.fetch_head(statement, partition, self._builder.params, count)
        found = self.engine.submit(fetching)
        return base.Lookup(partial(self.engine.wait, found), found.cancel)

    def find_key(self, tokens: TokenRange, name: str, cell: bytes | None) -> str | None:
        names = (*self.info.schema.primary_key, name)
        try:
            queries = self.engine.run(self._builder.over(names, [tokens]))
            row = self.engine.run(self.client.find_row(queries, lambda row: row[-1] == cell))
            return base.describe_key(self.describe(names).specs, row[:-1]) if row else None
        except (Error, ValueError):  # The latter is for a varint that is too long to print.
            return None

    def start_check(self, names: Names, profile: TableProfile, *, probe: bool) -> base.Check:
        return partial(self.engine.wait, self.engine.submit(self._check(names, profile, probe)))

    def _prepared(self, names: Names) -> Statements:
        """Prepare the statements once, so that an epoch from a warm cache needs no cluster."""
        if names not in self._statements:
            self._statements[names] = self.engine.run(self._builder.prepare(names))
        return self._statements[names]

    async def _probe(self, names: Names) -> Density:
        if (count := self._builder.listed_keys(self.info.ring)) is None:
            density = await probe(self.client, names)
        else:
            queries = await self._builder.over(names, self.info.ring.ranges)
            density = await probe_keys(self.client, queries, count)
        self.pace.page.expect(density.row_bytes)
        return density

    async def _first_value(self, name: str, density: Density, skip_nulls: bool) -> bytes | None:
        # A filter that matches little makes the server read all of each request's range.
        ring = self.info.ring
        extent = extent_of([Region(0, 1, ring)], 1, ring.size, density.typical)
        count = max(slice_count(extent, shuffle=False), _MIN_SEARCH_SLICES)
        ranges = (tokens for n in range(count) for tokens in ring.part(n, count).ranges)
        queries = await self._builder.over((name,), ranges)
        row = await self.client.find_row(queries, lambda row: row != [None] or not skip_nulls)
        return row[0] if row else None

    async def _check(self, names: Names, profile: TableProfile, probe: bool) -> TableProfile | None:
        if not await self.client.table_is_unchanged() or await self._builder.has_other_keys():
            return None
        for (name, skip_nulls), cell in profile.first_values.items():
            if cell is None and await self._first_value(name, profile.density, skip_nulls):
                return None
        return replace(profile, density=await self._probe(names)) if probe else profile


def _requests(
    builder: QueryBuilder, statements: Statements, slices: Iterable[Slice], max_rows: int
) -> Iterator[PageRequest]:
    """Yield the first request of each query. Only the very first is limited to `max_rows`."""
    for piece in slices:
        queries = [
            (Origin(query.tokens, number), query)
            for number, region in enumerate(piece.own_regions())
            for query in builder.within(statements, region)
        ]
        paging_state, skipped_rows = None, 0
        if mark := piece.bookmark:
            # If the ring has changed, the query is gone, and the slice is read from its start.
            origins = [origin for origin, _ in queries]
            if origins.count(marked := Origin((mark.start, mark.end), mark.region)) == 1:
                del queries[: origins.index(marked)]
                paging_state, skipped_rows = mark.paging_state, mark.row
        if not queries:  # No listed key falls in this slice.
            yield PageRequest(None, Origin(), ends_slice=True)
        for turn, (origin, query) in enumerate(queries, start=1):
            origin = Origin(origin.tokens, origin.region, paging_state, skipped_rows)
            yield PageRequest(query, origin, turn == len(queries), max_rows)
            paging_state, max_rows = None, sys.maxsize
