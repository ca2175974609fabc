"""Decompresses many chunks with one call of a library, which releases the GIL only once."""

import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import cramjam
import numpy as np
import xxhash
from numpy.typing import NDArray

from fastcass._native.sstable import join_chunks
from fastcass._sources.snapshot.storage import scratch

_LZ4_BLOCK_SIZES = {4: 64 << 10, 5: 256 << 10, 6: 1 << 20, 7: 4 << 20}  # By their codes in a frame.


class Chunks(NamedTuple):
    """Consecutive chunks as they are stored, each with its CRC after it."""

    stored: bytes | memoryview
    ends: NDArray[np.int64]
    size: int  # Of all of them, uncompressed.
    max_bytes: int  # Of one, uncompressed.

    def joined(self, wrapping: str, head: bytes = b"", tail: bytes = b"") -> memoryview:
        """Verify the CRCs, and return the chunks' own bytes between `head` and `tail`."""
        room = scratch(len(head) + len(self.stored) + len(tail))
        end = len(head) + join_chunks(self.stored, self.ends, wrapping, room[len(head) :])
        room[: len(head)], room[end : end + len(tail)] = head, tail
        return room[: end + len(tail)]


def as_they_are(chunks: Chunks) -> Any:
    return chunks.joined("none")


def _lz4(chunks: Chunks) -> Any:
    """The chunks are LZ4 blocks, which a header makes into one frame."""
    largest = chunks.max_bytes + chunks.max_bytes // 128 + 16  # LZ4 can make a chunk longer.
    codes = [code for code, size in _LZ4_BLOCK_SIZES.items() if size >= largest]
    descriptor = struct.pack("<BBQ", 0x68, min(codes, default=7) << 4, chunks.size)
    check = xxhash.xxh32_intdigest(descriptor) >> 8 & 0xFF
    head = b"\x04\x22\x4d\x18" + descriptor + bytes([check])
    return _into(cramjam.lz4.decompress_into, chunks.joined("lz4", head, bytes(4)), chunks.size)


def _zstd(chunks: Chunks) -> Any:
    return _into(cramjam.zstd.decompress_into, chunks.joined("none"), chunks.size)


def _snappy(chunks: Chunks) -> Any:
    """Snappy's copies count back from where they stand, so joined blocks are one block."""
    groups = [
        chunks.size >> shift & 0x7F for shift in range(0, max(chunks.size.bit_length(), 1), 7)
    ]
    length = bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
    return _into(cramjam.snappy.decompress_raw_into, chunks.joined("snappy", length), chunks.size)


def _deflate(chunks: Chunks) -> Any:
    """A zlib stream cannot be joined to the next, so each takes a call."""
    joined, parts, start, left = chunks.joined("none"), [], 0, chunks.size
    for number, end in enumerate(chunks.ends.tolist(), start=1):
        parts.append(zlib.decompressobj().decompress(joined[start : end - 4 * number], left + 1))
        start, left = end - 4 * number, max(left - len(parts[-1]), 0)
    return b"".join(parts)


def _into(decompress: Callable[[Any, Any], int], joined: memoryview, size: int) -> Any:
    room = scratch(size)
    return room[: decompress(joined, room)]


# Each raises `FormatError` for a wrong CRC, and an error of its library for anything else.
COMPRESSORS: dict[str, Callable[[Chunks], Any]] = {
    "LZ4Compressor": _lz4,
    "ZstdCompressor": _zstd,
    "SnappyCompressor": _snappy,
    "DeflateCompressor": _deflate,
    "NoopCompressor": as_they_are,
}
