"""How many rows a table has: counted by a narrow scan, or estimated from a sample."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

from fastcass._cql.messages import ColumnSpec, ResultRows
from fastcass._cql.types import FIXED_WIDTHS
from fastcass._cql.wire import malformed
from fastcass._decode.layout import Layout, make_layout
from fastcass._decode.projection import BatchPlan, FirstValue
from fastcass._pipeline.runner import Feed
from fastcass._pipeline.stages import required_columns, rows_kept
from fastcass._pipeline.stats import Meter
from fastcass._plan.ring import Arc
from fastcass._plan.runs import extent_of
from fastcass._plan.shards import Cell, Shard, Sharding, cells_of, range_count
from fastcass._plan.sizing import slice_count
from fastcass._sources.cassandra.client import Query
from fastcass._sources.cassandra.probe import first_tokens
from fastcass._sources.cassandra.queries import Selection
from fastcass._sources.cassandra.scan import Read
from fastcass._sources.cassandra.source import Source
from fastcass._spec.cluster import settings_for
from fastcass._spec.options import Options
from fastcass._spec.settings import Settings
from fastcass._util.metrics import Traffic
from fastcass._util.progress import progress_bar

if TYPE_CHECKING:
    from fastcass._table import Table

_MOST_SLICES = 4096
_WHOLE = Shard()

# The server reads whole rows, however little of them is selected, so samples are bounded in both.
_SAMPLE_BYTES = 16 << 20
_FEWEST_PARTITIONS, _MOST_PARTITIONS = 64, 2048
_SAMPLE_ROWS, _SIZED_ROWS, _PAGE_ROWS = 32_768, 512, 4096
_LISTED_KEYS = 64
_FEWEST_WIDE_PARTITIONS = 8
_OVERRUN = 8  # A sample may grow by this factor to see the end of its first partitions.


class Estimate(NamedTuple):
    """About how many rows a pass delivers, and their size as the server sends them."""

    rows: int
    bytes: int


def count(
    table: "Table",
    settings: Settings | Mapping[str, object],
    shard: Shard = _WHOLE,
    sharding: Sharding = None,
    expected: int | None = None,
) -> int:
    """The rows that a pass over `shard` delivers. `expected` is only for the progress bar."""
    with (
        closing(Feed(table, Options(batch_size=None), settings, RowsOnly)) as feed,
        progress_bar(f"Counting {table.name}", expected) as bar,
    ):
        source = feed.open()
        tally = _Tally(source)
        # The source selects every column, so that pages are sized by what the server reads.
        narrow = Selection(source.client, table, sharding)
        source.runner.run(narrow.open(tally.names))
        parts = slices_of(source, shard, sharding)
        reads = (Read(query, None) for part in parts for query in narrow.queries(part))
        total = 0
        pages = source.pages(reads, Meter(0), in_order=False, timeout=None, window_bytes=0)
        with closing(pages):
            for _, page in pages:
                total += (rows := tally.delivered(page))
                bar.update(rows)
        return total


def slices_of(source: Source, shard: Shard = _WHOLE, sharding: Sharding = None) -> Iterator[Cell]:
    """For a scan that keeps no order and no position."""
    cells = cells_of(shard, sharding, source.arc)
    extent = extent_of(cells, range_count(sharding), source.ring.size, source.density.typical)
    slices = min(slice_count(extent, shuffle=False), _MOST_SLICES)
    return (c._replace(arc=c.arc.part(n, slices)) for n in range(slices) for c in cells)


def estimate(table: "Table", settings: Mapping[str, object]) -> Estimate:
    # Rate caps do not slow a sample. Left in place, they would only cut it into more pages.
    uncapped = replace(
        settings_for(table.cluster, settings), max_rows_per_s=None, max_bytes_per_s=None
    )
    with closing(Feed(table, Options(batch_size=None), uncapped, RowsOnly)) as feed:
        return estimate_of(feed.open())


def estimate_of(source: Source) -> Estimate:
    return source.runner.run(_Sample(source).estimate())


class RowsOnly(BatchPlan):
    """Decodes nothing, so a column that fits no array is no obstacle."""

    async def layout(self, specs: Sequence[ColumnSpec], first_value: FirstValue) -> Layout:
        return make_layout([], list)


class _Tally:
    """The fewest columns that tell whether a row is delivered."""

    def __init__(self, source: Source) -> None:
        schema, plan = source.client.schema, source.plan
        required = required_columns(plan, source.selection.statement.prepared.columns)
        self.required = tuple((place, is_blob) for place, (_, is_blob) in enumerate(required))
        self.names = [plan.names[column] for column, _ in required] or [
            min(schema.primary_key, key=lambda name: FIXED_WIDTHS.get(schema.types[name], 17))
        ]

    def delivered(self, page: ResultRows) -> int:
        return rows_kept(page, self.required)


class _Group(NamedTuple):
    """Partitions that are sampled together."""

    partitions: int
    queries: list[Query]


class _Sample:
    """Partitions, times the rows that each delivers, times the size of a row.

    Tokens are hashes, so the first partitions of an arc are a fair sample of it.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._client, self._tally = source, source.client, _Tally(source)
        self._affordable_rows = max(_SAMPLE_BYTES // source.density.row_bytes, _FEWEST_PARTITIONS)

    async def estimate(self) -> Estimate:
        listed = self._source.selection.listed_key_count(self._source.arc)
        partitions, groups = await (self._scanned() if listed is None else self._listed(listed))
        rows_each, found_in = await self._rows_per_partition(groups)
        rows = round(partitions * rows_each)
        return Estimate(rows, round(rows * await self._row_bytes(found_in)))

    async def _listed(self, count: int) -> tuple[Fraction, list[_Group]]:
        queries = await self._queries(self._source.arc)
        return Fraction(count), [_Group(1, [query]) for query in islice(queries, _LISTED_KEYS)]

    async def _scanned(self) -> tuple[Fraction, list[_Group]]:
        source, arc = self._source, self._source.arc
        limit = min(self._affordable_rows, _MOST_PARTITIONS)
        tokens = await first_tokens(self._client, arc, limit)
        ends = sorted({_place(arc, token) for token in tokens})
        partitions = Fraction(len(ends))
        if len(tokens) == limit and self._client.topology.partitioner.is_uniform:
            partitions = max(partitions, (partitions - 1) * arc.size / ends[-1])
        elif len(tokens) == limit:  # The spacing of ordered keys says nothing of the rest.
            share = Fraction(arc.size, source.ring.size)
            partitions = max(partitions, source.density.partitions * share)
        # A filter hides from us how many rows the server passes over, so the probe bounds those.
        fitting = min(self._affordable_rows, _SAMPLE_ROWS) // source.density.rows_per_partition
        ends = [0, *ends[: max(fitting, _FEWEST_WIDE_PARTITIONS) if source.table.where else None]]
        borders = sorted({0, len(ends) - 1, *(1 << n for n in range((len(ends) - 1).bit_length()))})
        return partitions, [
            _Group(stop - first, [*await self._queries(arc.between(ends[first], ends[stop]))])
            for first, stop in pairwise(borders)
        ]

    async def _rows_per_partition(self, groups: list[_Group]) -> tuple[Fraction, list[Query]]:
        """The mean, and the queries that gave any rows."""
        enough = min(self._affordable_rows, _SAMPLE_ROWS)
        partitions = delivered = fetched = 0
        found_in = []
        for group in groups:
            if fetched >= enough and partitions >= _FEWEST_WIDE_PARTITIONS:
                break
            rows, whole = 0, True
            for query in group.queries:
                state, before = None, rows
                while whole:
                    page = await self._client.fetch(
                        query, min(enough, _PAGE_ROWS), state, Traffic()
                    )
                    rows, fetched = rows + self._tally.delivered(page), fetched + page.row_count
                    if (state := page.paging_state) is None:
                        break
                    whole = fetched < _OVERRUN * enough
                found_in += [query] * (rows > before)
            # A group that was cut short counts only if it already holds more than the mean.
            if whole or rows * partitions >= delivered * group.partitions:
                partitions, delivered = partitions + group.partitions, delivered + rows
            if not whole:
                break
        return Fraction(delivered, partitions or 1), found_in

    async def _row_bytes(self, found_in: list[Query]) -> Fraction:
        source, rows, size = self._source, 0, 0
        wanted = min(self._affordable_rows // 4, _SIZED_ROWS)
        ranges = [query.tokens for query in found_in]
        for query in await source.selection.other_columns(source.plan.names, ranges):
            page = await self._client.fetch(query, wanted // 4, None, Traffic())
            rows, size = rows + page.row_count, size + len(page.data)
            if rows >= wanted:
                break
        return Fraction(size, rows) if rows else Fraction(source.density.row_bytes)

    async def _queries(self, arc: Arc) -> Iterator[Query]:
        return await self._source.selection.other_columns(self._tally.names, arc.ranges)


def _place(arc: Arc, token: int) -> int:
    """How many of the arc's tokens there are up to this one."""
    before = 0
    for start, end in arc.ranges:
        if start < token <= end:
            return before + token - start
        before += end - start
    raise malformed("a row outside the tokens that were asked for")
