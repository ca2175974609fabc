"""Another table as the source of a write. Its cells are copied as they are stored."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from fastcass._cql.page import Page
from fastcass._cql.types import CqlType
from fastcass._ops.count import undecoded
from fastcass._ops.write.batches import InputBatch
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.feed import Feed, KeyLayout
from fastcass._ops.write.keys import PrimaryKey
from fastcass._ops.write.series import Series, StoredCells
from fastcass._pipeline.counting import all_slices
from fastcass._pipeline.opening import OpenTable
from fastcass._sources.base import ScanOptions
from fastcass._sources.indexing import rows_of
from fastcass._spec.columns import Column, takes_whole_values
from fastcass._spec.recorded import read_comment
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec, stages_of
from fastcass._util.metrics import Meter
from fastcass.errors import ConfigError


class Original(NamedTuple):
    """An open table that is being copied. Each row of its pages begins with `columns`."""

    table: OpenTable
    columns: dict[str, TableColumn]
    pages: Iterator[Page]


def open_original(table: TableSpec, settings: Settings, stack: ExitStack) -> Original:
    """Open the table, and start to read it. Closing `stack` stops reading."""
    if grouping := stages_of(table).grouping:
        raise ConfigError(
            f"A table holds single rows, so it cannot be written from {grouping!r}. For a fast "
            "copy of those, give their loader a cache=."
        )
    opened = stack.enter_context(closing(undecoded(table, settings))).open()
    schema, columns = opened.projection.schema, dict[str, TableColumn]()
    recorded = read_comment(schema.comment, schema.types, table.name)
    for entry, selected in opened.projection.entries:
        for column in selected:
            name, cql_type = (column.whole or column.spec)[:2]
            own = columns.setdefault(
                name, TableColumn(cql_type, Column(name), schema.declared_type(name))
            )
            if name in recorded:
                columns[name] = own._replace(column=recorded[name].column)
            elif cql_type.kind == "blob" and not own.column.dtype and isinstance(entry, Column):
                columns[name] = own._replace(column=_stored_arrays(name, entry))
    pages = opened.pages.pages(all_slices(opened), ScanOptions(opened.row_filter.names, Meter()))
    return Original(opened, columns, stack.enter_context(closing(pages)))


def _stored_arrays(name: str, entry: Column) -> Column:
    """Return what `entry` tells of the arrays in a blob that has no record."""
    if not (entry.dtype and takes_whole_values(entry)):
        return Column(name)
    return (
        Column(name, dtype=entry.dtype, shape=entry.shape, ragged=True) if entry.truncate else entry
    )


def table_feed(
    table: TableSpec, settings: Settings, types: Mapping[str, CqlType], stack: ExitStack
) -> Feed:
    original = open_original(table, settings, stack)
    schema, layout = original.table.projection.schema, None
    if set(schema.primary_key) <= original.columns.keys():
        key = PrimaryKey.of(schema)
        layout = KeyLayout(key, schema.static_columns, schema.descending)
    return Feed(_batches(original), layout=layout, is_import=True)


def _batches(original: Original) -> Iterator[InputBatch]:
    row_filter = original.table.row_filter
    columns = {name: _insertable(column) for name, column in original.columns.items()}
    # A batch without rows comes first, so that an empty table has a copy too.
    yield {name: _series([], column) for name, column in columns.items()}
    for page in original.pages:
        row_filter.apply(rows := rows_of(page))
        if len(rows):
            yield {
                name: _series(rows.values(0, len(rows), row_filter.names.index(name), False), each)
                for name, each in columns.items()
            }


def _insertable(column: TableColumn) -> TableColumn:
    """A counter cannot be set, so its copy is a bigint."""
    if column.type.kind == "counter":
        return TableColumn(CqlType("bigint"), column.column)
    return column


def _series(cells: list[bytes | None], column: TableColumn) -> Series:
    sizes = np.fromiter((len(cell or b"") for cell in cells), np.int64, len(cells))
    return Series(
        len(cells), lambda start, stop: StoredCells(cells[start:stop], column), sizes, chosen=column
    )
