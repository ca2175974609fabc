"""A packed table as a source of pages, in which each sample is a row."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.page import EMPTY_PAGE, Origin, Page, Row
from fastcass._cql.types import CqlType
from fastcass._plan.epoch import Slice
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.sizing import Density
from fastcass._sources import base
from fastcass._sources.base import Names, ScanOptions
from fastcass._sources.packed.layout import Layout, Pack, SplitRule
from fastcass._sources.packed.lookups import KeptPacks
from fastcass._sources.packed.manifest import Manifest
from fastcass._sources.packed.packs import Unpacker
from fastcass._sources.packed.store import PackRequest, PackStore
from fastcass._sources.profile import TableProfile
from fastcass._util.metrics import Meter
from fastcass.errors import ConfigError, Error

_ORDINAL_BYTES = 4 + 8
_SAMPLED_PACKS = 8


class PackedSource:
    """The `TableSource` of a packed table. Its tokens are the positions of `layout`."""

    def __init__(
        self,
        info: base.TableInfo,
        manifest: Manifest,
        layout: Layout,
        store: PackStore,
        split: SplitRule | None,
        kept_bytes: int,
    ) -> None:
        self.info = info
        self.manifest = manifest
        self._layout = layout
        self._store = store
        self._split = split
        self._kept_bytes = kept_bytes
        self._kept: dict[Names, KeptPacks] = {}
        self._columns = {column.name: column for column in manifest.columns}

    def describe(self, names: Names) -> base.Description:
        if timed := next(filter(None, map(self.info.schema.timed_column, names)), None):
            raise ConfigError(
                f"{self.info.name} is packed, so its samples have no write times. List "
                f"WriteTime({timed!r}) in the table that the copy is written from."
            )
        types = {name: column.type for name, column in self._columns.items()}
        specs = tuple(ColumnSpec(name, types.get(name, CqlType("bigint"))) for name in names)
        return base.Description(specs, b"packed")  # Its types cannot change while it keeps its id.

    def probe(self, names: Names) -> Density:
        packs = max(self._layout.packs, 1)
        return Density.rounded(packs, Fraction(self._layout.samples, packs), self._row_bytes(names))

    def first_value(self, name: str, density: Density, *, skip_nulls: bool) -> bytes | None:
        with closing(self._rows((name,), 0, self._layout.samples, split=None)) as rows:
            return next((cell for (cell,) in rows if cell is not None or not skip_nulls), None)

    def sort_key(self, key: Sequence[bytes | None]) -> tuple[int]:
        (number,), (index,) = self._layout.locate(np.array([int.from_bytes(key[0] or b"")]))
        return (self._layout.pack(int(number)).position + int(index) + 1,)

    def first_rows(self, names: Names, arc: Arc, count: int) -> list[Row]:
        rows = (row for tokens in arc.ranges for row in self._rows(names, *tokens, self._split))
        return list(islice(rows, count))

    def estimate(
        self, names: Names, density: Density, deciding: Names, kept: Callable[[Page], int]
    ) -> base.Estimate:
        parts = list(islice(self._layout.parts(0, self._layout.samples), _SAMPLED_PACKS))
        pages = self._pages(self._of_parts(parts), ScanOptions(deciding, Meter()), self._split)
        share = Fraction(sum(map(kept, pages)), parts[-1][1] if parts else 1)
        rows = round(share * self._layout.samples)
        return base.Estimate(rows, round(rows * self._row_bytes(names)))

    def pages(self, slices: base.Slices, options: ScanOptions) -> Generator[Page, None, None]:
        return self._pages(self._requests(slices()), options, self._split)

    def start_lookup(self, names: Names, keys: Sequence[base.RowKey]) -> base.Lookup:
        if names not in self._kept:
            unpacker = self._unpacker(names)
            self._kept[names] = KeptPacks(self._layout, self._store, unpacker, self._kept_bytes)
        return base.Lookup(partial(self._kept[names].find, keys), cancel=bool)

    def start_head(self, names: Names, partition: base.RowKey, count: int) -> None:
        return None

    def find_key(self, tokens: TokenRange, name: str, cell: bytes | None) -> str | None:
        names = (*self.info.schema.primary_key, name)
        start = self._layout.start_of_pack_at(tokens.start)
        try:
            with closing(self._rows(names, start, tokens.end, self._split)) as rows:
                row = next((row for row in rows if row[-1] == cell), None)
        except Error:
            return None
        return base.describe_key(self.describe(names).specs, row[:-1]) if row else None

    def start_check(self, names: Names, profile: TableProfile, *, probe: bool) -> base.Check:
        is_unchanged = self._store.start_check()
        return lambda timeout: profile if is_unchanged(timeout) else None

    def _requests(self, slices: Iterable[Slice]) -> Iterator[PackRequest]:
        for piece in slices:
            parts = [
                part
                for whole, own in zip(piece.regions, piece.own_regions(), strict=True)
                for tokens in own.arc.ranges
                for part in self._layout.parts(*self._aligned(tokens, whole.arc))
            ]
            yield from self._of_parts(parts) if parts else [PackRequest(None, Origin(), True)]

    def _aligned(self, tokens: TokenRange, shard: Arc) -> tuple[int, int]:
        """Move a slice's ends back to the starts of their packs, or else two would fetch one pack.

        The shard's own ends stay where they are.
        """
        ((first, last),), start_of = shard.ranges, self._layout.start_of_pack_at
        start, end = (end if end == last else max(start_of(end), first) for end in tokens)
        return start, end

    def _of_parts(self, parts: Sequence[tuple[int, int]]) -> Iterator[PackRequest]:
        for part in parts:
            yield PackRequest(self._layout.pack_at(part[0]).number, Origin(part), part == parts[-1])

    def _rows(
        self, names: Names, start: int, stop: int, split: SplitRule | None
    ) -> Generator[Row, None, None]:
        """Yield the cells of the samples at these positions. It fetches one pack at a time."""
        for part in self._layout.parts(start, stop):
            (page,) = self._pages(self._of_parts([part]), ScanOptions(names, Meter()), split)
            yield from page.cells()

    def _pages(
        self, requests: Iterator[PackRequest], options: ScanOptions, split: SplitRule | None
    ) -> Generator[Page, None, None]:
        unpacker = self._unpacker(options.names)
        with ExitStack() as stack:
            if unpacker.stored:
                fetched = self._store.fetch(requests, options._replace(names=unpacker.stored))
                pages: Iterator[Page] = stack.enter_context(closing(fetched))
            else:  # The ordinals follow from the manifest.
                pages = (
                    EMPTY_PAGE._replace(origin=each.origin, ends_slice=each.ends_slice)
                    for each in requests
                )
            for page in pages:
                start, stop = page.origin.tokens
                origin, ends_slice = Origin((start, stop)), page.ends_slice
                if start < stop:
                    pack = self._layout.pack_at(start)
                    columns = unpacker.columns(pack, page if unpacker.stored else None)
                    page = unpacker.page(pack, columns, _kept(pack, start, stop, split))
                    del columns
                yield page._replace(paging_state=None, origin=origin, ends_slice=ends_slice)

    def _unpacker(self, names: Names) -> Unpacker:
        return Unpacker(self.info.name, self.manifest, self._store, names)

    def _row_bytes(self, names: Names) -> Fraction:
        samples, columns = max(self._layout.samples, 1), self._columns
        sizes = (columns[n].size if n in columns else _ORDINAL_BYTES * samples for n in names)
        return Fraction(sum(sizes), samples)


def _kept(pack: Pack, start: int, stop: int, split: SplitRule | None) -> NDArray[np.bool_] | None:
    """Return which samples of `pack` have these positions and are in the split. None is all."""
    if split is None and stop - start == pack.samples:
        return None
    keep = split.holds(pack.ordinals()) if split else np.ones(pack.samples, np.bool_)
    keep[: start - pack.position] = keep[stop - pack.position :] = False
    return keep
