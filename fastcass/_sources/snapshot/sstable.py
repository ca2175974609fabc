"""One SSTable, opened: its header, its index and its data."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import TokenRange
from fastcass._sources.snapshot.data import CompressedData, Data, PlainData
from fastcass._sources.snapshot.definition import Definition
from fastcass._sources.snapshot.index import KeyIndex
from fastcass._sources.snapshot.layouts import file_layout
from fastcass._sources.snapshot.listing import Components
from fastcass._sources.snapshot.statistics import read_statistics
from fastcass._sources.snapshot.storage import COPY_AGAIN, File
from fastcass._sources.snapshot.trie import TrieIndex
from fastcass.errors import DataError

_VERSIONS = re.compile(r"((?:nb|oa)-\w+-big|da-\w+-bti)-Data\.db")
_KEPT_POSITIONS = 1 << 18  # Among all files. Neighbouring slices, and all epochs, ask for the same.


class Index(Protocol):
    @property
    def file(self) -> File: ...

    def position_after(self, token: int) -> int | None: ...

    def check_end(self) -> None: ...


class SSTable:
    """Opening it reads its small components and the ends of the others, to see that it is whole.

    `among` is the number of SSTables that are open together. Only the tokens in `ranges` are read.
    """

    def __init__(
        self,
        components: Components,
        definition: Definition,
        among: int,
        ranges: Sequence[TokenRange] = (MURMUR3.ring,),
    ) -> None:
        self.ranges = ranges
        file = self.file = components["Data.db"]
        if not _VERSIONS.fullmatch(file.name):
            raise DataError(
                f"{file} has another format than nb, oa and da, which Cassandra 4.0 to 5.0 write. "
                "Run `nodetool upgradesstables` and take a new snapshot, or read from the server."
            )

        def needed(name: str) -> File:
            if name not in components:
                raise DataError(
                    f"{str(file).removesuffix('Data.db')}{name} is missing. {COPY_AGAIN}"
                )
            return components[name]

        self.statistics = found = read_statistics(header := needed("Statistics.db"))
        if found.partitioner != MURMUR3.name:
            raise DataError(
                f"{header} names {found.partitioner}, and only the files of {MURMUR3.name} can be "
                "read. Read this table from the server."
            )
        self.layout = file_layout(definition, found, header, is_nb=file.name.startswith("nb"))
        self.data: Data
        if _is_plain(components):
            self.data = PlainData(file, needed("CRC.db"))
        else:
            self.data = CompressedData(file, needed("CompressionInfo.db"))
        self.data.read(self.data.size - 1, self.data.size)
        self._index: Index
        if file.name.startswith("da"):
            self._index = TrieIndex(needed("Partitions.db"), needed("Rows.db"), self.data)
        else:
            self._index = KeyIndex(needed("Index.db"), components.get("Summary.db"))
        self._index.check_end()
        self._position_after = lru_cache(max(_KEPT_POSITIONS // among, 4))(
            self._index.position_after
        )

    def extents(self, low: int, high: int) -> list[tuple[int, int]]:
        """Return the start and stop of each stretch of data that has tokens in `(low, high]`."""
        own = ((max(low, start), min(high, end)) for start, end in self.ranges)
        found = (self._extent(start, end) for start, end in own if start < end)
        return [(start, stop) for start, stop in found if start < stop]

    def _extent(self, low: int, high: int) -> tuple[int, int]:
        start = 0 if low == MURMUR3.ring.start else self._position(low)
        stop = self._position(high) if start < self.data.size else start
        if not start <= stop <= self.data.size:
            raise self._index.file.damaged(f"it does not agree with {self.file.name}")
        return start, stop

    def _position(self, token: int) -> int:
        position = self._position_after(token)
        return self.data.size if position is None else position


def _is_plain(components: Components) -> bool:
    """If both of the components that would tell are missing, the table of contents does."""
    if "CompressionInfo.db" in components or "CRC.db" in components:
        return "CompressionInfo.db" not in components
    return "TOC.txt" in components and b"CRC.db" in components["TOC.txt"].whole()
