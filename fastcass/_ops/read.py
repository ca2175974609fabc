"""One pass over a table, outside any loader: it has no epochs, no transforms and no state."""

import sys
from collections.abc import Generator
from contextlib import ExitStack, closing

from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.opening import OpenRequest, OpenTable, TableHandle
from fastcass._pipeline.reading import EpochRequest, read_rows
from fastcass._pipeline.state import EpochState
from fastcass._plan.shards import WHOLE, Shard
from fastcass._spec.columns import Batch
from fastcass._spec.options import LoaderOptions
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec


def batches_of(table: OpenTable, rows: int, shard: Shard = WHOLE) -> Generator[Batch, None, None]:
    """Yield batches in token order. Each but the last has `rows` rows, wherever pages end."""
    slabs = NumpySlabs()
    request = EpochRequest(table.spec, LoaderOptions(rows), EpochState(0, shard), resumes=False)
    with ExitStack() as stack:
        for spans, step in read_rows([table], request, stack).own:
            yield table.decode(spans, step.rows, slabs.take).batch(slabs.view)


def read_all(table: TableSpec, settings: Settings) -> Batch:
    return read_first(table, sys.maxsize, settings)


def read_first(table: TableSpec, count: int, settings: Settings) -> Batch:
    """Return up to `count` rows as one batch, which has its arrays even if there are no rows."""
    with closing(TableHandle(OpenRequest(table, settings))) as handle:
        opened = handle.open()
        with closing(batches_of(opened, max(count, 1))) as batches:
            for batch in batches if count else ():
                return batch
        return NumpySlabs().empty_batch(opened.format)
