"""The cluster as one thing: requests go to a replica, and are tried again where that can help."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from fastcass._cql.frames import MAX_FRAME_BYTES
from fastcass._cql.messages import ErrorCode, ResultRows, ServerError
from fastcass._cql.statements import TableName, quote, select, token_range
from fastcass._cql.wire import MalformedReplyError, malformed
from fastcass._plan.ring import Arc, TokenRange
from fastcass._sources.cassandra import retry
from fastcass._sources.cassandra.access import Access
from fastcass._sources.cassandra.catalog import Host, Schema, Topology, read_identity, read_schema
from fastcass._sources.cassandra.node import Node, Statement
from fastcass._sources.cassandra.pacing import Pace, PageBounds
from fastcass._sources.cassandra.page_limit import PageLimit
from fastcass._sources.cassandra.refusals import is_page_size_guardrail
from fastcass._sources.cassandra.retry import (
    FAILURES,
    Failure,
    Remedy,
    RowTooLargeError,
    UnreadableError,
)
from fastcass._sources.cassandra.roster import Roster
from fastcass._spec.settings import Settings
from fastcass._util.metrics import Traffic
from fastcass.errors import ClusterError, ConfigError, SchemaError

T = TypeVar("T")
Row = list[bytes | None]
_log = logging.getLogger("fastcass")

_MAX_SEARCH_ROWS = 4096
_SIZE_SAMPLE_ROWS = 16
_MOST_IDLE_PAGES = 10_000  # Empty ones in a row that do not even move the paging state.
_LEAST_PATIENCE_SECONDS = 0.25


class Query(NamedTuple):
    """One paged query. `values` are all of its bound values, the tokens among them."""

    statement: Statement
    values: tuple[bytes, ...]
    tokens: TokenRange
    replicas: frozenset[Host]


class Client:
    schema: Schema
    permission = "SELECT"  # What a role needs for its requests.

    def __init__(self, table: TableName, settings: Settings) -> None:
        self.table = table
        self.settings = settings
        self._roster = Roster(table.keyspace, Access.of(settings), settings)
        self._bounds = PageBounds.of(settings)
        self._sampling = asyncio.Lock()
        self._sampled_from: set[int] = set()  # Rows that are read twice are no further evidence.
        self._scan_statements: dict[str, Statement] = {}

    @property
    def topology(self) -> Topology:
        return self._roster.topology

    async def start(self) -> None:
        """Learn the table and the ring. A contact point must answer at the first attempt."""
        self._contact = await self._roster.greet()
        await self.learn()

    async def learn(self) -> None:
        self.schema = await self._look_up(lambda node: read_schema(node, self.table))
        self._limit = PageLimit(self.schema)
        await self._look_up(self._roster.learn)

    def close(self) -> None:
        self._roster.close()

    def queries(
        self, statement: Statement, params: tuple[bytes, ...], ranges: Iterable[TokenRange]
    ) -> Iterator[Query]:
        """The queries that cover `ranges` in order. The statement's first markers are tokens.

        They are made as they are needed: a large ring has very many, and a probe takes the first.
        """
        encode = self.topology.partitioner.encode
        return (
            Query(statement, (encode(piece.start), encode(piece.end), *params), piece, replicas)
            for tokens in ranges
            for piece, replicas in self.topology.route(tokens)
        )

    async def prepare(self, text: str) -> Statement:
        """Raises `ConfigError`, with only the server's words, for text that the server rejects."""
        budget = retry.Budget(self.settings.request_timeout)
        while True:
            node = await self._roster.choose(())
            try:
                return await node.prepare(text)
            except FAILURES as failure:
                rejections = ErrorCode.SYNTAX_ERROR, ErrorCode.INVALID
                if isinstance(failure, ServerError) and failure.code in rejections:
                    raise ConfigError(failure.message) from None
                await self._recover(failure, budget, f"prepare a query on {self.table}", node)

    async def prepare_scan(self, selectors: Iterable[str], *, distinct: bool = False) -> Statement:
        """A statement for `queries` that has no filter. `selectors` are CQL already."""
        tokens = token_range(self.schema.partition_key)
        text = select(self.table, selectors, [tokens], distinct=distinct)
        if text not in self._scan_statements:  # An epoch that probes again needs the same ones.
            self._scan_statements[text] = await self.prepare(text)
        return self._scan_statements[text]

    async def evaluate(self, terms: Iterable[str], params: tuple[bytes, ...]) -> Row:
        """The values of some CQL terms, as the server works them out."""
        text = f"SELECT {', '.join(terms)} FROM system.local WHERE key = 'local'"
        statement = await self.prepare(text)
        page = await self._look_up(lambda node: node.read_system_page(statement, params, None))
        for row in page.cells():
            return row
        raise malformed("system.local is empty")

    async def table_is_unchanged(self) -> bool:
        """Whether the table still has the id and the comment that `schema` has."""
        budget, node = retry.Budget(self.settings.request_timeout), None
        # These nodes have served the probe, so asking them opens no further connections.
        replicas = self.topology.replicas[0]
        while True:
            node = await self._roster.choose(replicas, avoid=node)
            try:
                identity = await self._race(
                    lambda asked, _: read_identity(asked, self.table), node, replicas, Traffic()
                )
            except FAILURES as failure:
                await self._recover(failure, budget, f"look up {self.table}", node)
            else:
                return identity == self.schema.identity

    async def fetch(
        self,
        query: Query,
        max_rows: int,
        paging_state: bytes | None,
        traffic: Traffic,
        pace: Pace | None = None,
    ) -> ResultRows:
        """The page at `paging_state`, which is empty only if it is the last or has moved on.

        It has up to `max_rows` rows, and fewer where the settings or the `PageLimit` ask for that.
        With `pace`, it also waits for the rate caps. Without, it is part of a small sample.
        """
        if pace:
            page = await self._fetch_paced(query, max_rows, paging_state, traffic, pace)
        else:
            page = await self._fetch_sample(query, max_rows, paging_state, traffic)
        if page.row_count and self._limit.unsampled(query.statement):
            await self._sample_sizes(query.tokens)
        return page

    async def first_rows(self, queries: Iterable[Query], count: int) -> list[Row]:
        """The first `count` rows of `queries`, or all if there are fewer."""
        found: list[Row] = []
        for query in queries:
            paging_state = None
            while len(found) < count:
                page = await self.fetch(query, count - len(found), paging_state, Traffic())
                found += islice(page.cells(), count - len(found))
                if (paging_state := page.paging_state) is None:
                    break
            if len(found) == count:
                break
        return found

    async def rows(self, queries: Iterable[Query]) -> AsyncGenerator[Row, None]:
        """Every row, for a search. Pages double from one row, since a search may end at once."""
        page_rows = 1
        for query in queries:
            paging_state = None
            while True:
                page = await self.fetch(query, page_rows, paging_state, Traffic())
                for row in page.cells():
                    yield row
                page_rows = min(page_rows + page.row_count, _MAX_SEARCH_ROWS)
                if (paging_state := page.paging_state) is None:
                    break

    async def _fetch_paced(
        self, query: Query, max_rows: int, paging_state: bytes | None, traffic: Traffic, pace: Pace
    ) -> ResultRows:
        limit, cap = self._limit.rows(query.statement, self._bounds.max_bytes), pace.cap
        page_rows = min(max_rows, limit, pace.page.rows)
        if paid := cap.seconds_for(page_rows, page_rows * pace.page.row_bytes):
            started = time.monotonic()
            await cap.admit(paid)
            traffic.capped_seconds += time.monotonic() - started
        page = await self._fetch(query, page_rows, paging_state, traffic, pace)
        cap.settle(cap.seconds_for(page.row_count, len(page.data)) - paid)
        return page

    async def _fetch_sample(
        self, query: Query, max_rows: int, paging_state: bytes | None, traffic: Traffic
    ) -> ResultRows:
        limit = self._limit.rows(query.statement, self._bounds.target_bytes)
        page_rows = max(1, int(min(max_rows, limit, self._bounds.max_rows)))
        return await self._fetch(query, page_rows, paging_state, traffic, None)

    async def _sample_sizes(self, tokens: TokenRange) -> None:
        """Read the columns of unknown size, from the start of a range that is known to hold rows.

        After a single partition, which the user has named, it reads no others.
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
                for query in self.queries(statement, (), Arc((tokens,)).growing_ranges()):
                    paging_state = None
                    while limit.unsampled():
                        page = await self._fetch_sample(
                            query, _SIZE_SAMPLE_ROWS, paging_state, Traffic()
                        )
                        if (paging_state := page.paging_state) is None:
                            break
                    else:
                        return
            except (ConfigError, SchemaError, UnreadableError, RowTooLargeError) as error:
                # The user has not selected those columns, so their faults must stop nothing.
                _log.info("The size of the rows of %s is unknown. %s", self.table, error)
                limit.stop_sampling()

    async def _fetch(
        self,
        query: Query,
        page_rows: int,
        paging_state: bytes | None,
        traffic: Traffic,
        pace: Pace | None,
    ) -> ResultRows:
        for _ in range(_MOST_IDLE_PAGES):
            page = await self._fetch_retrying(query, page_rows, paging_state, traffic, pace)
            traffic.pages += 1
            traffic.bytes += len(page.data)
            if page.paging_state is None or page.paging_state != paging_state:
                return page
            if page.row_count:
                break
        raise malformed(f"the pages of {self._place(query)} do not move on")

    async def _fetch_retrying(
        self,
        query: Query,
        page_rows: int,
        paging_state: bytes | None,
        traffic: Traffic,
        pace: Pace | None,
    ) -> ResultRows:
        """Every attempt asks from the same paging state, so no row is missed or repeated."""

        async def attempt(node: Node, is_second: bool) -> ResultRows:
            # The first node may be silent because this very page is too much for it.
            rows = max(1, page_rows // retry.SHRINK_FACTOR) if is_second else page_rows
            started = time.monotonic()
            page = await node.execute(
                query.statement,
                query.values,
                rows,
                paging_state,
                max_bytes=pace.page.max_bytes(rows) if pace else MAX_FRAME_BYTES,
                before_preparing=self._refuse_another_table,
            )
            seconds = time.monotonic() - started
            traffic.answered(node.endpoint, seconds, node.round_trip + page.seconds_arriving)
            self._limit.observe(query.statement, page)
            if pace:
                pace.observe(page.row_count, len(page.data), seconds, node.round_trip)
            return page

        budget, node = retry.Budget(self.settings.request_timeout), None
        while True:
            node = await self._roster.choose(query.replicas, avoid=node)
            sent_at = time.monotonic()
            try:
                return await self._race(attempt, node, query.replicas, traffic)
            except MalformedReplyError as error:
                raise ClusterError(
                    f"Could not read {self._place(query)} on {node.endpoint}. {error}"
                ) from None
            except FAILURES as failure:
                remedy, asked = retry.remedy_for(failure), page_rows
                if Remedy.FEWER_ROWS in remedy:
                    page_rows = retry.fewer_rows(page_rows, failure)
                    self._limit.shrink_to(page_rows)
                    if isinstance(failure, ServerError) and is_page_size_guardrail(failure):
                        self._limit.obey_guardrail(page_rows)
                if pace and Remedy.FEWER_PAGES in remedy:
                    pace.concurrency.back_off(sent_at)
                await self._recover(failure, budget, f"read {self._place(query)}", node, asked)
                traffic.retries += 1

    async def _refuse_another_table(self, node: Node) -> None:
        """A node forgets a table's statements when it is dropped, and would take them again."""
        if (await read_identity(node, self.table)).id != self.schema.id:
            raise SchemaError(
                f"{self.table} has changed: it was dropped while it was being read. If it has "
                "been made again, begin another epoch, or make the dataset again."
            )

    async def _look_up(self, read: Callable[[Node], Awaitable[T]]) -> T:
        budget = retry.Budget(self.settings.request_timeout)
        while True:
            try:
                return await read(self._contact)
            except FAILURES as failure:
                await self._recover(failure, budget, f"look up {self.table}", self._contact)

    def _place(self, query: Query) -> str:
        return f"tokens {query.tokens} of {self.table}"

    async def _race(
        self,
        attempt: Callable[[Node, bool], Awaitable[T]],
        node: Node,
        replicas: frozenset[Host],
        traffic: Traffic,
    ) -> T:
        """If `node` takes far longer than another replica has of late, ask that one as well.

        `attempt` is given a node, and whether that is the second one.
        """
        if len(replicas) < 2:
            return await attempt(node, False)
        started = time.monotonic()
        tasks = [first := asyncio.ensure_future(attempt(node, False))]
        try:
            while not (await asyncio.wait(tasks, timeout=_LEAST_PATIENCE_SECONDS))[0]:
                rival = self._roster.fittest(replicas, avoid=node)
                if rival and time.monotonic() - started > 2 * rival.slowest:
                    traffic.retries += 1
                    tasks.append(second := asyncio.ensure_future(attempt(rival, True)))
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    if not first.done() and not second.exception():
                        _log.info("%s lags, so %s has read its page", node.endpoint, rival.endpoint)
                        node.rest(lagging=True)
                        return second.result()
                    break
            return await first
        finally:
            for task in tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Marks it as seen.

    async def _recover(
        self, failure: Failure, budget: retry.Budget, task: str, node: Node, page_rows: int = 1
    ) -> None:
        """Wait until the next attempt is due, or raise if there is to be none."""
        remedy = retry.remedy_for(failure)
        if (pause := budget.pause(remedy, page_rows)) is None:
            raise retry.give_up(
                task, node.endpoint, failure, budget.failures, self.permission
            ) from None
        _log.info("Trying again to %s: %s: %s", task, node.endpoint, retry.describe(failure))
        if Remedy.REST_NODE in remedy:
            node.rest()
            self._roster.refresh_soon()
        await asyncio.sleep(pause)
