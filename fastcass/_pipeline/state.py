"""Which epoch comes next, and how far the present one has come."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastcass._pipeline.rows import Step
from fastcass._plan import checkpoint
from fastcass._plan.checkpoint import Checkpoint, Findings
from fastcass._plan.positions import Json, dump_position
from fastcass._plan.shards import Shard
from fastcass._util.lifetime import Lifetime
from fastcass._util.metrics import Meter
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import StateError

_STEPS_KEPT = 4  # For trainers that read a batch or two ahead of the one they train on.

_SET_ITS_EPOCH = (
    "To resume, start the loop at the state's epoch, which is loader.state_dict()['epoch']."
)

Positions = Mapping[int, Json | None]


class Learnt:
    """The findings of a loader, which its epochs share."""

    def __init__(self) -> None:
        self.findings = Findings()
        self._lock = ProcessLock()

    def learn(self, **findings: Any) -> None:
        with self._lock.current:
            self.findings = self.findings._replace(**findings)


class EpochState:
    """One epoch of one rank. It begins at the epoch's start, or where `resumed` stands.

    Args:
        epoch: Its number.
        shard: The rank's share of the rows.
        resumed: The loaded state, if the epoch begins inside one.
        shards: The shards that it reads, if those are the shards of virtual ranks.
        learnt: Where it keeps what it learns for later epochs.
        strict: Whether rows that have changed under a position are an error.
        received: For batches that are made on one thread and received on another. It returns how
            many of them the user has.
    """

    def __init__(
        self,
        epoch: int,
        shard: Shard,
        resumed: Checkpoint | None = None,
        *,
        shards: Sequence[Shard] = (),
        learnt: Learnt | None = None,
        strict: bool = True,
        received: Callable[[], int] | None = None,
    ) -> None:
        self.epoch, self.shard, self.resumed, self.strict = epoch, shard, resumed, strict
        self.shards = shards or (shard,)
        self.meter = Meter(epoch)
        self.lifetime = Lifetime()  # Closing it stops the epoch's scans.
        self.finished = False
        # While the epoch runs: waits until it is known whether a batch follows those delivered.
        self.has_more: Callable[[], bool] = bool
        self._learnt = learnt or Learnt()
        self.learn = self._learnt.learn
        self._received = received
        # The last few steps, by their number since `first_step`. After `end`, only their positions.
        self._recent: deque[tuple[int, Step]] = deque(maxlen=_STEPS_KEPT)
        self._settled: dict[int, Positions] = {}
        self._settled_padding: dict[int, tuple[int, Sequence[range]]] = {}
        self.first_step, self._was_finished = 0, False
        if resumed is None:
            return
        _check_covers(resumed, self.shards)
        if resumed.readers != self.shards[0].readers:
            self.first_step = max(old.steps for old in resumed.positions.values() if old)
        elif own := [old for each in self.shards if (old := resumed.positions[each.reader])]:
            self.first_step = max(old.steps for old in own)
            self._was_finished = all(old.is_finished for old in own)

    @property
    def findings(self) -> Findings:
        return self._learnt.findings

    @property
    def steps(self) -> int:
        """The batches delivered in this epoch, with those before a resume."""
        return self.first_step + (self._received() if self._received else self.meter.batches)

    def count(self, step: Step) -> None:
        """Note that a batch is being delivered."""
        meter = self.meter
        self._recent.append((meter.batches + 1, step))  # Before the count, which threads read.
        meter.batches += 1
        meter.rows += step.rows
        meter.padded_rows += step.padded_rows
        if step.table_rows:
            meter.count_tables(step.table_rows)

    def finish(self) -> None:
        """Note that the epoch has run to its end."""
        self.finished = True

    def has_steps_of(self, step_rows: int) -> bool:
        """Return whether any steps before a resume had the same shards, and rows from each."""
        saved = self.resumed
        return not saved or (saved.readers, saved.findings.step_rows) == (
            self.shards[0].readers,
            step_rows,
        )

    def steps_left(self, steps_per_epoch: int) -> int:
        if self._was_finished:
            return 0
        shard = self.shard
        own_steps = len(range(shard.worker, steps_per_epoch, shard.workers))
        return max(own_steps - self.first_step, 0)

    def end(self) -> None:
        """Keep the last positions, and let go of the pages behind them."""
        self.meter.ended = time.perf_counter()
        self._settled = {number: self._positions(number, step) for number, step in self._recent}
        self._settled_padding = {n: (step.rows, step.padding()) for n, step in self._recent}
        self._recent.clear()
        self.has_more = bool

    def state(self, reads: Json, steps: int | None) -> Json:
        """Return the state after `steps` batches of this epoch, or after the last one delivered."""
        wanted = (self.steps if steps is None else steps) - self.first_step
        if wanted == 0:
            return _starting_state(reads, self.epoch, self.shards, self.resumed, self.findings)
        step = dict(tuple(self._recent)).get(wanted)
        positions = self._positions(wanted, step) if step else self._settled.get(wanted)
        if positions is None:
            raise StateError(
                f"There is no state for steps={steps}: this epoch has delivered {self.steps} "
                f"batches, and the states after the last {_STEPS_KEPT} are kept."
            )
        return checkpoint.dump(reads, self.epoch, self.shards[0].readers, positions, self.findings)

    def padding(self, index: int | None) -> tuple[int, Sequence[range]]:
        """Return the number of rows in a recent batch, and those of them that are padding.

        `index` counts the epoch's batches from 0. None is the last one delivered.
        """
        number = (self.steps if index is None else index + 1) - self.first_step
        if step := dict(tuple(self._recent)).get(number):
            return step.rows, step.padding()
        if number not in self._settled_padding:
            wanted = "any batch" if index is None else f"batch {index}"
            raise StateError(
                f"The padding of {wanted} is not known: this epoch has delivered {self.steps} "
                f"batches, and that of the last {_STEPS_KEPT} is kept. Ask inside the loop."
            )
        return self._settled_padding[number]

    def _positions(self, number: int, step: Step) -> Positions:
        places = step.all_places() if step.all_places else {self.shard.reader: step.mark.place()}
        steps = {"steps": self.first_step + number}
        positions: dict[int, Json] = {}
        for reader, place in places.items():
            position = step.mark.position(place)
            own = position.get("shards", [position])  # Each virtual rank is a reader in a state.
            positions |= {reader * len(own) + turn: each | steps for turn, each in enumerate(own)}
        return positions


def _starting_state(
    reads: Json, epoch: int, shards: Sequence[Shard], resumed: Checkpoint | None, findings: Findings
) -> Json:
    if resumed is None:
        unbegun = dict.fromkeys(shard.reader for shard in shards)
        return checkpoint.dump(reads, epoch, shards[0].readers, unbegun, findings)
    positions = {reader: own and dump_position(own) for reader, own in resumed.positions.items()}
    return checkpoint.dump(reads, epoch, resumed.readers, positions, resumed.findings)


def _check_covers(saved: Checkpoint, shards: Sequence[Shard]) -> None:
    """Raise unless `saved` has the positions of `shards` or, if its shards differ, all of them."""
    readers = shards[0].readers
    needed = [each.reader for each in shards] if saved.readers == readers else range(saved.readers)
    if missing := [reader for reader in needed if reader not in saved.positions]:
        remedy = "Load this rank's own state, or the list of all ranks' states."
        if saved.readers != readers:
            remedy = f"To go on with {readers}, load the list of all ranks' states."
        raise StateError(
            f"The state lacks the position of rank {missing[0]} of {saved.readers}. {remedy}"
        )


class EpochCounter(Learnt):
    """Gives each iteration the epoch after the last, unless one has been chosen since.

    Several threads may use it at once. Each epoch's number, and a loaded state, go to one of them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.next_epoch = 0
        self.resumed: Checkpoint | None = None
        self.latest: EpochState | None = None
        self._strict = True
        self._chosen = False
        self._unused: Checkpoint | None = None  # A loaded state from which no epoch has begun.
        self._used: Checkpoint | None = None  # The loaded state from which `latest` began.
        self._follows_count = True

    def __getstate__(self) -> dict[str, object]:
        with self._lock.current:
            return self.__dict__ | {"latest": None}

    @property
    def present_epoch(self) -> int:
        """The epoch that is running, or else the next."""
        latest = self.latest
        is_running = latest and latest.meter.ended is None and not self._chosen
        return latest.epoch if latest and is_running else self.next_epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. Any other than that of a loaded state discards the state."""
        with self._lock.current:
            if epoch != self.next_epoch:
                self.discard(f"the epoch was set to {epoch}", _SET_ITS_EPOCH)
            self.next_epoch, self._chosen = epoch, True
            self._follows_count = False

    def follow_count(self, count: int) -> None:
        """Take a trainer's count of its iterations as the epoch, until `set_epoch` or `load`."""
        with self._lock.current:
            if self._follows_count:
                self.next_epoch, self._chosen = count, True

    def load(self, saved: Checkpoint, shards: Sequence[Shard], strict: bool) -> None:
        if not saved.is_fresh:
            _check_covers(saved, shards)
        with self._lock.current:
            if saved != self._unused:
                self.discard("another was loaded", "Pass the states of several ranks as one list.")
            self.next_epoch, self.resumed = saved.epoch, None if saved.is_fresh else saved
            self._strict, self.latest = strict, None
            self._unused, self.findings = saved, saved.findings
            self._follows_count = False

    def discard(self, cause: str, remedy: str) -> None:
        """Drop the loaded state with a warning, if there is one from which no epoch has begun."""
        with self._lock.current:
            if self._unused:
                warnings.warn(
                    f"The loaded state of epoch {self._unused.epoch} is discarded before it was "
                    f"used, because {cause}. {remedy}",
                    stacklevel=4,
                )
            self._unused = self.resumed = None

    def mark_used(self) -> None:
        """Note that a copy of this counter, in a worker process, has begun the loaded epoch."""
        with self._lock.current:
            if not self.resumed:
                self._unused = None

    def start_in_worker(self, epoch: int) -> None:
        """Make this copy, in a worker process, take the epoch that all workers have been given."""
        self.mark_used()
        self.set_epoch(epoch)
        self.forget_latest()

    def forget_latest(self) -> None:
        self.latest = None

    def begin(
        self, shard: Shard, shards: Sequence[Shard], received: Callable[[], int] | None = None
    ) -> EpochState:
        with self._lock.current:
            state = self.latest = EpochState(
                self.next_epoch,
                shard,
                self.resumed,
                shards=shards,
                learnt=self,
                strict=self._strict,
                received=received,
            )
            self.next_epoch, self.resumed, self._chosen = self.next_epoch + 1, None, False
            self._used, self._unused = self._unused, None
            return state

    def end(self, state: EpochState) -> None:
        """Note the end of an epoch. One that stopped before its first batch will be run again."""
        state.end()
        failed_at_once = not state.finished and not state.meter.batches
        with self._lock.current:
            if failed_at_once and state is self.latest and not self._chosen:
                self.next_epoch, self.resumed = state.epoch, state.resumed
                self._unused = self._used

    def state(self, reads: Json, shards: Sequence[Shard], steps: int | None) -> Json:
        with self._lock.current:
            latest, epoch, resumed = self.latest, self.next_epoch, self.resumed
            is_chosen = self._chosen
        if latest and steps is not None:
            return latest.state(reads, steps)
        if latest and not latest.finished and (not is_chosen or epoch == latest.epoch):
            return latest.state(reads, None)
        return _starting_state(reads, epoch, shards, resumed, self.findings)
