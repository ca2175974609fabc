"""One file of a cache: the pages of one part of a shard."""

import os
import struct
from pathlib import Path
from typing import NamedTuple

import xxhash

from fastcass._native.mapping import Mapping
from fastcass._sources.cache import FORMAT
from fastcass._util.atomic import UNFINISHED as UNFINISHED
from fastcass._util.atomic import AtomicFile as AtomicFile

_MAGIC = b"FASTCASS"
_PAGE = struct.Struct("<II")  # Its rows and its bytes.
_FOOTER = struct.Struct("<I8sI")  # The number of pages, the magic and the format.
_CHECKSUM_BYTES = 8
EMPTY_PIECE_BYTES = _FOOTER.size + _CHECKSUM_BYTES


class StoredPage(NamedTuple):
    data: memoryview
    row_count: int


class DamagedError(Exception):
    pass


class PieceWriter:
    def __init__(self, path: Path) -> None:
        self.file = AtomicFile(path)
        self._checksum = _new_checksum(path)
        self._pages: list[bytes] = []

    def add(self, page: StoredPage) -> None:
        if page.row_count:
            self._write(page.data)
            self._pages.append(_PAGE.pack(page.row_count, len(page.data)))

    def commit(self) -> None:
        self._write(b"".join([*self._pages, _FOOTER.pack(len(self._pages), _MAGIC, FORMAT)]))
        self.file.write(self._checksum.digest())
        self.file.commit()

    def _write(self, data: bytes | memoryview) -> None:
        self._checksum.update(data)
        self.file.write(data)


def signature(status: os.stat_result) -> tuple[int, ...]:
    """While it stays the same, so does a file's content."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def read_piece(
    path: Path, verified: tuple[int, ...] | None
) -> tuple[list[StoredPage], tuple[int, ...]]:
    """Its pages and its signature. The checksum is tested unless that signature is `verified`."""
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if status.st_size < EMPTY_PIECE_BYTES:
            raise DamagedError("it is cut short")
        whole = memoryview(Mapping(file.fileno(), status.st_size))
    body = whole[:-_CHECKSUM_BYTES]
    count, magic, version = _FOOTER.unpack(body[-_FOOTER.size :])
    if (magic, version) != (_MAGIC, FORMAT):
        raise DamagedError("it does not end as a piece does")
    if signature(status) != verified:
        checksum = _new_checksum(path)
        checksum.update(body)
        if checksum.digest() != whole[-_CHECKSUM_BYTES:]:
            raise DamagedError("its checksum is wrong")
    pages, start = [], 0
    for rows, size in _PAGE.iter_unpack(body[-_FOOTER.size - count * _PAGE.size : -_FOOTER.size]):
        pages.append(StoredPage(body[start : start + size], rows))
        start += size
    return pages, signature(status)


def _new_checksum(path: Path) -> xxhash.xxh3_64:
    """It covers the file's name and its filling, so a piece that was moved does not pass."""
    return xxhash.xxh3_64(f"{path.parent.name}/{path.name}".encode())
