"""Deals rows out to packs, in bounded memory. It does no I/O.

Rows are gathered into a stripe, and sample i of a stripe goes to its pack i modulo their number. A
pack then spans the whole stripe, so even a few packs of sorted data hold many of its classes.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastcass._cql.page import Page
from fastcass._native.decoder import Rows, to_columns
from fastcass._pipeline.stages.base import RowFilter
from fastcass._sources.indexing import index_rows
from fastcass._sources.packed import cells
from fastcass._sources.packed.cells import ColumnData
from fastcass._sources.packed.manifest import Manifest, Stripe

STRIPE_BYTES = 32 << 20  # Of rows and their index, as a shuffle counts them.
# A pack is large enough for a request's cost not to matter, and small enough that a shuffle buffer
# holds about a hundred or more. Narrow samples take far more memory as rows than they do in a pack.
PACK_BYTES, UNPACKED_BYTES = 1 << 20, 2 << 20

_MAX_PACK_BYTES = 8 << 20  # Half of what a server takes in one write.
_OTHER_DEALS = 8
_ROW_OVERHEAD, _CELL_OVERHEAD = 16, 4


class SealedPack(NamedTuple):
    """A pack that is ready to be stored."""

    number: int
    samples: int
    cells: list[list[bytes | memoryview]]  # The parts of each column's cell.


class Packer:
    """Packs the columns of `manifest`, with which the rows begin, and completes that manifest."""

    def __init__(self, manifest: Manifest, row_filter: RowFilter) -> None:
        self._manifest = manifest
        self._filter = row_filter
        self._stripes: list[Stripe] = []
        self._sizes = [0] * len(manifest.columns)
        self._packs = 0

    @property
    def manifest(self) -> Manifest:
        """The manifest of the packs that have been made."""
        sized = zip(self._manifest.columns, self._sizes, strict=True)
        columns = tuple(column._replace(size=size) for column, size in sized)
        return self._manifest._replace(columns=columns, stripes=tuple(self._stripes))

    def stripes(self, pages: Iterable[Page]) -> Iterator[list[SealedPack]]:
        """Yield the packs of each stripe. They do not depend on where the pages end."""
        rows = Rows(len(self._filter.names))
        for page in pages:
            data, left = page.data, page.row_count
            while left:
                added, size = index_rows(rows, data, left, page.origin, STRIPE_BYTES)
                data, left = data[size:], left - added
                if rows.nbytes >= STRIPE_BYTES:
                    yield from self._finished(rows)
                    rows = Rows(rows.columns)
        yield from self._finished(rows)

    def _finished(self, rows: Rows) -> Iterator[list[SealedPack]]:
        before = len(rows)
        self._filter.apply(rows)
        if not len(rows):
            return
        in_memory = rows.nbytes * len(rows) / before
        stored = in_memory - len(rows) * (_ROW_OVERHEAD + _CELL_OVERHEAD * rows.columns)
        count = math.ceil(max(in_memory / UNPACKED_BYTES, stored / PACK_BYTES))
        packs = self._dealt(rows, min(count, len(rows)))
        self._stripes.append(Stripe(len(rows), len(packs)))
        counts = (len(range(turn, len(rows), len(packs))) for turn in range(len(packs)))
        yield list(map(self._sealed, packs, counts))

    def _dealt(self, rows: Rows, count: int) -> list[list[ColumnData]]:
        """Return `count` packs, or a few more if that parts large samples which met in one."""
        for tried in range(count, min(count + _OTHER_DEALS, len(rows)) + 1):
            packs = [to_columns(rows, turn, tried, len(self._sizes)) for turn in range(tried)]
            if max(sum(len(data) for _, data in pack) for pack in packs) <= _MAX_PACK_BYTES:
                break
        return packs

    def _sealed(self, columns: list[ColumnData], samples: int) -> SealedPack:
        number, self._packs = self._packs, self._packs + 1
        for place, (width, data) in enumerate(columns):
            self._sizes[place] += len(data) + (_CELL_OVERHEAD * samples if width >= 0 else 0)
        seed = cells.pack_seed(number, samples)
        sealed = [cells.sealed(column, seed, place) for place, column in enumerate(columns)]
        return SealedPack(number, samples, sealed)
