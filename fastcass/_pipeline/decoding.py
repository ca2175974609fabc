"""Decodes an epoch's batches ahead of the loop, several at a time, as jobs of the read-ahead."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Generic

from fastcass._decode.base import BatchFormat, Decoded, Slab, Wanted
from fastcass._decode.mixed import mixed_format
from fastcass._decode.slabs import Slabs
from fastcass._native.decoder import CellError
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.read_ahead import JOB_SHARE, Job, ReadAhead
from fastcass._pipeline.reading import EpochRows
from fastcass._pipeline.rows import BatchRows, Step
from fastcass._pipeline.state import EpochState
from fastcass._spec.options import LoaderOptions
from fastcass._spec.settings import Settings
from fastcass.errors import DataError

Prepared = tuple[Step, object]  # A batch's place, and what `Slabs.prepare` has made of the batch.

_MAX_BATCHES = 512  # In the queue. Each has Python objects, however few bytes it holds.
_GROWTH = 4  # Jobs start with one batch, so that the loop starts at once, and grow by this factor.


class Decoding(Generic[Slab]):
    """The decoding of one epoch. `queue` gives its batches, and must be closed.

    `begin` opens the table and starts reading. It runs on the loop's thread, inside its first wait.
    """

    def __init__(
        self,
        begin: Callable[[ExitStack], EpochRows],
        slabs: Slabs[Slab],
        options: LoaderOptions,
        settings: Settings,
        state: EpochState,
    ) -> None:
        self.needs_places = False  # Whether every batch's position will be asked for.
        self._begin = begin
        self._slabs = slabs
        self._batch_size = options.batch_size
        self._max_bytes = settings.read_ahead_bytes
        self._rows: EpochRows | None = None
        self._is_skipping = False
        self.queue = ReadAhead(
            self._own_jobs, settings.decode_threads, state.meter.waits.stall, state.lifetime.close
        )

    def pad(self) -> None:
        """Let repeats follow the shard's own batches, whose end the queue has shown."""
        assert self._rows is not None
        self.queue.extend(self._jobs(self._rows, self._rows.padding))

    def skip(self) -> None:
        """Give further steps without their batches, which saves decoding them."""
        self._is_skipping = True

    def close(self) -> None:
        self.queue.close()
        self._rows = None

    def _own_jobs(self, stack: ExitStack) -> Iterator[Job[Prepared]]:
        rows = self._rows = self._begin(stack)
        for table in rows.tables:
            stack.enter_context(table.lifetime.interrupting(self.queue.stop))
        return self._jobs(rows, rows.own)

    def _jobs(self, rows: EpochRows, batches: Iterator[BatchRows]) -> Iterator[Job[Prepared]]:
        """Group `batches` into jobs. No batch is held back to wait for the rows of a later one."""
        batch_format, max_count, mark = _format_of(rows.tables), 1, None
        while group := list(islice(batches, 1)):
            share = self._share(batch_format, group[0])
            at_hand = 1 + rows.at_hand() // (self._batch_size or 1)
            count = max(min(int(JOB_SHARE / share), max_count, at_hand), 1)
            max_count = min(max_count * _GROWTH, _MAX_BATCHES)
            try:
                group += islice(batches, count - 1)
            except Exception:  # The batches before the error are still given.
                yield self._job(rows.tables, batch_format, group, share)
                raise
            yield self._job(rows.tables, batch_format, group, share)
            mark = group[-1][1].mark
            del group  # Its earlier windows must not stay while the next is awaited.
        if mark:  # The end of an epoch keeps its last position, which takes a pass over a window.
            mark.place()

    def _share(self, batch_format: BatchFormat, batch: BatchRows) -> float:
        """Return the share of the queue that `batch`, or another from its windows, takes up.

        A padded slab can be far larger than its rows, and Python values lie outside the slab. So
        the larger of the two sizes counts. However large batches are, those that a device is sent
        ahead and one more do fit.
        """
        spans, step = batch
        in_pages = max(window.nbytes / len(window) for window, _, _ in spans)
        size = step.rows * max(in_pages, batch_format.row_bytes)
        return min(max(size / self._max_bytes, 1 / _MAX_BATCHES), 1 / (1 + self._slabs.ahead))

    def _job(
        self, tables: Sequence[OpenTable], form: BatchFormat, group: list[BatchRows], share: float
    ) -> Job[Prepared]:
        return Job(partial(self._prepared, tables, form, group), share * len(group))

    def _prepared(
        self, tables: Sequence[OpenTable], batch_format: BatchFormat, group: list[BatchRows]
    ) -> Iterator[Prepared]:
        steps = [step for _, step in group]
        if self._is_skipping:
            return ((step, None) for step in steps)
        if self.needs_places:  # The first of a window costs a pass over that window.
            steps[-1].mark.place()
        wanted = [(spans, step.rows if self._batch_size else None) for spans, step in group]
        decoded: Iterable[Decoded[Slab]]
        try:
            decoded = batch_format.decode_all(wanted, self._slabs.take_all)
        except (CellError, DataError):
            decoded = self._one_at_a_time(tables, batch_format, wanted)
        return zip(steps, map(self._slabs.prepare, decoded), strict=True)

    def _one_at_a_time(
        self, tables: Sequence[OpenTable], batch_format: BatchFormat, wanted: list[Wanted]
    ) -> Iterator[Decoded[Slab]]:
        """Yield the batches before a bad one, and then raise an error that names its row."""
        try:
            for spans, count in wanted:
                yield batch_format.decode(spans, count, self._slabs.take)
        except CellError as error:
            _, rows, *_ = error.args
            failure = tables[rows.table].explained(error)
        else:
            return
        raise failure


def _format_of(tables: Sequence[OpenTable]) -> BatchFormat:
    if len(tables) == 1:
        return tables[0].format
    return mixed_format([table.format for table in tables], [table.spec.name for table in tables])
