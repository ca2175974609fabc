"""The `RowReader`s of a mix. Each draws from one shard of every table, in the order of a schedule.

A batch holds its rows table after table. Its position is that of each table, and the number of
draws that have been made.
"""

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from fastcass._decode.base import Span
from fastcass._pipeline.reader import ShardReader
from fastcass._pipeline.rows import BatchRows, Place, ResumeMark, Step
from fastcass._plan import positions
from fastcass._plan.mixing import Schedule
from fastcass._plan.positions import Json
from fastcass._plan.runs import Position
from fastcass._spec.mix import Stop


class _MixMark(NamedTuple):
    tables: Sequence[ResumeMark]
    draws: int
    borrowing: Sequence[int]

    def place(self) -> Place:
        bases, offsets = zip(*(mark.place() for mark in self.tables), strict=True)
        return {"tables": bases}, [offsets, self.draws, self.borrowing]

    def position(self, place: Place) -> Json:
        base, (offsets, draws, borrowing) = place
        own = zip(self.tables, base["tables"], offsets, strict=True)
        return positions.mixed([mark.position((a, b)) for mark, a, b in own], draws, borrowing)


class _Batch:
    """The rows of a batch, while they are drawn."""

    def __init__(self, tables: int) -> None:
        self.spans: list[Span] = []
        self.rows = 0
        self.table_rows = [0] * (2 * tables)

    def draw(self, readers: Sequence[ShardReader], counts: Sequence[int], repeat: bool) -> None:
        for table, count in enumerate(counts):
            if count and (taken := readers[table].take(count, repeat=repeat)):
                spans, step = taken
                self.spans += spans
                self.rows += step.rows
                self.table_rows[2 * table] += step.rows
                self.table_rows[2 * table + 1] += step.padded_rows


class _MixReader:
    def __init__(
        self, readers: Sequence[ShardReader], schedule: Schedule, resumed: Position | None
    ) -> None:
        self._readers = readers
        self._schedule = schedule
        self._draws = resumed.draws if resumed else 0
        self._borrowing = resumed.borrowing if resumed else ()

    def at_hand(self) -> int:
        total = sum(weights := self._schedule.weights)
        own = zip(self._readers, weights, strict=True)
        spare = len(weights) + 2  # A stretch of draws may have this many more than its share.
        rows = ((each.at_hand() - spare) * total // weight for each, weight in own if weight)
        return max(min(rows, default=0), 0)

    def mark(self) -> ResumeMark:
        return _MixMark([reader.mark() for reader in self._readers], self._draws, self._borrowing)

    def close(self) -> None:
        for reader in self._readers:
            reader.close()

    def _finished(self, batch: _Batch, padded: int) -> BatchRows | None:
        if not batch.rows:
            return None
        return batch.spans, Step(batch.rows, padded, self.mark(), table_rows=batch.table_rows)


class WeightedReader(_MixReader):
    """Keeps to the weights. A table that has ended repeats its rows, which is no padding."""

    def __init__(
        self,
        readers: Sequence[ShardReader],
        schedule: Schedule,
        resumed: Position | None,
        stop: Stop,
    ) -> None:
        super().__init__(readers, schedule, resumed)
        self._stop = stop
        self._given = schedule.given(self._draws)

    def take(self, count: int, *, repeat: bool = False) -> BatchRows | None:
        start, schedule = self._draws, self._schedule
        if not start:  # A table with no rows in this shard must not end it.
            self._borrowing = tuple(n for n, r in enumerate(self._readers) if not r.own_rows(1))
        given = schedule.given(start + count)
        own = min(self._end(given) - start, count)
        if own < count and not repeat:
            count, given = own, schedule.given(start + own)
        batch = _Batch(len(given))
        counts = [after - before for before, after in zip(self._given, given, strict=True)]
        batch.draw(self._readers, counts, repeat=True)
        self._draws, self._given = start + count, given
        drawn = self._finished(batch, count - own)
        if drawn and 0 < own < count:  # The draws past the end are the last of each table's part.
            at_end = schedule.given(start + own)
            drawn[1].scattered_padding = [
                range(stop - (total - real), stop)
                for stop, total, real in zip(accumulate(counts), given, at_end, strict=True)
            ]
        return drawn

    def _end(self, wanted: list[int]) -> int:
        """Return the draws after which the epoch ends, if that is by the time `wanted` is given."""
        ends = []
        for table, (reader, given) in enumerate(zip(self._readers, self._given, strict=True)):
            count = wanted[table] - given
            if (left := reader.own_rows(count + 1)) > count:
                if self._stop == "all":
                    return sys.maxsize
                ends.append(sys.maxsize)
            elif table not in self._borrowing:
                ends.append(self._schedule.draws_through(table, given + left) if left else 0)
        return max((max if self._stop == "all" else min)(ends, default=0), self._draws)


class WholeReader(_MixReader):
    """Gives each row of each table once. The schedule is an estimate, so some tables end early."""

    def __init__(
        self,
        readers: Sequence[ShardReader],
        sizes: Sequence[int],
        shard: int,
        resumed: Position | None,
    ) -> None:
        super().__init__(readers, Schedule([max(size, 1) for size in sizes], shard), resumed)
        self._shard = shard
        self._for_padding = Schedule(sizes, shard) if any(sizes) else self._schedule

    def take(self, count: int, *, repeat: bool = False) -> BatchRows | None:
        batch = _Batch(len(self._readers))
        while batch.rows < count and self._forget_ended_tables():
            self._draw(batch, self._schedule, count, repeat=False)
        own = batch.rows
        if repeat and own < count:
            self._draw(batch, self._for_padding, count, repeat=True)
        return self._finished(batch, batch.rows - own)

    def _draw(self, batch: _Batch, schedule: Schedule, count: int, *, repeat: bool) -> None:
        start, self._draws = self._draws, self._draws + count - batch.rows
        batch.draw(self._readers, schedule.between(start, self._draws), repeat)

    def _forget_ended_tables(self) -> bool:
        """Returns whether any table has own rows left."""
        own = zip(self._readers, self._schedule.weights, strict=True)
        weights = [weight if weight and reader.own_rows(1) else 0 for reader, weight in own]
        if weights != self._schedule.weights:
            self._schedule = Schedule(weights, self._shard)
        return any(weights)
