"""One node: its connections, the statements prepared on it, and whether it has failed lately."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastcass._cql import messages
from fastcass._cql.frames import MAX_FRAME_BYTES, Reply, Request
from fastcass._cql.messages import ErrorCode, Prepared, ResultRows, ServerError
from fastcass._engine.connection import Connection
from fastcass._engine.handshake import connect
from fastcass._parse import Address
from fastcass._pool import Pool
from fastcass._settings import Settings

_log = logging.getLogger("fastcass")

# A page is large, so a second page on its connection waits for it. More would cost logins.
_MOST_CONNECTIONS = 8
_LONGEST_REST_SECONDS = 30


class Statement(NamedTuple):
    text: str
    prepared: Prepared  # Every page must have these columns, on whichever node.


@dataclass
class _Slot:
    opening: asyncio.Task[Connection] | None = None
    requests: int = 0

    @property
    def connection(self) -> Connection | None:
        task = self.opening
        usable = task and task.done() and not task.cancelled() and not task.exception()
        return task.result() if task and usable and not task.result().closed else None


class Node:
    def __init__(self, address: Address, settings: Settings, buffers: Pool) -> None:
        self.address = address
        self.in_flight = 0
        self.rests_until = 0.0  # Until then, other nodes are preferred.
        self._failures = 0
        self._settings = settings
        self._buffers = buffers
        self._slots = [_Slot() for _ in range(_MOST_CONNECTIONS)]
        self._statement_ids: dict[str, bytes] = {}
        self._warned = False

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
        consistency: str | None = None,
    ) -> ResultRows:
        async def attempt() -> ResultRows:
            request = messages.execute(
                self._statement_ids.get(statement.text, statement.prepared.id),
                values,
                consistency or self._settings.consistency,
                page_rows,
                paging_state,
            )
            return messages.read_rows(await self._request(request), statement.prepared)

        try:
            rows = await attempt()
        except ServerError as error:
            if error.code != ErrorCode.UNPREPARED:
                raise
            await self.prepare(statement.text)
            rows = await attempt()
        self._failures, self.rests_until = 0, 0.0
        return rows

    def rest(self) -> None:
        """Step back after a failure, for longer each time that it fails again after a rest."""
        now = time.monotonic()
        if now >= self.rests_until:
            self.rests_until = now + min(2.0**self._failures, _LONGEST_REST_SECONDS)
            self._failures = min(self._failures + 1, 10)

    def close(self) -> None:
        for slot in self._slots:
            if connection := slot.connection:
                connection.close()

    async def _request(self, request: Request, max_bytes: int = MAX_FRAME_BYTES) -> Reply:
        slot = next((slot for slot in self._slots if not slot.requests), None)
        slot = slot or min(self._slots, key=lambda slot: slot.requests)
        slot.requests += 1
        self.in_flight += 1
        try:
            connection = slot.connection or await self._open(slot)
            # A timeout closes the connection: it may be half open, and nothing else would tell.
            timer = asyncio.get_running_loop().call_later(
                self._settings.request_timeout, self._time_out, connection
            )
            try:
                reply = await connection.send(request, max_bytes)
            finally:
                timer.cancel()
        finally:
            slot.requests -= 1
            self.in_flight -= 1
        for warning in reply.warnings:
            level = logging.DEBUG if self._warned else logging.WARNING
            _log.log(level, "%s warns (further warnings are at DEBUG): %s", self.address, warning)
            self._warned = True
        return reply

    async def _open(self, slot: _Slot) -> Connection:
        if slot.opening is None or slot.opening.done():
            slot.opening = asyncio.create_task(connect(self.address, self._settings, self._buffers))
            # Everyone who waits for it may be cancelled, and then nobody reads its error.
            slot.opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(slot.opening)

    def _time_out(self, connection: Connection) -> None:
        connection.close(TimeoutError(f"no answer within {self._settings.request_timeout:g} s"))
