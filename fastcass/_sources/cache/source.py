"""A source that wraps another: stored pieces are read, and the others are fetched and kept."""

import logging
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice, repeat, tee
from typing import NamedTuple

from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._native.decoder import reordered_rows
from fastcass._plan.epoch import Slice
from fastcass._plan.ring import TokenRange
from fastcass._sources.base import Check, Names, ScanOptions, Slices, Wrapper
from fastcass._sources.cache.cache import Cache
from fastcass._sources.cache.generation import Generation
from fastcass._sources.cache.writer import PieceWriter
from fastcass._sources.indexing import rows_of
from fastcass._sources.profile import TableProfile
from fastcass._util.lifetime import CLOSED, Lifetime
from fastcass.errors import ClusterError, StoppedError

_log = logging.getLogger("fastcass")

_PIECES_AHEAD = 8
_CHECK_SECONDS = 1  # A warm cache goes on serving while the cluster is away.


class _Piece(NamedTuple):
    """One file of the cache."""

    name: str
    rows: Slice  # What it holds: a part of one region.
    region: int  # Which of its shard's regions that is.
    ends_slice: bool  # Whether it is the last piece of the slice that was asked for.

    def stamped(self, page: Page, *, is_last: bool, is_stored: bool = False) -> Page:
        """Return `page` without a paging state, and so with no bookmark: a piece is read whole."""
        ranges = self.rows.own_regions()[0].arc.ranges or [TokenRange(0, 0)]
        origin = Origin((min(ranges).start, max(ranges).end), self.region)
        ends_slice = self.ends_slice and is_last
        data, row_count, column_count, *_ = page
        return Page(
            data, row_count, column_count, None, origin, ends_slice, page.row_bytes, is_stored
        )


@dataclass(frozen=True)
class CachedSource(Wrapper):
    """A `PageSource` that caches `inner`. It serves only the columns in its cache's key."""

    cache: Cache
    generation: Generation | None  # None if there was no room for one. The next epoch tries again.
    lifetime: Lifetime

    def pages(self, slices: Slices, options: ScanOptions) -> Generator[Page, None, None]:
        if self.generation is None:
            return self.inner.pages(slices, options)
        if options.meter.cache_age is None:
            options.meter.cache_age = self.generation.manifest.age
        # Pieces are written whole and one after another, whatever the loader would accept.
        stored = self.generation.columns
        in_order = options._replace(names=stored, in_order=True, first_page_rows=sys.maxsize)
        pages = self._pages(self.generation, slices, in_order)
        if stored == options.names:
            return pages
        return _reordered(pages, [stored.index(name) for name in options.names])

    def pages_of_pieces(
        self, slices: Slices, options: ScanOptions
    ) -> Generator[tuple[str, Page], None, None]:
        """As `pages`, but each comes with the name of its piece, and a piece counts as a slice.

        The slices must have one region, as those of hash sharding do.
        """
        names = (piece.name for piece in _pieces_of(slices()))
        name = next(names, "")
        with closing(self.pages(lambda: (p.rows for p in _pieces_of(slices())), options)) as pages:
            for page in pages:
                yield name, page
                name = next(names, "") if page.ends_slice else name

    def holds(self, slices: Slices) -> bool:
        """Return whether all rows of `slices` are stored."""
        stored = self.generation.names() if self.generation else frozenset()
        return all(piece.name in stored for piece in _pieces_of(slices()))

    def start_check(self, names: Names, profile: TableProfile, *, probe: bool) -> Check | None:
        """Check only that it is the same table. The cached rows keep their stored profile."""
        own, current = self.generation, self.cache.current()
        if not (own and current and own.manifest == current.manifest):
            return None
        check = self.inner.start_check(names, TableProfile(profile.density, {}), probe=False)

        def wait(timeout: float | None) -> TableProfile | None:
            try:
                return profile if check and check(_CHECK_SECONDS) else None
            except (TimeoutError, ClusterError):
                _log.info("The table could not be checked, so %s is used as it is", own.directory)
                return profile

        return wait

    def _pages(
        self, generation: Generation, slices: Slices, options: ScanOptions
    ) -> Generator[Page, None, None]:
        done, gone = 0, set[str]()
        with self._writer(generation) as writer:
            while True:  # Once, unless the cache is cleared meanwhile.
                stored = generation.names() - gone
                missing = _without(islice(_pieces_of(slices()), done, None), stored)
                with closing(self.inner.pages(missing.__iter__, options)) as fetched:
                    pieces = islice(_pieces_of(slices()), done, None)
                    for piece in _prefetching(pieces, generation, stored):
                        if piece.name not in stored:
                            yield from _kept(piece, fetched, writer, options)
                        else:
                            try:
                                yield from self._stored(piece, generation, writer, options)
                            except FileNotFoundError:
                                gone.add(piece.name)
                                break
                        done += 1
                    else:
                        return

    def _stored(
        self, piece: _Piece, generation: Generation, writer: PieceWriter, options: ScanOptions
    ) -> Iterator[Page]:
        if not self.lifetime.alive or (options.epoch and not options.epoch.alive):
            raise StoppedError(CLOSED)
        with options.meter.waits.timing("disk"):
            pages = generation.load(piece.name, len(options.names))
        if pages is None:  # It is damaged.
            with closing(self.inner.pages([piece.rows].__iter__, options)) as again:
                yield from _kept(piece, again, writer, options)
            return
        for number, page in enumerate(pages or [EMPTY_PAGE], start=1):
            options.meter.cached_rows += page.row_count
            yield piece.stamped(page, is_last=number >= len(pages), is_stored=True)

    @contextmanager
    def _writer(self, generation: Generation) -> Iterator[PieceWriter]:
        writer = PieceWriter(generation.directory, self.cache.max_bytes)
        try:
            with self.lifetime.interrupting(writer.close):
                yield writer
        finally:
            writer.close()
            if writer.failure and not isinstance(writer.failure, FileNotFoundError):  # Refreshed.
                self.cache.warn_of_no_room(writer.failure)


