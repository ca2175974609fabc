"""Bytes from a socket, through a connection, into the parsers of PREPARE's and EXECUTE's replies.

The input's first byte is the size of each read.
"""

import asyncio
from contextlib import suppress

import lz4.block

from fastcass._cql import frames, messages
from fastcass._native.pool import Pool
from fastcass._sources.cassandra.connection import Connection
from fastcass.errors import Error
from tests.support import encoding
from tests.support.encoding import ERROR, RESULT, frame, int32, string

_COLUMNS = [("id", "int"), ("v", "vector<float,3>"), ("m", "map<text,int>")]
_PREPARED = encoding.prepared_body(b"id", [("marker", "bigint")], _COLUMNS)
_MAX_REPLY_BYTES = 1 << 16
# The engine retries these, or turns them into public errors.
_EXPECTED = (Error, messages.ServerError, frames.ReplyTooLargeError, ConnectionError)
_loop = asyncio.new_event_loop()


class _Transport:
    """Stands in for the socket too, and does nothing."""

    def get_extra_info(self, name):
        return self if name == "socket" else None

    def fileno(self):
        return -1

    def _ignore(self, *arguments):
        pass

    write = abort = setsockopt = _ignore


def seeds():
    rows = encoding.rows_body(_COLUMNS, [[int32(7), bytes(12), None]] * 2, b"next")
    prefixes = bytes(16) + b"\0\1" + string("careful") + b"\0\1" + string("key") + int32(-1)
    yield b"\0" + frame(1, RESULT, _PREPARED) + frame(2, RESULT, rows)
    yield b"\5" + frame(3, RESULT, prefixes + rows, 0x0E) + frame(-1, 0x0C, b"event")
    packed = int32(len(rows)) + lz4.block.compress(rows, store_size=False)
    yield b"\0" + frame(2, RESULT, packed, 0x01)
    yield b"\1" + frame(2, ERROR, encoding.error_body(0x1001, "busy"))
    shed = frame(0, ERROR, encoding.error_body(0x1001, "shed"))
    yield b"\0" + shed + frame(2, RESULT, rows) + shed


def run(data: bytes) -> None:
    _loop.run_until_complete(_exchange(data[1:], sum(data[:1]) or len(data)))


async def _exchange(data: bytes, read_size: int) -> None:
    connection = Connection(Pool(0), timeout=60)
    connection.connection_made(_Transport())
    replies = [connection.send(messages.startup(), _MAX_REPLY_BYTES) for _ in range(3)]
    while data and not connection.closed:
        buffer = connection.get_buffer(-1)
        size = min(len(buffer), len(data), read_size)
        assert size, "the connection has no room, and would hang"
        buffer[:size], data = data[:size], data[size:]
        connection.buffer_updated(size)
    connection.close()
    header = frames.parse_header(encoding.header(1, RESULT, len(_PREPARED)))
    statement = messages.read_prepared(frames.open_reply(header, memoryview(_PREPARED)))
    with suppress(*_EXPECTED):
        statement = messages.read_prepared(replies[0].result())
    for reply in replies[1:]:
        with suppress(*_EXPECTED):
            list(messages.read_rows(reply.result(), statement).cells())
