"""Parses what a reader needs of Statistics.db: the serialization header, and a few totals."""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from fastcass._cql.wire import Reader
from fastcass._sources.snapshot.storage import File

_VALIDATION, _TOTALS, _HEADER = 0, 2, 3
_EPOCH = 1_442_880_000  # The bases are stored as distances from this second.


class Statistics(NamedTuple):
    """Each type is the name of a Java class, and each column is its name and its type."""

    digest: int  # Tells this SSTable from any other.
    partitioner: str
    partitions: int
    has_ttls: bool
    bases: tuple[int, int, int]  # Of timestamps, of seconds and of TTLs.
    key_type: str
    clustering_types: list[str]
    static_columns: list[tuple[str, str]]
    regular_columns: list[tuple[str, str]]


def read_statistics(file: File) -> Statistics:
    data = file.whole()
    with file.parsing():
        parts = _parts(data, file)
        partitioner = Reader(parts[_VALIDATION]).string().rpartition(".")[2]
        totals, header = Reader(parts[_TOTALS]), Reader(parts[_HEADER])
        sizes = np.frombuffer(totals.take(16 * totals.count()), ">i8")
        totals.take(16 * totals.count() + 12 + 16 + 8 + 4)  # Up to the highest TTL.

        def text() -> str:
            return str(header.take(header.unsigned_vint()), "utf-8")

        def columns() -> list[tuple[str, str]]:
            return [(text(), text()) for _ in range(header.unsigned_vint())]

        timestamp, second, ttl = (header.unsigned_vint() for _ in range(3))
        return Statistics(
            digest=zlib.crc32(b"".join(parts.values())),
            partitioner=partitioner,
            partitions=max(int(sizes[1::2].sum()), 0),
            has_ttls=totals.int32() > 0,
            bases=(timestamp + _EPOCH * 10**6, second + _EPOCH, ttl),
            key_type=text(),
            clustering_types=[text() for _ in range(header.unsigned_vint())],
            static_columns=columns(),
            regular_columns=columns(),
        )


def _parts(data: bytes, file: File) -> dict[int, bytes]:
    """The file has a table of its parts, and a CRC after the table and after each part."""

    def checked(content: bytes | memoryview, crc: bytes | memoryview) -> bytes:
        if zlib.crc32(content).to_bytes(4) != crc:
            raise file.damaged("a checksum is wrong")
        return bytes(content)

    reader = Reader(data)
    count = checked(reader.take(4), reader.take(4))
    table = checked(count + reader.take(8 * int.from_bytes(count)), reader.take(4))
    starts = dict(struct.iter_unpack(">ii", table[4:]))
    stops = [*list(starts.values())[1:], len(data)]
    return {
        kind: checked(data[start : stop - 4], data[stop - 4 : stop])
        for (kind, start), stop in zip(starts.items(), stops, strict=True)
    }
