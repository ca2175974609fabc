"""Many paged queries at once, delivered in order through a queue that is bounded in bytes.

A scan has two sides. `take` and `stop` are for the consumer's thread, and everything else runs on
the loop. They share the outbox and two counters, each of which only one side writes.
"""

import asyncio
import queue
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from fastcass._cql.messages import ResultRows
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.pacing import Pace
from fastcass._sources.cassandra.runner import FORKED, Runner
from fastcass._util.metrics import Traffic
from fastcass.errors import StoppedError

Tag = TypeVar("Tag")

_GROWTH = 4  # A loop would use up a small page long before one of full size had come.
_NO_ROWS = ResultRows(memoryview(b""), 0, 1, None)


class Read(NamedTuple, Generic[Tag]):
    query: Query | None  # None gives one empty page, at once.
    tag: Tag  # The caller's own. It comes back with each page.
    paging_state: bytes | None = None
    most_rows: int = sys.maxsize  # For this page. The next ones grow from it by steps.

    def following(self, paging_state: bytes) -> "Read[Tag]":
        return Read(self.query, self.tag, paging_state, min(self.most_rows * _GROWTH, sys.maxsize))


class Page(NamedTuple, Generic[Tag]):
    read: Read[Tag]  # With the paging state that gives this very page.
    rows: ResultRows


@dataclass(eq=False)
class _Stream(Generic[Tag]):
    """One query in progress. Its pages wait here until all earlier queries are done."""

    next_read: Read[Tag] | None
    fetching: asyncio.Task[None] | None = None
    arrived: list[Page[Tag] | Exception] = field(default_factory=list)


class Scan(Generic[Tag]):
    def __init__(
        self,
        runner: Runner,
        client: Client,
        reads: Iterator[Read[Tag]],
        pace: Pace,
        traffic: Traffic,
        in_order: bool,
        window_bytes: int,
    ) -> None:
        """The consumer may hold `window_bytes` of pages without taking room from the queue."""
        self._runner, self._client, self._pace, self._traffic = runner, client, pace, traffic
        self._reads: Iterator[Read[Tag]] | None = reads
        self._in_order, self._window_bytes = in_order, window_bytes
        self._limit = client.settings.queue_bytes
        self._streams: deque[_Stream[Tag]] = deque()  # In plan order.
        self._unfinished: list[_Stream[Tag]] = []
        self._in_flight = 0
        self._outbox: queue.SimpleQueue[Page[Tag] | Exception | None] = queue.SimpleQueue()
        self._stopped: StoppedError | None = None
        self._arrived_bytes = 0
        self._taken_bytes = 0
        self._freed: deque[int] = deque()  # Sizes of pages that have died, on whichever thread.
        self._freed_bytes = 0
        self._needs_room = False
        runner.call(self._dispatch)

    def take(self, timeout: float | None = None) -> Page[Tag] | None:
        """The next page, or None after the last. A failure is raised where its page was due."""
        if not self._runner.alive:
            self.stop(FORKED)
        try:
            item = self._stopped or self._outbox.get(timeout=timeout)
        except queue.Empty:
            raise StoppedError(
                f"No rows came within the timeout of {timeout:g} s{self._waiting_for()}. "
                "Check that node, or raise timeout=."
            ) from None
        if isinstance(item, Exception):
            raise item
        if item is not None:
            self._traffic.takes += 1
            self._traffic.queue_fills += (self._arrived_bytes - self._taken_bytes) / self._limit
            self._taken_bytes += _footprint(item.rows)
            if self._needs_room:
                self._runner.call(self._dispatch)
        return item

    def stop(self, reason: str = "The scan was stopped.") -> None:
        """Safe on any thread, in a finalizer and more than once."""
        self._stopped = self._stopped or StoppedError(reason)
        self._outbox.put(self._stopped)
        self._runner.call(self._abandon)

    def _dispatch(self) -> None:
        """Start every fetch for which there is room, earliest in the plan first."""
        self._needs_room = True  # Set before the counters are read, so that no wake-up is lost.
        try:
            waiting = (stream for stream in tuple(self._unfinished) if not stream.fetching)
            while self._in_flight < self._pace.concurrency.limit and not self._stopped:
                stream = next(waiting, None) or self._open_stream()
                if stream is None:
                    break
                if not self._has_room(stream):
                    return
                self._in_flight += 1
                stream.fetching = asyncio.create_task(self._fetch(stream))
        except Exception as error:
            self._outbox.put(error)
        self._needs_room = False
        if self._reads is None and not self._streams:
            self._outbox.put(None)

    def _open_stream(self) -> _Stream[Tag] | None:
        read = next(self._reads, None) if self._reads else None
        if read is None:
            self._reads = None
            return None
        stream = _Stream(read)
        self._streams.append(stream)
        self._unfinished.append(stream)
        return stream

    def _has_room(self, stream: _Stream[Tag]) -> bool:
        """Whether one more page fits. The query that the consumer needs next always gets one."""
        is_first = stream is self._streams[0]
        if is_first and self._outbox.empty():
            return True
        while self._freed:
            self._freed_bytes += self._freed.popleft()
        # Pages that the consumer holds count too, but a batch larger than the queue must not
        # bring fetching to a halt.
        held = self._taken_bytes - self._freed_bytes - self._window_bytes
        held = min(max(held, 0), self._limit // 2)
        queued = self._arrived_bytes - self._taken_bytes
        page = self._pace.page.expected_bytes * 5 // 4
        kept_for_first = 0 if is_first else 2 * page
        return held + queued + (self._in_flight + 1) * page + kept_for_first <= self._limit

    async def _fetch(self, stream: _Stream[Tag]) -> None:
        read = stream.next_read
        assert read is not None
        try:
            rows = _NO_ROWS
            if read.query:
                rows = await self._client.fetch(
                    read.query, read.most_rows, read.paging_state, self._traffic, self._pace
                )
        except Exception as error:
            stream.arrived.append(error)
            stream.next_read = self._reads = None
        else:
            if size := _footprint(rows):
                self._arrived_bytes += size
                weakref.finalize(rows.data.obj, self._freed.append, size).atexit = False
            if rows.row_count or rows.paging_state is None:
                stream.arrived.append(Page(read, rows))
            more = rows.paging_state
            stream.next_read = None if more is None else read.following(more)
        self._in_flight -= 1
        stream.fetching = None
        if stream.next_read is None:
            self._unfinished.remove(stream)
        self._publish(stream)
        self._dispatch()

    def _publish(self, stream: _Stream[Tag]) -> None:
        while self._streams:
            if self._in_order:
                stream = self._streams[0]
            for item in stream.arrived:
                self._outbox.put(item)
            stream.arrived.clear()
            if stream.next_read is None:
                self._streams.remove(stream)
            if stream.next_read is not None or not self._in_order:
                return

    def _abandon(self) -> None:
        for stream in self._unfinished:
            if stream.fetching:
                stream.fetching.cancel()
        self._reads = None
        self._streams.clear()
        self._unfinished.clear()
        try:
            while True:
                self._outbox.get_nowait()
        except queue.Empty:
            self._outbox.put(self._stopped)

    def _waiting_for(self) -> str:
        for stream in tuple(self._unfinished):
            if (read := stream.next_read) and read.query:
                nodes = (
                    ", ".join(sorted(str(host.address) for host in read.query.replicas))
                    or "any node"
                )
                return f", while reading tokens {read.query.tokens} from {nodes}"
        return ""


def _footprint(rows: ResultRows) -> int:
    """The size of the pooled block under a page, plus a little for the objects around it."""
    return memoryview(rows.data.obj).nbytes + 1024 if rows.row_count else 0
