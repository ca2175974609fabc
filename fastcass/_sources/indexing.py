"""Finds the rows of a page, and makes pages of rows."""

import sys

import numpy as np
from numpy.typing import NDArray

from fastcass._cql.page import Origin, Page
from fastcass._cql.wire import CELL_LIMIT, malformed
from fastcass._native.decoder import Rows, joined_rows
from fastcass.errors import DataError


def index_rows(
    rows: Rows,
    data: memoryview,
    count: int,
    origin: Origin,
    max_bytes: int = sys.maxsize,
    row_bytes: int = 0,
) -> tuple[int, int]:
    """Add up to `count` rows to `rows`. Returns how many, and their size in bytes."""
    try:
        taken = rows.extend(data, count, max_bytes, origin, row_bytes)
    except OverflowError:
        raise DataError(
            f"A row holds a cell over {CELL_LIMIT}. Leave its column out of columns=."
        ) from None
    if taken is None:
        raise malformed("a page ends inside a row")
    return taken


def add_page(rows: Rows, page: Page) -> None:
    if page.row_count:
        index_rows(rows, page.data, page.row_count, page.origin, sys.maxsize, page.row_bytes)


def rows_of(page: Page) -> Rows:
    rows = Rows(page.column_count)
    add_page(rows, page)
    return rows


def page_of(rows: Rows, order: NDArray[np.int64], origin: Origin) -> Page:
    """Return a page with a copy of the rows that have these numbers."""
    return Page(memoryview(joined_rows(rows, order)), len(order), rows.columns, origin=origin)


def leading_cells(rows: Rows, row: int, count: int) -> tuple[bytes | None, ...]:
    return tuple(rows.values(row, row + 1, column, False)[0] for column in range(count))
