"""The pieces that one scan has passed through, mapped so that any of their rows can be read.

The system shares mapped files among processes, so the workers of a loader hold them only once.
Another process may fill the same pieces at the same time, from a table that has changed meanwhile.
A piece is therefore used only if it holds the very rows that the scan has seen.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from fastcass._native.mapping import Mapping
from fastcass._sources.cache.piece import Signature, signature

_MAX_MAPPED = 16_384  # Linux allows a process about four times as many mappings.


class SeenPiece(NamedTuple):
    name: str
    size: int  # Of its rows, with which its file begins.
    digest: int


class MappedPieces:
    """Gives the rows of pieces by their numbers. It pickles, and a forked child may use it."""

    def __init__(self, directory: Path, pieces: list[SeenPiece]) -> None:
        self._directory = directory
        self._pieces = pieces
        self._verified: dict[int, Signature] = {}
        self._mapped: dict[int, memoryview | None] = {}
        for number in range(min(len(pieces), _MAX_MAPPED)):  # They then outlive a refresh.
            self.data(number)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_mapped": {}}

    def data(self, number: int) -> memoryview | None:
        """Return the piece's rows, or None if the cache does not hold them."""
        try:
            return self._mapped[number]
        except KeyError:
            pass
        if len(self._mapped) >= _MAX_MAPPED:
            with suppress(KeyError):
                self._mapped.popitem()
        data = self._mapped[number] = self._map(number)
        return data

    def _map(self, number: int) -> memoryview | None:
        name, size, digest = self._pieces[number]
        try:
            with (self._directory / name).open("rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if status.st_size < size:
                    return None
                data = memoryview(Mapping(file.fileno(), size, populate=False))
        except OSError:
            return None
        if self._verified.get(number) != signature(status):
            if xxhash.xxh3_64_intdigest(data) != digest:
                return None
            self._verified[number] = signature(status)
        return data
