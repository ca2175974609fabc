"""Seeking in the formats `nb` and `oa`, by Summary.db and Index.db."""

import struct
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcass._cql.wire import Reader
from fastcass._native.sstable import read_index, read_summary, token_of
from fastcass._sources.snapshot.storage import File

_MAX_ENTRY_BYTES = (64 << 10) + 32  # Without its index of rows.
_READ_BYTES = 256 << 10
_INTERVAL = 128  # The entries of Index.db for each of a summary that is made here.


class _Summary(NamedTuple):
    """Some of the entries of Index.db."""

    tokens: NDArray[np.int64]
    offsets: NDArray[np.int64]
    last_token: int


class KeyIndex:
    def __init__(self, index: File, summary: File | None) -> None:
        self.file, self._summary_file = index, summary

    def position_after(self, token: int) -> int | None:
        """Return the position of the first partition above `token`, or None if there is none."""
        summary = self._summary
        if token >= summary.last_token:
            return None
        place = int(summary.tokens.searchsorted(token, "right"))
        offset = int(summary.offsets[place - 1]) if place else 0
        end = int(summary.offsets[place]) if place < len(summary.offsets) else self.file.size
        size = min(max(end - offset, 0) + 256, _READ_BYTES)
        while offset < self.file.size:
            entries, offset = self._entries(offset, size, token)
            if len(entries) and entries[-1, 0] > token:
                return int(entries[-1, 2])
            size = _READ_BYTES
        raise self.file.damaged("it ends before the last key of its summary")

    def check_end(self) -> None:
        self.position_after(self._summary.last_token - 1)

    @cached_property
    def _summary(self) -> _Summary:
        if (file := self._summary_file) is None:
            return self._summary_of_index()
        with file.parsing():
            reader = Reader(file.whole())
            _, count, size, _, _ = struct.unpack(">iiqii", reader.take(24))
            entries = np.frombuffer(read_summary(reader.take(size), count), np.int64)
            _, last_key = (reader.take(reader.count()) for _ in range(2))
        tokens, offsets, last = entries[::2].copy(), entries[1::2].copy(), token_of(last_key)
        if not len(tokens) or (tokens[1:] < tokens[:-1]).any() or tokens[-1] > last:
            raise file.damaged("its keys are out of order")
        return _Summary(tokens, offsets, last)

    def _summary_of_index(self) -> _Summary:
        """A server makes Summary.db again when it is missing, so a backup may leave it out."""
        offset, kept, last_token = 0, [], None
        while offset < self.file.size:
            entries, offset = self._entries(offset, _READ_BYTES)
            kept.append(entries[::_INTERVAL].copy())
            last_token = int(entries[-1, 0])
        if last_token is None:
            raise self.file.damaged("it is empty")
        tokens, offsets, _ = np.concatenate(kept).T.copy()
        return _Summary(tokens, offsets, last_token)

    def _entries(self, start: int, size: int, *until: int) -> tuple[NDArray[np.int64], int]:
        """Return the token, offset and position of some entries, and the offset of the next."""
        data = self.file.read(start, min(start + size, self.file.size))
        with self.file.parsing():
            found, used = read_index(data, *until)
        if start + used > self.file.size or (
            not found and (size >= _MAX_ENTRY_BYTES or start + size >= self.file.size)
        ):
            raise self.file.damaged("it ends inside an entry")
        return np.frombuffer(found, np.int64).reshape(-1, 3) + np.array([0, start, 0]), start + used
