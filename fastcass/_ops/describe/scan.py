"""The pass over a table that fills the tallies of its columns."""

import sys
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from fastcass._cql.wire import MalformedReplyError
from fastcass._native.decoder import Rows
from fastcass._ops.count import undecoded
from fastcass._ops.describe.summary import Description
from fastcass._ops.describe.tallies import Tally
from fastcass._pipeline.counting import all_slices
from fastcass._pipeline.opening import OpenTable
from fastcass._plan.shards import Shard
from fastcass._sources.base import ScanOptions, Slices
from fastcass._sources.indexing import rows_of
from fastcass._spec.columns import Column, takes_whole_values
from fastcass._spec.settings import Settings
from fastcass._spec.stages import HashSplit
from fastcass._spec.table import TableSpec, stages_of
from fastcass._util.metrics import Meter
from fastcass._util.progress import progress_bar
from fastcass.errors import DataError

_PLACES = 16  # A sample comes from so many parts of the ring.
_STEP_ROWS = 4096


def describe(table: TableSpec, limit: int | None, settings: Settings) -> Description:
    """It describes rows, so the stages from a grouping on are left out, except for splits."""
    stages = stages_of(table)
    splits = (rule for rule in stages.on_samples if isinstance(rule, HashSplit) and rule.without)
    of_rows = replace(table, _stages=(*stages.on_rows, *splits))
    with (
        closing(undecoded(of_rows, settings)) as handle,
        progress_bar(f"Describing {table.name}", limit) as bar,
    ):
        opened = handle.open()
        tallies = _tallies(opened)
        with closing(
            _sampled(opened, limit) if limit else _rows(opened, all_slices(opened))
        ) as all_rows:
            for rows in all_rows:
                for start in range(0, len(rows), _STEP_ROWS):
                    _add(opened, tallies, rows, start)
                bar.update(len(rows))
    return Description({name: tally.summary() for name, tally in tallies.items()})


def _tallies(table: OpenTable) -> dict[str, Tally]:
    tallies = {}
    for entry, columns in table.projection.entries:
        for column in columns:
            name, cql_type = (column.whole or column.spec)[:2]
            is_whole = isinstance(entry, Column) and takes_whole_values(entry)
            tallies[name] = Tally(
                cql_type, entry.dtype if is_whole and cql_type.kind == "blob" else None
            )
    return tallies


def _add(table: OpenTable, tallies: dict[str, Tally], rows: Rows, start: int) -> None:
    for name, tally in tallies.items():
        column, stop = table.stored_names.index(name), min(start + _STEP_ROWS, len(rows))
        try:
            tally.add(rows.values(start, stop, column, False))
        except (ValueError, MalformedReplyError) as error:
            raise DataError(
                f"The column {name!r} of {table.spec.name} holds a cell that is not of its type or "
                f"dtype ({error}). Reading the column names its row."
            ) from None


def _sampled(table: OpenTable, limit: int) -> Generator[Rows, None, None]:
    """Yield the first rows of several parts. What one part lacks, the later ones make up."""
    places = min(_PLACES, limit) if table.profile.density.rows > limit else 1
    for place in range(places):
        wanted = limit // (places - place)
        slices = all_slices(table, Shard(place, places))
        with closing(_rows(table, slices, wanted)) as part:
            for rows in part:
                rows.select(list(range(min(len(rows), wanted))))
                yield rows
                limit, wanted = limit - len(rows), wanted - len(rows)
                if not wanted:
                    break


def _rows(
    table: OpenTable, slices: Slices, first_page_rows: int = sys.maxsize
) -> Generator[Rows, None, None]:
    options = ScanOptions(table.stored_names, Meter(), first_page_rows=first_page_rows)
    with closing(table.pages.pages(slices, options)) as pages:
        for page in pages:
            table.row_filter.apply(rows := rows_of(page))
            yield rows
