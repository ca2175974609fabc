"""A table's rows as record batches, and as one Arrow table."""

from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from typing import Any

import pyarrow as pa

from fastcass._decode.arrow.format import CQL_TYPE, arrow_format
from fastcass._decode.slabs import NumpySlabs
from fastcass._ops.read import batches_of
from fastcass._pipeline.opening import OpenRequest, OpenTable, TableHandle
from fastcass._spec.settings import Settings
from fastcass._spec.stages import Partitions, Sequences
from fastcass._spec.table import TableSpec
from fastcass._util.progress import progress_bar

_BATCH_BYTES, _MAX_BATCH_ROWS = 8 << 20, 1 << 16
_DECIMALS = ((38, pa.decimal128), (76, pa.decimal256))


def arrow_request(table: TableSpec, settings: Settings) -> OpenRequest:
    return OpenRequest(table, settings, arrow_format)


def batch_rows(row_bytes: int) -> int:
    return max(min(_BATCH_BYTES // max(row_bytes, 1), _MAX_BATCH_ROWS), 1)


def schema_of(table: OpenTable) -> Any:
    return NumpySlabs().empty_batch(table.format).schema


def rows_in_batch(table: OpenTable) -> int:
    """A sample of several rows is larger than the rows that the probe has measured."""
    density, grouping = table.profile.density, table.projection.grouping
    members = grouping.length if isinstance(grouping, Sequences) else 1
    if isinstance(grouping, Partitions):
        members = grouping.last or density.rows_per_partition
    return batch_rows(density.row_bytes * members)


def stream(table: TableSpec, settings: Settings) -> Any:
    """Return a `RecordBatchReader`. Rows are read only once it is, and its end closes the table."""
    handle = TableHandle(arrow_request(table, settings))

    def batches() -> Iterator[Any]:
        with closing(handle):
            yield from batches_of(opened := handle.open(), rows_in_batch(opened))

    with closing(handle):  # Some readers ask only for the schema, and then drop the stream.
        schema = schema_of(opened := handle.open())
        handle.request = handle.request._replace(profile=opened.profile)
    return pa.RecordBatchReader.from_batches(schema, batches())


def read_table(table: TableSpec, settings: Settings) -> Any:
    batches = []
    with (
        closing(TableHandle(arrow_request(table, settings))) as handle,
        progress_bar(f"Reading {table.name}") as bar,
    ):
        opened = handle.open()
        with closing(batches_of(opened, rows_in_batch(opened))) as coming:
            for batch in coming:
                batches.append(batch)
                bar.update(batch.num_rows)
    whole, projection = pa.Table.from_batches(batches, schema_of(opened)), opened.projection
    for place, field in enumerate(whole.schema):
        if field.metadata[CQL_TYPE] in (b"varint", b"decimal") and field.type == pa.large_string():
            _, (source, *_) = projection.entries[place]
            is_key = source.spec.name in projection.schema.partition_key
            column = _as_decimals(whole.column(place), keep_scales=is_key)
            whole = whole.set_column(place, field.with_type(column.type), column)
    return whole


def _as_decimals(texts: Any, *, keep_scales: bool) -> Any:
    """Return a column of numbers in text as Arrow decimals, or unchanged if they are too wide.

    An Arrow decimal type has one scale for all values, so choosing it takes the whole column.
    `keep_scales` is for a partition key, in which 1.5 and 1.50 are different partitions.
    """
    values = [None if text is None else Decimal(text) for text in texts.to_pylist()]
    known = [value for value in values if value is not None]
    scale = max([0, *(-int(value.as_tuple().exponent) for value in known)])
    if keep_scales and any(value.as_tuple().exponent != -scale for value in known):
        return texts
    digits = scale + max([0, *(value.adjusted() + 1 for value in known)])
    for precision, decimal_type in _DECIMALS:
        if digits <= precision:
            return pa.array(values, decimal_type(precision, scale))
    return texts
