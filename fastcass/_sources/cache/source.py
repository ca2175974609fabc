"""An epoch's pages through a cache: stored pieces are read, and the others are fetched and kept."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, repeat, tee
from typing import NamedTuple

from fastcass._cql.messages import ResultRows
from fastcass._pipeline.stats import Meter
from fastcass._pipeline.windows import SlicePage
from fastcass._plan.ring import TokenRange
from fastcass._plan.runs import Run
from fastcass._plan.shards import Cell
from fastcass._sources.cache.filler import Filler
from fastcass._sources.cache.piece import StoredPage
from fastcass._sources.cache.store import Filling
from fastcass._sources.cassandra.client import Query
from fastcass._sources.cassandra.scan import Page, Read
from fastcass._sources.cassandra.source import CLOSED, Source
from fastcass.errors import StoppedError

Fetch = Callable[[Iterator[Read[bool]]], Generator[Page[bool], None, None]]

_PIECES_AHEAD = 8
_NO_PAGE = StoredPage(memoryview(b""), 0)


class Part(NamedTuple):
    """What one piece holds: part `index` of `count` of a shard's cell."""

    name: str
    cell: Cell
    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]
    ends_slice: bool

    @property
    def own_cell(self) -> Cell:
        return self.cell._replace(arc=self.cell.arc.part(self.index, self.count))

    @property
    def tokens(self) -> TokenRange:
        """Only an error message asks for these."""
        ranges = self.own_cell.arc.ranges
        return TokenRange(min(start for start, _ in ranges), max(end for _, end in ranges))


def parts_of(run: Run, cells: Sequence[Cell], finest: int) -> Iterator[Part]:
    """Slices nest, so loaders with and without a shuffle share the pieces of the `finest` cut."""
    count = finest if finest % run.slices == 0 else run.slices
    each = count // run.slices
    shard = f"{run.shard.rank}of{run.shard.world_size}.{run.shard.worker}of{run.shard.workers}"
    for place in range(run.first, run.stop):
        first = run.slice_at(place) * each
        for number, cell in enumerate(cells):
            for index in range(first, first + each):
                is_last = number + 1 == len(cells) and index + 1 == first + each
                yield Part(f"{shard}-{number}-{index}of{count}.piece", cell, index, count, is_last)


class CachedPages:
    def __init__(self, source: Source, filling: Filling, meter: Meter, fetch: Fetch) -> None:
        self._source, self._filling, self._meter, self._fetch = source, filling, meter, fetch

    def pages(self, parts: Callable[[], Iterator[Part]]) -> Generator[SlicePage, None, None]:
        """`parts` gives the plan anew for each call, since the engine's thread walks it too."""
        done, gone = 0, set[str]()
        with self._filling.filler() as filler, self._source.at_close(filler.close):
            while True:
                stored = self._filling.names() - gone
                missing = _without(islice(parts(), done, None), stored)
                with closing(self._fetch(self._reads(missing))) as fetched:
                    for part in self._announced(islice(parts(), done, None), stored):
                        try:
                            pages = self._load(part) if part.name in stored else None
                        except FileNotFoundError:  # The cache was cleared, so plan again.
                            gone.add(part.name)
                            break
                        if pages is not None:
                            yield from self._stored(part, pages)
                        elif part.name not in stored:
                            yield from self._kept(part, fetched, filler)
                        else:
                            with closing(self._fetch(self._reads([part]))) as again:
                                yield from self._kept(part, again, filler)
                        done += 1
                    else:
                        return

    def _announced(self, parts: Iterator[Part], stored: frozenset[str]) -> Iterator[Part]:
        parts, later = tee(parts)
        upcoming = chain(islice(later, _PIECES_AHEAD, None), repeat(None))
        for part, coming in zip(parts, upcoming, strict=False):
            if coming and coming.name in stored:
                self._filling.expect(coming.name)
            yield part

    def _load(self, part: Part) -> list[StoredPage] | None:
        if not self._source.alive:
            raise StoppedError(CLOSED)
        with self._meter.waits.timing("disk"):
            return self._filling.load(part.name)

    def _stored(self, part: Part, pages: list[StoredPage]) -> Iterator[SlicePage]:
        for number, (data, rows) in enumerate(pages or [_NO_PAGE], start=1):
            self._meter.cached_rows += rows
            yield self._slice_page(part, data, rows, number >= len(pages))

    def _kept(self, part: Part, pages: Iterator[Page[bool]], filler: Filler) -> Iterator[SlicePage]:
        is_last = False
        while not is_last:
            read, page = next(pages)
            is_last = read.tag and page.paging_state is None
            with self._meter.waits.timing("disk"):
                filler.add(part.name, StoredPage(page.data, page.row_count), is_last)
            yield self._slice_page(part, page.data, page.row_count, is_last)

    def _slice_page(self, part: Part, data: memoryview, rows: int, is_last: bool) -> SlicePage:
        """It has no paging state, and so leaves no bookmark: a piece is always read whole."""
        page = ResultRows(data, rows, self._source.column_count, None)
        return SlicePage(page, part, part.ends_slice and is_last)

    def _reads(self, parts: Iterable[Part]) -> Iterator[Read[bool]]:
        """Each is tagged with whether it is the last of its part."""
        for part in parts:
            queries: list[Query | None] = [*self._source.selection.queries(part.own_cell)] or [None]
            for number, query in enumerate(queries, start=1):
                yield Read(query, number == len(queries))


def _without(parts: Iterator[Part], names: frozenset[str]) -> Iterator[Part]:
    return (part for part in parts if part.name not in names)
