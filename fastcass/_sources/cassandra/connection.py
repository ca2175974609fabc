"""One socket to one node, with many requests in flight on it.

The body of a large reply goes from the kernel straight into a pooled buffer. Only headers, and
whatever arrives together with them, pass through a small staging buffer.

Stream 0 is never used, because a node answers there when it does not say which request it means.
Cassandra before 5.0.9 does so for each request that it sheds under load (CASSANDRA-21508). Once
every other request has been answered, those that are left are the shed ones, and each then gets
its OVERLOADED error. Any other error on stream 0 is about the connection as a whole.
"""

import asyncio
import os
import socket
import sys
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from fastcass._cql import frames
from fastcass._cql.frames import HEADER_BYTES, Header, Opcode, Reply, ReplyTooLargeError, Request
from fastcass._cql.messages import ErrorCode, read_error
from fastcass._cql.wire import MalformedReplyError, malformed
from fastcass._native.pool import Pool

_STAGING_BYTES = 16 << 10
_LAST_STREAM = (1 << 15) - 1
_MAX_GATHERED_BYTES = 4 << 20
_MAX_WRITE_REPLY_BYTES = _MAX_ERROR_BYTES = 1 << 20


class _BurstReplies(NamedTuple):
    places: dict[int, int]  # For each unanswered stream, its request's index in the burst.
    replies: dict[int, Reply]  # By that index.


class _Pending(NamedTuple):
    reply: asyncio.Future[Any]
    max_bytes: int
    timer: asyncio.TimerHandle
    burst: _BurstReplies | None = None  # Its requests share the future and the timer.


