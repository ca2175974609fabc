"""The `RowReader` of one shard in one epoch."""

import sys
import warnings
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from fastcass._cql.page import Page
from fastcass._decode.base import Span
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.rows import BatchRows, Place, Step
from fastcass._pipeline.state import EpochState
from fastcass._pipeline.windows import Window, cut_unordered_windows, cut_windows
from fastcass._plan import checkpoint
from fastcass._plan.checkpoint import Json
from fastcass._plan.runs import Run
from fastcass._sources.base import ScanOptions
from fastcass._spec.options import LoaderOptions
from fastcass.errors import DataError, StateError

_REPLAYED_BYTES = 8 << 20  # A shard up to this size is repeated from memory, and not read again.
_MIN_FIRST_PAGE_ROWS = 32


@dataclass(slots=True)
class _WindowMark:
    window: Window
    given: int  # How many of its rows have been delivered.

    def place(self) -> Place:
        return self.window.position, self.given

    def position(self, place: Place) -> Json:
        return checkpoint.advanced(*place)


class ShardReader:
    """Reads from the start of the epoch that `state` describes, or from where it was resumed."""

    def __init__(self, table: OpenTable, options: LoaderOptions, state: EpochState) -> None:
        self._table = table
        self._options = options
        self._state = state
        self._plan = table.plan_epoch(options, state.epoch)
        start = self._plan.start(state.shard, state.resumed, self._measure)
        self._own = self._windows(() if start.padding else start.runs, padding=False)
        self._repeats = self._repeated_windows(start.runs if start.padding else ())
        self._window: Window | None = None
        self._given = self._available = 0  # Rows of that window.

    def take(self, count: int, *, repeat: bool = False) -> BatchRows | None:
        window, start = self._window, self._given
        if window and (stop := start + count) <= self._available:  # As it is for most batches.
            self._given = stop
            step = Step(count, count if window.padding else 0, _WindowMark(window, stop))
            return [(window.rows, start, stop)], step
        spans: list[Span] = []
        missing, padded = count, 0
        while missing:
            if window is None or self._given >= self._available:
                following = next(self._own, None) or (next(self._repeats) if repeat else None)
                if following is None:
                    break
                window = self._window = following
                self._given, self._available = window.run.given, len(window.rows)
                continue
            taken = min(missing, self._available - self._given)
            spans.append((window.rows, self._given, self._given + taken))
            self._given += taken
            missing -= taken
            padded += taken if window.padding else 0
        if window is None or not spans:
            return None
        return spans, Step(count - missing, padded, _WindowMark(window, self._given))

    def at_hand(self) -> int:
        return self._available - self._given

    def close(self) -> None:
        self._window = None
        self._own.close()
        self._repeats.close()

    def _windows(self, runs: Sequence[Run], *, padding: bool) -> Generator[Window, None, None]:
        """Yield the windows of `runs` that hold any rows."""
        while runs:
            first, *others = runs
            is_whole = not (others or first.first_row or first.digest) and first.stop_row is None
            in_order = self._options.in_order or not is_whole
            cut = cut_windows if in_order else cut_unordered_windows
            with closing(self._pages(runs, in_order=in_order)) as pages:
                for window in cut(runs, pages, self._table.row_filter, padding=padding):
                    if window.run.digest and window.run.digest != window.digest:
                        self._report_changed_rows(window)
                        runs = window.runs_from_known_row()
                        break
                    if not padding and not window.run.given:  # A resumed window is already counted.
                        self._state.meter.skipped_rows += window.dropped_rows
                    if len(window.rows):
                        yield window
                else:
                    return

    def _repeated_windows(self, begun: Sequence[Run]) -> Generator[Window, None, None]:
        """Yield the shard's rows without end or, if it has none, those of the next shard with any.

        When resuming inside the padding, `begun` is what is left of that pass over the shard.
        """
        shard = begun[0].shard if begun else self._state.shard
        yield from self._windows(begun, padding=True)
        for offset in range(shard.readers):
            run = self._plan.whole(shard.of_reader(shard.reader + offset), padding=True)
            has_rows = run.slices > 0
            while has_rows:
                size, lap = 0, list[Window]()
                for window in self._windows([run], padding=True):
                    size += window.rows.nbytes
                    lap = [*lap, window] if size <= _REPLAYED_BYTES else []
                    yield window
                while lap:
                    yield from lap
                has_rows = size > 0
        raise DataError(
            f"{self._table.spec.name} has no rows with which to fill this epoch's steps. Check "
            "where= and the split, or leave steps_per_epoch out."
        )

    def _pages(self, runs: Sequence[Run], *, in_order: bool) -> Generator[Page, None, None]:
        first, first_page_rows = runs[0], sys.maxsize
        if not first.is_shuffled and not first.first_row:  # The first page is the first batch.
            first_page_rows = max(self._options.rows_per_step, _MIN_FIRST_PAGE_ROWS)
        options = ScanOptions(
            self._table.row_filter.names,
            self._state.meter,
            in_order=in_order,
            timeout=self._options.timeout,
            held_bytes=first.window_bytes if first.is_shuffled else 0,
            first_page_rows=first_page_rows,
            reserved_bytes=self._table.request.settings.read_ahead_bytes,
            epoch=self._state.lifetime,
        )
        return self._table.pages.pages(partial(self._plan.slices, runs), options)

    def _measure(self, run: Run) -> tuple[int, int]:
        sizes = [(page.row_count, len(page.data)) for page in self._pages([run], in_order=True)]
        return sum(rows for rows, _ in sizes), sum(size for _, size in sizes)

    def _report_changed_rows(self, window: Window) -> None:
        finding = (
            f"Rows of {self._table.spec.name} have changed since the state was saved, in or "
            f"before the shuffle buffer from which {window.run.given:,} rows had been delivered"
        )
        if self._state.strict:
            raise StateError(
                f"{finding}, so it cannot resume exactly. load_state_dict(state, strict=False) "
                "goes on from before that buffer, which repeats rows and loses none."
            )
        warnings.warn(f"{finding}. The epoch goes on from before that buffer.", stacklevel=1)
