"""Puts the rows of each partition in ascending clustering order, however they are stored."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile

import numpy as np

from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._native.decoder import Rows, change_flags
from fastcass._sources.base import ScanOptions, Slices, Wrapper
from fastcass._sources.indexing import leading_cells, page_of, rows_of
from fastcass._spec.schema import Schema

_HELD_BYTES = 16 << 20  # The rest of a wider partition waits in a temporary file.


@dataclass(frozen=True)
class Ascending(Wrapper):
    schema: Schema

    def pages(self, slices: Slices, options: ScanOptions) -> Generator[Page, None, None]:
        with closing(self.inner.pages(slices, options._replace(held_bytes=0))) as pages:
            yield from ascending(pages, self.schema, descending_flags(self.schema))


def descending_flags(schema: Schema) -> list[bool]:
    return [name in schema.descending for name in schema.clustering_key]


def ascending(
    pages: Iterable[Page], schema: Schema, is_descending: Sequence[bool]
) -> Iterator[Page]:
    """Reorder pages in which each clustering column descends or not.

    Reversing the rows that share a prefix of the key turns all later columns round. So (DESC, ASC)
    takes two passes: one within each partition, and one within each value of the first column.
    """
    is_turned = False
    for place, descends in enumerate(is_descending):
        if descends != is_turned:
            pages = _reversed_groups(pages, len(schema.partition_key) + place)
            is_turned = descends
    return iter(pages)


def _reversed_groups(pages: Iterable[Page], columns: int) -> Iterator[Page]:
    """Reverse each run of rows whose first `columns` cells are equal."""
    with closing(_Stack()) as unfinished:
        key = None
        for page in pages:
            if count := page.row_count:
                rows, origin = rows_of(page), Origin(page.origin.tokens, page.origin.region)
                starts = np.flatnonzero(np.frombuffer(change_flags(rows, columns), np.bool_))
                if leading_cells(rows, 0, columns) == key:
                    starts = starts[1:]
                key = leading_cells(rows, count - 1, columns)
                unfinished.push(rows, 0, starts[0] if len(starts) else count, origin)
                if len(starts):
                    yield from unfinished.pop_all()
                    # Row i of a group from a up to b goes to a + b - 1 - i.
                    mirrors = np.repeat(starts[:-1] + starts[1:] - 1, np.diff(starts))
                    yield page_of(rows, mirrors - np.arange(starts[0], starts[-1]), origin)
                    unfinished.push(rows, starts[-1], count, origin)
            if page.ends_slice:
                yield from unfinished.pop_all()
                yield EMPTY_PAGE._replace(origin=Origin(*page.origin[:2]), ends_slice=True)
                key = None


class _Stack:
    """The parts of a group whose end has not come yet, each of them reversed."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._parts: list[tuple[int, Page]] = []  # Where each begins, and its page without data.

    def push(self, rows: Rows, start: int, stop: int, origin: Origin) -> None:
        if start < stop:
            page = page_of(rows, np.arange(stop - 1, start - 1, -1), origin)
            self._parts.append((self._file.tell(), page._replace(data=EMPTY_PAGE.data)))
            self._file.write(page.data)

    def pop_all(self) -> Iterator[Page]:
        end = self._file.tell()
        while self._parts:
            start, page = self._parts.pop()
            self._file.seek(start)
            yield page._replace(data=memoryview(self._file.read(end - start)))
            end = start
        self._file.seek(0)

    def close(self) -> None:
        self._file.close()
