"""The files of a snapshot, on any file system that fsspec knows. They are read by ranges."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fastcass._cql.wire import MalformedReplyError
from fastcass._native.pool import Pool
from fastcass._native.sstable import FormatError
from fastcass._spec.snapshot import without_secrets
from fastcass.errors import DataError, Error

COPY_AGAIN = "Copy the snapshot again, or take a new one."

_PAGE_BYTES, _KEPT_PAGES = 64 << 10, 256
_MAX_WHOLE_BYTES = 256 << 20  # Of a component that is read at once.
_SCRATCH = Pool(16 << 20)


def scratch(size: int) -> memoryview:
    """Return memory for a block on its way to the merger."""
    return memoryview(_SCRATCH.take(size))[:size]


class Storage:
    """One file system. It keeps the pages of indexes that were read last."""

    def __init__(self, fs: Any) -> None:
        self.fs = fs
        self.is_local = fs.protocol[0] == "file"
        self.page = lru_cache(_KEPT_PAGES)(_read_page)

    def shown(self, path: str) -> str:
        return path if self.is_local else without_secrets(self.fs.unstrip_protocol(path))


@dataclass(frozen=True)
class File:
    storage: Storage
    path: str
    size: int

    def __str__(self) -> str:
        return self.storage.shown(self.path)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def read(self, start: int, stop: int) -> bytes:
        """Return exactly these bytes."""
        if not 0 <= start <= stop <= self.size:
            raise self.damaged(f"it has {self.size:,} bytes, and those up to {stop:,} are needed")
        if start == stop:
            return b""
        try:
            data: bytes = self.storage.fs.cat_file(self.path, start=start, end=stop)
        except Exception as error:  # Each file system has errors of its own.
            raise DataError(
                f"{self} cannot be read ({type(error).__name__}: {without_secrets(str(error))}). "
                "Check that the snapshot is still there, and that you may read it."
            ) from None
        if len(data) != stop - start:
            raise self.damaged("it has changed since it was opened")
        return data

    def read_block(self, start: int, stop: int) -> bytes | memoryview:
        """As `read`. A local file goes into used memory, which spares a page fault each 4 KiB."""
        if not (self.storage.is_local and 0 <= start <= stop <= self.size):
            return self.read(start, stop)
        block = scratch(stop - start)
        with suppress(OSError), open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
            if os.preadv(file.fileno(), [block], start) == len(block):
                return block
        return self.read(start, stop)  # It explains the failure.

    def whole(self) -> bytes:
        if self.size > _MAX_WHOLE_BYTES:
            raise self.damaged(f"it is over the limit of {_MAX_WHOLE_BYTES >> 20} MiB")
        return self.read(0, self.size)

    def peek(self, start: int, size: int) -> bytes:
        """Return up to `size` bytes, through the kept pages. This is for small, scattered reads."""
        if not 0 <= start < self.size:
            raise self.damaged(f"it has {self.size:,} bytes, and byte {start:,} is needed")
        first, offset = divmod(start, _PAGE_BYTES)
        last = (min(start + size, self.size) - 1) // _PAGE_BYTES
        pages = [self.storage.page(self, number) for number in range(first, last + 1)]
        return b"".join(pages)[offset : offset + size]

    def damaged(self, finding: str) -> DataError:
        return DataError(f"{self} is damaged or cut short: {finding}. {COPY_AGAIN}")

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Blame this file for whatever a parser raises in the block."""
        try:
            yield
        except FormatError as error:
            raise self.damaged(error.args[0]) from None
        except (MalformedReplyError, ValueError, LookupError, OverflowError, TypeError) as error:
            if isinstance(error, Error) and not isinstance(error, MalformedReplyError):
                raise
            raise self.damaged("its content cannot be parsed") from None


def _read_page(file: File, number: int) -> bytes:
    return file.read(number * _PAGE_BYTES, min((number + 1) * _PAGE_BYTES, file.size))
