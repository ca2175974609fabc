"""A table's rows as record batches, and as one Arrow table."""

from collections.abc import Generator, Mapping
from contextlib import closing
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastcass._decode.arrow.planning import CQL_TYPE, ArrowPlan
from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.runner import Feed
from fastcass._sources.cassandra.source import Source
from fastcass._spec.options import Options
from fastcass._util.progress import progress_bar

if TYPE_CHECKING:
    from fastcass._table import Table

_BATCH_BYTES, _MOST_BATCH_ROWS = 8 << 20, 1 << 16
_DECIMALS = ((38, pa.decimal128), (76, pa.decimal256))


def arrow_feed(table: "Table", settings: Mapping[str, object]) -> Feed:
    return Feed(table, Options(batch_size=None), settings, ArrowPlan)


def batch_rows(row_bytes: int) -> int:
    return max(min(_BATCH_BYTES // max(row_bytes, 1), _MOST_BATCH_ROWS), 1)


def schema_of(source: Source) -> Any:
    slabs = NumpySlabs()
    return source.layout.decode([], 0, slabs.take).batch(slabs.view).schema


def record_batches(feed: Feed, rows: int) -> Generator[Any, None, None]:
    """In token order. Each but the last has `rows` rows, wherever the pages end."""
    feed.options = Options(batch_size=rows)
    return feed.batches(NumpySlabs())


def read_table(table: "Table", settings: Mapping[str, object]) -> Any:
    batches = []
    with closing(arrow_feed(table, settings)) as feed, progress_bar(f"Reading {table.name}") as bar:
        source = feed.open()
        with closing(record_batches(feed, batch_rows(source.density.row_bytes))) as coming:
            for batch in coming:
                batches.append(batch)
                bar.update(batch.num_rows)
        whole = pa.Table.from_batches(batches, schema_of(source))
    for place, field in enumerate(whole.schema):
        if field.metadata[CQL_TYPE] in (b"varint", b"decimal"):
            is_key = source.layout.in_partition_key[place]  # type: ignore[attr-defined]
            column = _as_decimals(whole.column(place), keep_scales=is_key)
            whole = whole.set_column(place, field.with_type(column.type), column)
    return whole


def _as_decimals(texts: Any, *, keep_scales: bool) -> Any:
    """An Arrow decimal has one scale, which only the whole column can tell. Too wide, it stays.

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
