"""The packs of a packed table that lies in a snapshot."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import TYPE_CHECKING

from fastcass._cql.page import EMPTY_PAGE, Page
from fastcass._native.sstable import token_of
from fastcass._plan.ring import TokenRange
from fastcass._sources.base import Names, ScanOptions, Waiter
from fastcass._sources.packed.store import PackRequest
from fastcass._sources.snapshot.source import SnapshotSource

if TYPE_CHECKING:
    from typing_extensions import Buffer

_AHEAD = 8


class SnapshotStore:
    """The `PackStore` of a snapshot. It finds a pack by the token of its number."""

    def __init__(self, rows: SnapshotSource) -> None:
        self._rows = rows

    def fetch(
        self, requests: Iterator[PackRequest], options: ScanOptions
    ) -> Generator[Page, None, None]:
        workers, ahead = self._rows.workers, max(_AHEAD // options.scans, 1)
        running: deque[tuple[PackRequest, Future[Page]]] = deque()
        try:
            while True:
                for each in islice(requests, ahead - len(running)):
                    running.append(
                        (each, workers.submit(self.fetch_surely, each.number, options.names))
                    )
                if not running:
                    return
                request, future = running.popleft()
                (page,) = workers.results([future])
                yield page._replace(origin=request.origin, ends_slice=request.ends_slice)
        finally:
            for _, future in running:
                future.cancel()

    def fetch_surely(self, number: int | None, names: Names) -> Page:
        if number is None:
            return EMPTY_PAGE
        token = token_of(number.to_bytes(8, signed=True))
        return next(self._rows.pages_here(names, [TokenRange(token - 1, token)]), EMPTY_PAGE)

    def allocate(self, size: int) -> "Buffer":
        return self._rows.pool.take(size)

    def start_check(self) -> Waiter[bool]:
        return lambda timeout: True
