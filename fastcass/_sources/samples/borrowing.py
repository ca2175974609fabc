"""`across=`: after each partition's rows come the first rows of the partitions that follow it.

Those lie anywhere on the ring, so they are asked for by key. They stand between two marker rows,
all of whose cells are null. A sequence may run into borrowed rows, but never begins at one, so it
belongs to the one shard that holds its first row.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastcass._cql import wire
from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._native.decoder import Rows, change_flags, joined_rows
from fastcass._plan.epoch import Slice
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.shards import WHOLE, Region
from fastcass._sources.base import Lookup, RowKey, ScanOptions, Slices, TableSource, Wrapper
from fastcass._sources.indexing import add_page, leading_cells, rows_of
from fastcass._sources.samples.ascending import ascending, descending_flags
from fastcass._spec.columns import match_name
from fastcass._spec.schema import Schema
from fastcass.errors import SchemaError

_COUNTABLE = ("tinyint", "smallint", "int", "bigint", "varint", "date")
_AHEAD, _AHEAD_BYTES = 32, 8 << 20  # The look-ups in flight, and the rows that wait behind them.


def checked_across(typed: str, schema: Schema, table: object) -> str:
    name = match_name(typed, schema.columns, table)
    suitable = [each for each in schema.partition_key if schema.types[each] in _COUNTABLE]
    if name in suitable:
        return name
    fault = "is not in its partition key"
    if name in schema.partition_key:
        fault = f"has the type {schema.types[name]}, in which no value is one more than another"
    remedy = f"Give across= one of: {', '.join(suitable)}" if suitable else "Leave across= out"
    raise SchemaError(
        f"across={typed!r} needs an integer or date column of the partition key, and the column "
        f"{name!r} of {table} {fault}. {remedy}."
    )


class _Asked(NamedTuple):
    partition: RowKey
    lookup: Lookup | None  # None if the source cannot give just the first rows.


@dataclass(frozen=True)
class Borrowing(Wrapper):
    """`inner` gives the rows of `table` in ascending order. Up to `count` rows are borrowed."""

    table: TableSource
    across: str
    count: int

    def pages(self, slices: Slices, options: ScanOptions) -> Generator[Page, None, None]:
        options = options._replace(held_bytes=0)
        waiting: deque[tuple[Page, _Asked | None, int]] = deque()
        size, columns = 0, len(self.table.info.schema.partition_key)
        try:
            with closing(self.inner.pages(slices, options)) as pages:
                for page, ended, row_bytes in _by_partition(pages, columns):
                    asked = self._ask_after(ended, self.count, options) if ended else None
                    waiting.append((page, asked, len(page.data) + self.count * row_bytes))
                    size += waiting[-1][2]
                    while len(waiting) > 2 * _AHEAD or size > _AHEAD_BYTES:
                        size -= waiting[0][2]
                        yield from self._completed(*waiting.popleft()[:2], options)
            while waiting:
                yield from self._completed(*waiting.popleft()[:2], options)
        finally:
            _cancel(asked for _, asked, _ in waiting)

    def _completed(self, page: Page, asked: _Asked | None, options: ScanOptions) -> Iterator[Page]:
        if page.row_count or page.ends_slice:
            yield page
        if asked and len(rows := self._borrowed(asked, options)):
            marker = wire.value(None) * rows.columns
            data = memoryview(b"".join([marker, joined_rows(rows), marker]))
            yield Page(data, len(rows) + 2, rows.columns, origin=page.origin)

    def _borrowed(self, first: _Asked, options: ScanOptions) -> Rows:
        """Take rows from one partition after another, until there are enough or one is missing."""
        rows, coming = Rows(len(options.names)), deque([first])
        try:
            while coming and len(rows) < self.count:
                last = coming.popleft()
                head = self._head(last, self.count - len(rows), options)
                if not len(head):
                    break
                rows.add(head)
                missing = self.count - len(rows)
                for _ in range(0 if coming else min(-(-missing // len(head)), _AHEAD)):
                    if not (following := self._ask_after(last.partition, missing, options)):
                        break
                    coming.append(last := following)
        finally:
            _cancel(coming)
        return rows

    def _ask_after(self, partition: RowKey, count: int, options: ScanOptions) -> _Asked | None:
        """Ask for the next partition, unless there can be none, or it is in another split."""
        schema = self.table.info.schema
        place = schema.partition_key.index(self.across)
        if (cell := _one_more(partition[place], schema.types[self.across])) is None:
            return None
        following = (*partition[:place], cell, *partition[place + 1 :])
        token = self._token(following)
        if not any(start < token <= end for start, end in self.table.info.arc.ranges):
            return None
        # One more row tells whether the first clustering column's value goes on after them.
        return _Asked(following, self.table.start_head(options.names, following, count + 1))

    def _head(self, asked: _Asked, count: int, options: ScanOptions) -> Rows:
        """Return the partition's first `count` rows, in ascending order."""
        schema, rows = self.table.info.schema, Rows(len(options.names))
        stored, first = descending_flags(schema), len(schema.partition_key)
        if asked.lookup:
            found = [page for _, page in asked.lookup.wait()]
            flags = [each != stored[0] for each in stored]
            for page in ascending([*found, EMPTY_PAGE._replace(ends_slice=True)], schema, flags):
                add_page(rows, page)
            is_cut = any(flags) and len(rows) > count
            edge = is_cut and [
                leading_cells(rows, n, first + 1) for n in (count - 1, len(rows) - 1)
            ]
            if not edge or edge[0] != edge[1]:
                rows.keep(np.arange(len(rows)) < count)
                return rows
        return self._scanned_head(asked.partition, count, options)

    def _scanned_head(self, partition: RowKey, count: int, options: ScanOptions) -> Rows:
        """The slow way, which reads all of a partition that is stored in descending order."""
        token, rows = self._token(partition), Rows(len(options.names))
        region = Region(0, len(self.table.info.bounds) + 1, Arc((TokenRange(token - 1, token),)))
        own = options._replace(first_page_rows=count)
        with closing(self.inner.pages([Slice(WHOLE, [region], 0, 1, 1)].__iter__, own)) as pages:
            for page in pages:
                found, is_wanted = rows_of(page), np.zeros(page.row_count, np.bool_)
                for start, stop in _partitions(found, len(partition)):  # They may share a token.
                    is_wanted[start:stop] = leading_cells(found, start, len(partition)) == partition
                found.keep(is_wanted & (np.cumsum(is_wanted) <= count - len(rows)))
                if len(found):
                    rows.add(found)
                if len(rows) == count:
                    break
        return rows

    def _token(self, partition: RowKey) -> int:
        nulls = [None] * len(self.table.info.schema.clustering_key)
        return int(self.table.sort_key([*partition, *nulls])[0])


