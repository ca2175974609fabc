"""How many rows a table has: counted by a scan, or estimated from a sample."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from fastcass._pipeline.opening import OpenTable
from fastcass._plan.shards import WHOLE, Shard
from fastcass._sources.base import Estimate, ScanOptions, Slices
from fastcass._spec.options import LoaderOptions
from fastcass._util.metrics import Meter


def all_slices(table: OpenTable, shard: Shard = WHOLE, virtual_ranks: int | None = None) -> Slices:
    plan = table.plan_epoch(LoaderOptions(virtual_ranks=virtual_ranks))
    return partial(plan.slices, [plan.whole(shard)])


def page_counts(
    table: OpenTable, slices: Slices, *, fills_cache: bool = False, epoch: int = 0
) -> Iterator[int]:
    """Yield the rows that each page of `slices` delivers.

    It selects as little as it can, unless the cache has those rows or is to be filled on the way.
    """
    source, row_filter = table.narrow
    if table.cached and (fills_cache or table.cached.holds(slices)):
        source, row_filter = table.pages, table.row_filter
    options = ScanOptions(row_filter.names, Meter(epoch), in_order=False)
    with closing(source.pages(slices, options)) as pages:
        yield from map(row_filter._replace(epoch=epoch).rows_kept, pages)


def estimate_of(table: OpenTable) -> Estimate:
    narrow, density = table.narrow.row_filter, table.profile.density
    return table.source.estimate(table.row_filter.names, density, narrow.names, narrow.rows_kept)
