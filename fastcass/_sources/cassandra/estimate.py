"""The size of a pass, from a sample: partitions, times the rows in each, times the size of a row.

Tokens are hashes, so the first partitions of an arc are a fair sample of it.
"""

from collections.abc import Callable
from fractions import Fraction
from itertools import islice, pairwise
from typing import NamedTuple

from fastcass._cql.page import Page
from fastcass._cql.wire import malformed
from fastcass._plan.ring import Arc
from fastcass._plan.sizing import Density
from fastcass._sources.base import Estimate, Names, TableInfo
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.probe import first_tokens
from fastcass._sources.cassandra.queries import QueryBuilder
from fastcass._util.metrics import Traffic

# The server reads whole rows, however little of them is selected, so samples are bounded in both.
_SAMPLE_BYTES, _SAMPLE_ROWS = 16 << 20, 32_768
_MIN_PARTITIONS, _MAX_PARTITIONS = 64, 2048
_SIZED_ROWS, _PAGE_ROWS = 512, 4096
_LISTED_KEYS = 64
_MIN_WIDE_PARTITIONS = 8
_OVERRUN = 8  # A sample may grow by this factor to see the end of its first partitions.


class _Partitions(NamedTuple):
    """Partitions that are sampled together."""

    number: int
    queries: list[Query]


class Estimator:
    def __init__(
        self, client: Client, builder: QueryBuilder, info: TableInfo, density: Density
    ) -> None:
        self._client = client
        self._builder = builder
        self._info = info
        self._density = density
        self._affordable_rows = max(_SAMPLE_BYTES // density.row_bytes, _MIN_PARTITIONS)
        self._enough_rows = min(self._affordable_rows, _SAMPLE_ROWS)

    async def estimate(
        self, names: Names, deciding: Names, kept: Callable[[Page], int]
    ) -> Estimate:
        arc = self._info.arc
        if (listed := self._builder.listed_keys(arc)) is None:
            partitions, groups = await self._first_partitions(deciding)
        else:
            queries = islice(await self._builder.over(deciding, arc.ranges), _LISTED_KEYS)
            partitions, groups = Fraction(listed), [_Partitions(1, [query]) for query in queries]
        rows_each, with_rows = await self._rows_per_partition(groups, kept)
        rows = round(partitions * rows_each)
        return Estimate(rows, round(rows * await self._row_bytes(names, with_rows)))

    async def _first_partitions(self, names: Names) -> tuple[Fraction, list[_Partitions]]:
        """Return the number of partitions, and the first ones in groups of 1, 1, 2, 4 and so on."""
        arc, density = self._info.arc, self._density
        limit = min(self._affordable_rows, _MAX_PARTITIONS)
        tokens = await first_tokens(self._client, arc, limit)
        ends = sorted({_place(arc, token) for token in tokens})
        partitions = Fraction(len(ends))
        if len(tokens) == limit and self._client.topology.partitioner.is_uniform:
            partitions = max(partitions, (partitions - 1) * arc.size / ends[-1])
        elif len(tokens) == limit:  # The spacing of ordered keys says nothing of the rest.
            share = Fraction(arc.size, self._info.ring.size)
            partitions = max(partitions, density.partitions * share)
        if self._builder.table.where:
            # A filter hides how many rows the server passes over, so the probe bounds those.
            del ends[max(self._enough_rows // density.rows_per_partition, _MIN_WIDE_PARTITIONS) :]
        borders = sorted({0, len(ends), *(1 << n for n in range(len(ends).bit_length()))})
        places, groups = [0, *ends], []
        for first, stop in pairwise(borders):
            ranges = arc.between(places[first], places[stop]).ranges
            groups.append(_Partitions(stop - first, [*await self._builder.over(names, ranges)]))
        return partitions, groups

    async def _rows_per_partition(
        self, groups: list[_Partitions], kept: Callable[[Page], int]
    ) -> tuple[Fraction, list[Query]]:
        """Return the mean rows that a partition delivers, and the queries that gave any."""
        enough = self._enough_rows
        partitions = delivered = fetched = 0
        is_cut_short, with_rows = False, []

        def wanted_rows() -> int:
            return 0 if is_cut_short else min(enough, _PAGE_ROWS)

        for group in groups:
            if is_cut_short or (fetched >= enough and partitions >= _MIN_WIDE_PARTITIONS):
                break
            rows = 0
            for query in group.queries:
                before = rows
                async for page in self._client.pages([query], wanted_rows):
                    rows += kept(page)
                    fetched += page.row_count
                    is_cut_short = bool(page.paging_state) and fetched >= _OVERRUN * enough
                if rows > before:
                    with_rows.append(query)
            # A group that was cut short counts only if it already holds more than the mean.
            if not is_cut_short or rows * partitions >= delivered * group.number:
                partitions += group.number
                delivered += rows
        return Fraction(delivered, partitions or 1), with_rows

    async def _row_bytes(self, names: Names, with_rows: list[Query]) -> Fraction:
        rows = size = 0
        wanted = min(self._affordable_rows // 4, _SIZED_ROWS)
        for query in await self._builder.over(names, [query.tokens for query in with_rows]):
            page = await self._client.fetch(query, wanted // 4, None, Traffic())
            rows += page.row_count
            size += len(page.data)
            if rows >= wanted:
                break
        return Fraction(size, rows) if rows else Fraction(self._density.row_bytes)


def _place(arc: Arc, token: int) -> int:
    """Return how many of the arc's tokens there are up to this one."""
    before = 0
    for start, end in arc.ranges:
        if start < token <= end:
            return before + token - start
        before += end - start
    raise malformed("a row outside the tokens that were asked for")
