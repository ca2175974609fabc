"""From pages to windows, such that no batch depends on where a page ended.

A window is consecutive rows that are held in memory and shuffled together. The manual calls it a
shuffle buffer. It is also the unit of resuming: a position is where a window starts, and how many
of its rows have been delivered. Without a shuffle, windows do not affect the order, so one ends
with its page and nothing waits for more. docs/order.md has the theory.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property

import xxhash

from fastcass._cql.page import Page
from fastcass._native.decoder import Rows
from fastcass._pipeline.stages import RowFilter, index_rows
from fastcass._plan import checkpoint
from fastcass._plan.order import mix
from fastcass._plan.runs import Bookmark, Position, Run

_JOINED_BYTES = 2 << 20


class Window:
    """A window that is being filled or, once it is sealed, is being delivered.

    A resume must rebuild the same window, so rows that a stage drops still count towards its size.

    Args:
        runs: All that is left to read. The first begins where this window does.
        row_filter: The stages, and the columns that each row holds.
        padding: Whether its rows are repeats.
    """

    def __init__(self, runs: Sequence[Run], row_filter: RowFilter, *, padding: bool) -> None:
        self.run, *self._later_runs = runs
        self.rows = Rows(len(row_filter.names))
        self.padding = padding
        self.dropped_rows = 0
        # A shuffled or resumed window ends at `run.window_bytes`. Any other ends with a page.
        self.has_size = self.run.is_shuffled or self.run.digest is not None
        self._filter = row_filter
        self._chunks: list[memoryview] = []

    @cached_property
    def digest(self) -> str:
        """A hash of its rows, by which a resume tells that they have changed."""
        digest = xxhash.xxh3_64(self._filter.fingerprint())
        for chunk in self._chunks:
            digest.update(chunk)
        return digest.hexdigest()

    @cached_property
    def position(self) -> checkpoint.Json:
        """The stored form of its start. It is worked out only for a checkpoint."""
        run = self.run._replace(digest=self.digest)
        if not run.is_shuffled:  # Pages may differ next time, so the size marks this window's end.
            run = run._replace(window_bytes=self.rows.nbytes)
        return checkpoint.dump_position(Position((run, *self._later_runs), self.padding))

    def add(
        self, data: memoryview, count: int, page: Page, max_bytes: int
    ) -> tuple[int, memoryview]:
        """Take up to `count` rows from `data`, a part of `page`, until it holds `max_bytes`.

        Returns how many it took, and the rest of `data`.
        """
        added, size = index_rows(self.rows, data, count, page.origin, max_bytes, page.row_bytes)
        self._chunks.append(data[:size])
        return added, data[size:]

    def ends_with(self, page: Page) -> bool:
        """A window without a size takes small pages together, as long as it waits for none."""
        return not self.has_size and (not page.is_followed or self.rows.nbytes >= _JOINED_BYTES)

    def sealed(self) -> "Window":
        """Run the row stages, and shuffle what they leave."""
        self.dropped_rows = self._filter.apply(self.rows)
        if self.run.order is not None:
            self.rows.shuffle(mix(self.run.order, self.run.first, self.run.first_row))
        return self

    def following(self, place: int, row: int = 0, bookmark: Bookmark | None = None) -> "Window":
        """Return an empty window that starts at `row` of the slice at `place`."""
        runs = (self.run.starting_at(place, row, bookmark), *self._later_runs)
        return Window(runs, self._filter, padding=self.padding)

    def runs_from_known_row(self) -> tuple[Run, ...]:
        """Return what is left to read if this window's rows have changed since a checkpoint.

        A window begins after a number of rows, and rows before it may have been deleted, which
        would move undelivered ones out of its reach. So the count is dropped, and reading begins
        at a place that is a key: the bookmark if there is one, or else the start of the slice.
        """
        run = self.run
        bookmark = run.bookmark and run.bookmark._replace(row=0)
        return run.starting_at(run.first, 0, bookmark), *self._later_runs


def cut_windows(
    runs: Sequence[Run], pages: Iterator[Page], row_filter: RowFilter, *, padding: bool
) -> Iterator[Window]:
    """Yield the sealed windows of `runs`, whose slices `pages` hold in order. One may be empty."""
    for index, run in enumerate(runs):
        window = Window(runs[index:], row_filter, padding=padding)
        for place in range(run.first, run.stop):
            is_last = place + 1 == run.stop
            first_row = run.first_row if place == run.first else 0
            stop_row = run.stop_row if is_last and run.stop_row is not None else sys.maxsize
            rows_read = 0
            for page in pages:
                # All row numbers count from the start of the slice.
                page_row = page.origin.skipped_rows + rows_read
                rows_read += page.row_count
                row, stop = max(page_row, first_row), min(page_row + page.row_count, stop_row)
                data = _skip(page, row - page_row) if page_row < row < stop else page.data
                while row < stop:
                    max_bytes = run.window_bytes if window.has_size else sys.maxsize
                    added, data = window.add(data, stop - row, page, max_bytes)
                    row += added
                    if window.rows.nbytes >= max_bytes or window.ends_with(page):
                        yield window.sealed()
                        window = window.following(place, row, _bookmark(page, page_row, row))
                if page.ends_slice:
                    break
            else:
                raise AssertionError("the scan ended inside a slice")
            if is_last or (place + 1) % run.window_slices == 0:
                yield window.sealed()
                window = window.following(place + 1)


def cut_unordered_windows(
    runs: Sequence[Run], pages: Iterator[Page], row_filter: RowFilter, *, padding: bool
) -> Iterator[Window]:
    """Like `cut_windows`, for one run whose pages come in any order. These cannot be resumed."""
    (run,) = runs
    window = Window(runs, row_filter, padding=padding)
    slices = windows = 0
    for page in pages:
        window.add(page.data, page.row_count, page, sys.maxsize)
        slices += page.ends_slice
        is_full = slices == run.window_slices or window.rows.nbytes >= run.window_bytes
        if is_full or not run.is_shuffled:
            yield window.sealed()
            slices, windows = 0, windows + 1
            window = window.following(windows)  # The number only seeds its shuffle.
    yield window.sealed()


def _bookmark(page: Page, page_row: int, row: int) -> Bookmark | None:
    """Return the nearest paging state at or before `row`. `page` begins at `page_row`."""
    state = page.origin.paging_state
    if row == page_row + page.row_count and page.paging_state:
        state, page_row = page.paging_state, row
    return Bookmark(page.origin.region, *page.origin.tokens, state, page_row) if state else None


def _skip(page: Page, count: int) -> memoryview:
    """Return the page's data without its first `count` rows."""
    _, size = index_rows(Rows(page.column_count), page.data, count, page.origin)
    return page.data[size:]
