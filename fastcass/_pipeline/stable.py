"""The windows of `shuffle="stable"`, whose positions are keys and never counts.

A window is a range of keys, and its rows are sorted by a hash of those. So what is left of an epoch
is a list of runs, of which the first is the present window, less the hashes that have been given.
That says of every key whether it is still to come, whatever is written meanwhile. If a window has
grown well past its size by the time of a resume, it is simply cut again.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from fastcass._cql.page import Page
from fastcass._native.decoder import key_hash, sort_by_key
from fastcass._pipeline.keys import KeyOrder, key_at
from fastcass._pipeline.windows import Cutting, Window, bookmark_at, without_first
from fastcass._plan import positions
from fastcass._plan.order import mix
from fastcass._plan.positions import Json
from fastcass._plan.runs import Key, Position, Run
from fastcass._sources.indexing import rows_of


class RepeatedKeyError(Exception):
    """Two rows have shown the same key, which they do if it is masked."""


class StableWindow(Window):
    """Its rows begin with their keys. Sealing it cuts its own run off the one that it began."""

    @property
    def is_begun(self) -> bool:
        return self.run.above is not None

    @cached_property
    def position(self) -> Json:
        left = (self.run, *self.later_runs)
        return positions.dump_position(Position(left, self.is_padding))

    def advance(self, given: int) -> Json:
        last = key_hash(self.rows, given - 1, len(self.cutting.key_columns), self._seed)
        return {"above": positions.dump_hash(last)}

    def sealed_before(self, rest: Run) -> "StableWindow":
        """End the window where `rest`, which is what is left of its run, begins."""
        if rest.after:
            self.run = self.run._replace(stop=rest.first + 1, until=rest.after)
        else:
            self.run = self.run.between(self.run.first, rest.first)
        # With room to grow, a window that was full is not cut in two by every resume.
        room = max(self.run.window_bytes, self.rows.nbytes + self.rows.nbytes // 8)
        self.run = self.run._replace(window_bytes=room)
        self.later_runs = (rest, *self.later_runs) if rest.first < rest.stop else self.later_runs
        self.dropped_rows = self.cutting.row_filter.apply(self.rows)
        if not sort_by_key(self.rows, len(self.cutting.key_columns), self._seed, self.run.above):
            raise RepeatedKeyError
        return self

    @cached_property
    def _seed(self) -> int:
        assert self.run.order is not None
        return mix(self.run.order)


def cut_stable_windows(
    runs: Sequence[Run],
    later: Sequence[Run],
    pages: Iterator[Page],
    cutting: Cutting,
    order_of: Callable[[Run], KeyOrder],
) -> Iterator[Window]:
    """Like `cut_windows`. Only the last of `runs` may end at a key: no page after it is taken."""
    for index, run in enumerate(runs):
        following = (*runs[index + 1 :], *later)
        window = StableWindow((run, *following), cutting)
        for place in range(run.first, run.stop):
            is_last = place + 1 == run.stop
            after, until = run.after if place == run.first else None, run.until if is_last else None
            for page, start, stop in _within(pages, after, until, order_of, run):
                data, row = without_first(page, start), start
                while row < stop:
                    added, data = window.add(data, stop - row, page, run.window_bytes)
                    row += added
                    if window.rows.nbytes >= run.window_bytes:
                        key = key_at(window.rows, len(window.rows) - 1, cutting.key_columns)
                        mark = bookmark_at(page, 0, row)
                        rest = run.starting_at(place, 0, mark and mark._replace(row=0), after=key)
                        yield window.sealed_before(rest)
                        window = StableWindow((rest, *following), cutting)
            if is_last or (place + 1) % run.window_slices == 0:
                rest = run.starting_at(place + 1)
                yield window.sealed_before(rest)
                window = StableWindow((rest, *following), cutting)


def key_before(pages: Iterator[Page], row: int, columns: Sequence[int]) -> Key | None:
    """Return the key of the row before number `row`, or of the last if there are fewer."""
    key = None
    for page in pages:
        if row > 0 and page.row_count:
            key = key_at(rows_of(page), min(row, page.row_count) - 1, columns)
        row -= page.row_count
        if row <= 0:
            break
    return key


def _within(
    pages: Iterator[Page],
    after: Key | None,
    until: Key | None,
    order_of: Callable[[Run], KeyOrder],
    run: Run,
) -> Iterator[tuple[Page, int, int]]:
    """Yield the pages of one slice, each with the start and stop of its rows between the keys."""
    for page in pages:
        start, stop = 0, page.row_count
        if stop and (after or until):
            rows, order = rows_of(page), order_of(run)
            start = order.count_through(rows, after) if after else 0
            stop = order.count_through(rows, until) if until else stop
            after = after if start == page.row_count else None
        if start < stop:
            yield page, start, stop
        if page.ends_slice or stop < page.row_count:
            return
    raise AssertionError("the scan ended inside a slice")
