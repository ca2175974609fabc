"""Gives all ranks the same number of steps, without counting rows beforehand.

Ranks work in rounds. Each reports how many decoded batches its read-ahead holds, and every
rank draws the same conclusion from the same reports: take so many steps, stop, or fail. A step is
granted only when all ranks hold its batch, so none waits for a step that another will not take.
A report also has the rank's position after each batch, so each rank's state covers all ranks.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from fastcass._pipeline.decoding import Decoding, Prepared
from fastcass._pipeline.rows import Place, Step
from fastcass._pipeline.state import EpochState
from fastcass._plan.positions import Json
from fastcass._spec.options import EvenMode, LoaderOptions
from fastcass._util.lookahead import Lookahead
from fastcass.errors import RankError

_MAX_BATCHES_REPORTED = 64

_AllPlaces = Callable[[], Mapping[int, Place]]


class Exchange(Protocol):
    """A channel to the other ranks, for one epoch. Messages are JSON values."""

    def swap(self, message: Any) -> list[Any]:
        """Send a message for the next round, and return every rank's, by rank."""

    def leave(self, message: Any) -> None:
        """Send a message for the next round, and wait for nobody."""


class Levelling(NamedTuple):
    mode: EvenMode
    connect: Callable[[], Exchange]
    ahead: int = 0  # How many batches the transforms take before they give the first.


class Report(NamedTuple):
    """What one rank tells the others in a round."""

    reader: int
    terms: Json  # What all ranks must agree on.
    held: int = 0
    own: int = 0  # How many of the batches held are not padding.
    ended: bool = False  # No more own batches will come.
    failure: str | None = None  # The error that follows the batches held.
    places: Sequence[tuple[Json, list[object]]] = ()  # Each base, and the offsets from it.
    has_grown: bool = False  # Every rank's state must say so, as any one of them may be saved.

    @property
    def is_done(self) -> bool:
        return self.ended and not self.own


class EvenSteps:
    """A `Peekable` of the batches in a read-ahead, each of which is given once it is granted.

    The read-ahead begins only in the first round, so that the other ranks hear of a failure to
    connect.
    """

    def __init__(
        self,
        levelling: Levelling,
        options: LoaderOptions,
        state: EpochState,
        decoding: Decoding[Any],
    ) -> None:
        self._mode = levelling.mode
        self._connect = levelling.connect
        self._state = state
        self._decoding = decoding
        decoding.needs_places = True
        self._terms = {
            "shuffle": options.shuffle,
            "seed": options.seed,
            "steps_per_epoch": options.steps_per_epoch,
            "length": options.length,
            "virtual_ranks": options.virtual_ranks,
            # A rank that is further ahead would wait for a round while the others wait for it.
            "The read-ahead of num_workers and prefetching": levelling.ahead,
            "even": levelling.mode,
            "epoch": state.epoch,
            "step": state.first_step,
        }
        self._batches = iter(decoding.queue)
        self._rounds = self._run_rounds()
        self._grants = Lookahead(self._rounds)
        self._held: list[Step] = []  # The steps that this round reports.
        self._own = 0  # How many of those are not padding.
        self._ended = self._is_padding = self._has_dropped = False
        self._failure: BaseException | None = None

    def __iter__(self) -> Iterator[Prepared]:
        for all_places in self._grants:
            step, batch = next(self._batches)
            step.all_places = all_places
            yield step, batch

    def peek(self, count: int) -> Sequence[Prepared]:
        """It never begins a round, so it may show batches that will not be granted."""
        return self._decoding.queue.peek(count)

    def has_more(self) -> bool:
        return self._grants.has_more()

    def close(self) -> None:
        self._rounds.close()
        self._held = []

    def _run_rounds(self) -> Generator[_AllPlaces, None, None]:
        """Yield once for each step that is granted. Its batch must be taken before the next."""
        exchange = self._connect()
        wanted, taken = 1, self._state.first_step
        is_expected = True  # Whether the others will wait for this rank in another round.
        try:
            while True:
                if not self._has_dropped:
                    self._look_ahead(wanted)
                with self._state.meter.waits.timing("ranks"):
                    reports = [Report(*report) for report in exchange.swap(self._report())]
                is_expected = False  # If the epoch ends or fails here, it does so on every rank.
                self._check(reports, taken)
                if any(report.has_grown for report in reports):
                    self._state.learn(has_grown=True)
                if all(report.is_done for report in reports):
                    return
                is_expected = True
                if self._mode == "drop" and any(report.is_done for report in reports):
                    self._drop_the_rest()
                    continue  # One more round, in which all hear of a failure to count.
                self._pad_if_short(reports)
                # No step is padding on every rank.
                granted = min(min(r.held for r in reports), max(r.own for r in reports))
                self._held = []
                for index in range(granted):
                    yield partial(_places_at, reports, index)
                self._own = max(self._own - granted, 0)
                taken += granted
                wanted = min(4 * wanted, _MAX_BATCHES_REPORTED)
        finally:
            if is_expected:
                reason = "its loop ended early. Let all ranks break at one step, or use even=None"
                exchange.leave(Report(self._state.shard.reader, self._terms, failure=reason))

    def _look_ahead(self, wanted: int) -> None:
        batches, is_end, self._failure = self._decoding.queue.wait_for(wanted)
        self._held = [step for step, _ in batches]
        if not self._is_padding:
            self._own, self._ended = len(batches), is_end

    def _pad_if_short(self, reports: list[Report]) -> None:
        is_short = self._ended and any(each.own > self._own or not each.ended for each in reports)
        if is_short and self._mode == "pad" and not self._is_padding:
            self._is_padding = True
            self._decoding.pad()

    def _drop_the_rest(self) -> None:
        """Read the remaining rows without decoding them, so that their count is true."""
        self._held, self._own = [], 0
        self._ended = self._has_dropped = True
        self._decoding.skip()
        rows = 0
        try:
            for step, _ in self._batches:
                rows += step.rows
        except Exception as error:
            self._failure = error
        self._state.meter.dropped_rows += rows

    def _report(self) -> Report:
        by_base = groupby((step.mark.place() for step in self._held), key=itemgetter(0))
        places = [(base, [offset for _, offset in same]) for base, same in by_base]
        failure = f"{type(self._failure).__name__}: {self._failure}" if self._failure else None
        reader, own = self._state.shard.reader, min(self._own, len(self._held))
        has_grown = self._state.findings.has_grown
        is_ended = self._ended and own == self._own
        return Report(
            reader, self._terms, len(self._held), own, is_ended, failure, places, has_grown
        )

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
