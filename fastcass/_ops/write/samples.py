"""What goes into a packed table, as pages of rows: the user's batches, or another table."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any, NamedTuple

from fastcass._cql.page import Page
from fastcass._native.decoder import to_rows
from fastcass._ops.count import undecoded
from fastcass._ops.write.batches import (
    Batch,
    batches_of,
    blaming,
    check_columns,
    first_batch,
    is_one_batch,
    length_of,
)
from fastcass._ops.write.cells import TableColumn, encode_column
from fastcass._ops.write.design import declared, design
from fastcass._ops.write.keys import GENERATED
from fastcass._ops.write.series import chunks
from fastcass._pipeline.counting import all_slices
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.stages.base import RowFilter
from fastcass._sources.base import ScanOptions
from fastcass._sources.packed.manifest import Manifest, PackedColumn
from fastcass._sources.packed.source import PackedSource
from fastcass._spec.columns import Column, takes_whole_values
from fastcass._spec.recorded import Recorded, make_comment
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec, stages_of
from fastcass._util.metrics import Meter
from fastcass.errors import ConfigError


class Samples(NamedTuple):
    manifest: Manifest  # It has no stripes yet.
    pages: Iterator[Page]
    row_filter: RowFilter
    total: int | None = None  # How many there are, if that is known.


def samples_of_data(data: Any, stack: ExitStack) -> Samples:
    """The first batch decides the types, as it does for a plain table."""
    batches = batches_of(data)
    if (first := first_batch(batches)) is None:
        raise ConfigError("data has no batches, so the table's columns are unknown.")
    targets = {}
    for name, series in first.items():
        with blaming(name):
            targets[name] = design(name, series)
    columns = tuple(PackedColumn(n, each.type, declared(each.type)) for n, each in targets.items())
    recorded = {c.name: Recorded(c.declared, targets[c.name].column) for c in columns}
    return Samples(
        Manifest(columns, make_comment(recorded), is_clustered=False),
        _encoded(chain(iter([first]), batches), targets),
        RowFilter((), tuple(targets)),
        length_of(first) if is_one_batch(data) else None,
    )


def samples_of_table(table: TableSpec, settings: Settings, stack: ExitStack) -> Samples:
    """The cells of the table's columns are copied as they are. Closing `stack` stops reading."""
    if grouping := stages_of(table).grouping:
        raise ConfigError(
            f"A packed table holds single rows, so it cannot be written from {grouping!r}. For "
            "a fast copy of those, give their loader a cache=."
        )
    opened = stack.enter_context(closing(undecoded(table, settings))).open()
    schema, columns, recorded = opened.projection.schema, {}, dict[str, Recorded]()
    for entry, selected in opened.projection.entries:
        for column in selected:
            name, cql_type = (column.whole or column.spec)[:2]
            declared_type = schema.declared_type(name)
            columns[name] = PackedColumn(name, cql_type, declared_type, column.can_be_null)
            if isinstance(entry, Column) and entry.dtype and takes_whole_values(entry):
                recorded.setdefault(name, Recorded(declared_type, entry))
    manifest = Manifest(tuple(columns.values()), make_comment(recorded), _is_clustered(opened))
    pages = opened.pages.pages(all_slices(opened), ScanOptions(opened.row_filter.names, Meter()))
    return Samples(manifest, stack.enter_context(closing(pages)), opened.row_filter)


def _is_clustered(table: OpenTable) -> bool:
    if isinstance(table.source, PackedSource):
        return table.source.manifest.is_clustered
    schema = table.source.info.schema
    return bool(schema.clustering_key) and schema.primary_key != GENERATED.names


def _encoded(batches: Iterator[Batch], targets: dict[str, TableColumn]) -> Iterator[Page]:
    row = 0
    for batch in batches:
        check_columns(batch, targets, row)
        for start, stop in chunks(list(batch.values())):
            columns = []
            for name, target in targets.items():
                with blaming(name, f" in rows {row:,} to {row + stop - start - 1:,}"):
                    columns.append(encode_column(batch[name].take(start, stop), target))
            count, data = to_rows(columns, stop - start, None, bytearray)
            yield Page(data, count, len(columns))
            row += count
