"""The rows of a map-style dataset, from the files of a cache.

One scan fills the cache, finds the keys, and notes where in its piece each row lies. A row that the
cache lacks, because it had no room or has been cleared, is fetched by its key.
"""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from copy import copy
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.page import Origin
from fastcass._decode.arrays import array_format
from fastcass._decode.base import BatchFormat, Decoded, Slab, Take
from fastcass._decode.projection import project
from fastcass._native.decoder import Rows
from fastcass._ops.keys import KeyCollector, Keys
from fastcass._ops.lookups import KeyedRows, decode_found
from fastcass._pipeline.counting import all_slices
from fastcass._pipeline.opening import OpenTable
from fastcass._sources.base import ScanOptions
from fastcass._sources.cache.mapped import MappedPieces, SeenPiece
from fastcass._sources.cache.source import CachedSource
from fastcass._util.metrics import Meter

Numbers = NDArray[np.int64]


class _Places(NamedTuple):
    """Where each row lies. It has no Python object for a row, so forked workers copy nothing."""

    piece_ends: Numbers  # For each piece, the number of rows in it and in those before it.
    extents: Numbers  # For each row, its start and its stop in its piece.


class CachedRows:
    """A table's rows by index. It connects only for a row that the cache lacks."""

    def __init__(
        self, table: OpenTable, by_key: KeyedRows, pieces: MappedPieces, places: _Places
    ) -> None:
        self._by_key, self._pieces, self._places = by_key, pieces, places
        self._spec, self._schema = table.spec, table.projection.schema
        self._profile = table.profile
        self._columns = [table.blame.specs[name] for name in table.stored_names]
        self._format: BatchFormat | None = table.format

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_format": None}

    @classmethod
    def scan(cls, table: OpenTable, cached: CachedSource, key: Sequence[ColumnSpec]) -> Self:
        """Pass over the table once. Its rows must hold the columns of its primary `key`."""
        assert cached.generation is not None
        names, pieces, ends = table.row_filter.names, list[SeenPiece](), list[int]()
        extents, count = [np.zeros((0, 2), np.int64)], 0
        pages = cached.pages_of_pieces(all_slices(table), ScanOptions(names, Meter()))
        with closing(pages), KeyCollector(table, table.row_filter) as collector:
            for name, own in groupby(pages, key=itemgetter(0)):
                size, digest = 0, xxhash.xxh3_64()
                for _, page in own:
                    if page.row_count:
                        rows = collector.add(page)
                        extents.append(
                            size + np.frombuffer(rows.extents(), np.int64).reshape(-1, 2)
                        )
                        count += len(rows)
                        size += len(page.data)
                        digest.update(page.data)
                if size:
                    pieces.append(SeenPiece(name, size, digest.intdigest()))
                    ends.append(count)
        by_key = KeyedRows.like(table, collector.keys(), key)
        places = _Places(np.array(ends, np.int64), np.concatenate(extents))
        return cls(table, by_key, MappedPieces(cached.generation.directory, pieces), places)

    @property
    def keys(self) -> Keys:
        return self._by_key.keys

    def close(self) -> None:
        self._by_key.close()

    def shared_by(self, processes: int) -> Self:
        own = copy(self)
        own._by_key, own._format = self._by_key.shared_by(processes), self._format
        return own

    def read(self, indices: Iterable[int], take: Take[Slab], batched: bool = True) -> Decoded[Slab]:
        places = self.keys.places(indices)
        numbers = self._places.piece_ends.searchsorted(places, "right").tolist()
        pieces, extents = [*map(self._pieces.data, numbers)], self._places.extents[places]
        stored, rows = [*filter(None, pieces)], Rows(len(self._columns))
        if len(stored) == len(pieces):
            rows.gather(stored, extents, Origin())
        else:
            is_stored = np.array([*map(bool, pieces)])
            rows.gather(stored, extents[is_stored], Origin())
            order = np.cumsum(is_stored) - 1
            order[~is_stored] = self._by_key.fetch_into(rows, places[~is_stored])
            rows.select(order.tolist())

        def describe(row: int) -> str:
            return self._by_key.describe(self.keys.take([places[row]])[0])

        return decode_found(self._ready_format(), self._columns, rows, take, describe, batched)

    def read_ahead(
        self, batches: Iterable[Sequence[int]], ahead: int, take: Take[Slab], *, batched: bool
    ) -> Generator[tuple[None, Decoded[Slab]], None, None]:
        """Yield one epoch. Nothing is fetched ahead, since the files are at hand."""
        for indices in batches:
            yield None, self.read(indices, take, batched)

    def _ready_format(self) -> BatchFormat:
        """A format does not pickle, so a spawned worker plans it again from what is known."""
        if self._format is None:
            specs, first_values = {c.name: c for c in self._columns}, self._profile.first_values
            projection = project(
                self._spec, self._schema, lambda names: [specs[n] for n in names], leading=[*specs]
            )
            self._format = array_format(
                projection, lambda column, skips: first_values.get((column.spec.name, skips))
            )
        return self._format
