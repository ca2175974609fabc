"""From pages to windows, such that no batch depends on where a page ended.

A window is consecutive rows that are held in memory and shuffled together. The manual calls it a
shuffle buffer. It is also the unit of resuming: a position is where a window starts, and how many
of its rows have been delivered. Without a shuffle, windows do not affect the order, so one ends
with its page and nothing waits for more. docs/order.md has the theory.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import xxhash

from fastcass._cql.page import Page
from fastcass._native.decoder import Rows
from fastcass._pipeline.keys import key_at
from fastcass._pipeline.stages.base import RowFilter
from fastcass._plan import positions
from fastcass._plan.order import mix
from fastcass._plan.positions import Json
from fastcass._plan.runs import Bookmark, Position, Run
from fastcass._sources.indexing import index_rows

_JOINED_BYTES = 2 << 20


class Cutting(NamedTuple):
    """What the windows of one scan have in common."""

    row_filter: RowFilter  # The stages, and the columns that each row holds.
    key_columns: Sequence[int] = ()  # Where a row has its primary key, if positions hold keys.
    table: int = 0  # Its place in a mix.
    padding: bool = False  # Whether the rows are repeats.


class Window:
    """A window that is being filled or, once it is sealed, is being delivered.

    A resume must rebuild the same window, so rows that a stage drops still count towards its size.
    `runs` are all that is left to read. The first begins where this window does.
    """

    def __init__(self, runs: Sequence[Run], cutting: Cutting) -> None:
        self.run, self.later_runs = runs[0], tuple(runs[1:])
        self.cutting = cutting
        self.rows = Rows(len(cutting.row_filter.names), cutting.table)
        self.is_padding = cutting.padding
        self.dropped_rows = 0
        # A shuffled or resumed window ends at `run.window_bytes`. Any other ends with a page.
        self.has_size = self.run.is_shuffled or self.run.digest is not None
        self._chunks: list[memoryview] = []

    @property
    def is_begun(self) -> bool:
        """Whether some of its rows were delivered before a resume."""
        return self.run.given > 0

    @cached_property
    def digest(self) -> str:
        """A hash of its rows, by which a resume tells that they have changed."""
        digest = xxhash.xxh3_64(self.cutting.row_filter.fingerprint(self.rows))
        for chunk in self._chunks:
            digest.update(chunk)
        return digest.hexdigest()

    @cached_property
    def position(self) -> Json:
        """The stored form of its start. It is worked out only for a checkpoint."""
        run = self.run._replace(digest=self.digest)
        if not run.is_shuffled:  # Pages may differ next time, so the size marks this window's end.
            run = run._replace(window_bytes=self.rows.nbytes)
        return positions.dump_position(Position((run, *self.later_runs), self.is_padding))

    def advance(self, given: int) -> Json:
        """Return what changes in `position` once `given` rows have been delivered."""
        if not (columns := self.cutting.key_columns):
            return {"given": given}
        return {"given": given, "last": positions.dump_key(key_at(self.rows, given - 1, columns))}

    def skip(self, count: int) -> None:
        """Take the first `count` rows as delivered."""
        self.run = self.run._replace(given=count)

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
        self.dropped_rows = self.cutting.row_filter.apply(self.rows)
        if self.run.order is not None:
            self.rows.shuffle(mix(self.run.order, self.run.first, self.run.first_row))
        return self

    def following(self, place: int, row: int = 0, bookmark: Bookmark | None = None) -> "Window":
        """Return an empty window that starts at `row` of the slice at `place`."""
        runs = (self.run.starting_at(place, row, bookmark), *self.later_runs)
        return Window(runs, self.cutting)

    def runs_from_known_row(self) -> tuple[Run, ...]:
        """Return what is left to read if this window's rows have changed since a checkpoint.

        A window begins after a number of rows, and rows before it may have been deleted, which
        would move undelivered ones out of its reach. So the count is dropped, and reading begins
        at a place that is a key: the bookmark if there is one, or else the start of the slice.
        """
        run = self.run
        bookmark = run.bookmark and run.bookmark._replace(row=0)
        return run.starting_at(run.first, 0, bookmark), *self.later_runs


def cut_windows(
    runs: Sequence[Run], later: Sequence[Run], pages: Iterator[Page], cutting: Cutting
) -> Iterator[Window]:
    """Yield the sealed windows of `runs`, whose slices `pages` hold in order. One may be empty.

    The `later` runs are only passed on to the windows' positions.
    """
    for index, run in enumerate(runs):
        window = Window((*runs[index:], *later), cutting)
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
                data = without_first(page, row - page_row if row < stop else 0)
                while row < stop:
                    max_bytes = run.window_bytes if window.has_size else sys.maxsize
                    added, data = window.add(data, stop - row, page, max_bytes)
                    row += added
                    if window.rows.nbytes >= max_bytes or window.ends_with(page):
                        yield window.sealed()
                        window = window.following(place, row, bookmark_at(page, page_row, row))
                if page.ends_slice:
                    break
            else:
                raise AssertionError("the scan ended inside a slice")
            if is_last or (place + 1) % run.window_slices == 0:
                yield window.sealed()
                window = window.following(place + 1)


def cut_unordered_windows(
    runs: Sequence[Run], later: Sequence[Run], pages: Iterator[Page], cutting: Cutting
) -> Iterator[Window]:
    """Like `cut_windows`, for one run whose pages come in any order. These cannot be resumed."""
    (run,) = runs
    window = Window(runs, cutting)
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


def bookmark_at(page: Page, page_row: int, row: int) -> Bookmark | None:
    """Return the nearest paging state at or before `row`. `page` begins at `page_row`."""
    state = page.origin.paging_state
    if row == page_row + page.row_count and page.paging_state:
        state, page_row = page.paging_state, row
    return Bookmark(page.origin.region, *page.origin.tokens, state, page_row) if state else None


def without_first(page: Page, count: int) -> memoryview:
    """Return the page's data without its first `count` rows."""
    if not count:
        return page.data
    _, size = index_rows(Rows(page.column_count), page.data, count, page.origin)
    return page.data[size:]
