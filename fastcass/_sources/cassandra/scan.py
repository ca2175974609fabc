"""Many paged queries at once, delivered in order through a queue that is bounded in bytes.

`pages`, and the helpers that it calls directly, run on the consumer's thread. The rest runs on the
engine's. The two share the outbox and two counters of bytes, each written by only one thread.

Neighbours on the ring have the same replicas. While those have their share of the pages in flight,
the scan looks further ahead in the plan for queries of other nodes. Such pages take only the room
that is left once the busy replicas' pages are counted, and wait in the queue for their turn. So in
order, a stretch of the ring that is far larger than the queue is read no faster than its replicas
can send it.
"""

import asyncio
import queue
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import ClassVar, Self

from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._sources.base import ScanOptions
from fastcass._sources.cassandra.backlog import Backlog, Turn
from fastcass._sources.cassandra.catalog import Host
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.engine import Engine
from fastcass._sources.cassandra.pacing import Pace
from fastcass._util.lifetime import CLOSED, FORKED, Lifetime
from fastcass.errors import StoppedError

_GROWTH = 4  # Pages grow by this factor: a jump to full size would keep the loop waiting.

_QUERY_BYTES = 1024  # What a query that waits counts for in the queue.
# One query may wait for each so many bytes of the queue. In order, that reaches two queues ahead
# with slices of 4 MiB. A page from further on would hold its room for too long.
_IN_ORDER_SPACING, _UNORDERED_SPACING = 2 << 20, 32 * _QUERY_BYTES
_QUERIES_IN_TURN = 256  # The most to look at in search of one, before the engine does other work.


@dataclass(frozen=True)
class PageRequest:
    """The next page to ask of a query."""

    query: Query | None  # None gives one empty page, without a request.
    origin: Origin
    ends_slice: bool  # Whether the query is the last of its slice.
    max_rows: int = sys.maxsize  # Each later page may hold `_GROWTH` times as many.
    # False sends it however busy its replicas are, so that it is never made long before it is sent.
    may_wait: ClassVar[bool] = True

    @property
    def waits_for(self) -> frozenset[Host]:
        """The nodes of which one must be below its share. With none, it can be sent at once."""
        return self.query.replicas if self.query and self.may_wait else frozenset()

    def following(self, paging_state: bytes) -> Self:
        origin = self.origin._replace(paging_state=paging_state)
        return replace(self, origin=origin, max_rows=min(self.max_rows * _GROWTH, sys.maxsize))


@dataclass(eq=False)
class _RunningQuery:
    """A query in progress. Its pages wait here until all earlier queries are done."""

    place: int  # In the plan.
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
        self._max_bytes = max(
            (client.settings.queue_bytes - options.reserved_bytes) // options.scans, 1
        )
        # Scans that run at once take turns, and each keeps its pages small enough for its room.
        self._is_shared = options.scans > 1
        self._max_page_bytes = self._max_bytes // 3 if self._is_shared else sys.maxsize
        self._places = count()
        self._queries: OrderedDict[int, _RunningQuery] = OrderedDict()  # By their places.
        self._backlog: Backlog[_RunningQuery] = Backlog()
        spacing = _IN_ORDER_SPACING if options.in_order else _UNORDERED_SPACING
        self._max_waiting = max(self._max_bytes // spacing, 1)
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
        """Start every fetch for which there is room, in the order that the backlog gives."""
        self._needs_room = True  # Set before the counters are read, so that no wake-up is lost.
        try:
            while self._in_flight < self._pace.concurrency.limit and not self._stopped:
                if (turn := self._next_turn()) is None:
                    break
                if not self._has_room(turn.query):
                    return
                self._backlog.start(turn)
                self._in_flight += 1
                turn.query.fetching = asyncio.create_task(self._fetch(turn))
        except Exception as error:
            self._outbox.put(error)
        self._needs_room = False
        if self._requests is None and not self._queries:
            self._outbox.put(None)

    def _next_turn(self) -> Turn[_RunningQuery] | None:
        """Return the next query to fetch from, and begin new ones while all that wait are held up.

        A query is held up only by pages in flight, so the end of one of those resumes the search.
        """
        share = self._pace.concurrency.share
        for _ in range(_QUERIES_IN_TURN):
            if turn := self._backlog.next_turn(share):
                return turn
            if len(self._backlog) >= self._max_waiting or not self._begin_query():
                return None
        return self._backlog.next_turn(share)

    def _begin_query(self) -> bool:
        """Add the plan's next query to the backlog. Returns whether there was one."""
        request = next(self._requests, None) if self._requests else None
        if request is None:
            self._requests = None
            return False
        query = _RunningQuery(next(self._places), request)
        self._queries[query.place] = query
        self._backlog.add(query, query.place, request.waits_for)
        return True

    @property
    def _first(self) -> _RunningQuery:
        return next(iter(self._queries.values()))

    def _has_room(self, query: _RunningQuery) -> bool:
        """Return whether one more page fits. The query that the consumer needs next gets one.

        Otherwise later queries could fill the queue, and the scan would deadlock.
        """
        is_first = query is self._first
        if is_first and self._outbox.empty():
            return True
        while self._freed:
            self._freed_bytes += self._freed.popleft()
        # Pages that the consumer holds count too, but a batch larger than the queue must not
        # bring fetching to a halt.
        held = self._taken_bytes - self._freed_bytes - self._options.held_bytes
        held = min(max(held, 0), self._max_bytes // 2)
        queued = self._arrived_bytes - self._taken_bytes + len(self._backlog) * _QUERY_BYTES
        page = min(self._pace.page.expected_bytes, self._max_page_bytes) * 5 // 4
        kept_for_first = 0 if is_first else 2 * page
        return held + queued + (self._in_flight + 1) * page + kept_for_first <= self._max_bytes

    async def _fetch(self, turn: Turn[_RunningQuery]) -> None:
        query = turn.query
        request, traffic = query.next_request, self._options.meter.traffic
        assert request is not None
        try:
            page = EMPTY_PAGE
            if request.query:
                async with self._pace.slots.taken() if self._is_shared else nullcontext():
                    fitting = max(int(self._max_page_bytes / self._pace.page.row_bytes), 1)
                    page = await self._client.fetch(
                        request.query,
                        min(request.max_rows, fitting),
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
        self._backlog.finish(turn)
        if query.next_request:
            self._backlog.add(query, query.place, query.next_request.waits_for)
        self._publish(query)
        self._dispatch()

    def _publish(self, query: _RunningQuery) -> None:
        """Move the pages whose turn has come to the outbox."""
        in_order = self._options.in_order
        while self._queries:
            if in_order:
                query = self._first
            for item in query.arrived:
                self._outbox.put(item)
            query.arrived.clear()
            if query.next_request is None:
                del self._queries[query.place]
            if query.next_request is not None or not in_order:
                return

    def _abandon(self) -> None:
        for query in self._queries.values():
            if query.fetching:
                query.fetching.cancel()
        self._requests = None
        self._queries.clear()
        self._backlog.clear()
        try:
            while True:
                self._outbox.get_nowait()
        except queue.Empty:
            self._outbox.put(self._stopped)

    def _waiting_for(self) -> str:
        for running in tuple(self._queries.values()):
            if (request := running.next_request) and (query := request.query):
                nodes = ", ".join(sorted(str(host.address) for host in query.replicas))
                return f", while reading tokens {query.tokens} from {nodes or 'any node'}"
        return ""


def _footprint(page: Page) -> int:
    """Return the size of the pooled block under a page, plus a little for the objects around it."""
    return memoryview(page.data.obj).nbytes + 1024 if page.row_count else 0
