"""What a client is, and how clients are timed side by side."""

import gc
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil

from bench.observe import Recording
from bench.workloads import Workload


class BenchError(Exception):
    """The benchmark cannot run, or its figures would be wrong."""


class Job(NamedTuple):
    """All that a client is told."""

    workload: Workload
    host: str
    port: int
    recording: Recording


@dataclass(frozen=True)
class Client:
    """A way to read a table. It is connected and warm, so that `read` does nothing else."""

    read: Callable[[], int]  # Makes one pass, and returns the rows that it saw.
    rows: int  # What a pass must see: the whole table, or the client's fixed sample.
    workers: Sequence[psutil.Process] = ()  # Other processes whose CPU time is the client's.
    most_rounds: int | None = None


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


def check_rows(reader: str, found: int, expected: int) -> None:
    if found != expected:
        raise BenchError(f"{reader} read {found:,} rows where {expected:,} were due.")


def time_rounds(clients: Mapping[str, Client], rounds: int) -> dict[str, list[Pass]]:
    """Each client's passes. The order rotates, so that no client always has the same place."""
    passes: dict[str, list[Pass]] = {name: [] for name in clients}
    for number in range(rounds):
        names = [name for name, c in clients.items() if number < (c.most_rounds or rounds)]
        turn = number % max(len(names), 1)
        for name in names[turn:] + names[:turn]:
            passes[name].append(time_pass(name, clients[name]))
    return passes


def time_pass(name: str, client: Client) -> Pass:
    # A client that makes many objects should not pay for collections that walk all of torch.
    gc.collect()
    gc.freeze()
    try:
        cpu_before, started = _cpu_seconds(client), time.perf_counter()
        rows = client.read()
        seconds, cpu_seconds = time.perf_counter() - started, _cpu_seconds(client) - cpu_before
    finally:
        gc.unfreeze()
    check_rows(name, rows, client.rows)
    return Pass(rows, seconds, cpu_seconds)


def _cpu_seconds(client: Client) -> float:
    """User and system time. Not that of all child processes, since the server may be one."""
    workers = [worker.cpu_times() for worker in client.workers]
    return time.process_time() + sum(times.user + times.system for times in workers)
