"""One node: its connections, the statements prepared on it, and whether it is fit to be asked."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import NamedTuple, TypeVar

from fastcass._cql import messages, writes
from fastcass._cql.frames import MAX_FRAME_BYTES, Reply, Request
from fastcass._cql.messages import ErrorCode, Prepared, ServerError
from fastcass._cql.page import Page
from fastcass._native.pool import Pool
from fastcass._sources.cassandra import refusals
from fastcass._sources.cassandra.access import Access, Endpoint
from fastcass._sources.cassandra.connection import Connection
from fastcass._sources.cassandra.handshake import connect
from fastcass._sources.cassandra.retry import RequestLostError, describe, fewer_rows
from fastcass._spec.settings import Settings
from fastcass.errors import SchemaError

T = TypeVar("T")
_log = logging.getLogger("fastcass")

_have_warned: set[object] = set()  # Endpoints. Each read connects anew, and would warn again.

# A page waits behind any other on its connection, so there are several. Each costs a login.
_MAX_CONNECTIONS = 8
_MAX_BACK_OFF_SECONDS = 30
_SYSTEM_PAGE_ROWS = 100  # A peer's row holds its tokens, which may take several KB.
_WHO = "SELECT host_id FROM system.local WHERE key = 'local'"


class Statement(NamedTuple):
    text: str
    prepared: Prepared  # Every page must have these columns, on whichever node.


class Answer(NamedTuple):
    """A page, and how it came."""

    page: Page
    node: "Node"
    seconds: float  # From the request to the page's last byte.
    seconds_arriving: float  # From its first byte to its last.


@dataclass
class _Slot:
    connection: Connection | None = None
    opening: asyncio.Task[Connection] | None = None
    waiting: int = 0  # Requests that wait for `opening`.

    @property
    def is_open(self) -> bool:
        return self.connection is not None and not self.connection.closed

    @property
    def is_shedding(self) -> bool:
        return self.connection is not None and self.connection.is_shedding

    @property
    def load(self) -> int:
        return self.waiting + (self.connection.unanswered if self.connection else 0)


class Node:
    """One node and its connections. With `host_id`, each new connection verifies the node's id.

    From this machine, an announced address may lead to another node, or even another cluster.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        host_id: bytes | None,
        access: Access,
        settings: Settings,
        buffers: Pool,
    ) -> None:
        self.endpoint = endpoint
        self.requests = 0
        self.backs_off_until = 0.0
        self.opening_since = 0.0
        self.round_trip = math.inf  # Its quickest answer, in seconds.
        self.slowest = 0.0  # Its slowest answer of late.
        self._host_id = host_id
        self._settings = settings
        self._connect = partial(connect, endpoint, access, settings, buffers)
        self._failures = 0
        self._is_lagging = False
        self._slots = [_Slot() for _ in range(_MAX_CONNECTIONS)]
        self._statement_ids: dict[str, bytes] = {}
        self._kept_statements: dict[str, Statement] = {}
        # Guardrails apply to system tables too, so these two change if a guardrail refuses them.
        self._system_page_rows = _SYSTEM_PAGE_ROWS
        self._system_consistency = "ONE"

    @property
    def load(self) -> int:
        """Requests that it is working on, whether or not anyone still waits for them."""
        return sum(slot.load for slot in self._slots)

    @property
    def is_unreachable(self) -> bool:
        """Whether the node has failed without ever having answered."""
        return self._failures > 0 and self.round_trip == math.inf

    def is_fit(self, now: float) -> bool:
        self._is_lagging = self._is_lagging and self.load > 0
        is_open = any(slot.is_open for slot in self._slots)
        return is_open and now >= self.backs_off_until and not self._is_lagging

    def back_off(self, *, lagging: bool = False) -> None:
        """Avoid this node, for longer after each failure. If `lagging`, also until it is idle."""
        now = time.monotonic()
        self._is_lagging |= lagging
        if now >= self.backs_off_until:
            self.backs_off_until = now + min(2.0**self._failures, _MAX_BACK_OFF_SECONDS)
            self._failures = min(self._failures + 1, 10)

    def wake(self, now: float) -> asyncio.Task[Connection] | None:
        """Start connecting in the background, unless the node is connected or is backing off."""
        if now < self.backs_off_until or any(slot.is_open for slot in self._slots):
            return None
        return self._opening(self._slots[0])

    def close(self) -> None:
        for slot in self._slots:
            if slot.connection:
                slot.connection.close()

    async def prepare(self, text: str) -> Statement:
        prepared = messages.read_prepared(await self._request(messages.prepare(text)))
        self._statement_ids[text] = prepared.id
        return Statement(text, prepared)

    async def execute(
        self,
        statement: Statement,
        values: Sequence[bytes],
        page_rows: int,
        paging_state: bytes | None = None,
        *,
        consistency: str | None = None,
        max_bytes: int = MAX_FRAME_BYTES,
        before_preparing: Callable[["Node"], Awaitable[None]] | None = None,
    ) -> Answer:
        """Ask for one page. If the node has forgotten `statement`, `before_preparing` may raise."""
        started, is_prepared_again = time.monotonic(), False
        while True:
            request = messages.execute(
                self._statement_ids.get(statement.text, statement.prepared.id),
                values,
                consistency or self._settings.consistency,
                page_rows,
                paging_state,
            )
            reply: Reply = await self._exchange(methodcaller("send", request, max_bytes))
            self._log_warnings(reply)
            try:
                page = messages.read_rows(reply, statement.prepared)
                break
            except ServerError as error:
                if error.code != ErrorCode.UNPREPARED or is_prepared_again:
                    raise
            if before_preparing:
                await before_preparing(self)
            await self._prepare_again(statement.text)
            is_prepared_again = True
        now = time.monotonic()
        if now >= self.backs_off_until:
            self._failures = 0
        return Answer(page, self, now - started, reply.seconds_arriving)

    async def read_system_page(
        self, statement: Statement, values: Sequence[bytes], paging_state: bytes | None
    ) -> Page:
        """One page of a table that this node keeps for itself."""

        async def read(page_rows: int, level: str) -> Page:
            answer = await self.execute(
                statement, values, page_rows, paging_state, consistency=level
            )
            return answer.page

        return await self._within_guardrails(read)

    async def prepared_once(self, text: str) -> Statement:
        """As `prepare`, but without a request after the first time."""
        if text not in self._kept_statements:
            self._kept_statements[text] = await self.prepare(text)
        return self._kept_statements[text]

    async def write(
        self, statement: Statement, groups: Sequence[writes.Group], timestamp: int
    ) -> dict[int, ServerError]:
        """Send one request for each group, all at once. Returns the errors, by group index."""
        if statement.text not in self._statement_ids:
            await self.prepare(statement.text)
        requests = writes.mutations(
            self._statement_ids[statement.text], groups, self._settings.consistency, timestamp
        )
        refused = {}
        for place, reply in (await self._exchange(lambda c: c.send_burst(requests))).items():
            self._log_warnings(reply)
            try:
                writes.read_done(reply)
            except ServerError as error:
                refused[place] = error
                if error.code == ErrorCode.UNPREPARED:
                    self._statement_ids.pop(statement.text, None)
        if not refused and time.monotonic() >= self.backs_off_until:
            self._failures = 0
        return refused

    async def change_schema(self, text: str) -> None:
        writes.read_done(await self._request(writes.query(text)))

    async def _within_guardrails(self, read: Callable[[int, str], Awaitable[T]]) -> T:
        """Call `read` with a page size and a consistency level that the node accepts."""
        while True:
            page_rows, consistency = self._system_page_rows, self._system_consistency
            own_level = self._settings.consistency
            try:
                return await read(page_rows, consistency)
            except ServerError as error:
                if refusals.is_page_size_guardrail(error) and page_rows > 1:
                    self._system_page_rows = fewer_rows(page_rows, error)
                elif refusals.is_consistency_guardrail(error) and consistency != own_level:
                    self._system_consistency = own_level
                else:
                    raise

    async def _prepare_again(self, text: str) -> None:
        try:
            await self.prepare(text)
        except ServerError as error:
            if error.code != ErrorCode.INVALID:
                raise
            raise SchemaError(
                f"The table has changed, and {self.endpoint} now refuses `{text}`: "
                f"{error.message}. Make a new loader, with the columns that it has now."
            ) from None

    async def _request(self, request: Request) -> Reply:
        reply = await self._exchange(lambda connection: connection.send(request))
        self._log_warnings(reply)
        return reply

    async def _exchange(self, send: Callable[[Connection], Awaitable[T]]) -> T:
        slot = self._free_slot()
        connection = slot.connection
        if connection is None or connection.closed:
            slot.waiting += 1
            try:
                connection = await asyncio.shield(self._opening(slot))
            finally:
                slot.waiting -= 1
        self.requests += 1
        started = time.monotonic()
        try:
            reply = await send(connection)
        except TimeoutError:
            # A firewall that has forgotten this connection has forgotten the idle ones too.
            for idle in self._slots:
                if idle.connection and not idle.load:
                    idle.connection.close()
            raise
        except OSError as error:
            raise RequestLostError(describe(error)) from error
        seconds = time.monotonic() - started
        self.round_trip = min(self.round_trip, seconds)
        self.slowest = max(0.95 * self.slowest, seconds)
        return reply

    def _log_warnings(self, reply: Reply) -> None:
        for warning in reply.warnings:
            level = logging.DEBUG if self.endpoint in _have_warned else logging.WARNING
            _log.log(level, "%s warns (further warnings are at DEBUG): %s", self.endpoint, warning)
            _have_warned.add(self.endpoint)

    def _free_slot(self) -> _Slot:
        for slot in self._slots:
            if slot.is_open and not slot.load:
                return slot
        return min(self._slots, key=lambda slot: (slot.is_shedding, slot.load))

    def _opening(self, slot: _Slot) -> asyncio.Task[Connection]:
        if slot.opening is None or slot.opening.done():
            self.opening_since = time.monotonic()
            slot.opening = asyncio.create_task(self._open(slot))
            slot.opening.add_done_callback(self._opened)
        return slot.opening

    async def _open(self, slot: _Slot) -> Connection:
        connection = await self._connect()
        try:
            if self._host_id:
                await self._check_host_id(connection)
        except BaseException:
            connection.close()
            raise
        slot.connection = connection
        return connection

    async def _check_host_id(self, connection: Connection) -> None:
        who = messages.read_prepared(await connection.send(messages.prepare(_WHO)))

        async def read(page_rows: int, consistency: str) -> Page:
            request = messages.execute(who.id, [], consistency, page_rows, None)
            return messages.read_rows(await connection.send(request), who)

        if list((await self._within_guardrails(read)).cells()) != [[self._host_id]]:
            raise ConnectionError("another node answers at that address")

    def _opened(self, task: asyncio.Task[Connection]) -> None:
        if not task.cancelled() and (error := task.exception()):
            level = logging.INFO if self._failures or not self._host_id else logging.WARNING
            _log.log(level, "Reading around %s for now: %s", self.endpoint, describe(error))
            self.back_off()
