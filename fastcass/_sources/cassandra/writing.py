"""A client that also creates its table, and stores rows in it."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence

from fastcass._cql.messages import ErrorCode, ServerError
from fastcass._cql.statements import create_keyspace
from fastcass._cql.writes import Group
from fastcass._sources.cassandra import catalog, retry
from fastcass._sources.cassandra.catalog import Host
from fastcass._sources.cassandra.client import Client
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.pacing import Concurrency
from fastcass._sources.cassandra.retry import FAILURES, Failure, Remedy
from fastcass._spec.settings import spellings
from fastcass.errors import AuthenticationError, ClusterError, SchemaError

_log = logging.getLogger("fastcass")

_AGREEMENT_POLL_SECONDS = 0.1
_CREATION_POLL_SECONDS = 1.0
_CREATION_IN_TIMEOUTS = 15  # Five minutes by default.
_BATCH_LIMIT = re.compile(r"more than ([1-9]\d*) statements")  # Amazon Keyspaces takes 30.


class WritingClient(Client):
    permission = "MODIFY and SELECT"
    _max_batch_rows: int | None = None  # Known once the server has refused a longer batch.

    async def find_table(self) -> bool:
        """Connect, and say whether the table exists. `create` or `learn` comes next."""
        self._contact = await self._roster.greet()
        return await self._look_up(lambda node: catalog.has_table(node, self.table))

    async def create(self, text: str, replication: Mapping[str, str] | None) -> bool:
        """False if somebody else has just created a table of that name."""
        keyspace = self.table.keyspace
        if not await self._look_up(lambda node: catalog.has_keyspace(node, keyspace)):
            if replication is None:
                raise SchemaError(
                    f"There is no keyspace {keyspace!r}. Check the name, or pass replication= to "
                    "create it: 1 for a single node, and usually 3 for a cluster."
                )
            await self._change_schema(create_keyspace(keyspace, replication), repr(keyspace))
            await self._wait_until_ready(keyspace)
        is_new = await self._change_schema(text, str(self.table))
        await self._wait_until_ready(*self.table)
        return is_new

    async def store(
        self,
        statement: Statement,
        groups: Sequence[Group],
        replicas: frozenset[Host],
        timestamp: Callable[[], int],
        concurrency: Concurrency,
        on_stored: Callable[[int], None],
    ) -> None:
        """Send `groups` together, and again those that failed. `on_stored` is told the rows."""
        budget, node = retry.Budget(self.settings.request_timeout), None
        left, at_once = list(groups), len(groups)
        while left:
            node = await self._roster.choose(replicas, avoid=node)
            left = self._within_limit(left)
            sent, sent_at = left[:at_once], time.monotonic()
            failures: Mapping[int, Failure]
            try:
                failures = await node.write(statement, sent, timestamp())
            except FAILURES as failure:
                failures = dict.fromkeys(range(len(sent)), failure)
            left[:at_once] = failed = [sent[place] for place in failures]
            on_stored(sum(map(len, sent)) - sum(map(len, failed)))
            if len(failed) < len(sent):  # Patience is for a request, and these are many.
                budget = retry.Budget(self.settings.request_timeout)
            if not failures:
                seconds = time.monotonic() - sent_at
                concurrency.observe(seconds, max(seconds - node.round_trip, seconds / 8))
                continue
            others = [f for place, f in failures.items() if not self._learn_limit(f, sent[place])]
            if not others:
                continue
            worst = min(others, key=lambda failure: bool(retry.remedy_for(failure)))
            if Remedy.FEWER_PAGES in retry.remedy_for(worst):
                concurrency.back_off(sent_at)
                at_once = max(1, at_once // 2)
            await self._recover(worst, budget, f"write to {self.table}", node)

    def _within_limit(self, groups: list[Group]) -> list[Group]:
        if (limit := self._max_batch_rows) is None:
            return groups
        return [rows[n : n + limit] for rows in groups for n in range(0, len(rows), limit)]

    def _learn_limit(self, failure: Failure, group: Group) -> bool:
        """Return whether the server refused `group` only for its length, and note its limit."""
        is_invalid = isinstance(failure, ServerError) and failure.code == ErrorCode.INVALID
        match = _BATCH_LIMIT.search(str(failure)) if is_invalid else None
        if not match or len(group) <= int(match[1]):
            return False
        self._max_batch_rows = int(match[1])
        return True

    async def _wait_until_ready(self, *name: str) -> None:
        """Amazon Keyspaces answers a CREATE at once, and makes the keyspace or table later."""
        patience = _CREATION_IN_TIMEOUTS * self.settings.request_timeout
        deadline, pause = time.monotonic() + patience, _AGREEMENT_POLL_SECONDS
        while await self._look_up(lambda node: catalog.is_being_created(node, *name)):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The server is still creating {'.'.join(name)} after {patience:.0f} s, and no "
                    "row was written. Once it is active, write again with key= and "
                    "if_exists='upsert', or drop it and write with a higher "
                    f"{spellings('request_timeout')}."
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, _CREATION_POLL_SECONDS)

    async def _change_schema(self, text: str, subject: str) -> bool:
        """Tried only once: a second attempt could not tell its own table from another's."""
        try:
            await self._contact.change_schema(text)
            is_new = True
        except FAILURES as failure:
            code = failure.code if isinstance(failure, ServerError) else None
            message = f"Could not create {subject}: {retry.describe(failure)}."
            if code == ErrorCode.UNAUTHORIZED:
                raise AuthenticationError(f"{message} Grant the role CREATE.") from None
            if retry.remedy_for(failure):
                raise ClusterError(
                    f"{message} No row was written, but it may exist now: look before trying again."
                ) from None
            if code != ErrorCode.ALREADY_EXISTS:
                raise SchemaError(f"{message} The statement was `{text[:500]}`.") from None
            is_new = False
        deadline = time.monotonic() + self.settings.request_timeout
        while not await self._look_up(catalog.schemas_agree):
            if time.monotonic() > deadline:
                _log.warning("Not every node knows of %s yet. One may be down.", subject)
                break
            await asyncio.sleep(_AGREEMENT_POLL_SECONDS)
        return is_new
