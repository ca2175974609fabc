"""A record of a loader's requests, as plain values, so that other clients can repeat them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass
class Slice:
    """One paged query, and how many rows it gave."""

    text: str
    values: tuple[bytes, ...]
    page_rows: list[int] = field(default_factory=list)  # As asked for, page by page.
    rows: int = 0

    @property
    def tokens(self) -> list[int]:
        return [int.from_bytes(value, signed=True) for value in self.values]

    def rows_to_ask(self, page: int) -> int:
        return self.page_rows[min(page, len(self.page_rows) - 1)]


@dataclass
class Recording:
    """One epoch's requests, with the slices in the order in which they began."""

    slices: list[Slice]
    concurrency: int  # The most pages that were in flight at once.
    first_batch: Any

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.slices)

    @property
    def texts(self) -> set[str]:
        return {piece.text for piece in self.slices}

    @property
    def pages(self) -> int:
        return sum(len(piece.page_rows) for piece in self.slices)

    def with_smaller_pages(self, divisor: int) -> Self:
        """Return the same slices, with each page size divided by `divisor`."""
        slices = [
            replace(piece, page_rows=[max(rows // divisor, 1) for rows in piece.page_rows])
            for piece in self.slices
        ]
        return replace(self, slices=slices)
