"""Framing, with the test in the place of the socket."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcass._cql import messages
from fastcass._cql.frames import Opcode, ReplyTooLargeError
from fastcass._cql.wire import MalformedReplyError
from fastcass._native.pool import Pool
from fastcass._sources.cassandra.connection import Connection
from tests.support.encoding import ERROR, RESULT, error_body, frame, int32


@pytest.fixture
async def connection():
    opened = connected()
    yield opened
    opened.close()


def connected():
    connection = Connection(Pool(1 << 20), timeout=60)
    connection.connection_made(Mock())
    return connection


def receive(connection, data, sizes=lambda: 1 << 30):
    while data:
        buffer = connection.get_buffer(-1)
        size = min(len(buffer), len(data), sizes())
        buffer[:size], data = data[:size], data[size:]
        connection.buffer_updated(size)


@given(
    st.lists(st.sampled_from([0, 1, 9, 500, 16_375, 16_384, 70_000]), min_size=1, max_size=8),
    st.randoms(use_true_random=True),
)
def test_replies_come_whole_in_any_order_and_any_pieces(sizes, random):
    async def exchange():
        connection = connected()
        bodies = [random.randbytes(size) for size in sizes]
        replies = [connection.send(messages.startup()) for _ in bodies]
        replies[0].cancel()
        frames = [frame(stream, RESULT, body) for stream, body in enumerate(bodies, start=1)]
        frames.append(frame(-1, 0x0C, b"an event"))
        random.shuffle(frames)
        receive(connection, b"".join(frames), lambda: random.choice([1, 4, 9, 10, 5000, 1 << 20]))
        assert [bytes(reply.result().message.rest()) for reply in replies[1:]] == bodies[1:]
        connection.close()

    asyncio.run(exchange())


async def test_a_reply_over_its_limit_is_dropped_and_the_next_is_read(connection):
    large, small = connection.send(messages.startup(), 100), connection.send(messages.startup())
    receive(connection, frame(1, RESULT, bytes(50_000)) + frame(2, RESULT, b"ok"))
    assert isinstance(large.exception(), ReplyTooLargeError)
    assert bytes(small.result().message.rest()) == b"ok"


@pytest.mark.parametrize(
    "data",
    [b"HTTP/1.1 400 Bad Request", frame(77, RESULT, b""), b"\x84\0\0\1\x08\xff\xff\xff\xff"],
    ids=["not cql", "unknown stream", "negative length"],
)
async def test_nonsense_fails_every_request(connection, data):
    replies = [connection.send(messages.startup()) for _ in range(2)]
    receive(connection, data)
    assert [type(reply.exception()) for reply in replies] == [MalformedReplyError] * 2
    assert connection.closed


def shed():
    return frame(0, ERROR, error_body(0x1001, "shed"))


async def test_requests_that_are_shed_on_stream_0_are_those_left_unanswered(connection):
    replies = [connection.send(messages.startup()) for _ in range(3)]
    receive(connection, shed() + shed())
    assert not any(reply.done() for reply in replies)
    receive(connection, frame(2, RESULT, b"ok"))
    assert bytes(replies[1].result().message.rest()) == b"ok"
    assert [messages.read_error(replies[n].result()).code for n in (0, 2)] == [0x1001] * 2
    assert (connection.closed, connection.unanswered) == (False, 0)


async def test_only_the_shed_writes_of_a_burst_are_refused(connection):
    refusals = connection.send_burst([(Opcode.EXECUTE, [b""])] * 3)
    receive(connection, frame(1, RESULT, int32(1)) + shed() + frame(3, RESULT, int32(1)))
    assert {place: reply.opcode for place, reply in refusals.result().items()} == {1: ERROR}


async def test_another_error_on_stream_0_fails_every_request_with_its_words(connection):
    reply = connection.send(messages.startup())
    receive(connection, frame(0, ERROR, error_body(0, "out of memory")))
    assert (reply.exception().message, connection.closed) == ("out of memory", True)


async def test_stream_0_is_never_used(connection):
    streams = set()
    connection._transport = SimpleNamespace(
        write=lambda data: streams.add(int.from_bytes(data[2:4])), abort=lambda: None
    )
    connection._last_stream = 32_765
    for _ in range(4):
        connection.send(messages.startup()).cancel()
    assert streams == {32_766, 32_767, 1, 2}
