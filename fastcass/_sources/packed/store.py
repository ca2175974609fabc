"""The rows of a packed table on a cluster, each fetched by its key."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fastcass._cql.page import Origin, Page
from fastcass._cql.statements import quote, select
from fastcass._plan.ring import TokenRange
from fastcass._sources.base import Names, ScanOptions, Waiter
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.engine import Engine
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.pacing import Pace
from fastcass._sources.cassandra.scan import PageRequest, Scan
from fastcass._sources.packed import PACK
from fastcass._util.lifetime import Lifetime
from fastcass._util.metrics import Traffic

if TYPE_CHECKING:
    from typing_extensions import Buffer

_WEAK_LEVELS = ("ONE", "LOCAL_ONE")


class PackRequest(NamedTuple):
    number: int | None  # None asks for nothing.
    origin: Origin
    ends_slice: bool = False


class PackStore(Protocol):
    """Where the rows of a packed table are kept."""

    def fetch(
        self, requests: Iterator[PackRequest], options: ScanOptions
    ) -> Generator[Page, None, None]:
        """Yield one page for each request, with its `origin` and `ends_slice`.

        It has the columns `options.names` of that pack, or no row if there is no such pack.
        """

    def fetch_surely(self, number: int, names: Names) -> Page:
        """Fetch one pack, from enough replicas that one of them has been written to."""

    def allocate(self, size: int) -> "Buffer": ...

    def start_check(self) -> Waiter[bool]:
        """Begin to check that it is still the same table."""


class ClusterStore:
    def __init__(
        self, engine: Engine, client: Client, lifetime: Lifetime, pack_samples: float = 1
    ) -> None:
        self._engine, self._client, self._lifetime = engine, client, lifetime
        self._statements: dict[Names, Statement] = {}
        settings = client.settings
        if settings.max_rows_per_s:  # The user's cap counts samples.
            settings = replace(settings, max_rows_per_s=settings.max_rows_per_s / pack_samples)
        self._pace = Pace(settings, len(client.topology.hosts))
        client.stop_sampling()  # Each request is for one row, whatever its size.

    def fetch(
        self, requests: Iterator[PackRequest], options: ScanOptions
    ) -> Generator[Page, None, None]:
        query = partial(self._query, self._prepared(options.names))
        queries = (
            PageRequest(None if number is None else query(number), origin, ends_slice, max_rows=1)
            for number, origin, ends_slice in requests
        )
        scan = Scan(self._engine, self._client, self._pace, queries, options)
        unfinished: dict[tuple[int, int], Page] = {}  # Some servers end a query with an empty page.
        with closing(scan.pages(self._lifetime)) as pages:
            for page in pages:
                if page.paging_state is not None:
                    unfinished[page.origin.tokens] = page
                elif earlier := unfinished.pop(page.origin.tokens, None):
                    yield earlier._replace(ends_slice=page.ends_slice)
                else:
                    yield page

    def fetch_surely(self, number: int, names: Names) -> Page:
        query = self._query(self._prepared(names), number)
        if self._client.settings.consistency in _WEAK_LEVELS:
            query = query._replace(consistency="LOCAL_QUORUM")
        return self._engine.run(self._first_page(query))

    def allocate(self, size: int) -> "Buffer":
        return self._client.buffers.take(size)

    def start_check(self) -> Waiter[bool]:
        return partial(self._engine.wait, self._engine.submit(self._client.table_is_unchanged()))

    async def _first_page(self, query: Query) -> Page:
        page = await self._client.fetch(query, 1, None, Traffic())
        while page.paging_state and not page.row_count:
            page = await self._client.fetch(query, 1, page.paging_state, Traffic())
        return page

    def _prepared(self, names: Names) -> Statement:
        if names not in self._statements:
            # With the limit, the server knows that the page is the last.
            text = select(self._client.table, map(quote, names), [f"{PACK} = ?"]) + " LIMIT 1"
            self._statements[names] = self._engine.run(self._client.prepare(text))
        return self._statements[names]

    def _query(self, statement: Statement, number: int) -> Query:
        key, topology = number.to_bytes(8, signed=True), self._client.topology
        token = topology.partitioner.token_of(key)
        return Query(statement, (key,), TokenRange(token - 1, token), topology.replicas_of(token))
