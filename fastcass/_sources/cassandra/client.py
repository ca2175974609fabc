"""One table of a cluster, to which requests can be sent. All of it runs on the engine's thread.

Each request goes to a replica, within the `PageLimit`, and is tried again where that can help.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

from fastcass._cql.frames import MAX_FRAME_BYTES
from fastcass._cql.messages import ErrorCode, ServerError
from fastcass._cql.page import Page, Row
from fastcass._cql.statements import quote, select, token_range
from fastcass._cql.wire import MalformedReplyError, malformed
from fastcass._plan.ring import Arc, TokenRange
from fastcass._sources.cassandra import catalog, refusals, retry
from fastcass._sources.cassandra.catalog import Host, Topology
from fastcass._sources.cassandra.contact import Contact
from fastcass._sources.cassandra.node import Answer, Node, Statement
from fastcass._sources.cassandra.pacing import Pace, PageBounds
from fastcass._sources.cassandra.page_limit import PageLimit
from fastcass._sources.cassandra.retry import FAILURES, Failure, Remedy
from fastcass._sources.cassandra.roster import Roster
from fastcass._spec.schema import Schema
from fastcass._util.metrics import Traffic
from fastcass.errors import ClusterError, ConfigError, SchemaError

_log = logging.getLogger("fastcass")

MAX_SEARCH_ROWS = 4096
_SIZE_SAMPLE_ROWS = 16
_MAX_IDLE_PAGES = 10_000  # Empty pages in a row that do not even move the paging state.


class Query(NamedTuple):
    """One paged query. `values` are all of its bound values, the tokens among them."""

    statement: Statement
    values: tuple[bytes, ...]
    tokens: TokenRange
    replicas: frozenset[Host]
    consistency: str | None = None  # Left out, it is that of the settings.


class Client:
    def __init__(self, contact: Contact, schema: Schema, topology: Topology) -> None:
        self.table = contact.table
        self.schema = schema
        self.settings = contact.nodes.settings
        self.buffers = contact.nodes.buffers
        self._contact = contact
        self._roster = Roster(contact, topology)
        self._statements: dict[str, Statement] = {}  # By their text.
        self._bounds = PageBounds.of(self.settings)
        self._limit = PageLimit(schema)
        self._sampling = asyncio.Lock()
        self._sampled_from: set[int] = set()  # Rows that are read twice are no further evidence.

    @classmethod
    async def open(cls, contact: Contact) -> Self:
        """Read the table's schema and the ring."""
        table, local_dc = contact.table, contact.nodes.settings.local_dc
        schema = await contact.ask(lambda node: catalog.read_schema(node, table))
        ring = await contact.ask(lambda node: catalog.read_topology(node, table.keyspace, local_dc))
        return cls(contact, schema, ring)

    @property
    def topology(self) -> Topology:
        return self._roster.topology

    def stop_sampling(self) -> None:
        """Read no column that a query has not selected, not even to learn its size."""
        self._limit.stop_sampling()

    def queries(
        self, statement: Statement, params: tuple[bytes, ...], ranges: Iterable[TokenRange]
    ) -> Iterator[Query]:
        """Yield the queries that cover `ranges` in order. The statement's first markers are tokens.

        They are made as they are needed: a large ring has very many, and a probe takes the first.
        """
        encode = self.topology.partitioner.encode
        return (
            Query(statement, (encode(piece.start), encode(piece.end), *params), piece, replicas)
            for tokens in ranges
            for piece, replicas in self.topology.route(tokens)
        )

    async def prepare(self, text: str) -> Statement:
        """Prepare `text` once. If the server rejects it, `ConfigError` has the server's words."""

        async def prepare_on(node: Node) -> Statement:
            try:
                return await node.prepare(text)
            except ServerError as error:
                if error.code in (ErrorCode.SYNTAX_ERROR, ErrorCode.INVALID):
                    raise ConfigError(error.message) from None
                raise

        if text not in self._statements:
            retries = self._contact.retries(f"prepare a query on {self.table}")
            self._statements[text] = await retries.run(partial(self._roster.choose, ()), prepare_on)
        return self._statements[text]

    async def prepare_scan(self, selectors: Iterable[str], *, distinct: bool = False) -> Statement:
        """Prepare a statement for `queries` that has no filter. `selectors` are CQL already."""
        tokens = token_range(self.schema.partition_key)
        return await self.prepare(select(self.table, selectors, [tokens], distinct=distinct))

    async def evaluate(self, terms: Iterable[str], params: tuple[bytes, ...]) -> Row:
        """Return the values of some CQL terms, as the server works them out."""
        text = f"SELECT {', '.join(terms)} FROM system.local WHERE key = 'local'"
        statement = await self.prepare(text)
        page = await self._contact.ask(lambda node: node.read_system_page(statement, params, None))
        for row in page.cells():
            return row
        raise malformed("system.local is empty")

    async def table_is_unchanged(self) -> bool:
        """Return whether the table still has the id and the comment that `schema` has."""
        # These nodes have served the probe, so asking them opens no further connections.
        roster = self._roster
        replicas = self.topology.replicas_of(self.topology.partitioner.ring.start)

        def read(node: Node, is_second: bool) -> Awaitable[tuple[str, str]]:
            return catalog.read_id_and_comment(node, self.table)

        found = await self._contact.retries(f"look up {self.table}").run(
            partial(roster.choose, replicas),
            lambda node: roster.hedged(read, node, replicas, Traffic()),
        )
        return found == (self.schema.id, self.schema.comment)

    async def fetch(
        self,
        query: Query,
        max_rows: int,
        paging_state: bytes | None,
        traffic: Traffic,
        pace: Pace | None = None,
    ) -> Page:
        """Return the page at `paging_state`. An empty one is the last, or has a new paging state.

        It has up to `max_rows` rows, and fewer where the settings or the `PageLimit` ask for that.
        With `pace`, it also waits for the rate caps. Without, it is part of a small sample. Every
        attempt asks from the same paging state, so no row is missed or repeated.
        """
        page_rows = self._allowed_rows(query, max_rows, pace)
        paid = await pace.admit(page_rows, traffic) if pace else 0
        place = f"tokens {query.tokens} of {self.table}"
        retries = self._contact.retries(f"read {place}")
        idle_pages = 0
        while True:
            node = await self._roster.choose(query.replicas, retries.failed_node)
            send = partial(self._send, query, page_rows, paging_state, pace)
            sent_at = time.monotonic()
            try:
                answer = await self._roster.hedged(send, node, query.replicas, traffic)
            except MalformedReplyError as error:
                raise ClusterError(f"Could not read {place} on {node.endpoint}. {error}") from None
            except FAILURES as failure:
                asked, page_rows = page_rows, self._ease_off(failure, page_rows, pace, sent_at)
                await retries.wait(failure, node, asked)
                traffic.retries += 1
                continue
            self._observe(query, answer, traffic, pace)
            page = answer.page
            if page.paging_state is None or page.paging_state != paging_state:
                break
            idle_pages += 1
            if page.row_count or idle_pages == _MAX_IDLE_PAGES:
                raise malformed(f"the pages of {place} do not move on")
        if pace:
            pace.settle(paid, page)
        if page.row_count and self._limit.unsampled(query.statement):
            await self._sample_sizes(query.tokens)
        return page

    async def pages(
        self, queries: Iterable[Query], wanted_rows: Callable[[], int], pace: Pace | None = None
    ) -> AsyncIterator[Page]:
        """Yield the pages of one query after another, for as long as `wanted_rows` is above 0."""
        for query in queries:
            paging_state = None
            while (max_rows := wanted_rows()) > 0:
                page = await self.fetch(query, max_rows, paging_state, Traffic(), pace)
                yield page
                if (paging_state := page.paging_state) is None:
                    break
            else:
                return

    async def first_rows(self, queries: Iterable[Query], count: int) -> list[Row]:
        """Return the first `count` rows of `queries`, or all if there are fewer."""
        found: list[Row] = []
        async for page in self.pages(queries, lambda: count - len(found)):
            found.extend(islice(page.cells(), count - len(found)))
        return found

    async def find_row(self, queries: Iterable[Query], fits: Callable[[Row], bool]) -> Row | None:
        """Return the first row that `fits`. Pages double from one row, as that may be the first."""
        found, page_rows = None, 1
        async for page in self.pages(queries, lambda: 0 if found else page_rows):  # noqa: B023
            found = next(filter(fits, page.cells()), None)
            page_rows = min(page_rows + page.row_count, MAX_SEARCH_ROWS)
        return found

    def _allowed_rows(self, query: Query, max_rows: int, pace: Pace | None) -> int:
        bounds = self._bounds
        if pace:
            return min(
                max_rows, self._limit.rows(query.statement, bounds.max_bytes), pace.page.rows
            )
        limit = self._limit.rows(query.statement, bounds.target_bytes)
        return max(1, int(min(max_rows, limit, bounds.max_rows)))

    def _send(
        self,
        query: Query,
        page_rows: int,
        paging_state: bytes | None,
        pace: Pace | None,
        node: Node,
        is_second: bool,
    ) -> Awaitable[Answer]:
        if is_second:  # The first node may be silent because this very page is too much for it.
            page_rows = max(1, page_rows // retry.SHRINK_FACTOR)
        return node.execute(
            query.statement,
            query.values,
            page_rows,
            paging_state,
            consistency=query.consistency,
            max_bytes=pace.page.max_bytes(page_rows) if pace else MAX_FRAME_BYTES,
            before_preparing=self._refuse_another_table,
        )

    def _observe(self, query: Query, answer: Answer, traffic: Traffic, pace: Pace | None) -> None:
        page, node = answer.page, answer.node
        on_wire = node.round_trip + answer.seconds_arriving
        traffic.answered(node.endpoint, len(page.data), answer.seconds, on_wire)
        self._limit.observe(query.statement, page)
        if pace:
            pace.observe(page.row_count, len(page.data), answer.seconds, node.round_trip)

    def _ease_off(self, failure: Failure, page_rows: int, pace: Pace | None, sent_at: float) -> int:
        """Reduce the load if `failure` calls for that. Returns the rows to ask for next."""
        remedy = retry.remedy_for(failure)
        if pace and Remedy.FEWER_PAGES in remedy:
            pace.concurrency.back_off(sent_at)
        if Remedy.FEWER_ROWS in remedy:
            page_rows = retry.fewer_rows(page_rows, failure)
            self._limit.shrink_to(page_rows)
            if isinstance(failure, ServerError) and refusals.is_page_size_guardrail(failure):
                self._limit.obey_guardrail(page_rows)
        return page_rows

    async def _sample_sizes(self, tokens: TokenRange) -> None:
        """Read the columns of unknown size, from the start of a range that is known to hold rows.

        If `tokens` is a single partition, which the user has named, only that one is read.
        """
        limit = self._limit
        async with self._sampling:
            if not limit.unsampled() or tokens.start in self._sampled_from:
                return
            self._sampled_from.add(tokens.start)
            if tokens.end - tokens.start > 1:
                tokens = TokenRange(tokens.start, self.topology.partitioner.ring.end)
            try:
                statement = await self.prepare_scan(map(quote, limit.unsampled()))
                queries = self.queries(statement, (), Arc((tokens,)).growing_ranges())
                async for _ in self.pages(
                    queries, lambda: _SIZE_SAMPLE_ROWS * any(limit.unsampled())
                ):
                    pass  # The limit has observed the page.
            except (
                ConfigError,
                SchemaError,
                retry.UnreadableError,
                retry.RowTooLargeError,
            ) as error:
                # The user has not selected those columns, so their faults must stop nothing.
                _log.info("The size of the rows of %s is unknown. %s", self.table, error)
                limit.stop_sampling()

    async def _refuse_another_table(self, node: Node) -> None:
        """Raise if the table has been dropped, which makes a node forget its statements."""
        table_id, _ = await catalog.read_id_and_comment(node, self.table)
        if table_id != self.schema.id:
            raise SchemaError(
                f"{self.table} has changed: it was dropped while it was being read. If it has "
                "been made again, begin another epoch, or make the dataset again."
            )
