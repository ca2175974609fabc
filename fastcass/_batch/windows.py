"""Cuts pages into batches by row counts, so that no batch depends on where a page ended."""

import sys
from collections.abc import Iterable, Iterator

from fastcass._batch._native import Rows
from fastcass._batch.layout import Span
from fastcass._cql.messages import ResultRows
from fastcass._cql.wire import malformed


def index_page(page: ResultRows, origin: object) -> Rows:
    rows = Rows(page.column_count)
    if rows.extend(page.data, page.row_count, sys.maxsize, origin) is None:
        raise malformed("a page ends inside a row")
    return rows


def cut_batches(windows: Iterable[Rows], size: int) -> Iterator[tuple[list[Span], int]]:
    """The spans of each batch and its number of rows, which is `size` for all but the last."""
    spans: list[Span] = []
    missing = size
    for rows in windows:
        start, count = 0, len(rows)
        while count - start >= missing:
            spans.append((rows, start, start + missing))
            start += missing
            yield spans, size
            spans, missing = [], size
        if start < count:
            spans.append((rows, start, count))
            missing -= count - start
    if spans:
        yield spans, size - missing
