"""The rows of one reader in one epoch, as batches that have not been decoded yet."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from fastcass._decode.layout import Span
from fastcass._pipeline.state import Progress
from fastcass._pipeline.windows import (
    SlicePage,
    Step,
    Window,
    cut_batches,
    cut_windows,
    cut_windows_as_they_come,
)
from fastcass._plan.order import spread
from fastcass._plan.ring import TokenRange
from fastcass._plan.runs import Position, Run, extent_of, order_seed, share_out, whole_shard
from fastcass._plan.shards import Cell, Shard, cells_of, range_count
from fastcass._plan.sizing import INDEX_BYTES, Extent, slice_count
from fastcass._sources.cache.source import CachedPages, parts_of
from fastcass._sources.cassandra.queries import Selection
from fastcass._sources.cassandra.scan import Read
from fastcass._sources.cassandra.source import Source
from fastcass._spec.options import Options
from fastcass.errors import DataError, StateError

Cut = tuple[list[Span], Step]

_REPLAYED_BYTES = 8 << 20  # A shard up to this size is repeated from memory, and not read again.
_PLACES_IN_SLICE = 1 << 32
_QUICK_ROWS = 32


class _Query(NamedTuple):
    """The part of a slice that one query reads."""

    cell: int
    tokens: TokenRange
    ends_slice: bool
    first_row: int


class Stream:
    def __init__(self, source: Source, options: Options, progress: Progress) -> None:
        self._source, self._options, self._progress = source, options, progress
        self._density = source.density  # The plan rests on this one, whatever is found later.
        self._filling = source.cache and source.cache.filling(source.findings.dump())
        progress.meter.cache_age = self._filling.manifest.age if self._filling else None
        self._start = self._starting_position()

    def own_batches(self) -> Generator[Cut, None, None]:
        """The reader's own rows or, under `steps_per_epoch`, all of its steps."""
        options, start = self._options, self._start
        own = self._windows(() if start.padding else start.runs, padding=False)
        with closing(own), closing(self._repeats()) as repeats:
            if (steps := self._progress.steps_left(options.steps_per_epoch)) is not None:
                yield from islice(cut_batches(chain(own, repeats), options.rows_per_step), steps)
                return
            for cut in cut_batches(own, options.rows_per_step):
                if options.drop_last and cut[1].rows < options.rows_per_step:
                    self._progress.meter.dropped_rows += cut[1].rows
                else:
                    yield cut

    def padding_batches(self) -> Generator[Cut, None, None]:
        with closing(self._repeats()) as repeats:
            yield from cut_batches(repeats, self._options.rows_per_step)

    def _starting_position(self) -> Position:
        shard, saved = self._progress.shard, self._progress.resumed
        if saved is None or saved.readers == shard.readers:
            return (saved and saved.positions[shard.reader]) or Position(self._all_of(shard))
        begun = [saved.positions[reader] for reader in range(saved.readers)]
        left = [run for old in begun if old and not old.padding for run in old.runs]
        runs = share_out(left, shard.reader, shard.readers)
        # A shard that was not begun has no plan on which all readers would agree: one takes it all.
        old_shard = next((run.shard for run in left), Shard(world_size=saved.readers))
        for reader in range(shard.reader, saved.readers, shard.readers):
            runs += () if begun[reader] else self._all_of(old_shard.of_reader(reader))
        return Position(runs)

    def _all_of(self, shard: Shard) -> tuple[Run, ...]:
        run = self._whole(shard, padding=False)
        if not run.slices:
            return ()
        if self._options.steps_per_epoch and self._progress.epoch:
            return self._rotated(run)
        return (run,)

    def _whole(self, shard: Shard, *, padding: bool) -> Run:
        source, options, extent = self._source, self._options, self._extent(shard)
        order = order_seed(options.seed, self._progress.epoch, shard, padding)
        shuffle_bytes = source.settings.shuffle_bytes
        return whole_shard(shard, extent, order if options.shuffle else None, shuffle_bytes)

    def _rotated(self, run: Run) -> tuple[Run, ...]:
        """Start elsewhere in each epoch, so that a fixed number of steps starves no row.

        Finding a row inside a slice takes a count of that slice, which is one more read of it.
        """
        start = spread(self._progress.epoch, run.slices * _PLACES_IN_SLICE)
        place, within = divmod(start, _PLACES_IN_SLICE)
        place = place if run.order is None else 0
        rows = size = 0
        for page in self._pages([run.between(place, place + 1)], in_order=True):
            rows, size = rows + page.rows.row_count, size + len(page.rows.data)
        if run.order is not None and size + INDEX_BYTES * rows <= run.window_bytes:
            return (run,)  # The shuffle reaches every row of such a slice.
        return run.rotated(place, rows * within // _PLACES_IN_SLICE)

    def _repeats(self) -> Generator[Window, None, None]:
        """Its own rows without end or, if it has none, those of the next shard with any."""
        shard = self._progress.shard
        if self._start.padding and self._start.runs:
            shard = self._start.runs[0].shard
            yield from self._windows(self._start.runs, padding=True)
        for offset in range(shard.readers):
            run = self._whole(shard.of_reader(shard.reader + offset), padding=True)
            size = run.slices
            while size:
                size, lap = 0, list[Window]()
                for window in self._windows([run], padding=True):
                    size += window.rows.nbytes
                    lap = [*lap, window] if size <= _REPLAYED_BYTES else []
                    yield window
                while lap:
                    yield from lap
        raise DataError(
            f"{self._source.table.name} has no rows with which to fill this epoch's steps. Check "
            "where= and the split, or leave steps_per_epoch out."
        )

    def _windows(self, runs: Sequence[Run], *, padding: bool) -> Generator[Window, None, None]:
        while runs:
            with closing(self._cut(runs, padding=padding)) as windows:
                runs = ()
                for window in windows:
                    if window.run.digest and window.run.digest != window.digest:
                        self._rows_have_changed(window)
                        runs = window.runs_from_known_row()
                        break
                    if not padding and not window.run.given:  # A begun window has been counted.
                        self._progress.meter.skipped_rows += window.skipped_rows
                    if len(window.rows):
                        yield window

    def _cut(self, runs: Sequence[Run], *, padding: bool) -> Generator[Window, None, None]:
        whole = len(runs) == 1 and not runs[0].first_row and not runs[0].digest
        in_order = self._options.in_order or not whole or runs[0].stop_row is not None
        columns, required = self._source.column_count, self._source.layout.required
        with closing(self._pages(runs, in_order=in_order)) as pages:
            if in_order:
                yield from cut_windows(runs, pages, columns, padding, required)
            else:
                yield from cut_windows_as_they_come(runs[0], pages, columns, padding, required)

    def _rows_have_changed(self, window: Window) -> None:
        finding = (
            f"Rows of {self._source.table.name} have changed since the state was saved, in or "
            f"before the window from which {window.run.given:,} rows had been delivered"
        )
        if self._progress.strict:
            raise StateError(
                f"{finding}, so it cannot resume exactly. load_state_dict(state, strict=False) "
                "goes on from before that window, which repeats rows and loses none."
            )
        warnings.warn(f"{finding}. The epoch goes on from before that window.", stacklevel=1)

    def _pages(self, runs: Sequence[Run], *, in_order: bool) -> Generator[SlicePage, None, None]:
        cells = [self._cells(run.shard) for run in runs]
        fetch = partial(
            self._source.pages,
            meter=self._progress.meter,
            in_order=in_order or bool(self._filling),
            timeout=self._options.timeout,
            window_bytes=0 if runs[0].order is None else runs[0].window_bytes,
        )
        if self._filling:
            cuts = [slice_count(self._extent(run.shard), shuffle=True) for run in runs]
            cached = CachedPages(self._source, self._filling, self._progress.meter, fetch)
            yield from cached.pages(lambda: chain.from_iterable(map(parts_of, runs, cells, cuts)))
            return
        reads = _reads(self._source.selection, runs, cells)
        if runs[0].order is None and not runs[0].first_row:
            # A first page of one batch lets the epoch start at once.
            quick = next(reads)._replace(most_rows=max(self._options.rows_per_step, _QUICK_ROWS))
            reads = chain([quick], reads)
        with closing(fetch(reads)) as pages:
            for (_, query, paging_state, _), rows in pages:
                ends_slice = query.ends_slice and rows.paging_state is None
                yield SlicePage(rows, query, ends_slice, query.cell, paging_state, query.first_row)

    def _extent(self, shard: Shard) -> Extent:
        source, ranges = self._source, range_count(self._options.sharding)
        options, cells = self._options, self._cells(shard)
        # Slices are shuffled, rotated, and interleave the cells. Otherwise any cut gives one order.
        cut_decides_order = options.shuffle or options.steps_per_epoch or len(cells) > 1
        density = self._density if cut_decides_order else self._density.typical
        return extent_of(cells, ranges, source.ring.size, density)

    def _cells(self, shard: Shard) -> list[Cell]:
        return cells_of(shard, self._options.sharding, self._source.arc)


def _reads(
    selection: Selection, runs: Sequence[Run], cells: list[list[Cell]]
) -> Iterator[Read[_Query]]:
    for run, own_cells in zip(runs, cells, strict=True):
        for place in range(run.first, run.stop):
            index = run.slice_at(place)
            queries = [
                (number, query)
                for number, cell in enumerate(own_cells)
                for query in selection.queries(cell._replace(arc=cell.arc.part(index, run.slices)))
            ]
            if not queries:  # No listed key falls in this slice.
                yield Read(None, _Query(0, TokenRange(0, 0), True, 0))
            first, row, paging_state = 0, 0, None
            if (mark := run.bookmark) and place == run.first:
                # If the ring has changed, the query is gone, and the slice is read from its start.
                known = [(number, *query.tokens) for number, query in queries]
                if known.count(mark[:3]) == 1:
                    first, row, paging_state = known.index(mark[:3]), mark.row, mark.paging_state
            for turn, (number, query) in enumerate(queries[first:], start=first + 1):
                yield Read(
                    query, _Query(number, query.tokens, turn == len(queries), row), paging_state
                )
                paging_state = None
