"""The cluster as one thing: requests go to a replica, and are tried again where that can help."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from fastcass._cql.messages import ErrorCode, ResultRows, ServerError
from fastcass._cql.statements import TableName
from fastcass._cql.wire import MalformedReplyError
from fastcass._engine import retry
from fastcass._engine.catalog import Schema, Topology, read_schema, read_topology
from fastcass._engine.node import Node, Statement
from fastcass._engine.retry import FAILURES, Remedy
from fastcass._parse import Address
from fastcass._plan.ring import TokenRange
from fastcass._pool import Pool
from fastcass._settings import Settings, spellings
from fastcass.errors import ClusterError, ConfigError

T = TypeVar("T")
_log = logging.getLogger("fastcass")

_MOST_GROWN_ROWS = 256


class Query(NamedTuple):
    """One paged query. `values` are all of its bound values, the tokens among them."""

    statement: Statement
    values: tuple[bytes, ...]
    tokens: TokenRange
    replicas: frozenset[Address]


@dataclass
class Traffic:
    """Written on the loop, and read from anywhere."""

    pages: int = 0
    bytes: int = 0
    retries: int = 0


class Client:
    schema: Schema
    topology: Topology

    def __init__(self, table: TableName, settings: Settings) -> None:
        self.table = table
        self.settings = settings
        self._buffers = Pool(keep_bytes=settings.queue_bytes)
        self._nodes: dict[Address, Node] = {}

    async def start(self) -> None:
        """Learn the table and the ring from the first contact point that answers."""
        causes = []
        for address in self.settings.contact_points:
            node = self._node(address)
            try:
                self.schema = await read_schema(node, self.table)
                self.topology = await read_topology(
                    node, self.table.keyspace, self.settings.local_dc
                )
                return
            except (*FAILURES, MalformedReplyError) as failure:
                causes.append(f"{address} ({retry.describe(failure)})")
        raise ClusterError(
            f"No Cassandra node answered at {', '.join(causes)}. Set {spellings('hosts')} to a "
            "node that is up, or start a local one with `fastcass server start`."
        )

    def close(self) -> None:
        for node in self._nodes.values():
            node.close()

    def queries(
        self, statement: Statement, params: tuple[bytes, ...], ranges: Iterable[TokenRange]
    ) -> list[Query]:
        """The queries that cover `ranges` in order. The statement's first markers are tokens."""
        encode = self.topology.partitioner.encode
        return [
            Query(statement, (encode(piece.start), encode(piece.end), *params), piece, replicas)
            for tokens in ranges
            for piece, replicas in self.topology.route(tokens)
        ]

    async def prepare(self, text: str) -> Statement:
        """Raises `ConfigError`, with only the server's words, for text that the server rejects."""

        async def attempt(node: Node) -> Statement:
            try:
                return await node.prepare(text)
            except ServerError as error:
                if error.code in (ErrorCode.SYNTAX_ERROR, ErrorCode.INVALID):
                    raise ConfigError(error.message) from None
                raise

        return await self._persist(attempt, None, Traffic(), lambda: None)

    async def fetch(
        self, query: Query, page_rows: int, paging_state: bytes | None, traffic: Traffic
    ) -> ResultRows:
        """The page at `paging_state`. A retry asks from the same state, so no row is missed."""

        def shrink() -> None:
            nonlocal page_rows
            page_rows = max(1, page_rows // 4)

        def attempt(node: Node) -> Awaitable[ResultRows]:
            return node.execute(query.statement, query.values, page_rows, paging_state)

        page = await self._persist(attempt, query, traffic, shrink)
        traffic.pages += 1
        traffic.bytes += len(page.data)
        return page

    async def rows(
        self, queries: Iterable[Query], page_rows: int
    ) -> AsyncGenerator[list[bytes | None], None]:
        """Raw rows, in pages of `page_rows` or a few more: the slow way, for probes and errors."""
        for query in queries:
            paging_state = None
            while True:
                page = await self.fetch(query, page_rows, paging_state, Traffic())
                for row in page.cells():
                    yield row
                page_rows = max(page_rows, min(2 * page_rows, _MOST_GROWN_ROWS))
                if (paging_state := page.paging_state) is None:
                    break

    async def _persist(
        self,
        attempt: Callable[[Node], Awaitable[T]],
        query: Query | None,
        traffic: Traffic,
        shrink: Callable[[], None],
    ) -> T:
        budget = retry.Budget(self.settings.request_timeout)
        while True:
            node = self._choose(query.replicas if query else ())
            try:
                return await attempt(node)
            except FAILURES as failure:
                remedy, pause = retry.remedy_for(failure), budget.pause()
                task = f"read tokens {query.tokens} of" if query else "prepare a query on"
                task = f"{task} {self.table}"
                if remedy is Remedy.NONE or pause is None:
                    raise retry.give_up(task, node.address, failure, budget.failures) from None
                _log.info("Trying again to %s: %s: %s", task, node.address, retry.describe(failure))
            traffic.retries += 1
            if remedy is Remedy.SMALLER_PAGE:
                shrink()
            else:
                node.rest()
            await asyncio.sleep(pause)

    def _choose(self, replicas: Iterable[Address]) -> Node:
        """The least busy replica. Failing that, any node can coordinate the read."""
        now = time.monotonic()
        for addresses in (replicas, self.topology.nodes):
            nodes = [self._node(address) for address in addresses]
            if fit := [node for node in nodes if node.rests_until <= now]:
                return min(fit, key=lambda node: node.in_flight)
        return min(nodes, key=lambda node: node.rests_until)

    def _node(self, address: Address) -> Node:
        if address not in self._nodes:
            self._nodes[address] = Node(address, self.settings, self._buffers)
        return self._nodes[address]