def _by_partition(pages: Iterable[Page], columns: int) -> Iterator[tuple[Page, RowKey | None, int]]:
    """Cut pages where partitions end. After each comes an empty page, its key and a row's size."""
    end: tuple[Page, RowKey, int] | None = None
    for page in pages:
        rows, origin = rows_of(page), Origin(page.origin.tokens, page.origin.region)
        extents = np.frombuffer(rows.extents(), np.int64) if len(rows) else np.zeros(0, np.int64)
        for start, stop in _partitions(rows, columns):
            key = tuple(cell or b"" for cell in leading_cells(rows, start, columns))
            if end and end[1] != key:
                yield end
            data = page.data[extents[2 * start] : extents[2 * stop - 1]]
            yield Page(data, stop - start, page.column_count, origin=origin), None, 0
            end = EMPTY_PAGE._replace(origin=origin), key, len(data) // (stop - start)
        if page.ends_slice:
            yield from filter(None, [end])
            yield EMPTY_PAGE._replace(origin=origin, ends_slice=True), None, 0
            end = None


def _partitions(rows: Rows, columns: int) -> Iterable[tuple[int, int]]:
    if not len(rows):
        return ()
    starts = np.flatnonzero(np.frombuffer(change_flags(rows, columns), np.bool_))
    return pairwise([*starts.tolist(), len(rows)])


def _one_more(cell: bytes, kind: str) -> bytes | None:
    is_signed = kind != "date"
    number = int.from_bytes(cell, signed=is_signed) + 1
    size = max(number, ~number).bit_length() // 8 + 1 if kind == "varint" else len(cell)
    try:
        return number.to_bytes(size, signed=is_signed) if cell else None
    except OverflowError:
        return None


def _cancel(unused: Iterable[_Asked | None]) -> None:
    for asked in unused:
        if asked and asked.lookup:
            asked.lookup.cancel()
