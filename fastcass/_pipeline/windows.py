"""From pages to windows to batches, such that no batch depends on where a page ended.

A window is the rows that are in memory together: the unit of shuffling, and of resuming.
Without a shuffle, windows do not affect the order, so each page is one and nothing waits for more.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import xxhash

from fastcass._cql.messages import ResultRows
from fastcass._cql.wire import CELL_LIMIT, malformed
from fastcass._decode.layout import Required, Span
from fastcass._native.decoder import Rows
from fastcass._plan import checkpoint
from fastcass._plan.order import mix
from fastcass._plan.ring import TokenRange
from fastcass._plan.runs import Bookmark, Position, Run
from fastcass.errors import DataError


class Origin(Protocol):
    @property
    def tokens(self) -> TokenRange: ...


class SlicePage(NamedTuple):
    rows: ResultRows
    origin: Origin
    ends_slice: bool
    # The rest is for bookmarks, and is left out where a page cannot be asked for on its own.
    cell: int = 0
    paging_state: bytes | None = None  # The one that asked for this page.
    first_row: int = 0  # The row of the slice at which a bookmark makes the slice begin.


class Window:
    """Its size counts the rows that it skips, so they do not move the place where it ends."""

    def __init__(
        self, runs: Sequence[Run], column_count: int, padding: bool, required: Required
    ) -> None:
        self.run, *self._later_runs = runs  # The first begins where this window does.
        self.rows = Rows(column_count)
        self.padding = padding
        self.skipped_rows = 0
        self._required = required
        self.is_sized = self.run.order is not None or self.run.digest is not None
        self.most_bytes = self.run.window_bytes if self.is_sized else sys.maxsize
        self._chunks: list[memoryview] = []

    @cached_property
    def digest(self) -> str:
        """Worked out only for a checkpoint."""
        digest = xxhash.xxh3_64()
        if self._required:  # A position counts the rows that these columns let through.
            digest.update(_stored_form(self._required))
        for chunk in self._chunks:
            digest.update(chunk)
        return digest.hexdigest()

    @cached_property
    def position(self) -> checkpoint.Json:
        run = self.run._replace(digest=self.digest)
        if run.order is None:  # Pages may differ next time, so the size marks this window's end.
            run = run._replace(window_bytes=self.rows.nbytes)
        runs = (run, *self._later_runs)
        return checkpoint.dump_position(Position(runs, self.padding))

    def add(self, data: memoryview, count: int, origin: Origin) -> tuple[int, memoryview]:
        """Take up to `count` rows, while there is room. Returns how many, and the rest."""
        added, size = index_rows(self.rows, data, count, self.most_bytes, origin)
        self._chunks.append(data[:size])
        return added, data[size:]

    def sealed(self) -> "Window":
        if self._required:
            self.skipped_rows = self.rows.drop_nulls(self._required)
        if self.run.order is not None:
            self.rows.shuffle(mix(self.run.order, self.run.first, self.run.first_row))
        return self

    def runs_from_known_row(self) -> tuple[Run, ...]:
        """What is left to read if this window's rows have changed since a checkpoint.

        A window begins after a number of rows, and rows before it may have been deleted, which
        would move undelivered ones out of its reach. So the count is dropped, and reading begins
        at a place that is a key: the bookmark if there is one, or else the start of the slice.
        """
        run = self.run
        bookmark = run.bookmark and run.bookmark._replace(row=0)
        return run.starting_at(run.first, 0, bookmark), *self._later_runs

    def following(self, place: int, row: int = 0, bookmark: Bookmark | None = None) -> "Window":
        runs = (self.run.starting_at(place, row, bookmark), *self._later_runs)
        return Window(runs, self.rows.columns, self.padding, self._required)


@dataclass(slots=True)
class Step:
    """A batch's place in its epoch. It travels with the batch, and counts on delivery."""

    rows: int
    padded_rows: int
    window: Window  # The one in which the batch ends...
    given: int  # ...and how many of its rows have then been given.
    peers: Any = None  # The other ranks' positions at this step.


