"""The rows of one token range of a snapshot, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fastcass._cql.page import Origin, Page
from fastcass._cql.wire import MalformedReplyError
from fastcass._native.pool import Pool
from fastcass._native.sstable import MAX_ROW_BYTES, FormatError, Merger, TableLayout
from fastcass._sources.snapshot.sstable import SSTable
from fastcass._sources.snapshot.storage import COPY_AGAIN
from fastcass.errors import DataError

PAGE_BYTES = 1 << 20

_BLOCKS_BYTES = 16 << 20  # The blocks of all files of one query, which it holds at once.
_LOCAL_BLOCK_BYTES, _REMOTE_BLOCK_BYTES = 1 << 20, 4 << 20


@dataclass
class Selection:
    """Some columns of a snapshot. Queries on any number of threads share it."""

    sstables: Sequence[SSTable]
    layout: TableLayout
    column_count: int
    pool: Pool
    growth: float = 1.0  # The bytes of pages for each byte of the files, as last seen.


class Query:
    """It does nothing before its first page, and belongs to one thread at a time."""

    def __init__(self, selection: Selection, origin: Origin) -> None:
        self.input_bytes = 0  # Those of its range in all files, uncompressed.
        self._selection, self._origin = selection, origin
        self._files: list[SSTable] = []
        self._merger: Merger | None = None

    @property
    def merger(self) -> Merger:
        if self._merger is None:
            self._merger = self._begin()
        return self._merger

    def pages(self, max_bytes: int) -> list[Page]:
        """Return the next pages, until they hold `max_bytes`. There may be none, before the end."""
        pages, merger = list[Page](), self.merger
        while max_bytes > 0 and not merger.is_done:
            page = self._next_page(min(max_bytes, PAGE_BYTES))
            if not page.row_count:
                break
            pages.append(page)
            max_bytes -= max(len(page.data), PAGE_BYTES)
        return pages

    def sample(self, size: int) -> Page:
        """Return the first rows. Which they are depends on the files and the columns alone."""
        return self._filled(size)

    def _begin(self) -> Merger:
        sstables, tokens = self._selection.sstables, self._origin.tokens
        extents = [(each, *ends) for each in sstables for ends in each.extents(*tokens)]
        self._files = [each for each, _, _ in extents]
        self.input_bytes = sum(stop - start for _, start, stop in extents)
        share = _BLOCKS_BYTES // max(len(extents), 1)
        files = [(each.layout, partial(_block, each, share), a, b) for each, a, b in extents]
        return Merger(self._selection.layout, files, *tokens)

    def _next_page(self, max_bytes: int) -> Page:
        """A page's memory is held as long as its rows, so it is made hardly larger than those."""
        selection, before = self._selection, self.merger.consumed
        size = min(int(1.1 * selection.growth * (self.input_bytes - before)) + 1024, max_bytes)
        page = self._filled(size)
        if page.row_count > 16:
            selection.growth = len(page.data) / max(self.merger.consumed - before, 1)
        return page

    def _filled(self, size: int) -> Page:
        """Return the rows that fit `size` bytes, or else the one that does not."""
        selection, merger = self._selection, self.merger
        while True:
            memory = memoryview(selection.pool.take(size))[:size]
            try:
                count, used, row_bytes, is_full = merger.fill(memory)
            except FormatError as error:
                problem, number, position = error.args
                raise self._files[number].file.damaged(
                    f"near byte {position:,}, {problem}"
                ) from None
            except (MalformedReplyError, ArithmeticError, ValueError) as error:
                if isinstance(error, DataError):
                    raise
                names = ", ".join(str(each.file) for each in self._files[:8])
                raise DataError(
                    f"A key in one of {names} is not of its type. {COPY_AGAIN}"
                ) from None
            if count or not is_full:
                break
            if size >= MAX_ROW_BYTES:
                raise DataError(
                    f"A row in {self._files[0].file} is over the limit of 512 MiB. Leave its "
                    "largest column out of columns=."
                )
            size = min(4 * size, MAX_ROW_BYTES)
        return Page(
            memory[:used], count, selection.column_count, origin=self._origin, row_bytes=row_bytes
        )


def _block(sstable: SSTable, share: int, position: int, needed: int, stop: int) -> memoryview:
    """A block begins with the row that the last one cut off, so it is long beside that row."""
    usual = _LOCAL_BLOCK_BYTES if sstable.file.storage.is_local else _REMOTE_BLOCK_BYTES
    size = max(min(usual, share), needed + min(3 * needed, usual))
    return sstable.data.read(position, min(position + size, stop))
