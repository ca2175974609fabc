"""What a loader asks of the server, learnt by watching one.

This is the only module of the benchmarks that knows private names of fastcass.
"""

from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import fastcass
from fastcass._engine.client import Client, Query
from fastcass._settings import Settings


@dataclass
class Slice:
    """One paged query, and how many rows it gave."""

    text: str
    values: tuple[bytes, ...]
    page_rows: list[int] = field(default_factory=list)  # As asked for, page by page.
    rows: int = 0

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
    def pages(self) -> int:
        return sum(len(piece.page_rows) for piece in self.slices)


def record(table: fastcass.Table, batch_size: int) -> Recording:
    """Watch a default loader's second epoch: by then it has probed and settled on a page size."""
    slices: dict[tuple[str, tuple[bytes, ...]], Slice] = {}
    in_flight = concurrency = 0
    fetch = Client.fetch

    async def watch(client: Client, query: Query, page_rows: int, *args: Any, **kwargs: Any) -> Any:
        nonlocal in_flight, concurrency
        key = query.statement.text, query.values
        piece = slices.setdefault(key, Slice(*key))
        piece.page_rows.append(page_rows)
        in_flight += 1
        concurrency = max(concurrency, in_flight)
        try:
            page = await fetch(client, query, page_rows, *args, **kwargs)
        finally:
            in_flight -= 1
        piece.rows += page.row_count
        return page

    with fastcass.Loader(table, batch_size) as loader:
        for _ in loader:
            pass
        with mock.patch.object(Client, "fetch", watch):
            batches = iter(loader)
            first_batch = next(batches, None)
            for _ in batches:
                pass
    return Recording(list(slices.values()), concurrency, first_batch)


def queue_bytes() -> int:
    """The limit of a loader that is given no keywords."""
    return Settings.resolve({}).queue_bytes
