"""One file of a cache: the pages of one part of a shard."""

import os
import struct
from pathlib import Path

import xxhash

from fastcass._cql.page import Page
from fastcass._native.mapping import Mapping
from fastcass._util.atomic import AtomicFile

_VERSION = 1  # Of a piece. Formats 1 and 2 of the cache have the same pieces.
_MAGIC = b"FASTCASS"
_PAGE = struct.Struct("<II")  # Its rows and its bytes.
_FOOTER = struct.Struct("<I8sI")  # The number of pages, the magic and the format.
_CHECKSUM_BYTES = 8
EMPTY_PIECE_BYTES = _FOOTER.size + _CHECKSUM_BYTES

Signature = tuple[int, int, int]  # While it stays the same, so does a file's content.


class DamagedError(Exception):
    """A file of the cache is not as it was written."""


class PieceFile:
    """A piece that is being written. It appears only when it is committed."""

    def __init__(self, path: Path) -> None:
        self.file = AtomicFile(path)
        self._checksum = _new_checksum(path)
        self._pages: list[bytes] = []

    def add(self, page: Page) -> None:
        if page.row_count:
            self._write(page.data)
            self._pages.append(_PAGE.pack(page.row_count, len(page.data)))

    def commit(self) -> None:
        self._write(b"".join([*self._pages, _FOOTER.pack(len(self._pages), _MAGIC, _VERSION)]))
        self.file.write(self._checksum.digest())
        self.file.commit()

    def _write(self, data: bytes | memoryview) -> None:
        self._checksum.update(data)
        self.file.write(data)


def signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns


def read_piece(
    path: Path, column_count: int, verified: Signature | None
) -> tuple[list[Page], Signature]:
    """Return a piece's pages and signature. The checksum is skipped if that equals `verified`."""
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if status.st_size < EMPTY_PIECE_BYTES:
            raise DamagedError("it is cut short")
        whole = memoryview(Mapping(file.fileno(), status.st_size))
    body = whole[:-_CHECKSUM_BYTES]
    count, magic, version = _FOOTER.unpack(body[-_FOOTER.size :])
    if (magic, version) != (_MAGIC, _VERSION):
        raise DamagedError("it does not end as a piece does")
    if signature(status) != verified:
        checksum = _new_checksum(path)
        checksum.update(body)
        if checksum.digest() != whole[-_CHECKSUM_BYTES:]:
            raise DamagedError("its checksum is wrong")
    pages, start = [], 0
    for rows, size in _PAGE.iter_unpack(body[-_FOOTER.size - count * _PAGE.size : -_FOOTER.size]):
        pages.append(Page(body[start : start + size], rows, column_count))
        start += size
    return pages, signature(status)


def _new_checksum(path: Path) -> xxhash.xxh3_64:
    """Start a checksum with the piece's name and generation, so that a moved piece fails it."""
    return xxhash.xxh3_64(f"{path.parent.name}/{path.name}".encode())
