"""How many rows a table has: counted by a narrow scan, or estimated from a sample."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from fastcass._cql.types import FIXED_WIDTHS
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.base import FirstValue
from fastcass._decode.projection import Projection
from fastcass._pipeline.opening import OpenRequest, OpenTable, TableHandle
from fastcass._pipeline.stages import RowFilter
from fastcass._plan.shards import WHOLE, Shard, Sharding
from fastcass._sources.base import Estimate, ScanOptions, Slices
from fastcass._spec.options import LoaderOptions
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass._util.metrics import Meter
from fastcass._util.progress import progress_bar


def undecoded(table: TableSpec, settings: Settings, sharding: Sharding = None) -> TableHandle:
    """Return a handle whose format decodes nothing, so that any column can be selected."""
    return TableHandle(OpenRequest(table, settings, _no_format, sharding=sharding))


def all_slices(table: OpenTable, shard: Shard = WHOLE) -> Slices:
    plan = table.plan_epoch(LoaderOptions())
    return partial(plan.slices, [plan.whole(shard)])


def count(
    table: TableSpec,
    settings: Settings,
    shard: Shard = WHOLE,
    sharding: Sharding = None,
    expected: int | None = None,
) -> int:
    """Count the rows that a pass over `shard` delivers. `expected` is only for the progress bar."""
    with (
        closing(undecoded(table, settings, sharding)) as handle,
        progress_bar(f"Counting {table.name}", expected) as bar,
    ):
        opened, total = handle.open(), 0
        narrow = _narrowest(opened)
        options = ScanOptions(narrow.names, Meter(), in_order=False)
        with closing(opened.source.pages(all_slices(opened, shard), options)) as pages:
            for rows in map(narrow.rows_kept, pages):
                total += rows
                bar.update(rows)
        return total


def estimate(table: TableSpec, settings: Settings) -> Estimate:
    # Rate caps do not slow a sample. Left in place, they would only cut it into more pages.
    uncapped = replace(settings, max_rows_per_s=None, max_bytes_per_s=None)
    with closing(undecoded(table, uncapped)) as handle:
        return estimate_of(handle.open())


def estimate_of(table: OpenTable) -> Estimate:
    narrow, density = _narrowest(table), table.profile.density
    return table.source.estimate(table.row_filter.names, density, narrow.names, narrow.rows_kept)


def _no_format(projection: Projection, first_value: FirstValue) -> ArrayFormat:
    return ArrayFormat([], list)


def _narrowest(table: OpenTable) -> RowFilter:
    """Return the table's stages, for the fewest columns that tell whether a row is delivered."""
    if stages := table.row_filter.stages:
        return RowFilter.selecting((), stages)
    schema = table.source.info.schema
    shortest = min(schema.primary_key, key=lambda name: FIXED_WIDTHS.get(schema.types[name], 17))
    return RowFilter((), (shortest,))
