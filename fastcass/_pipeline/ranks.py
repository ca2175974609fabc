"""Gives all ranks the same number of steps, without counting rows beforehand.

Ranks work in rounds. Each decodes a few batches ahead and reports how many it holds, and every
rank draws the same conclusion from the same reports: take so many steps, stop, or fail. A step is
granted only when all ranks hold its batch, so none waits for a step that another will not take.
A report also has the rank's position after each batch, so each rank's state covers all ranks.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, Literal, NamedTuple, Protocol

from fastcass._decode.base import Decoded, Slab, Take
from fastcass._pipeline.rows import Place, Step
from fastcass._pipeline.start import EpochRows
from fastcass._pipeline.state import EpochState
from fastcass._plan.checkpoint import Json
from fastcass._spec.options import LoaderOptions
from fastcass.errors import RankError

EvenMode = Literal["pad", "drop"]

_MAX_BATCHES_HELD, _MAX_BYTES_HELD = 64, 32 << 20


class Exchange(Protocol):
    """A channel to the other ranks, for one epoch. Messages are JSON values."""

    def swap(self, message: Any) -> list[Any]:
        """Send a message for the next round, and return every rank's, by rank."""

    def leave(self, message: Any) -> None:
        """Send a message for the next round, and wait for nobody."""


class Levelling(NamedTuple):
    mode: EvenMode
    connect: Callable[[], Exchange]
    ahead: int = 0  # How many batches the transforms and the copy to the device read ahead.


class Report(NamedTuple):
    """What one rank tells the others in a round."""

    reader: int
    terms: Json  # What all ranks must agree on.
    held: int = 0
    own: int = 0  # How many of the batches held are not padding.
    ended: bool = False  # No more own batches will come.
    failure: str | None = None  # The error that follows the batches held.
    places: Sequence[tuple[Json, list[object]]] = ()  # Each base, and the offsets from it.

    @property
    def is_done(self) -> bool:
        return self.ended and not self.own


class _Held(NamedTuple, Generic[Slab]):
    step: Step
    decoded: Decoded[Slab]
    size: int


class EvenSteps(Generic[Slab]):
    """Runs the rounds of one epoch for this rank.

    `begin` is called only in the first round, so that the other ranks hear of a failure to connect.
    """

    def __init__(
        self,
        levelling: Levelling,
        options: LoaderOptions,
        state: EpochState,
        begin: Callable[[], EpochRows],
        take: Take[Slab],
    ) -> None:
        self._mode = levelling.mode
        self._connect = levelling.connect
        self._state = state
        self._rows = cache(begin)
        self._take = take
        self._is_batched = options.batch_size is not None
        self._terms = {
            "shuffle": options.shuffle,
            "seed": options.seed,
            "steps_per_epoch": options.steps_per_epoch,
            # A rank that is further ahead would wait for a round while the others wait for it.
            "The read-ahead of num_workers and prefetching": levelling.ahead,
            "even": levelling.mode,
            "epoch": state.epoch,
            "step": state.first_step,
        }
        self._held: deque[_Held[Slab]] = deque()
        self._own = 0
        self._ended = self._must_pad = False
        self._failure: Exception | None = None

    def run(self) -> Generator[tuple[Step, Decoded[Slab]], None, None]:
        exchange = self._connect()
        wanted, taken = 1, self._state.first_step
        is_expected = True  # Whether the others will wait for this rank in another round.
        try:
            while True:
                self._fill(wanted)
                with self._state.meter.waits.timing("ranks"):
                    reports = [Report(*report) for report in exchange.swap(self._report())]
                is_expected = False  # If the epoch ends or fails here, it does so on every rank.
                self._check(reports, taken)
                if all(report.is_done for report in reports):
                    return
                is_expected = True
                if self._mode == "drop" and any(report.is_done for report in reports):
                    self._drop_the_rest()
                    continue  # One more round, in which all hear of a failure to count.
                self._must_pad |= self._ended and any(
                    other.own > self._own or not other.ended for other in reports
                )
                # No step is padding on every rank.
                granted = min(min(r.held for r in reports), max(r.own for r in reports))
                for index in range(granted):
                    step, decoded, _ = self._held.popleft()
                    yield replace(step, all_places=partial(_places_at, reports, index)), decoded
                self._own = max(self._own - granted, 0)
                taken += granted
                wanted = min(4 * wanted, _MAX_BATCHES_HELD)
        finally:
            if is_expected:
                reason = "its loop ended early. Let all ranks break at one step, or use even=None"
                exchange.leave(Report(self._state.shard.reader, self._terms, failure=reason))

    def _fill(self, wanted: int) -> None:
        """Decode until `wanted` batches are held. An error is raised later, after those batches."""
        held_bytes = sum(held.size for held in self._held)
        try:
            while len(self._held) < wanted and held_bytes < _MAX_BYTES_HELD and not self._failure:
                rows = self._rows()
                batch = None if self._ended else next(rows.own, None)
                self._ended = batch is None
                if self._ended and not (self._must_pad and self._mode == "pad"):
                    return
                spans, step = batch or next(rows.padding)
                count = step.rows if self._is_batched else None
                decoded = rows.table.decode(spans, count, self._take)
                # A padded slab can be far larger than its rows, and Python values lie outside it.
                in_pages = sum((b - a) * each.nbytes // len(each) for each, a, b in spans)
                self._held.append(_Held(step, decoded, max(decoded.size, in_pages)))
                self._own += not self._ended
                held_bytes += self._held[-1].size
        except Exception as error:
            self._failure = error

    def _drop_the_rest(self) -> None:
        """Read the remaining rows without decoding them, so that their count is true."""
        rows = sum(held.step.rows for held in self._held)
        self._held.clear()
        self._own, self._ended = 0, True
        try:
            if not self._failure:
                rows += sum(step.rows for _, step in self._rows().own)
        except Exception as error:
            self._failure = error
        self._state.meter.dropped_rows += rows

    def _report(self) -> Report:
        by_base = groupby((held.step.mark.place() for held in self._held), key=itemgetter(0))
        places = [(base, [offset for _, offset in same]) for base, same in by_base]
        failure = f"{type(self._failure).__name__}: {self._failure}" if self._failure else None
        reader = self._state.shard.reader
        return Report(reader, self._terms, len(self._held), self._own, self._ended, failure, places)

    def _check(self, reports: list[Report], taken: int) -> None:
        """Raise if the reports show a failure or a disagreement. Every rank does the same."""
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


def _places_at(reports: list[Report], index: int) -> dict[int, Place]:
    """Return each reader's place after the batch at `index` among those that it held."""
    return {
        report.reader: [(base, each) for base, offsets in report.places for each in offsets][index]
        for report in reports
    }
