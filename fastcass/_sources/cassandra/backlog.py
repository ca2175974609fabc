"""The queries of a scan that wait to ask for a page, and the choice of which one goes next.

It is the earliest in the plan that has a replica with less than its share of the pages in flight.
A query thus overtakes another only while all of the other's replicas are busy, and a replica that
comes free serves the earliest query again.

A page is booked to its least busy replica. The roster, which picks the real node later, uses the
same rule, so the two agree closely unless a node is down.
"""

import heapq
from collections import Counter
from typing import Generic, NamedTuple, TypeVar

from fastcass._sources.cassandra.catalog import Host

Q = TypeVar("Q")


class Turn(NamedTuple, Generic[Q]):
    """A query that may ask for its next page."""

    query: Q
    replicas: frozenset[Host]
    host: Host | None  # The replica to book the page to. None if the query has no known replicas.


class Backlog(Generic[Q]):
    def __init__(self) -> None:
        # A heap for each set of replicas. Few sets wait at once, however many queries do.
        self._waiting: dict[frozenset[Host], list[tuple[int, Q]]] = {}
        self._count = 0
        self._booked: Counter[Host | None] = Counter()

    def __len__(self) -> int:
        return self._count

    def add(self, query: Q, place: int, replicas: frozenset[Host]) -> None:
        """Let `query` wait. `place` is its number in the plan, which no other query has."""
        heapq.heappush(self._waiting.setdefault(replicas, []), (place, query))
        self._count += 1

    def next_turn(self, share: int) -> Turn[Q] | None:
        """Return the earliest query that has a replica with fewer than `share` pages in flight."""
        for replicas, heap in sorted(self._waiting.items(), key=lambda item: item[1][0][0]):
            host = min(replicas, key=self._booked.__getitem__, default=None)
            if host is None or self._booked[host] < share:
                return Turn(heap[0][1], replicas, host)
        return None

    def start(self, turn: Turn[Q]) -> None:
        """Book the page of `turn`, which `next_turn` has just returned."""
        heap = self._waiting[turn.replicas]
        heapq.heappop(heap)
        if not heap:
            del self._waiting[turn.replicas]
        self._count -= 1
        self._booked[turn.host] += 1

    def finish(self, turn: Turn[Q]) -> None:
        self._booked[turn.host] -= 1

    def clear(self) -> None:
        """Forget the queries that wait."""
        self._waiting.clear()
        self._count = 0
