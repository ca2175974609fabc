"""Asks replicas for the rows of some keys, with as few queries as suit the cluster.

Keys that differ only in their last column share a query, through `IN`. That reads several times as
many small rows as a query for each key.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from fastcass._cql import wire
from fastcass._cql.statements import quote, select
from fastcass._plan.ring import TokenRange
from fastcass._sources.base import Found, RowKey
from fastcass._sources.cassandra.catalog import Host
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.key_list import routing_key
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.pacing import Pace
from fastcass._sources.cassandra.refusals import lists_too_many_keys
from fastcass.errors import ClusterError

_MAX_KEYS, _REPLY_BYTES = 64, 1 << 20
_QUERIES_FOR_EACH_PAGE = 4  # A look-up is far less work than a scan's page.


class KeyFetcher:
    def __init__(self, client: Client, pace: Pace) -> None:
        self._client = client
        self._pace = pace
        self._max_keys = _MAX_KEYS
        self._turns = count()
        self._slots = asyncio.Semaphore(
            client.settings.concurrency or _QUERIES_FOR_EACH_PAGE * pace.concurrency.limit
        )

    async def fetch(self, names: Sequence[str], keys: Sequence[RowKey]) -> list[Found]:
        """Return the rows that exist, each once, in no particular order."""
        *fixed, last = map(quote, self._client.schema.primary_key)
        conditions = [*(f"{name} = ?" for name in fixed), f"{last} IN ?"]
        # With a limit that fits the page, the server reads all keys at once and does not page.
        selectors = map(self._client.schema.selector, names)
        text = select(self._client.table, selectors, conditions) + " LIMIT ?"
        statement = await self._client.prepare(text)
        groups = self._groups(keys)
        tasks = [asyncio.ensure_future(self._fetch(statement, *group)) for group in groups]
        try:
            return [page for pages in await asyncio.gather(*tasks) for page in pages]
        finally:
            for task in tasks:
                task.cancel()

    async def fetch_head(
        self, statement: Statement, partition: RowKey, params: tuple[bytes, ...], count: int
    ) -> list[Found]:
        """Return up to `count` rows of a statement that takes a key, `params` and a limit."""
        token, found = self._token(partition), list[Found]()
        values, replicas = (
            (*partition, *params, wire.int32(count)),
            self._client.topology.replicas_of(token),
        )
        query = Query(statement, values, TokenRange(token - 1, token), replicas)

        def missing() -> int:
            return count - sum(page.row_count for _, page in found)

        async with self._slots:
            async for page in self._client.pages([query], missing, self._pace):
                found.append((partition, page))
        return found

    def _groups(self, keys: Sequence[RowKey]) -> Iterator[tuple[list[RowKey], frozenset[Host]]]:
        """Keys that one query can ask for, and the nodes that hold all of them."""
        hosts = self._client.topology.hosts
        turn = next(self._turns)  # Each batch prefers other nodes.
        preference = {host: (place + turn) % len(hosts) for place, host in enumerate(hosts)}
        groups: dict[tuple[RowKey, int], list[RowKey]] = defaultdict(list)
        shared: dict[tuple[RowKey, int], frozenset[Host]] = {}
        everyone = frozenset(hosts)
        for key in dict.fromkeys(keys):
            if len(hosts) == 1:
                groups[key[:-1], 0].append(key)
                continue
            token = self._token(key)
            ((_, replicas),) = self._client.topology.route(TokenRange(token - 1, token))
            group = key[:-1], min(map(preference.__getitem__, replicas), default=-1)
            groups[group].append(key)
            shared[group] = shared.get(group, replicas) & replicas
        size = max(1, min(self._max_keys, int(_REPLY_BYTES / self._pace.page.row_bytes)))
        for group, members in groups.items():
            pieces = -(-len(members) // size)
            for piece in range(pieces):
                yield members[piece::pieces], shared.get(group, everyone)

    async def _fetch(
        self, statement: Statement, keys: list[RowKey], replicas: frozenset[Host]
    ) -> list[Found]:
        """Fetch one group of keys, in halves if a guardrail refuses so long an `IN` list."""
        prefix, number, token = keys[0][:-1], wire.int32(len(keys)), self._token(keys[0])
        listed = b"".join([number, *(wire.value(key[-1]) for key in keys)])
        query = Query(statement, (*prefix, listed, number), TokenRange(token - 1, token), replicas)
        found: list[Found] = []

        def missing() -> int:
            return len(keys) - sum(page.row_count for _, page in found)

        try:
            async with self._slots:
                async for page in self._client.pages([query], missing, self._pace):
                    found.append((prefix, page))
            return found
        except ClusterError as error:
            if len(keys) == 1 or not lists_too_many_keys(str(error)):
                raise
        half = len(keys) // 2
        self._max_keys = min(self._max_keys, half)
        first = await self._fetch(statement, keys[:half], replicas)
        return first + await self._fetch(statement, keys[half:], replicas)

    def _token(self, key: RowKey) -> int:
        partition = key[: len(self._client.schema.partition_key)]
        return self._client.topology.partitioner.token_of(routing_key(partition))