class Connection(asyncio.BufferedProtocol):
    def __init__(self, buffers: Pool, timeout: float) -> None:
        self.closed = False
        self._buffers, self._timeout = buffers, timeout
        self._transport: asyncio.Transport
        # A stream stays taken until its reply comes, also when nobody waits for it any more.
        self._pending: dict[int, _Pending] = {}
        self._last_stream = 0
        self._shed: list[tuple[Header, memoryview]] = []  # OVERLOADED errors from stream 0.
        self._staging = memoryview(bytearray(_STAGING_BYTES))
        self._staged = 0
        self._header: Header | None = None  # Of the frame whose body is arriving.
        self._body: memoryview | None = None  # None while a body is being dropped.
        self._missing = 0  # The bytes of that body that have yet to arrive.
        self._begun = 0.0  # When that header arrived.
        self._low_water = 1

    @property
    def unanswered(self) -> int:
        return len(self._pending)

    @property
    def is_shedding(self) -> bool:
        """Whether OVERLOADED errors wait to be matched to requests. A new request delays that."""
        return bool(self._shed)

    def send(
        self, request: Request, max_bytes: int = frames.MAX_FRAME_BYTES
    ) -> asyncio.Future[Reply]:
        return self._write([(request.opcode, [request.body])], self._free_streams(1), max_bytes)

    def send_burst(self, requests: Sequence[frames.Scattered]) -> asyncio.Future[dict[int, Reply]]:
        """Send many writes at once.

        The result maps a request's index to its reply, unless that is a bare acknowledgement.
        """
        streams = self._free_streams(len(requests))
        burst = _BurstReplies({stream: place for place, stream in enumerate(streams)}, {})
        return self._write(requests, streams, _MAX_WRITE_REPLY_BYTES, burst)

    def close(self, cause: Exception | None = None) -> None:
        """Drop the socket, and fail all requests on it with `cause`."""
        self.closed = True
        self._transport.abort()
        _open_connections.discard(self)
        for pending in self._pending.values():
            pending.timer.cancel()
            if not pending.reply.done():
                pending.reply.set_exception(cause or ConnectionError("the connection was closed"))
        self._pending.clear()
        self._shed.clear()
        self._header = self._body = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self._descriptor: int = self._socket.fileno()
        # A low-water mark is safe only on Linux, which keeps it within the receive buffer, and
        # without TLS, which holds back bytes that the mark would wait for.
        self._can_gather = sys.platform == "linux" and not transport.get_extra_info("sslcontext")
        _open_connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(exc)

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._body is not None:
            return self._body[-self._missing :]
        return self._staging[self._staged :]

    def buffer_updated(self, nbytes: int) -> None:
        try:
            if self._body is not None:
                self._advance(nbytes)
            elif not self.closed:
                self._unstage(self._staged + nbytes)
            if self._shed and len(self._shed) >= len(self._pending):
                self._answer_shed_requests()
        except MalformedReplyError as error:
            self.close(error)
        self._set_low_water()

    def _free_streams(self, count: int) -> list[int]:
        if len(self._pending) + count > _LAST_STREAM:
            self.close(ConnectionError("too many requests went unanswered"))
        if self.closed:
            raise ConnectionError("the connection was closed")
        stream, streams = self._last_stream, []
        for _ in range(count):
            while (stream := stream % _LAST_STREAM + 1) in self._pending:
                pass
            streams.append(stream)
        self._last_stream = stream
        return streams

    def _write(
        self,
        requests: Sequence[frames.Scattered],
        streams: list[int],
        max_bytes: int,
        burst: _BurstReplies | None = None,
    ) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        timer = loop.call_later(self._timeout, self._time_out)
        pending = _Pending(loop.create_future(), max_bytes, timer, burst)
        self._pending.update(dict.fromkeys(streams, pending))
        self._transport.write(frames.encode_frames(requests, streams))
        self._set_low_water()
        return pending.reply

    def _time_out(self) -> None:
        """Close the connection. It may be half open, and a timeout is the only sign of that."""
        self.close(TimeoutError(f"no answer within {self._timeout:g} s"))

    def _set_low_water(self) -> None:
        """Set SO_RCVLOWAT, so that the kernel wakes us only when all expected bytes are there.

        Each wake-up takes the GIL from the trainer.
        """
        if self.closed or not self._can_gather:
            return
        size = self._missing
        if not size and (burst := self._oldest_burst()) and len(burst.places) == self.unanswered:
            replies_to_come = len(burst.places) - len(self._shed)
            size = replies_to_come * frames.ACKNOWLEDGEMENT_BYTES - self._staged
        size = max(1, min(size, _MAX_GATHERED_BYTES))
        if size != self._low_water:
            self._low_water = size
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def _oldest_burst(self) -> _BurstReplies | None:
        return next(iter(self._pending.values())).burst if self._pending else None

    def _take_acknowledgements(self, data: memoryview) -> int:
        """Handle a burst's bare acknowledgements at the start of `data`, and return their bytes.

        This is the fast path for the usual replies to writes.
        """
        used = 0
        for stream in frames.acknowledged_streams(data):
            if (pending := self._pending.get(stream)) is None or pending.burst is None:
                break
            self._release(stream)
            used += frames.ACKNOWLEDGEMENT_BYTES
        return used

    def _unstage(self, end: int) -> None:
        """Parse the first `end` bytes of the staging buffer, and keep any incomplete header."""
        start = 0
        while not self.closed:
            if self._header is None:
                if self._oldest_burst():
                    start += self._take_acknowledgements(self._staging[start:end])
                if end - start < HEADER_BYTES:
                    break
                self._begin(frames.parse_header(self._staging, start))
                start += HEADER_BYTES
            elif start == end:
                break
            size = min(self._missing, end - start)
            if self._body is not None:
                filled = len(self._body) - self._missing
                self._body[filled : filled + size] = self._staging[start : start + size]
            start += size
            self._advance(size)
        self._staged = end - start
        self._staging[: self._staged] = self._staging[start:end]

    def _begin(self, header: Header) -> None:
        """Start on a frame: choose the buffer for its body, or leave it None to drop the body."""
        self._header, self._missing, self._begun = header, header.body_bytes, time.monotonic()
        if header.stream < 0:
            return  # An event. None was asked for.
        is_error = header.opcode == Opcode.ERROR and header.body_bytes <= _MAX_ERROR_BYTES
        if header.stream == 0 and is_error:
            self._body = memoryview(bytearray(header.body_bytes))
            return
        if (pending := self._pending.get(header.stream)) is None:
            raise malformed(f"it answers stream {header.stream}, on which nothing was asked")
        if header.body_bytes > pending.max_bytes:
            if not pending.reply.done():
                error = ReplyTooLargeError(header.body_bytes, pending.max_bytes)
                pending.reply.set_exception(error)
            if len(self._pending) == 1 or header.body_bytes > frames.MAX_FRAME_BYTES:
                self.close()  # Cheaper than receiving it all.
        elif not pending.reply.done():
            self._body = memoryview(self._buffers.take(header.body_bytes))[: header.body_bytes]

    def _advance(self, size: int) -> None:
        """Count `size` more bytes of the current body, and handle the frame if it is complete."""
        self._missing -= size
        if self._missing or self._header is None:
            return
        header, body = self._header, self._body
        self._header = self._body = None
        if header.stream > 0:
            self._answer(header, body)
        elif header.stream == 0 and body is not None:
            error = read_error(frames.open_reply(header, body))
            if error.code == ErrorCode.OVERLOADED:
                self._shed.append((header, body))
            else:
                self.close(error)

    def _answer_shed_requests(self) -> None:
        errors, self._shed = self._shed, []
        for stream, (header, body) in zip(list(self._pending), errors, strict=False):
            self._answer(header._replace(stream=stream), body)

    def _answer(self, header: Header, body: memoryview | None) -> None:
        pending = self._pending[header.stream]
        if body is not None and not pending.reply.done():
            arriving = time.monotonic() - self._begun
            try:
                opened = frames.open_reply(header, body, pending.max_bytes)
                if burst := pending.burst:
                    burst.replies[burst.places[header.stream]] = opened
                else:
                    pending.reply.set_result(opened._replace(seconds_arriving=arriving))
            except ReplyTooLargeError as error:
                pending.reply.set_exception(error)
        self._release(header.stream)

    def _release(self, stream: int) -> None:
        """Free a stream. If it is the last of a burst, complete the burst's future."""
        pending = self._pending.pop(stream)
        if burst := pending.burst:
            del burst.places[stream]
            if burst.places:
                return
            if not pending.reply.done():
                pending.reply.set_result(burst.replies)
        pending.timer.cancel()


_open_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _drop_inherited_sockets() -> None:
    """In a forked child, release the parent's sockets without sending anything on them.

    Each descriptor is replaced rather than closed: the inherited objects still hold its number.
    """
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        for connection in _open_connections:
            os.dup2(nothing.fileno(), connection._descriptor, inheritable=False)
    _open_connections.clear()


os.register_at_fork(after_in_child=_drop_inherited_sockets)
