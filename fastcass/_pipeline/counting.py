"""How many rows a table has: counted by a scan, or estimated from a sample."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from fastcass._cql.types import FIXED_WIDTHS
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.stages import RowFilter
from fastcass._plan.shards import WHOLE, Shard
from fastcass._sources.base import Estimate, ScanOptions, Slices
from fastcass._sources.cache.source import CachedSource
from fastcass._spec.options import LoaderOptions
from fastcass._util.metrics import Meter


def all_slices(table: OpenTable, shard: Shard = WHOLE, virtual_ranks: int | None = None) -> Slices:
    plan = table.plan_epoch(LoaderOptions(virtual_ranks=virtual_ranks))
    return partial(plan.slices, [plan.whole(shard)])


def page_counts(table: OpenTable, slices: Slices, *, fills_cache: bool = False) -> Iterator[int]:
    """Yield the rows that each page of `slices` delivers.

    It selects as little as it can, unless the cache has those rows or is to be filled on the way.
    """
    source, row_filter = table.pages, table.row_filter
    if not (isinstance(source, CachedSource) and (fills_cache or source.holds(slices))):
        source, row_filter = table.source, _narrowest(table)
    options = ScanOptions(row_filter.names, Meter(), in_order=False)
    with closing(source.pages(slices, options)) as pages:
        yield from map(row_filter.rows_kept, pages)


def estimate_of(table: OpenTable) -> Estimate:
    narrow, density = _narrowest(table), table.profile.density
    return table.source.estimate(table.row_filter.names, density, narrow.names, narrow.rows_kept)


def _narrowest(table: OpenTable) -> RowFilter:
    """Return the table's stages, for the fewest columns that tell whether a row is delivered."""
    if stages := table.row_filter.stages:
        return RowFilter.selecting((), stages)
    schema = table.source.info.schema
    shortest = min(schema.primary_key, key=lambda name: FIXED_WIDTHS.get(schema.types[name], 17))
    return RowFilter((), (shortest,))
