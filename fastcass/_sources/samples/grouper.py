"""Turns the rows of one slice into samples, a few pages at a time.

A run is consecutive rows from which samples are cut: a partition with the rows that it has
borrowed or, for sequences, a stretch of one from which no row has been removed. Rows of the last
run that a later sample may need are carried over, so no sample depends on where a page ended.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcass._cql.page import Members, Origin, Page
from fastcass._native.decoder import Rows, change_flags, kept_flags, null_flags, write_samples
from fastcass._sources.base import Names
from fastcass._sources.indexing import add_page, leading_cells, page_of, rows_of
from fastcass._sources.samples.cutting import Runs, cut
from fastcass._spec.schema import Schema
from fastcass._spec.stages import Grouping, Sequences

Flags = NDArray[np.bool_]

_STEP_BYTES = 1 << 20
_SLICE_BITS = 40  # A member's number has its slice's number above so many bits.


class Rule(NamedTuple):
    """How the samples of a table are made."""

    grouping: Grouping
    schema: Schema
    names: Names  # The columns of each member.

    @property
    def key(self) -> Names:
        """The columns of a sample's key, which are those of its first member."""
        is_sequence = isinstance(self.grouping, Sequences)
        return self.schema.primary_key if is_sequence else self.schema.partition_key


class _LastRow(NamedTuple):
    partition: tuple[bytes | None, ...] = ()
    is_own: bool = True
    is_kept: bool = True
    run: int = 0


class Grouper:
    """`keep` removes rows as the stages before the grouping do."""

    def __init__(self, rule: Rule, keep: Callable[[Rows], object], slice_number: int) -> None:
        self.dropped_rows = 0
        self._rule, self._keep = rule, keep
        self._origin = Origin()
        self._fresh = Rows(len(rule.names))
        self._last = _LastRow()
        self._markers = 0
        self._total = slice_number % (1 << 63 - _SLICE_BITS) << _SLICE_BITS
        self._carry_nothing()

    @property
    def carried(self) -> Rows:
        return self._carried

    def add(self, page: Page) -> Iterator[Page]:
        """Take the slice's next page, and yield pages of any samples that are due."""
        if page.row_count and page.origin.region != self._origin.region:
            yield from self._samples(is_open=False)
        if page.row_count:
            self._origin = Origin(page.origin.tokens, page.origin.region)
            add_page(self._fresh, page)
        # Waiting for as many rows as are carried keeps the copying linear.
        if page.ends_slice or self._fresh.nbytes >= max(_STEP_BYTES, self._carried.nbytes):
            yield from self._samples(is_open=not page.ends_slice)

    def _carry_nothing(self) -> None:
        self._carried = Rows(len(self._rule.names))
        self._carried_run, self._carried_own = -1, 0  # Their run, and how many are not borrowed.
        self._skipped = 0  # Rows of that run that are yet to come, and that a stride steps over.
        self._covered = 0  # How many of them are members of earlier samples.

    def _samples(self, *, is_open: bool) -> Iterator[Page]:
        rows, held = self._carried, len(self._carried)
        fresh, fresh_runs, is_fresh_own = self._take_fresh()
        rows.add(fresh)
        if not len(rows):
            return
        numbers = np.concatenate([np.full(held, self._carried_run), fresh_runs])
        is_own = np.concatenate([np.arange(held) < self._carried_own, is_fresh_own])
        starts = np.concatenate([[0], np.flatnonzero(numbers[1:] != numbers[:-1]) + 1])
        own_stops = starts + np.add.reduceat(is_own, starts, dtype=np.int64)
        starts[0] += self._skipped if numbers[0] == self._carried_run else 0
        runs = Runs(starts, np.append(starts[1:], len(rows)), own_stops, is_open)
        found, covered = cut(self._rule.grouping, runs), self._covered
        if len(found.starts):
            yield self._page(rows, found.starts, found.stops)
            covered = int(found.stops[-1])
        self._carry_nothing()
        if is_open:
            first = min(found.resume_at, len(rows))
            self._carried = rows_of(page_of(rows, np.arange(first, len(rows)), self._origin))
            self._carried_run, self._carried_own = numbers[-1], own_stops[-1] - first
            self._skipped, self._covered = found.resume_at - first, max(covered - first, 0)

    def _take_fresh(self) -> tuple[Rows, NDArray[np.int64], Flags]:
        """Return the new rows that stay, the number of each one's run, and which are own rows."""
        rows, self._fresh = self._fresh, Rows(len(self._rule.names))
        is_own, last = self._drop_markers(rows), self._last
        if not len(rows):
            return rows, np.zeros(0, np.int64), is_own
        kept = Rows(rows.columns)
        kept.add(rows)
        self._keep(kept)
        is_kept, columns = _flags(kept_flags(rows, kept)), len(self._rule.schema.partition_key)
        self.dropped_rows += int(np.count_nonzero(is_own & ~is_kept))

        begins = _flags(change_flags(rows, columns))
        begins[0] = leading_cells(rows, 0, columns) != last.partition
        begins = is_own & (begins | ~np.append(last.is_own, is_own[:-1]))
        if isinstance(self._rule.grouping, Sequences):
            begins |= ~np.append(last.is_kept, is_kept[:-1])
        runs = last.run + np.cumsum(begins)
        partition = leading_cells(rows, len(rows) - 1, columns)
        self._last = _LastRow(partition, is_own[-1], is_kept[-1], runs[-1])
        return (kept, runs, is_own) if is_kept.all() else (kept, runs[is_kept], is_own[is_kept])

    def _drop_markers(self, rows: Rows) -> Flags:
        """Remove the markers of borrowing.py, and return which of the other rows are own."""
        grouping = self._rule.grouping
        if not (isinstance(grouping, Sequences) and grouping.across):
            return np.ones(len(rows), np.bool_)
        is_marker = _flags(null_flags(rows, 0))
        is_own: Flags = (self._markers + np.cumsum(is_marker)) & 1 == 0
        self._markers += int(np.count_nonzero(is_marker))
        rows.keep(~is_marker)
        return is_own[~is_marker]

    def _page(self, rows: Rows, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> Page:
        columns, names = len(self._rule.key), self._rule.names
        samples, data, count, self._total = write_samples(
            rows, starts, stops, columns, self._total, self._covered
        )
        page = Page(memoryview(data), count, len(names), origin=self._origin)
        origin = self._origin._replace(members=Members(page, self._total - count, names))
        return Page(memoryview(samples), len(starts), columns + 1, origin=origin)


def _flags(found: bytearray) -> Flags:
    return np.frombuffer(found, np.bool_)