def _reordered(pages: Generator[Page, None, None], order: list[int]) -> Generator[Page, None, None]:
    """The loader that began the entry has chosen the order in which it stores its columns."""
    with closing(pages):
        for page in pages:
            data = reordered_rows(rows_of(page), order) if page.row_count else b""
            yield page._replace(data=memoryview(data))


def _pieces_of(slices: Iterable[Slice]) -> Iterator[_Piece]:
    """Yield the pieces of each slice. The form of their names is part of the stored format."""
    for whole in slices:
        parts = whole.finest_parts if whole.finest_parts % whole.parts == 0 else whole.parts
        each, shard = parts // whole.parts, whole.shard
        owner = f"{shard.rank}of{shard.world_size}.{shard.worker}of{shard.workers}"
        numbers = range(whole.number * each, (whole.number + 1) * each)
        for index, region in enumerate(whole.regions):
            for number in numbers:
                is_last = index + 1 == len(whole.regions) and number == numbers[-1]
                rows = Slice(shard, [region], number, parts, parts)
                yield _Piece(f"{owner}-{index}-{number}of{parts}.piece", rows, index, is_last)


def _without(pieces: Iterable[_Piece], stored: frozenset[str]) -> Iterator[Slice]:
    return (piece.rows for piece in pieces if piece.name not in stored)


def _prefetching(
    pieces: Iterator[_Piece], generation: Generation, stored: frozenset[str]
) -> Iterator[_Piece]:
    pieces, later = tee(pieces)
    upcoming = chain(islice(later, _PIECES_AHEAD, None), repeat(None))
    for piece, coming in zip(pieces, upcoming, strict=False):
        if coming and coming.name in stored:
            generation.prefetch(coming.name)
        yield piece


def _kept(
    piece: _Piece, fetched: Iterator[Page], writer: PieceWriter, options: ScanOptions
) -> Iterator[Page]:
    """Yield the next piece's pages from `fetched`, and have them written."""
    for page in fetched:
        with options.meter.waits.timing("disk"):
            writer.add(piece.name, page)
        yield piece.stamped(page, is_last=page.ends_slice)
        if page.ends_slice:
            return
