"""Checks fetched packs, and turns them into pages of samples."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastcass._cql.page import Page
from fastcass._cql.statements import TableName
from fastcass._cql.wire import Reader
from fastcass._native.decoder import ColumnError, to_rows
from fastcass._sources.base import Names
from fastcass._sources.packed import cells
from fastcass._sources.packed.cells import ColumnData, DamagedError
from fastcass._sources.packed.layout import Pack
from fastcass._sources.packed.manifest import Manifest
from fastcass._sources.packed.store import PackStore
from fastcass.errors import DataError

REMEDY = "Restore the table from a backup, or drop it and write it again."


class Unpacker:
    """Unpacks the columns `names`, of which one may be the samples' ordinal."""

    def __init__(
        self, table: TableName, manifest: Manifest, store: PackStore, names: Names
    ) -> None:
        places = {column.name: place for place, column in enumerate(manifest.columns)}
        self.stored = tuple(name for name in names if name in places)  # Those that are fetched.
        self._table, self._store, self._names, self._places = table, store, names, places

    def columns(self, pack: Pack, page: Page | None) -> list[ColumnData]:
        """Return the checked columns of `pack`. `page` has its `stored` ones, if there are any."""
        if page and not page.row_count:  # This replica may have missed the write.
            page = self._store.fetch_surely(pack.number, self.stored)
            if not page.row_count:
                raise DataError(f"{self._describe(pack)} is missing. {REMEDY}")
        reader, seed = (
            Reader(page.data if page else b""),
            cells.pack_seed(pack.number, pack.samples),
        )
        columns: list[ColumnData] = []
        for name in self._names:
            if (place := self._places.get(name)) is None:
                columns.append((8, pack.ordinals().astype(">i8").view(np.uint8).data))
                continue
            try:
                columns.append(cells.opened(reader.view(), seed, place))
            except DamagedError as error:
                raise self._damaged(pack, name, str(error)) from None
        return columns

    def page(
        self, pack: Pack, columns: Sequence[ColumnData], keep: NDArray[np.bool_] | None
    ) -> Page:
        """Return the samples of `pack` for which `keep` is true, or all of them."""
        flags = None if keep is None else keep.view(np.uint8)
        try:
            count, data = to_rows(columns, pack.samples, flags, self._store.allocate)
        except ColumnError as error:
            finding = f"does not hold {pack.samples:,} values"
            raise self._damaged(pack, self._names[error.args[0]], finding) from None
        is_even = count and all(width != cells.VARYING for width, _ in columns)
        return Page(data, count, len(columns), row_bytes=len(data) // count if is_even else 0)

    def _damaged(self, pack: Pack, name: str, finding: str) -> DataError:
        return DataError(
            f"{self._describe(pack)} is damaged: its column {name!r} {finding}. {REMEDY}"
        )

    def _describe(self, pack: Pack) -> str:
        return f"Pack {pack.number} of the packed table {self._table}"
