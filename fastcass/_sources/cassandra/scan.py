"""Many paged queries at once, delivered in order through a queue that is bounded in bytes.

`pages`, and the helpers that it calls directly, run on the consumer's thread. The rest runs on the
engine's. The two share the outbox and two counters of bytes, each written by only one thread.
"""

import asyncio
import queue
import sys
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._sources.base import ScanOptions
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.engine import FORKED, Engine
from fastcass._sources.cassandra.pacing import Pace
from fastcass._util.lifetime import CLOSED, Lifetime
from fastcass.errors import StoppedError

_GROWTH = 4  # Pages grow by this factor: a jump to full size would keep the loop waiting.


@dataclass(frozen=True)
class PageRequest:
    """The next page to ask of a query."""

    query: Query | None  # None gives one empty page, without a request.
    origin: Origin
    ends_slice: bool  # Whether the query is the last of its slice.
    max_rows: int = sys.maxsize  # Each later page may hold `_GROWTH` times as many.

    def following(self, paging_state: bytes) -> Self:
        origin = self.origin._replace(paging_state=paging_state)
        return replace(self, origin=origin, max_rows=min(self.max_rows * _GROWTH, sys.maxsize))


@dataclass(eq=False)
class _RunningQuery:
    """A query in progress. Its pages wait here until all earlier queries are done."""

    next_request: PageRequest | None
    fetching: asyncio.Task[None] | None = None
    arrived: list[Page | Exception] = field(default_factory=list)


