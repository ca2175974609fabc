"""Gives all ranks the same number of steps, without counting rows beforehand.

Ranks work in rounds. Each decodes a few batches ahead and reports how many it holds, and every
rank draws the same conclusion from the same reports: take so many steps, stop, or fail. A step is
granted only when all ranks hold its batch, so none waits for a step that another will not take.
A report also carries the rank's position after each batch, which makes every rank's state whole.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from fastcass._decode.layout import Decoded
from fastcass._pipeline.reader import Cut
from fastcass._pipeline.state import Progress
from fastcass._plan.checkpoint import Json
from fastcass.errors import RankError

_MOST_BATCHES_HELD, _MOST_BYTES_HELD = 64, 32 << 20


class Exchange(Protocol):
    """One epoch's line to the other ranks. Messages are JSON values."""

    def swap(self, message: Any) -> list[Any]:
        """Every rank's message for the next round, by rank."""

    def leave(self, message: Any) -> None:
        """Send a message for the next round, and wait for nobody."""


class Report(NamedTuple):
    reader: int
    terms: Json  # What all ranks must agree on.
    held: int = 0
    own: int = 0  # How many of those are not padding.
    ended: bool = False  # No more own batches will come.
    failure: str | None = None  # What follows the batches held.
    places: list[tuple[Json, list[int]]] | None = None  # Each window, and each batch's end in it.

    @property
    def is_done(self) -> bool:
        return self.ended and not self.own


class EvenSteps:
    def __init__(self, exchange: Exchange, mode: str, progress: Progress, terms: Json) -> None:
        self._exchange, self._mode, self._progress = exchange, mode, progress
        self._terms = terms | {"even": mode, "epoch": progress.epoch, "step": progress.first_step}
        self._held: deque[Decoded] = deque()
        self._own = 0
        self._ended = self._must_pad = False
        self._failure: Exception | None = None

    def run(
        self, own: Iterator[Cut], padding: Iterator[Cut], decode: Callable[[Cut], Decoded]
    ) -> Iterator[Decoded]:
        wanted, taken, expected = 1, self._progress.first_step, True
        try:
            while True:
                self._fill(own, padding, decode, wanted)
                with self._progress.meter.waits.timing("ranks"):
                    reports = [Report(*report) for report in self._exchange.swap(self._report())]
                expected = False  # If the epoch ends or fails here, it does so on every rank.
                self._check(reports, taken)
                if all(report.is_done for report in reports):
                    return
                expected = True
                if self._mode == "drop" and any(report.is_done for report in reports):
                    self._drop_the_rest(own)
                    continue  # One more round, in which all hear of a failure to count.
                self._must_pad |= self._ended and any(
                    other.own > self._own or not other.ended for other in reports
                )
                granted = _granted(reports)
                for index in range(granted):
                    decoded = self._held.popleft()
                    decoded.step.peers = partial(_places_at, reports, index)
                    yield decoded
                self._own = max(self._own - granted, 0)
                taken, wanted = taken + granted, min(4 * wanted, _MOST_BATCHES_HELD)
        finally:
            if expected:
                reason = "its loop ended early. Let all ranks break at one step, or use even=None"
                self._exchange.leave(
                    Report(self._progress.shard.reader, self._terms, failure=reason)
                )

    def _fill(
        self,
        own: Iterator[Cut],
        padding: Iterator[Cut],
        decode: Callable[[Cut], Decoded],
        wanted: int,
    ) -> None:
        held_bytes = sum(map(_footprint, self._held))
        try:
            while len(self._held) < wanted and held_bytes < _MOST_BYTES_HELD and not self._failure:
                cut = None if self._ended else next(own, None)
                self._ended = cut is None
                if self._ended and not (self._must_pad and self._mode == "pad"):
                    return
                self._held.append(decoded := decode(cut or next(padding)))
                self._own += not self._ended
                held_bytes += _footprint(decoded)
        except Exception as error:
            self._failure = error

    def _drop_the_rest(self, own: Iterator[Cut]) -> None:
        """It is read, but not decoded, so that the count is true."""
        rows = sum(decoded.step.rows for decoded in self._held)
        self._held.clear()
        self._own, self._ended = 0, True
        try:
            if not self._failure:
                rows += sum(step.rows for _, step in own)
        except Exception as error:
            self._failure = error
        self._progress.meter.dropped_rows += rows

    def _report(self) -> Report:
        steps = (decoded.step for decoded in self._held)
        places = [
            (window.position, [step.given for step in same])
            for window, same in groupby(steps, key=lambda step: step.window)
        ]
        failure = f"{type(self._failure).__name__}: {self._failure}" if self._failure else None
        reader = self._progress.shard.reader
        return Report(reader, self._terms, len(self._held), self._own, self._ended, failure, places)

    def _check(self, reports: list[Report], taken: int) -> None:
        """Raises on every rank or on none."""
        if self._failure and not self._held:
            raise self._failure
        for rank, report in enumerate(reports):
            if report.failure and not report.held:
                raise RankError(f"Rank {rank} stopped after {taken} steps: {report.failure}")
            for name, value in report.terms.items():
                if value != reports[0].terms[name]:
                    raise RankError(
                        f"{name} is {reports[0].terms[name]!r} on rank 0 and {value!r} on rank "
                        f"{rank}. Give all ranks the same arguments, epoch and state."
                    )
        empty = [rank for rank, report in enumerate(reports) if report.is_done]
        if self._mode == "drop" and not taken and 0 < len(empty) < len(reports):
            raise RankError(
                f"Rank {empty[0]} has no batch, so even='drop' would leave every rank without "
                "one. Use even='pad', fewer ranks, or a sharding that gives it rows."
            )


def _footprint(decoded: Decoded) -> int:
    """A padded slab can be far larger than its rows, and Python values lie outside the slab."""
    rows = decoded.step.window.rows
    return max(decoded.size, int(decoded.step.rows) * rows.nbytes // len(rows))


def _granted(reports: list[Report]) -> int:
    """How many steps to take now, which may be none. No step is padding on every rank."""
    return min(min(report.held for report in reports), max(report.own for report in reports))


def _places_at(reports: list[Report], index: int) -> dict[int, tuple[Json, int]]:
    places = {}
    for report in reports:
        left = index
        for position, ends in report.places or ():
            if left < len(ends):
                places[report.reader] = position, ends[left]
                break
            left -= len(ends)
    return places
