"""Joins a table's source and its stages into the ways in which it can be scanned."""

from typing import NamedTuple

from fastcass._cql.types import FIXED_WIDTHS
from fastcass._pipeline.stages.base import RowFilter
from fastcass._pipeline.stages.planning import RowStages
from fastcass._sources.base import Names, PageSource, TableSource
from fastcass._sources.samples.grouper import Rule
from fastcass._sources.samples.source import SampleSource
from fastcass._spec.table import TableSpec, stages_of


class Scan(NamedTuple):
    pages: PageSource
    row_filter: RowFilter


class Scans(NamedTuple):
    """`OpenTable` describes these."""

    source: TableSource
    pages: PageSource
    row_filter: RowFilter
    narrow: Scan


def plan_scans(
    table: TableSpec,
    source: TableSource,
    rows: PageSource,
    cached: PageSource | None,
    stages: RowStages,
    names: Names,
    max_sample_bytes: int,
) -> Scans:
    """`rows` is `source` as the table's grouping needs it laid out, and `cached` caches that."""
    schema, grouping = source.info.schema, stages_of(table).grouping
    # With the key, a stage's error names its row without a query of its own.
    leading = schema.primary_key if table._stages else ()
    fewest = RowFilter.selecting(leading, stages.on_rows + stages.on_samples).names
    if grouping is None:
        shortest = min(schema.primary_key, key=lambda n: FIXED_WIDTHS.get(schema.types[n], 17))
        narrow = Scan(source, RowFilter(stages.on_rows, fewest or (shortest,)))
        return Scans(source, cached or source, RowFilter(stages.on_rows, names), narrow)

    def samples(inner: PageSource, members: Names) -> SampleSource:
        rule, keep = Rule(grouping, schema, members), RowFilter(stages.on_rows, members).apply
        return SampleSource(inner, source, rule, keep, max_sample_bytes)

    whole = samples(rows, names)
    row_filter = RowFilter(stages.on_samples, whole.names)
    narrow = Scan(samples(rows, fewest), row_filter)
    return Scans(whole, samples(cached, names) if cached else whole, row_filter, narrow)
