"""Beginning an epoch: from tables to the rows of their batches.

A table that was opened for an earlier epoch may have changed since. It is checked while the first
rows are fetched, so the check adds no round trip to the start, and no batch is given before it has
passed. If it fails, which is rare, those rows are dropped and the epoch is planned again.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from fastcass._pipeline.opening import OpenTable, TableHandle
from fastcass._pipeline.reading import EpochRequest, EpochRows, read_rows
from fastcass._sources.base import Check
from fastcass.errors import DataError, SchemaError, StateError, StoppedError

# A table with fewer rows gets few slices, so it is probed in each epoch in case it has grown.
_SMALL_TABLE_ROWS = 4096


def begin_epoch(
    handles: Sequence[TableHandle], request: EpochRequest, stack: ExitStack
) -> EpochRows:
    """Open the tables if need be, and start reading. Closing `stack` stops that."""
    meter = request.state.meter
    checks = [check for handle in handles if (check := _start_check(handle, request))]

    def read(stack: ExitStack) -> EpochRows:
        with meter.waits.timing("opening"):
            tables = [handle.open() for handle in handles]
        return read_rows(tables, request, stack)

    def plan_holds() -> bool:
        with meter.waits.timing("opening"):
            return all([check() for check in checks])  # noqa: C419  Each updates its handle.

    if not checks:
        return read(stack)
    with ExitStack() as attempt:
        try:
            rows = read(attempt)
            first = list(islice(rows.own, 1))
        except (DataError, SchemaError, StateError):
            if plan_holds():
                raise
        else:
            if plan_holds():
                stack.push(attempt.pop_all())
                # An iterator lets go of its list once it is used up, and so of the first window.
                return rows._replace(own=chain(iter(first), rows.own))
    meter.forget_reading()
    return read(stack)


def _start_check(handle: TableHandle, request: EpochRequest) -> Callable[[], bool] | None:
    """Return a function that waits to tell whether the table is as it was opened, if it is open."""
    if (table := handle.kept) is None:
        return None
    # A resume probes the table anew, and must find the order that this epoch had.
    options = request.options
    order_needs_probe = options.shuffle or options.steps_per_epoch or options.length
    probe = bool(order_needs_probe) or table.profile.density.rows < _SMALL_TABLE_ROWS
    if check := table.pages.start_check(table.row_filter.names, table.profile, probe=probe):
        return partial(_is_unchanged, handle, table, check, options.timeout)
    handle.replace(table, None)
    return None


def _is_unchanged(
    handle: TableHandle, table: OpenTable, check: Check, timeout: float | None
) -> bool:
    """If the table has changed, it also updates `handle`."""
    try:
        profile = check(timeout)
    except TimeoutError:
        raise StoppedError(
            f"The cluster did not describe {table.spec.name} within the timeout of {timeout:g} s. "
            "Check its nodes, or raise timeout=."
        ) from None
    if profile != table.profile:
        handle.replace(table, replace(table, profile=profile) if profile else None)
    return profile == table.profile
