"""Puts an epoch's readers together, and cuts their rows into batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from typing import NamedTuple

from fastcass._pipeline.counting import estimate_of
from fastcass._pipeline.lengths import fitted, note_growth
from fastcass._pipeline.mixing import WeightedReader, WholeReader
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.reader import ShardReader
from fastcass._pipeline.rows import BatchRows, RowReader
from fastcass._pipeline.scanning import TablePart
from fastcass._pipeline.state import EpochState
from fastcass._pipeline.virtual import VirtualReader
from fastcass._plan.mixing import Schedule, whole_weights
from fastcass._plan.shards import Shard
from fastcass._spec.mix import Data, Mix
from fastcass._spec.options import EvenMode, LoaderOptions
from fastcass._util.metrics import Meter
from fastcass.errors import StateError


class EpochRequest(NamedTuple):
    data: Data
    options: LoaderOptions
    state: EpochState
    even: EvenMode | None = None
    length: int | None = None  # The steps that `length="count"` has found.
    resumes: bool = True  # False if no position will be asked for.


class EpochRows(NamedTuple):
    tables: Sequence[OpenTable]
    own: Iterator[BatchRows]  # The shard's own rows or, under a fixed length, all of its steps.
    padding: Iterator[BatchRows]  # Full batches of repeats, without end, for after those.
    at_hand: Callable[[], int]  # How many more rows those two can give without waiting.


def read_rows(tables: Sequence[OpenTable], request: EpochRequest, stack: ExitStack) -> EpochRows:
    """Cut the rows of tables that need no check into batches. Closing `stack` stops that."""
    data, options, state, even, length, _ = request
    _check_partitioners(tables, state)
    slow = (table.stored_names[n] for table in tables for n in table.format.python_columns)
    state.meter.python_columns = tuple(dict.fromkeys(slow))
    parts = _parts(tables, request)
    readers = [stack.enter_context(closing(_reader(parts, each, request))) for each in state.shards]
    reader: RowReader = readers[0]
    if options.virtual_ranks:
        reader = VirtualReader(readers, even, options.drop_last, state.meter)
    size = options.rows_per_step
    own: Iterator[BatchRows] = iter(partial(reader.take, size), None)
    padding: Iterator[BatchRows] = iter(partial(reader.take, size, repeat=True), None)
    if options.steps_per_epoch:
        own = islice(padding, state.steps_left(options.steps_per_epoch))
    elif options.drop_last:
        own = filter(partial(_is_full, size, state.meter), own)
    if length is not None:
        on_surplus = bool if even == "drop" else partial(note_growth, data.name, state)
        own = fitted(own, padding, state.steps_left(length), state, on_surplus)
    return EpochRows(tables, own, padding, reader.at_hand)


def _parts(tables: Sequence[OpenTable], request: EpochRequest) -> list[TablePart]:
    state, meter = request.state, request.state.meter
    if isinstance(request.data, Mix):
        meter.tables = [meter.for_table() for _ in tables]
    rotates = bool(request.options.length) and state.findings.has_grown
    return [
        TablePart(
            table,
            table.plan_epoch(request.options, state.epoch, rotates=rotates),
            meter.tables[number] if meter.tables else meter,
            number,
            len(state.shards),
            request.resumes,
        )
        for number, table in enumerate(tables)
    ]


def _reader(parts: Sequence[TablePart], shard: Shard, request: EpochRequest) -> RowReader:
    """Return the reader of one shard. Another kind of reader would be chosen here."""
    data, options, state, *_ = request
    saved = state.resumed
    if not isinstance(data, Mix):
        return ShardReader(parts[0], shard, saved, options, state)
    readers = [
        ShardReader(part, shard, saved and saved.of_table(part.number), options, state)
        for part in parts
    ]
    own = saved.positions[shard.reader] if saved and saved.readers == shard.readers else None
    if data.weights:
        schedule = Schedule(whole_weights(data.weights), shard.reader)
        return WeightedReader(readers, schedule, own, data.stop)
    if not state.findings.proportions:
        with state.meter.waits.timing("opening"):
            state.learn(proportions=tuple(estimate_of(part.table).rows for part in parts))
    return WholeReader(readers, state.findings.proportions, shard.reader, own)


def _check_partitioners(tables: Sequence[OpenTable], state: EpochState) -> None:
    saved = state.resumed.findings.partitioners if state.resumed else ()
    for table, old in zip(tables, saved, strict=False):
        if (new := table.source.info.partitioner) != old:
            raise StateError(
                f"The state was saved when the tokens of {table.spec.name} came from {old}, and "
                f"they now come from {new}, so its position means nothing. Start an epoch anew, "
                "with set_epoch() in place of the state."
            )
    state.learn(partitioners=tuple(table.source.info.partitioner for table in tables))


def _is_full(size: int, meter: Meter, batch: BatchRows) -> bool:
    _, step = batch
    if step.rows < size:
        meter.dropped_rows += step.rows
    return step.rows == size
