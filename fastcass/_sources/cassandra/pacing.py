"""How hard to press the cluster: the rows in a page, the pages in flight, and the rate caps.

Nothing in Cassandra protects it from a scan, whose requests are tiny and whose replies are large.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from typing import NamedTuple

from fastcass._cql.frames import MAX_FRAME_BYTES
from fastcass._cql.page import Page
from fastcass._spec.settings import Settings
from fastcass._util.metrics import Traffic

_PAGE_BYTES = 4 << 20
_GUESSED_ROW_BYTES = 1024.0
_PAGES_IN_QUEUE = 8  # Pages are kept small enough for this many to fit the queue.
_FIRST_ROWS, _MAX_ROWS = 1024, 1 << 17
_PAGE_SECONDS = 1.0  # The server time to aim for in a page, far below its timeout of 10 s.

_AT_EACH_NODE, _MAX_AT_NODES, _MAX_IN_FLIGHT = 4, 32, 64
_UNEVENNESS = 1.5  # How far one node may be above the pages that each is meant to have.

_PACED_PAGE_SECONDS = 0.05  # Under a rate cap, a page holds what the cap allows in this time.


class PageBounds(NamedTuple):
    """What the settings allow any one page."""

    target_bytes: int
    max_rows: float
    max_bytes: int  # A page may turn out this large, in the reply or as the server reads it.

    @classmethod
    def of(cls, settings: Settings) -> "PageBounds":
        paced_bytes = (settings.max_bytes_per_s or math.inf) * _PACED_PAGE_SECONDS
        paced_rows = (settings.max_rows_per_s or math.inf) * _PACED_PAGE_SECONDS
        room = settings.queue_bytes // _PAGES_IN_QUEUE
        target_bytes = int(min(settings.page_bytes or _PAGE_BYTES, room, paced_bytes))
        max_bytes = max(min(settings.queue_bytes // 4, 4 * target_bytes), 1 << 20)
        return cls(target_bytes, min(_MAX_ROWS, paced_rows), min(max_bytes, MAX_FRAME_BYTES))


class PageSize:
    """Chooses the rows in a page, so that it meets a target in bytes and one in server time."""

    def __init__(self, settings: Settings) -> None:
        self._bounds = PageBounds.of(settings)
        self.row_bytes = _GUESSED_ROW_BYTES
        self._has_seen_rows = False
        # A few columns of large rows are cheap to send but slow to read, so start small.
        self._timely_rows = math.inf if settings.page_bytes else float(_FIRST_ROWS)

    @property
    def rows(self) -> int:
        fitting = self._bounds.target_bytes / self.row_bytes
        return max(1, int(min(fitting, self._bounds.max_rows, self._timely_rows)))

    @property
    def expected_bytes(self) -> int:
        return int(self.rows * self.row_bytes)

    def max_bytes(self, page_rows: int) -> int:
        """Return the size limit of a reply. A larger one is dropped, and fewer rows are asked."""
        return MAX_FRAME_BYTES if page_rows == 1 else self._bounds.max_bytes

    def expect(self, row_bytes: float) -> None:
        """Take the probe's figure for the size of a row, unless pages have shown it."""
        if not self._has_seen_rows:
            self.row_bytes = row_bytes

    def observe(self, row_count: int, size: int, server_seconds: float) -> None:
        if not row_count:
            return
        # The estimate rises at once and falls slowly, since too large a page does more harm.
        seen = size / row_count
        self._has_seen_rows = True
        self.row_bytes = max(seen, (3 * self.row_bytes + seen) / 4)
        if self._timely_rows < math.inf:
            timely = row_count * min(_PAGE_SECONDS / max(server_seconds, 1e-6), 4)
            if server_seconds > _PAGE_SECONDS:
                self._timely_rows = max(timely, self._timely_rows / 2, 1)
            else:
                self._timely_rows = max(timely, self._timely_rows)


