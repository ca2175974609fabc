"""Sends rows to the cluster, with a few bursts in flight and one chunk queued behind them.

A burst is many requests that share a task, a future, a timer and a system call. All of this runs on
the event loop. The counts may be read from any thread.
"""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastcass._cql.writes import Group
from fastcass._sources.cassandra.catalog import Host
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.pacing import Concurrency, RateCap
from fastcass._sources.cassandra.writing import WritingClient


class Burst(NamedTuple):
    groups: Sequence[Group]
    replicas: frozenset[Host]
    rows: int
    bytes: int


@dataclass
class _QueuedChunk:
    statement: Statement
    timestamp: int
    rows: int
    unfinished: int  # How many of its bursts are not yet acknowledged.


class Outflow:
    """Sends chunks of rows in order, within the limits on concurrency and rate.

    With `restamp`, each attempt gets a new timestamp, and a chunk waits for the one before it. That
    is for non-frozen lists: written twice with one timestamp, they hold each element twice.
    """

    def __init__(self, client: WritingClient, *, restamp: bool) -> None:
        self.stored = 0  # Rows that the cluster has acknowledged.
        self.complete = 0  # Rows in the leading chunks that are fully acknowledged.
        self._client, self._restamp = client, restamp
        self._concurrency = Concurrency(client.settings.concurrency, len(client.topology.hosts))
        self._cap = RateCap(client.settings)
        self._chunks: deque[_QueuedChunk] = deque()
        self._waiting: deque[tuple[_QueuedChunk, Burst]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._error: BaseException | None = None
        self._last_timestamp = 0

    async def put(self, statement: Statement, bursts: Sequence[Burst]) -> None:
        """Queue a chunk, and return once it is next in line. If keys repeat, a later chunk wins."""
        while self._waiting or self._error or (self._restamp and self._tasks):
            await self._change()
        chunk = _QueuedChunk(
            statement, self._now(), sum(burst.rows for burst in bursts), len(bursts)
        )
        self._chunks.append(chunk)
        self._waiting += ((chunk, burst) for burst in bursts)
        self._dispatch()

    async def drain(self) -> None:
        """Wait for the bursts in flight, and then raise the first error, if there was one.

        It waits after a failure too, so that the counts are final.
        """
        while self._tasks:
            await asyncio.wait(self._tasks)
        if self._error:
            raise self._error

    async def _change(self) -> None:
        if self._error:
            raise self._error
        self._changed.clear()
        await self._changed.wait()

    def _now(self) -> int:
        """Return a write timestamp in microseconds, which is later than all earlier ones."""
        self._last_timestamp = max(time.time_ns() // 1000, self._last_timestamp + 1)
        return self._last_timestamp

    def _dispatch(self) -> None:
        while self._waiting and len(self._tasks) < self._concurrency.limit:
            task = asyncio.create_task(self._send(*self._waiting.popleft()))
            self._tasks.add(task)
            task.add_done_callback(self._sent)

    async def _send(self, chunk: _QueuedChunk, burst: Burst) -> None:
        if seconds := self._cap.seconds_for(burst.rows, burst.bytes):
            await self._cap.admit(seconds)
        timestamp = self._now if self._restamp else lambda: chunk.timestamp
        await self._client.store(
            chunk.statement, burst.groups, burst.replicas, timestamp, self._concurrency, self._count
        )
        chunk.unfinished -= 1
        while self._chunks and not self._chunks[0].unfinished:
            self.complete += self._chunks.popleft().rows

    def _count(self, rows: int) -> None:
        self.stored += rows

    def _sent(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if task.cancelled() or task.exception():
            self._error = self._error or (None if task.cancelled() else task.exception())
            self._waiting.clear()
        self._dispatch()
        self._changed.set()
