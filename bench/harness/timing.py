"""The interface of a benchmark client, and the functions that time clients side by side."""

import gc
import operator
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import psutil

from bench.harness.recording import Recording
from bench.harness.workloads import Workload

STEP_SECONDS = 0.005  # A simulated GPU step: a sleep, which needs neither a core nor the GIL.
TRAINING_SECONDS = 1

_IDLE_SECONDS, _IDLE_CPU_SHARE, _MAX_IDLE_CHECKS = 0.05, 0.1, 60


class BenchError(Exception):
    """The benchmark cannot run, or its figures would be wrong."""


class ReadError(BenchError):
    """A client's request failed or timed out, while it had up to `concurrency` in flight."""

    def __init__(self, message: str, concurrency: int) -> None:
        super().__init__(message)
        self.concurrency = concurrency


class Job(NamedTuple):
    """All that a client is told."""

    workload: Workload
    host: str
    port: int
    recording: Recording
    max_concurrency: int | None = None  # For a peer that has overloaded the server.

    def capped(self, concurrency: int) -> int:
        return min(concurrency, self.max_concurrency or concurrency)


class Training(NamedTuple):
    first_batch_seconds: float
    waiting_share: float | None  # None for a client that makes no arrays.


@dataclass(frozen=True)
class Client:
    """A way to read a table. It is connected and warm, so that `read` does nothing else."""

    read: Callable[[], int]  # Makes one pass, and returns the rows that it saw.
    rows: int  # What a pass must see: the whole table, or the client's fixed sample.
    workers: Sequence[psutil.Process] = ()  # Other processes whose CPU time is the client's.
    most_rounds: int | None = None
    train: Callable[[], Training] | None = None  # Feeds a simulated training loop.
    details: dict[str, Any] = field(default_factory=dict)  # For the report, as JSON's types.
    prepare: Callable[[], None] | None = None  # Runs before each timed read, outside its time.

    @classmethod
    def of(cls, batches: Callable[[], Iterable[Sequence[Any]]], rows: int, **rest: Any) -> Self:
        """From a function that begins a pass. A batch is a sequence of arrays."""
        return cls(lambda: count_rows(batches()), rows, train=lambda: train(batches), **rest)


class Pass(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float

    @property
    def rows_per_s(self) -> float:
        return self.rows / self.seconds

    @property
    def cpu_us_per_row(self) -> float:
        return 1e6 * self.cpu_seconds / self.rows


def count_rows(batches: Iterable[Sequence[Any]]) -> int:
    return sum(len(batch[0]) for batch in batches)


def rate_ratios(passes: Sequence[Pass], others: Sequence[Pass]) -> list[float]:
    """Return the ratio of the two rates in each round that both clients took part in."""
    return [own.rows_per_s / other.rows_per_s for own, other in zip(passes, others, strict=False)]


def check_rows(reader: str, found: int, expected: int) -> None:
    if found != expected:
        raise BenchError(f"{reader} read {found:,} rows where {expected:,} were due.")


def train(batches: Callable[[], Iterable[Any]]) -> Training:
    """Begin a pass, take a step on each batch for a while, and abandon the pass.

    The waiting share is the time in `next` over all of the time after the first batch.
    """
    begun = time.perf_counter()
    with abandoning(batches()) as iterator:
        next(iterator)
        first = now = time.perf_counter()
        waited, more = 0.0, True
        while more and now - first < TRAINING_SECONDS:
            time.sleep(STEP_SECONDS)
            asked = time.perf_counter()
            more = next(iterator, None) is not None
            now = time.perf_counter()
            waited += now - asked
    return Training(first - begun, waited / (now - first))


@contextmanager
def abandoning(batches: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """Begin a pass, and close it on exit. Or it might read ahead while the next client is timed."""
    iterator = iter(batches)
    try:
        yield iterator
    finally:
        if close := getattr(iterator, "close", None):
            close()


def wait_until_idle(client: Client) -> None:
    """Wait, for a few seconds at most, while the client's threads or workers are still busy.

    Closing a pass does not stop all work at once: torch's workers, for one, fill their queues.
    """
    for _ in range(_MAX_IDLE_CHECKS):
        before = _cpu_seconds(client)
        time.sleep(_IDLE_SECONDS)
        if _cpu_seconds(client) - before < _IDLE_CPU_SHARE * _IDLE_SECONDS:
            return


def time_rounds(
    clients: Mapping[str, Client],
    rounds: int,
    failed: Callable[[str, BenchError], None] | None = None,
) -> dict[str, list[Pass]]:
    """Each client's passes. The order rotates, so that no client always has the same place.

    If `failed` is given and does not raise, a client that fails is left out.
    """
    passes: dict[str, list[Pass]] = {name: [] for name in clients}
    for number in range(rounds):
        names = [name for name in passes if number < (clients[name].most_rounds or rounds)]
        turn = number % max(len(names), 1)
        for name in names[turn:] + names[:turn]:
            try:
                passes[name].append(time_pass(name, clients[name]))
            except BenchError as error:
                if not failed:
                    raise
                failed(name, error)
                del passes[name]
    return passes


def time_pass(name: str, client: Client) -> Pass:
    with frozen_heap():
        return time_reads(name, client, min_seconds=0)


@contextmanager
def frozen_heap() -> Iterator[None]:
    """A client that makes many objects should not pay for collections that walk all of torch."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def time_reads(name: str, client: Client, min_seconds: float) -> Pass:
    """Time one read, or as many as it takes to fill `min_seconds`, and return their totals."""
    total = _time_read(name, client)
    while total.seconds < min_seconds:
        total = Pass(*map(operator.add, total, _time_read(name, client)))
    return total


def _time_read(name: str, client: Client) -> Pass:
    if client.prepare:
        client.prepare()
    cpu_before, started = _cpu_seconds(client), time.perf_counter()
    rows = client.read()
    seconds, cpu_seconds = time.perf_counter() - started, _cpu_seconds(client) - cpu_before
    check_rows(name, rows, client.rows)
    return Pass(rows, seconds, cpu_seconds)


def _cpu_seconds(client: Client) -> float:
    """User and system time of all threads, including those that have ended.

    Of child processes only the workers count, since the server may be one too.
    """
    return time.process_time() + sum(map(_cpu_seconds_of, client.workers))


def _cpu_seconds_of(process: psutil.Process) -> float:
    if sys.platform == "linux":
        # What clock_getcpuclockid gives. psutil counts ticks of 10 ms, too coarse for short passes.
        with suppress(OSError):
            return time.clock_gettime(~process.pid << 3 | 2)
    with suppress(psutil.Error):  # The client's own `read` reports a process that has ended.
        return sum(process.cpu_times()[:2])
    return 0.0