class Scan:
    """One pass over `requests`, which are the first pages of its queries."""

    def __init__(
        self,
        engine: Engine,
        client: Client,
        pace: Pace,
        requests: Iterator[PageRequest],
        options: ScanOptions,
    ) -> None:
        self._engine = engine
        self._client = client
        self._pace = pace
        self._requests: Iterator[PageRequest] | None = requests
        self._options = options
        self._max_bytes = client.settings.queue_bytes - options.reserved_bytes
        self._queries: deque[_RunningQuery] = deque()  # In the order of the plan.
        self._unfinished: list[_RunningQuery] = []
        self._in_flight = 0
        self._outbox: queue.SimpleQueue[Page | Exception | None] = queue.SimpleQueue()
        self._stopped: StoppedError | None = None
        self._arrived_bytes = 0
        self._taken_bytes = 0
        self._freed: deque[int] = deque()  # Sizes of pages that were freed, on any thread.
        self._freed_bytes = 0
        self._needs_room = False

    def pages(self, lifetime: Lifetime) -> Generator[Page, None, None]:
        """Start the scan, and yield its pages. A failure is raised where its page was due."""
        meter, timeout = self._options.meter, self._options.timeout
        self._engine.call(self._dispatch)
        try:
            with ExitStack() as stack:
                for each in filter(None, (lifetime, self._options.epoch)):
                    stack.enter_context(each.interrupting(partial(self._stop, CLOSED)))
                while True:
                    if not self._engine.alive:
                        self._stop(FORKED)
                    with meter.waits.timing("pages"):
                        item = self._stopped or self._wait_for_page()
                    if isinstance(item, Exception):
                        raise item
                    if item is None:
                        return
                    self._note_taken(item)
                    yield item
        except queue.Empty:
            raise StoppedError(
                f"No rows came within the timeout of {timeout:g} s{self._waiting_for()}. "
                "Check that node, or raise timeout=."
            ) from None
        finally:
            self._stop("The scan was stopped.")

    def _wait_for_page(self) -> Page | Exception | None:
        """Raises `queue.Empty` once the user's loop has waited for this page for the timeout."""
        if (timeout := self._options.timeout) is None:
            return self._outbox.get()
        stall = self._options.meter.waits.stall
        deadline = stall.read() + timeout
        while (left := deadline - stall.read()) > 0:
            with suppress(queue.Empty):
                return self._outbox.get(timeout=max(left, timeout / 16))
        raise queue.Empty

    def _note_taken(self, page: Page) -> None:
        traffic = self._options.meter.traffic
        traffic.takes += 1
        traffic.queue_fills += (self._arrived_bytes - self._taken_bytes) / self._max_bytes
        self._taken_bytes += _footprint(page)
        if self._needs_room:
            self._engine.call(self._dispatch)

    def _stop(self, reason: str) -> None:
        """End the scan. That is safe on any thread, in a finalizer and more than once."""
        self._stopped = self._stopped or StoppedError(reason)
        self._outbox.put(self._stopped)
        self._engine.call(self._abandon)

    def _dispatch(self) -> None:
        """Start every fetch for which there is room, earliest in the plan first."""
        self._needs_room = True  # Set before the counters are read, so that no wake-up is lost.
        try:
            waiting = (query for query in tuple(self._unfinished) if not query.fetching)
            while self._in_flight < self._pace.concurrency.limit and not self._stopped:
                query = next(waiting, None) or self._begin_query()
                if query is None:
                    break
                if not self._has_room(query):
                    return
                self._in_flight += 1
                query.fetching = asyncio.create_task(self._fetch(query))
        except Exception as error:
            self._outbox.put(error)
        self._needs_room = False
        if self._requests is None and not self._queries:
            self._outbox.put(None)

    def _begin_query(self) -> _RunningQuery | None:
        request = next(self._requests, None) if self._requests else None
        if request is None:
            self._requests = None
            return None
        query = _RunningQuery(request)
        self._queries.append(query)
        self._unfinished.append(query)
        return query

    def _has_room(self, query: _RunningQuery) -> bool:
        """Return whether one more page fits. The query that the consumer needs next gets one.

        Otherwise later queries could fill the queue, and the scan would deadlock.
        """
        is_first = query is self._queries[0]
        if is_first and self._outbox.empty():
            return True
        while self._freed:
            self._freed_bytes += self._freed.popleft()
        # Pages that the consumer holds count too, but a batch larger than the queue must not
        # bring fetching to a halt.
        held = self._taken_bytes - self._freed_bytes - self._options.held_bytes
        held = min(max(held, 0), self._max_bytes // 2)
        queued = self._arrived_bytes - self._taken_bytes
        page = self._pace.page.expected_bytes * 5 // 4
        kept_for_first = 0 if is_first else 2 * page
        return held + queued + (self._in_flight + 1) * page + kept_for_first <= self._max_bytes

    async def _fetch(self, query: _RunningQuery) -> None:
        request, traffic = query.next_request, self._options.meter.traffic
        assert request is not None
        try:
            page = EMPTY_PAGE
            if request.query:
                page = await self._client.fetch(
                    request.query,
                    request.max_rows,
                    request.origin.paging_state,
                    traffic,
                    self._pace,
                )
        except Exception as error:
            query.arrived.append(error)
            query.next_request = self._requests = None
        else:
            if size := _footprint(page):
                self._arrived_bytes += size
                weakref.finalize(page.data.obj, self._freed.append, size).atexit = False
            more = page.paging_state
            if page.row_count or more is None:
                ends_slice = request.ends_slice and more is None
                query.arrived.append(page._replace(origin=request.origin, ends_slice=ends_slice))
            query.next_request = None if more is None else request.following(more)
        self._in_flight -= 1
        query.fetching = None
        if query.next_request is None:
            self._unfinished.remove(query)
        self._publish(query)
        self._dispatch()

    def _publish(self, query: _RunningQuery) -> None:
        """Move the pages whose turn has come to the outbox."""
        in_order = self._options.in_order
        while self._queries:
            if in_order:
                query = self._queries[0]
            for item in query.arrived:
                self._outbox.put(item)
            query.arrived.clear()
            if query.next_request is None:
                self._queries.remove(query)
            if query.next_request is not None or not in_order:
                return

    def _abandon(self) -> None:
        for query in self._unfinished:
            if query.fetching:
                query.fetching.cancel()
        self._requests = None
        self._queries.clear()
        self._unfinished.clear()
        try:
            while True:
                self._outbox.get_nowait()
        except queue.Empty:
            self._outbox.put(self._stopped)

    def _waiting_for(self) -> str:
        for running in tuple(self._unfinished):
            if (request := running.next_request) and (query := request.query):
                nodes = ", ".join(sorted(str(host.address) for host in query.replicas))
                return f", while reading tokens {query.tokens} from {nodes or 'any node'}"
        return ""


def _footprint(page: Page) -> int:
    """Return the size of the pooled block under a page, plus a little for the objects around it."""
    return memoryview(page.data.obj).nbytes + 1024 if page.row_count else 0
