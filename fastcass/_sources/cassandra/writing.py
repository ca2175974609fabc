"""A client that stores rows in its table."""

import time
from collections.abc import Callable, Mapping, Sequence

from fastcass._cql.messages import ServerError
from fastcass._cql.writes import Group
from fastcass._sources.cassandra import refusals, retry
from fastcass._sources.cassandra.catalog import Host
from fastcass._sources.cassandra.client import Client
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.pacing import Concurrency
from fastcass._sources.cassandra.retry import FAILURES, Failure, Remedy


class WritingClient(Client):
    _max_batch_rows: int | None = None  # Known once the server has refused a longer batch.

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
        task = f"write to {self.table}"
        retries = self._contact.retries(task)
        left, at_once = list(groups), len(groups)
        while left:
            node = await self._roster.choose(replicas, retries.failed_node)
            left = self._within_limit(left)
            sent, sent_at = left[:at_once], time.monotonic()
            failures: Mapping[int, Failure]
            try:
                failures = await node.write(statement, sent, timestamp())
            except FAILURES as failure:
                failures = dict.fromkeys(range(len(sent)), failure)
            left[:at_once] = failed = [sent[place] for place in failures]
            on_stored(sum(map(len, sent)) - sum(map(len, failed)))
            if len(failed) < len(sent):  # The limit on attempts is for requests that get nowhere.
                retries = self._contact.retries(task)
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
            await retries.wait(worst, node)

    def _within_limit(self, groups: list[Group]) -> list[Group]:
        if (limit := self._max_batch_rows) is None:
            return groups
        return [rows[n : n + limit] for rows in groups for n in range(0, len(rows), limit)]

    def _learn_limit(self, failure: Failure, group: Group) -> bool:
        """Return whether the server refused `group` only for its length, and note its limit."""
        limit = refusals.max_batch_rows(failure) if isinstance(failure, ServerError) else None
        if not limit or len(group) <= limit:
            return False
        self._max_batch_rows = limit
        return True
