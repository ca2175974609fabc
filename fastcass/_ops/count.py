"""How many rows a table has: counted by a narrow scan, or estimated from a sample."""

from contextlib import closing
from dataclasses import replace

from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.base import FirstValue
from fastcass._decode.projection import Projection
from fastcass._pipeline.counting import all_slices, estimate_of, page_counts
from fastcass._pipeline.opening import OpenRequest, TableHandle
from fastcass._sources.base import Estimate
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass._util.progress import progress_bar


def undecoded(table: TableSpec, settings: Settings) -> TableHandle:
    """Return a handle whose format decodes nothing, so that any column can be selected."""
    return TableHandle(OpenRequest(table, settings, _no_format))


def count(table: TableSpec, settings: Settings, expected: int | None = None) -> int:
    """Count the rows that a pass delivers. `expected` is only for the progress bar."""
    with (
        closing(undecoded(table, settings)) as handle,
        progress_bar(f"Counting {table.name}", expected) as bar,
    ):
        opened, total = handle.open(), 0
        for rows in page_counts(opened, all_slices(opened)):
            total += rows
            bar.update(rows)
        return total


def estimate(table: TableSpec, settings: Settings) -> Estimate:
    # Rate caps do not slow a sample. Left in place, they would only cut it into more pages.
    uncapped = replace(settings, max_rows_per_s=None, max_bytes_per_s=None)
    with closing(undecoded(table, uncapped)) as handle:
        return estimate_of(handle.open())


def _no_format(projection: Projection, first_value: FirstValue) -> ArrayFormat:
    return ArrayFormat([], list)