class Concurrency:
    """Keeps a few pages at work on each node, and more for those on the wire meanwhile.

    The number on the wire follows from the share of a page's latency that is the round trip. So a
    distant cluster is asked for more pages at once, and a slow one is not. That number is doubled,
    because pages leave in bursts, and the nodes would idle between them.
    """

    def __init__(self, fixed: int | None, nodes: int) -> None:
        self._fixed = fixed
        self._at_nodes = min(_AT_EACH_NODE * nodes, _MAX_AT_NODES)
        self._seconds = self._server_seconds = 0.0  # Decaying sums.
        self._tolerated = math.inf
        self._cut_at = 0.0

    @property
    def limit(self) -> int:
        if self._fixed:
            return self._fixed
        wanted = self._at_nodes * self._wire_factor
        return max(1, round(min(wanted, _MAX_IN_FLIGHT, self._tolerated)))

    @property
    def share(self) -> int:
        """The most pages in flight for one node. A fixed limit is not divided among the nodes.

        It is 6 for a nearby cluster, grows with the pages on the wire, and halves with the limit.
        """
        if self._fixed:
            return self._fixed
        wanted = min(self._at_nodes * self._wire_factor, _MAX_IN_FLIGHT)
        eased = min(self._tolerated / wanted, 1)
        return max(1, round(_UNEVENNESS * _AT_EACH_NODE * self._wire_factor * eased))

    @property
    def _wire_factor(self) -> float:
        """The pages in flight for each one that a node is working on."""
        on_wire = self._seconds / self._server_seconds - 1 if self._server_seconds else 0
        return 1 + 2 * on_wire

    def observe(self, seconds: float, server_seconds: float) -> None:
        self._seconds = 0.9 * self._seconds + seconds
        self._server_seconds = 0.9 * self._server_seconds + server_seconds
        self._tolerated += 1 / (16 * self._tolerated)

    def back_off(self, sent_at: float) -> None:
        """Halve the limit, but only once for all the requests that were in flight together."""
        if sent_at >= self._cut_at:
            self._tolerated, self._cut_at = max(1, self.limit // 2), time.monotonic()


class Slots:
    """Keeps several scans within one limit on the pages in flight. They take turns."""

    def __init__(self, concurrency: Concurrency) -> None:
        self._concurrency = concurrency
        self._taken = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        try:
            while self._taken >= self._concurrency.limit:
                self._waiting.append(asyncio.get_running_loop().create_future())
                await self._waiting[-1]
            self._taken += 1
            try:
                yield
            finally:
                self._taken -= 1
        finally:  # Also after a wait that was woken and then cancelled.
            free = self._concurrency.limit - self._taken
            while free > 0 and self._waiting:
                if not (waiter := self._waiting.popleft()).done():
                    waiter.set_result(None)
                    free -= 1


class RateCap:
    """Enforces the rate caps. A page is charged its expected size first, and corrected later."""

    def __init__(self, settings: Settings) -> None:
        self._rows_per_s = settings.max_rows_per_s or math.inf
        self._bytes_per_s = settings.max_bytes_per_s or math.inf
        self._paid_until = 0.0
        self._turn = asyncio.Lock()

    def seconds_for(self, rows: int, size: float) -> float:
        return max(rows / self._rows_per_s, size / self._bytes_per_s)

    async def admit(self, seconds: float) -> None:
        async with self._turn:
            # Short sleeps, since a page that turns out small gives its time back.
            while (wait := self._paid_until - time.monotonic()) > 0:
                await asyncio.sleep(min(wait, _PACED_PAGE_SECONDS / 5))
            self._paid_until = (
                max(self._paid_until, time.monotonic() - _PACED_PAGE_SECONDS) + seconds
            )

    def settle(self, seconds: float) -> None:
        self._paid_until += seconds


class Pace:
    """What a loader has learnt of its table's pages. It outlives an epoch."""

    def __init__(self, settings: Settings, nodes: int) -> None:
        self.page = PageSize(settings)
        self.concurrency = Concurrency(settings.concurrency, nodes)
        self.slots = Slots(self.concurrency)
        self._cap = RateCap(settings)

    def start_like(self, other: "Pace") -> None:
        """Begin with the size of pages that `other` has reached."""
        self.page = copy(other.page)

    async def admit(self, page_rows: int, traffic: Traffic) -> float:
        """Wait until the rate caps allow a page. Returns the seconds that it has paid for."""
        if paid := self._cap.seconds_for(page_rows, page_rows * self.page.row_bytes):
            started = time.monotonic()
            await self._cap.admit(paid)
            traffic.capped_seconds += time.monotonic() - started
        return paid

    def settle(self, paid: float, page: Page) -> None:
        self._cap.settle(self._cap.seconds_for(page.row_count, len(page.data)) - paid)

    def observe(self, row_count: int, size: int, seconds: float, round_trip: float) -> None:
        server_seconds = max(seconds - round_trip, seconds / _MAX_IN_FLIGHT)
        self.page.observe(row_count, size, server_seconds)
        self.concurrency.observe(seconds, server_seconds)
