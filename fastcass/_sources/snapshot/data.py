"""Gives any range of the uncompressed bytes of a Data.db, and verifies each chunk on the way."""

import struct
from abc import ABC, abstractmethod
from itertools import accumulate, pairwise
from operator import sub
from typing import Any

import numpy as np

from fastcass._cql.wire import Reader
from fastcass._native.sstable import FormatError, check_chunks
from fastcass._sources.snapshot.compressors import COMPRESSORS, Chunks, as_they_are
from fastcass._sources.snapshot.storage import File
from fastcass.errors import DataError, Error

_MAX_CHUNK_BYTES = 2 << 20
_MAX_HEADER_BYTES = 4096


class Data(ABC):
    def __init__(self, file: File, size: int, chunk_bytes: int, described_by: File) -> None:
        if not 0 < chunk_bytes <= _MAX_CHUNK_BYTES:
            raise DataError(
                f"{described_by} gives chunks of {chunk_bytes:,} bytes, and the limit is 2 MiB. "
                "Unless it is damaged, lower the table's chunk_length_in_kb."
            )
        self.file, self.size, self._chunk_bytes = file, size, chunk_bytes
        self._chunk_count = -(-size // chunk_bytes)

    def read(self, start: int, stop: int) -> memoryview:
        """Return the bytes from `start` up to `stop` at least. It goes on to the end of a chunk."""
        if not 0 <= start < stop <= self.size:
            raise self.file.damaged(f"its index points to byte {stop:,} of {self.size:,}")
        first, offset = divmod(start, self._chunk_bytes)
        try:
            return memoryview(self._chunks(first, -(-stop // self._chunk_bytes)))[offset:]
        except FormatError as error:
            raise self.file.damaged(
                f"chunk {first + error.args[2]:,} has a wrong checksum"
            ) from None

    @abstractmethod
    def _chunks(self, first: int, stop: int) -> Any: ...

    def _size_of(self, first: int, stop: int) -> int:
        return min(stop * self._chunk_bytes, self.size) - first * self._chunk_bytes


class PlainData(Data):
    """A file without compression. CRC.db has the size of a chunk, and then a CRC for each."""

    def __init__(self, file: File, crcs: File) -> None:
        super().__init__(file, file.size, int.from_bytes(crcs.read(0, 4)), crcs)
        self._crcs, needed = crcs, 4 + 4 * self._chunk_count
        if crcs.size < needed:
            raise crcs.damaged(f"it has too few checksums for {file.name}")
        if crcs.size > needed and any(crcs.peek(needed, 8)):  # An empty last chunk has a CRC of 0.
            raise file.damaged(f"{crcs.name} has checksums for more of it")

    def _chunks(self, first: int, stop: int) -> bytes | memoryview:
        start = first * self._chunk_bytes
        data = self.file.read_block(start, start + self._size_of(first, stop))
        check_chunks(data, self._chunk_bytes, self._crcs.peek(4 + 4 * first, 4 * (stop - first)))
        return data


class CompressedData(Data):
    """CompressionInfo.db has a header, and then the offset of each chunk."""

    def __init__(self, file: File, info: File) -> None:
        with info.parsing():
            header = Reader(info.peek(0, _MAX_HEADER_BYTES))
            name = header.string().rpartition(".")[2]
            for _ in range(2 * header.count()):
                header.string()
            chunk_bytes, self._max_compressed = header.count(), header.count()
            size, self._listed = int.from_bytes(header.take(8)), header.count()
        super().__init__(file, size, chunk_bytes, info)
        self._info, self._offsets_at = info, header.position
        if info.size != header.position + 8 * self._listed or self._listed < self._chunk_count:
            raise info.damaged("it has a wrong number of offsets")
        if name not in COMPRESSORS:
            raise DataError(
                f"{info} names the compressor {name!r}, and fastcass knows "
                f"{', '.join(COMPRESSORS)}. Read this table from the server."
            )
        self._decompress = COMPRESSORS[name]

    def _chunks(self, first: int, stop: int) -> Any:
        listed = self._info.peek(self._offsets_at + 8 * first, 8 * (stop + 1 - first))
        offsets = [*struct.unpack(f">{len(listed) // 8}q", listed), self.file.size][
            : stop + 1 - first
        ]
        if offsets[-1] > self.file.size or offsets[-2] + 4 > self.file.size:
            raise self.file.damaged(f"{self._info.name} has chunks beyond its end")
        sizes = [*map(sub, offsets[1:], offsets)]
        if offsets[0] < 0 or min(sizes) < 4 or max(sizes) > 2 * self._chunk_bytes + 1024:
            raise self._info.damaged(f"its offsets do not fit {self.file.name}")
        stored, ends = self.file.read_block(offsets[0], offsets[-1]), np.array([*accumulate(sizes)])
        if max(sizes) - 4 < self._max_compressed:
            return self._decompressed(
                Chunks(stored, ends, self._size_of(first, stop), self._chunk_bytes)
            )
        return self._one_by_one(memoryview(stored), [0, *ends.tolist()], first)

    def _one_by_one(self, stored: memoryview, offsets: list[int], first: int) -> bytes:
        """Under `min_compress_ratio`, a chunk that would gain too little is stored as it is."""
        parts = []
        for number, (start, end) in enumerate(pairwise(offsets), first):
            chunk = Chunks(
                stored[start:end],
                np.array([end - start]),
                self._size_of(number, number + 1),
                self._chunk_bytes,
            )
            is_plain = end - start - 4 >= self._max_compressed
            parts.append(self._decompressed(chunk, is_plain))
        return b"".join(parts)

    def _decompressed(self, chunks: Chunks, is_plain: bool = False) -> Any:
        try:
            data = as_they_are(chunks)[: chunks.size] if is_plain else self._decompress(chunks)
        except (FormatError, Error):
            raise
        except Exception as error:  # Each library has errors of its own.
            raise self.file.damaged(f"a chunk cannot be decompressed ({error})") from None
        if len(data) != chunks.size:
            raise self.file.damaged(f"its chunks have other sizes than {self._info.name} gives")
        return data
