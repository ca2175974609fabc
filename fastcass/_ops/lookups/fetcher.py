"""Asks replicas for the rows of some keys, with as few queries as suit the cluster.

Keys that differ only in their last column share a query, through `IN`. That reads several times as
many small rows as a query for each key.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from fastcass._cql import wire
from fastcass._cql.messages import ResultRows
from fastcass._cql.statements import quote, select
from fastcass._ops.lookups.keys import Key
from fastcass._plan.ring import TokenRange
from fastcass._sources.cassandra.catalog import Host
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.key_list import routing_key
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.pacing import Pace
from fastcass._sources.cassandra.refusals import lists_too_many_keys
from fastcass._util.metrics import Traffic
from fastcass.errors import ClusterError

Found = tuple[Key, ResultRows]  # A page, and all but the last column of its rows' keys.

_MOST_KEYS, _REPLY_BYTES = 64, 1 << 20
_QUERIES_FOR_EACH_PAGE = 4  # A look-up is far less work than a scan's page.


class Fetcher:
    _statement: Statement

    def __init__(self, client: Client, pace: Pace) -> None:
        self._client, self._pace, self._traffic = client, pace, Traffic()
        self._most_keys = _MOST_KEYS
        self._turns = count()
        self._slots = asyncio.Semaphore(
            client.settings.concurrency or _QUERIES_FOR_EACH_PAGE * pace.concurrency.limit
        )

    async def prepare(self, names: Sequence[str]) -> None:
        *fixed, last = map(quote, self._client.schema.primary_key)
        conditions = [*(f"{name} = ?" for name in fixed), f"{last} IN ?"]
        # With a limit that fits the page, the server reads all keys at once and does not page.
        text = select(self._client.table, map(quote, names), conditions) + " LIMIT ?"
        self._statement = await self._client.prepare(text)

    async def fetch(self, keys: Sequence[Key]) -> list[Found]:
        """The rows that exist, each once, in no particular order."""
        tasks = [asyncio.ensure_future(self._fetch(*group)) for group in self._groups(keys)]
        try:
            return [page for pages in await asyncio.gather(*tasks) for page in pages]
        finally:
            for task in tasks:
                task.cancel()

    def _groups(self, keys: Sequence[Key]) -> Iterator[tuple[list[Key], frozenset[Host]]]:
        """Keys that one query can ask for, and the nodes that hold all of them."""
        hosts = self._client.topology.hosts
        turn = next(self._turns)  # Each batch prefers other nodes.
        preference = {host: (place + turn) % len(hosts) for place, host in enumerate(hosts)}
        groups: dict[tuple[Key, int], list[Key]] = defaultdict(list)
        shared: dict[tuple[Key, int], frozenset[Host]] = {}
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
        size = max(1, min(self._most_keys, int(_REPLY_BYTES / self._pace.page.row_bytes)))
        for group, members in groups.items():
            pieces = -(-len(members) // size)
            for piece in range(pieces):
                yield members[piece::pieces], shared.get(group, everyone)

    async def _fetch(self, keys: list[Key], replicas: frozenset[Host]) -> list[Found]:
        try:
            return await self._pages(keys, replicas)
        except ClusterError as error:
            if len(keys) == 1 or not lists_too_many_keys(str(error)):
                raise
        half = len(keys) // 2
        self._most_keys = min(self._most_keys, half)
        return await self._fetch(keys[:half], replicas) + await self._fetch(keys[half:], replicas)

    async def _pages(self, keys: list[Key], replicas: frozenset[Host]) -> list[Found]:
        prefix, number, token = keys[0][:-1], wire.int32(len(keys)), self._token(keys[0])
        listed = b"".join([number, *(wire.value(key[-1]) for key in keys)])
        tokens = TokenRange(token - 1, token)
        query = Query(self._statement, (*prefix, listed, number), tokens, replicas)
        pages, left, paging_state = [], len(keys), None
        async with self._slots:
            while True:
                page = await self._client.fetch(
                    query, left, paging_state, self._traffic, self._pace
                )
                pages.append((prefix, page))
                left -= page.row_count
                if (paging_state := page.paging_state) is None or left <= 0:
                    return pages

    def _token(self, key: Key) -> int:
        partition = key[: len(self._client.schema.partition_key)]
        return self._client.topology.partitioner.token_of(routing_key(partition))
