"""Protocol v4 frames: the header, and the prefixes that may stand before a message."""

import re
import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import lz4.block
import numpy as np

from fastcass._cql.wire import Reader, malformed

_HEADER = struct.Struct(">BBhBi")
HEADER_BYTES = _HEADER.size
_REQUEST_VERSION, _REPLY_VERSION = 0x04, 0x84
_COMPRESSED, _TRACED, _HAS_PAYLOAD, _HAS_WARNINGS = 0x01, 0x02, 0x04, 0x08

MAX_FRAME_BYTES = 256 << 20  # The protocol's own limit. It holds after decompression too.
_MAX_LZ4_RATIO = 256

# A RESULT of the kind Void, with no flags: the usual reply to a write, and the shortest there is.
_ACKNOWLEDGEMENT = struct.Struct(">2xh9x")
_ACKNOWLEDGEMENTS = re.compile(rb"(?:\x84\0..\x08\0\0\0\x04\0\0\0\x01)*", re.DOTALL)
ACKNOWLEDGEMENT_BYTES = _ACKNOWLEDGEMENT.size


class ReplyTooLargeError(Exception):
    """The reply was dropped unread, because it was larger than its request allowed."""

    def __init__(self, size: int, limit: int) -> None:
        super().__init__(f"a reply of {size:,} bytes is over the limit of {limit:,}")
        self.size = size
        self.limit = limit


class Opcode(IntEnum):
    ERROR = 0x00
    STARTUP = 0x01
    READY = 0x02
    AUTHENTICATE = 0x03
    QUERY = 0x07
    RESULT = 0x08
    PREPARE = 0x09
    EXECUTE = 0x0A
    BATCH = 0x0D
    AUTH_CHALLENGE = 0x0E
    AUTH_RESPONSE = 0x0F
    AUTH_SUCCESS = 0x10


class Request(NamedTuple):
    opcode: Opcode
    body: bytes


# A request as its opcode and the parts of its body. The parts are copied only once, into the frame.
Scattered = tuple[Opcode, Sequence[bytes]]


class Header(NamedTuple):
    flags: int
    stream: int
    opcode: int
    body_bytes: int


class Reply(NamedTuple):
    opcode: int
    message: Reader
    warnings: list[str]
    seconds_arriving: float = 0.0  # From its first byte to its last.


def encode_frames(requests: Iterable[Scattered], streams: Iterable[int]) -> bytes:
    pack, parts = _HEADER.pack, list[bytes]()
    for (opcode, body), stream in zip(requests, streams, strict=True):
        parts.append(pack(_REQUEST_VERSION, 0, stream, opcode, sum(map(len, body))))
        parts += body
    return b"".join(parts)


def acknowledged_streams(data: memoryview) -> list[int]:
    """Return the stream ids of the consecutive bare acknowledgements at the start of `data`."""
    run = _ACKNOWLEDGEMENTS.match(data)
    return [stream for (stream,) in _ACKNOWLEDGEMENT.iter_unpack(run[0] if run else b"")]


def parse_header(data: bytes | bytearray | memoryview, offset: int = 0) -> Header:
    version, flags, stream, opcode, body_bytes = _HEADER.unpack_from(data, offset)
    if version != _REPLY_VERSION:
        raise malformed(f"it starts with 0x{version:02x}, which is not protocol v4")
    if body_bytes < 0:
        raise malformed(f"a frame of {body_bytes} bytes")
    return Header(flags, stream, opcode, body_bytes)


def open_reply(header: Header, body: memoryview, max_bytes: int = MAX_FRAME_BYTES) -> Reply:
    """Decompress a frame's body, and read the prefixes that come before its message.

    The prefixes are the tracing id, the warnings and the custom payload. That is not the order of
    their flag bits.
    """
    message = Reader(_decompress(body, max_bytes) if header.flags & _COMPRESSED else body)
    warnings = []
    if header.flags & _TRACED:
        message.take(16)
    if header.flags & _HAS_WARNINGS:
        warnings = [message.string() for _ in range(message.short())]
    if header.flags & _HAS_PAYLOAD:
        for _ in range(message.short()):
            message.string()
            message.value()
    return Reply(header.opcode, message, warnings)


def _decompress(body: memoryview, max_bytes: int) -> memoryview:
    size = Reader(body).count()
    if size > _MAX_LZ4_RATIO * len(body):
        raise malformed(f"{len(body)} bytes of LZ4 cannot hold {size}")
    if size > max_bytes:
        raise ReplyTooLargeError(size, max_bytes)
    try:
        plain = lz4.block.decompress(body[4:], uncompressed_size=size) if size else b""
    except lz4.block.LZ4BlockError:
        plain = None
    if plain is None or len(plain) != size:
        raise malformed("its LZ4 block is damaged")
    # The queue tracks a page through a weak reference, which an array allows and `bytes` does not.
    return np.frombuffer(plain, np.uint8).data
