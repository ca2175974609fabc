"""What goes into a packed table, as pages of rows: the user's batches, or another table."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

from fastcass._cql.page import Page
from fastcass._native.decoder import to_rows
from fastcass._ops.write.batches import InputBatch, blaming, check_columns, first_batch
from fastcass._ops.write.cells import encode_column
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.copies import open_original
from fastcass._ops.write.creation import designed
from fastcass._ops.write.feed import OpenFeed
from fastcass._ops.write.keys import GENERATED
from fastcass._ops.write.request import WriteRequest
from fastcass._ops.write.series import chunks
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.stages.base import RowFilter
from fastcass._sources.packed.manifest import Manifest, PackedColumn
from fastcass._sources.packed.source import PackedSource
from fastcass._spec.recorded import make_comment
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass.errors import ConfigError


class PackInput(NamedTuple):
    manifest: Manifest  # It has no stripes yet.
    pages: Iterator[Page]
    row_filter: RowFilter
    total: int | None = None  # How many there are, if that is known.


def samples_of_feed(open_feed: OpenFeed, request: WriteRequest, stack: ExitStack) -> PackInput:
    """The first batch decides the types, as it does for a plain table."""
    feed = open_feed({name: each.type for name, each in request.types.items()}, stack)
    if (first := first_batch(feed.batches)) is None:
        raise ConfigError("data has no batches, so the table's columns are unknown.")
    targets = designed(first, request.types_of(list(first)))
    columns = tuple(PackedColumn(name, each.type, each.declared) for name, each in targets.items())
    comment = make_comment({name: each.recorded for name, each in targets.items()})
    key = feed.layout.key if feed.layout else GENERATED
    return PackInput(
        Manifest(columns, comment, is_clustered=bool(key.clustering) and key != GENERATED),
        _encoded(chain(iter([first]), feed.batches), targets),
        RowFilter((), tuple(targets)),
        feed.total,
    )


def samples_of_table(table: TableSpec, settings: Settings, stack: ExitStack) -> PackInput:
    """The cells of the table's columns are copied as they are. Closing `stack` stops reading."""
    opened, copied, pages = open_original(table, settings, stack)
    nullable = {
        (column.whole or column.spec).name: column.can_be_null
        for _, selected in opened.projection.entries
        for column in selected
    }
    columns = tuple(
        PackedColumn(name, each.type, each.declared, nullable[name])
        for name, each in copied.items()
    )
    comment = make_comment({name: each.recorded for name, each in copied.items()})
    return PackInput(Manifest(columns, comment, _is_clustered(opened)), pages, opened.row_filter)


def _is_clustered(table: OpenTable) -> bool:
    if isinstance(table.source, PackedSource):
        return table.source.manifest.is_clustered
    schema = table.source.info.schema
    return bool(schema.clustering_key) and schema.primary_key != GENERATED.names


def _encoded(batches: Iterator[InputBatch], targets: dict[str, TableColumn]) -> Iterator[Page]:
    row = 0
    for batch in batches:
        check_columns(batch, targets, row)
        for start, stop in chunks(list(batch.values())):
            columns, place = [], f" in rows {row:,} to {row + stop - start - 1:,}"
            for name, target in targets.items():
                with blaming(name, place, advice=batch[name].advice):
                    columns.append(encode_column(batch[name].take(start, stop), target))
            count, data = to_rows(columns, stop - start, None, bytearray)
            yield Page(data, count, len(columns))
            row += count