def cut_windows(
    runs: Sequence[Run],
    pages: Iterator[SlicePage],
    column_count: int,
    padding: bool,
    required: Required,
) -> Iterator[Window]:
    """`pages` hold the slices of `runs` in order. A window may be empty."""
    for index, run in enumerate(runs):
        window = Window(runs[index:], column_count, padding, required)
        for place in range(run.first, run.stop):
            is_last = place + 1 == run.stop
            first_row = run.first_row if place == run.first else 0
            stop_row = run.stop_row if is_last and run.stop_row is not None else sys.maxsize
            for page, page_row in _pages_of_slice(pages):
                stop = min(page_row + page.rows.row_count, stop_row)
                row = max(page_row, first_row)
                data = _skip(page.rows, row - page_row) if row < stop else page.rows.data
                while row < stop:
                    added, data = window.add(data, stop - row, page.origin)
                    row += added
                    if window.rows.nbytes >= window.most_bytes or not window.is_sized:
                        yield window.sealed()
                        window = window.following(place, row, _bookmark(page, page_row, row))
            if is_last or (place + 1) % run.window_slices == 0:
                yield window.sealed()
                window = window.following(place + 1)


def cut_windows_as_they_come(
    run: Run, pages: Iterator[SlicePage], column_count: int, padding: bool, required: Required
) -> Iterator[Window]:
    """For pages in any order. These windows have no position that could be resumed."""
    window, slices, count = Window([run], column_count, padding, required), 0, 0
    for page in pages:
        window.most_bytes = sys.maxsize
        window.add(page.rows.data, page.rows.row_count, page.origin)
        slices += page.ends_slice
        is_full = slices == run.window_slices or window.rows.nbytes >= run.window_bytes
        if is_full or run.order is None:
            yield window.sealed()
            window, slices = window.following(count := count + 1), 0
    yield window.sealed()


def cut_batches(windows: Iterable[Window], size: int) -> Iterator[tuple[list[Span], Step]]:
    """The spans of each batch, which holds `size` rows unless it is the last."""
    spans: list[Span] = []
    missing, padded = size, 0
    for window in windows:
        rows, start, count = window.rows, window.run.given, len(window.rows)
        while start < count:
            taken = min(missing, count - start)
            spans.append((rows, start, start + taken))
            start += taken
            missing -= taken
            padded += taken if window.padding else 0
            if missing:
                unfinished = Step(size - missing, padded, window, start)
            else:
                yield spans, Step(size, padded, window, start)
                spans, missing, padded = [], size, 0
    if spans:
        yield spans, unfinished


def _stored_form(required: Required) -> bytes:
    """How the required columns enter a digest: `((0, False),)` or `((0, False), (2, True))`."""
    pairs = [f"({column}, {'True' if is_blob else 'False'})" for column, is_blob in required]
    return f"({', '.join(pairs)}{',' if len(pairs) == 1 else ''})".encode()


def _pages_of_slice(pages: Iterator[SlicePage]) -> Iterator[tuple[SlicePage, int]]:
    """Each page of the next slice, with the number of the slice's rows that come before it."""
    row = None
    for page in pages:
        row = page.first_row if row is None else row
        yield page, row
        row += page.rows.row_count
        if page.ends_slice:
            return
    raise AssertionError("the scan ended inside a slice")


def _bookmark(page: SlicePage, page_row: int, row: int) -> Bookmark | None:
    """The nearest paging state at or before `row`."""
    state = page.paging_state
    if row == page_row + page.rows.row_count and page.rows.paging_state:
        state, page_row = page.rows.paging_state, row
    return Bookmark(page.cell, *page.origin.tokens, state, page_row) if state else None


def _skip(page: ResultRows, count: int) -> memoryview:
    if not count:
        return page.data
    return page.data[index_rows(Rows(page.column_count), page.data, count, sys.maxsize, None)[1] :]


def index_rows(
    rows: Rows, data: memoryview, count: int, most: int, origin: object
) -> tuple[int, int]:
    try:
        taken = rows.extend(data, count, most, origin)
    except OverflowError:
        raise DataError(
            f"A row holds a cell over {CELL_LIMIT}. Leave its column out of columns=."
        ) from None
    if taken is None:
        raise malformed("a page ends inside a row")
    return taken
