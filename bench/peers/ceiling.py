"""The ceiling: a client that fetches a loader's pages and throws them away.

It shares no code with fastcass, so a slowdown there cannot lower the mark that it is held to.
"""

import socket
import struct
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from bench.harness.recording import Slice
from bench.harness.timing import BenchError, Client, Job, ReadError
from bench.peers.scan import login

_HEADER = struct.Struct(">BBhBi")
_ERROR, _STARTUP, _PREPARE, _EXECUTE = 0x00, 0x01, 0x09, 0x0A
_AUTHENTICATE, _AUTH_RESPONSE = 0x03, 0x0F
_LOCAL_ONE = 0x0A
_HAS_WARNINGS = 0x08
_WITH_VALUES_AND_PAGE_SIZE, _WITH_PAGING_STATE = 0x05, 0x08
_MORE_PAGES = 0x02
_CUSTOM_TYPE, _INNER_TYPES = 0x00, {0x20: 1, 0x21: 2, 0x22: 1}  # Of a list, a map and a set.


@contextmanager
def open_ceiling(job: Job) -> Iterator[Client]:
    slices, concurrency = job.recording.slices, job.recording.concurrency
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(concurrency))
        connections = []
        for _ in range(concurrency):
            connection = _Connection(job.host, job.port)
            stack.callback(connection.close)
            connection.start(job.recording.texts)
            connections.append(connection)

        def read() -> int:
            waiting = deque(slices)
            try:
                return sum(threads.map(lambda connection: connection.drain(waiting), connections))
            except (BenchError, OSError) as error:
                raise ReadError(str(error), concurrency) from error

        yield Client(read, job.workload.rows)


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.position = 0

    def take(self, size: int) -> memoryview:
        self.position += size
        return self._data[self.position - size : self.position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def sized(self, length_bytes: int) -> bytes:
        return bytes(self.take(self.number(length_bytes)))


class _Connection:
    """A blocking socket with one request at a time, and one buffer for all replies."""

    def __init__(self, host: str, port: int) -> None:
        self._socket = socket.create_connection((host, port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = memoryview(bytearray(_HEADER.size))
        self._last_opcode = _ERROR
        self._statement_ids: dict[str, bytes] = {}
        self._metadata_bytes: dict[str, int] = {}

    def start(self, texts: set[str]) -> None:
        self._request(_STARTUP, b"\0\1" + _sized(b"CQL_VERSION", 2) + _sized(b"3.0.0", 2))
        if self._last_opcode == _AUTHENTICATE:
            token = "\0".join(["", *(login() or ("", ""))])
            self._request(_AUTH_RESPONSE, _sized(token.encode(), 4))
        for text in texts:
            reply = self._request(_PREPARE, _sized(text.encode(), 4))
            reply.take(4)  # The kind of result.
            self._statement_ids[text] = reply.sized(2)

    def close(self) -> None:
        """Also ends a read that blocks on another thread."""
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def drain(self, waiting: deque[Slice]) -> int:
        """Read slices until none is left. Several threads may share `waiting`."""
        rows = 0
        while True:
            try:
                piece = waiting.popleft()
            except IndexError:
                return rows
            page, paging_state = 0, b""
            while page == 0 or paging_state:
                count, paging_state = self._fetch(piece, piece.rows_to_ask(page), paging_state)
                rows, page = rows + count, page + 1

    def _fetch(self, piece: Slice, page_rows: int, paging_state: bytes) -> tuple[int, bytes]:
        flags = _WITH_VALUES_AND_PAGE_SIZE | (_WITH_PAGING_STATE if paging_state else 0)
        parts = [
            _sized(self._statement_ids[piece.text], 2),
            struct.pack(">HBH", _LOCAL_ONE, flags, len(piece.values)),
            *(_sized(value, 4) for value in piece.values),
            page_rows.to_bytes(4),
            _sized(paging_state, 4) if paging_state else b"",
        ]
        reply = self._request(_EXECUTE, b"".join(parts))
        _, flags, columns = struct.unpack(">iii", reply.take(12))
        paging_state = reply.sized(4) if flags & _MORE_PAGES else b""
        if size := self._metadata_bytes.get(piece.text):
            reply.take(size)
        else:
            self._metadata_bytes[piece.text] = _skip_metadata(reply, columns)
        return reply.number(4), paging_state

    def _request(self, opcode: int, body: bytes) -> _Cursor:
        self._socket.sendall(_HEADER.pack(4, 0, 0, opcode, len(body)) + body)
        _, flags, _, opcode, size = _HEADER.unpack(self._receive(_HEADER.size))
        reply, self._last_opcode = _Cursor(self._receive(size)), opcode
        if flags & _HAS_WARNINGS:
            for _ in range(reply.number(2)):
                reply.sized(2)
        if opcode == _ERROR:
            code, message = reply.number(4), reply.sized(2).decode()
            raise BenchError(f"The ceiling client got error 0x{code:04x}: {message}")
        return reply

    def _receive(self, size: int) -> memoryview:
        if size > len(self._buffer):
            self._buffer = memoryview(bytearray(2 * size))
        filled = 0
        while filled < size:
            count = self._socket.recv_into(self._buffer[filled:], size - filled, socket.MSG_WAITALL)
            if not count:
                raise BenchError("The server closed the ceiling client's connection.")
            filled += count
        return self._buffer[:size]


def _sized(data: bytes, length_bytes: int) -> bytes:
    return len(data).to_bytes(length_bytes) + data


def _skip_metadata(reply: _Cursor, columns: int) -> int:
    """Step over the description of the columns, all of one table, and return its size."""
    start = reply.position
    reply.sized(2), reply.sized(2)  # The keyspace and the table.
    for _ in range(columns):
        reply.sized(2)
        types = 1
        while types:
            kind = reply.number(2)
            types += _INNER_TYPES.get(kind, 0) - 1
            if kind == _CUSTOM_TYPE:
                reply.sized(2)
    return reply.position - start
