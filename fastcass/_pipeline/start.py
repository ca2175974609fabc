"""Beginning an epoch: from a table to the rows of its batches.

A table that was opened for an earlier epoch may have changed since. It is checked while the first
rows are fetched, so the check adds no round trip to the start, and no batch is given before it has
passed. If it fails, which is rare, those rows are dropped and the epoch is planned again.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from fastcass._pipeline.opening import OpenTable, TableHandle
from fastcass._pipeline.reader import ShardReader
from fastcass._pipeline.rows import BatchRows, RowReader
from fastcass._pipeline.state import EpochState
from fastcass._spec.options import LoaderOptions
from fastcass._util.metrics import Meter
from fastcass.errors import DataError, SchemaError, StateError, StoppedError

# A table with fewer rows gets few slices, so it is probed in each epoch in case it has grown.
_SMALL_TABLE_ROWS = 4096


class EpochRows(NamedTuple):
    table: OpenTable
    own: Iterator[BatchRows]  # The shard's own rows or, under `steps_per_epoch`, all of its steps.
    padding: Iterator[BatchRows]  # Full batches of repeats, without end, for after those.
    at_hand: Callable[[], int]  # How many more rows those two can give without waiting.


def begin_epoch(
    handle: TableHandle, options: LoaderOptions, state: EpochState, stack: ExitStack
) -> EpochRows:
    """Open the table if need be, and start reading. Closing `stack` stops that."""
    if (kept := handle.kept) and (rows := _begin_checked(handle, kept, options, state, stack)):
        return rows
    with state.meter.waits.timing("opening"):
        table = handle.open()
    return read_rows(table, options, state, stack)


def read_rows(
    table: OpenTable, options: LoaderOptions, state: EpochState, stack: ExitStack
) -> EpochRows:
    """Cut the rows of a table that needs no check into batches."""
    # Another kind of reader would be chosen here, by what the options ask for.
    reader: RowReader = stack.enter_context(closing(ShardReader(table, options, state)))
    size = options.rows_per_step
    own: Iterator[BatchRows] = iter(partial(reader.take, size), None)
    padding: Iterator[BatchRows] = iter(partial(reader.take, size, repeat=True), None)
    if (steps := state.steps_left(options.steps_per_epoch)) is not None:
        own = islice(padding, steps)
    elif options.drop_last:
        own = filter(partial(_is_full, size, state.meter), own)
    return EpochRows(table, own, padding, reader.at_hand)


def _is_full(size: int, meter: Meter, batch: BatchRows) -> bool:
    _, step = batch
    if step.rows < size:
        meter.dropped_rows += step.rows
    return step.rows == size


def _begin_checked(
    handle: TableHandle,
    table: OpenTable,
    options: LoaderOptions,
    state: EpochState,
    stack: ExitStack,
) -> EpochRows | None:
    """Begin the epoch while checking `table`. If it changed, update `handle` and return None."""
    # A resume probes the table anew, and must find the order that this epoch had.
    order_needs_probe = options.shuffle or options.steps_per_epoch is not None
    probe = order_needs_probe or table.profile.density.rows < _SMALL_TABLE_ROWS
    check = table.pages.start_check(table.row_filter.names, table.profile, probe=probe)
    if check is None:
        handle.replace(table, None)
        return None

    def plan_holds() -> bool:
        try:
            with state.meter.waits.timing("opening"):
                profile = check(options.timeout)
        except TimeoutError:
            raise StoppedError(
                f"The cluster did not describe {table.spec.name} within the timeout of "
                f"{options.timeout:g} s. Check its nodes, or raise timeout=."
            ) from None
        if profile != table.profile:
            handle.replace(table, replace(table, profile=profile) if profile else None)
        return profile == table.profile

    with ExitStack() as attempt:
        try:
            rows = read_rows(table, options, state, attempt)
            first = list(islice(rows.own, 1))
        except (DataError, SchemaError, StateError):
            if plan_holds():
                raise
        else:
            if plan_holds():
                stack.push(attempt.pop_all())
                # An iterator lets go of its list once it is used up, and so of the first window.
                return rows._replace(own=chain(iter(first), rows.own))
    state.meter.forget_reading()
    return None
