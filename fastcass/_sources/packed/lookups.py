"""Samples of a packed table by their ordinals.

The server gives only whole packs, so those that were fetched last are kept in memory.
"""

import warnings
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from fastcass._cql.page import Origin, Page
from fastcass._sources.base import Found, RowKey, ScanOptions
from fastcass._sources.packed.cells import ColumnData
from fastcass._sources.packed.layout import Layout, Pack
from fastcass._sources.packed.packs import Unpacker
from fastcass._sources.packed.store import PackRequest, PackStore
from fastcass._util.metrics import Meter
from fastcass._util.process_lock import ProcessLock


class KeptPacks:
    """Looks up the columns of one `Unpacker`, and keeps up to `max_bytes` of packs."""

    def __init__(
        self, layout: Layout, store: PackStore, unpacker: Unpacker, max_bytes: int
    ) -> None:
        self._layout, self._store, self._unpacker = layout, store, unpacker
        self._room = max_bytes
        self._kept: OrderedDict[int, tuple[Pack, list[ColumnData]]] = OrderedDict()
        self._has_warned = False
        self._lock = ProcessLock()

    def find(self, keys: Sequence[RowKey]) -> list[Found]:
        ordinals = np.frombuffer(b"".join(key for (key,) in keys), ">i8").astype(np.int64)
        ordinals = ordinals[(ordinals >= 0) & (ordinals < self._layout.samples)]
        numbers, indices = self._layout.locate(ordinals)
        found: list[Found] = []
        with self._lock.current:
            for pack, columns in self._packs(np.unique(numbers).tolist()):
                keep = np.zeros(pack.samples, np.bool_)
                keep[indices[numbers == pack.number]] = True
                found.append(((), self._unpacker.page(pack, columns, keep)))
        return found

    def _packs(self, numbers: list[int]) -> Iterator[tuple[Pack, list[ColumnData]]]:
        missing = [self._layout.pack(number) for number in numbers if number not in self._kept]
        for number in numbers:
            if number in self._kept:
                self._kept.move_to_end(number)
                yield self._kept[number]
        for pack, page in zip(missing, self._fetched(missing), strict=True):
            columns = self._unpacker.columns(pack, page)
            # Copies, since a page's buffer would count against the queue for as long as it is kept.
            self._keep(pack, [(width, bytes(data)) for width, data in columns])
            yield pack, columns

    def _fetched(self, packs: list[Pack]) -> Iterator[Page | None]:
        if not (packs and self._unpacker.stored):
            yield from [None] * len(packs)
            return
        requests = (PackRequest(pack.number, Origin((pack.number, 0))) for pack in packs)
        with closing(
            self._store.fetch(requests, ScanOptions(self._unpacker.stored, Meter()))
        ) as pages:
            yield from pages

    def _keep(self, pack: Pack, columns: list[ColumnData]) -> None:
        self._kept[pack.number] = pack, columns
        self._room -= _size(columns)
        while self._room < 0:
            _, (_, oldest) = self._kept.popitem(last=False)
            self._room += _size(oldest)
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    "This packed table does not fit queue_bytes, so most look-ups fetch a whole "
                    "pack for one sample. Give the CassandraDataset cache=, or scan the table "
                    "with fastcass.torch.DataLoader(table, shuffle=True).",
                    stacklevel=1,
                )


def _size(columns: list[ColumnData]) -> int:
    return sum(len(data) for _, data in columns)
