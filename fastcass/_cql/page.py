"""The page: the one form in which rows travel, whether from a server, a cache or a test."""

from collections.abc import Iterator
from typing import NamedTuple

from fastcass._cql.wire import Reader

Row = list[bytes | None]  # The raw cells of one row. None is a null.


class Origin(NamedTuple):
    """Where in its slice a page was read. Error messages and bookmarks are made from it."""

    tokens: tuple[int, int] = (0, 0)  # The range `(start, end]` that its rows lie in.
    region: int = 0  # Which of the shard's regions that range belongs to.
    paging_state: bytes | None = None  # The paging state that requested this page.
    skipped_rows: int = 0  # The rows at the start of the slice that a bookmark has passed over.
    members: "Members | None" = None  # Only where its rows stand for samples of several rows.


class Page(NamedTuple):
    """Rows in the CQL wire format: cell after cell, each an int32 length and that many bytes.

    The lengths in `data` have not been checked yet.
    """

    data: memoryview
    row_count: int
    column_count: int
    paging_state: bytes | None = None  # Requests the query's next page. None on the last one.
    origin: Origin = Origin()
    ends_slice: bool = False
    # Two hints from a source that happens to know them. Neither changes the rows or their order.
    row_bytes: int = 0  # The size of every row, if they all have one. It saves walking the rows.
    is_followed: bool = False  # The slice's next page can be had without waiting.

    def cells(self) -> Iterator[Row]:
        """Yield each row's cells. This is the slow way, for samples and error messages."""
        reader = Reader(self.data)
        for _ in range(self.row_count):
            yield [reader.value() for _ in range(self.column_count)]


class Members(NamedTuple):
    """The rows that the samples of one page are made of. csrc/samples.pxi describes a sample."""

    page: Page
    first: int  # The number of the first of them.
    names: tuple[str, ...]  # Their columns.


EMPTY_PAGE = Page(memoryview(b""), 0, 1)
