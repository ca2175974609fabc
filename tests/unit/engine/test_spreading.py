"""A scan gives no node more than its share, and looks ahead for work for the others."""

import asyncio
import random
import threading
import time
from collections import Counter
from itertools import chain, repeat

import numpy as np
import pytest

import fastcass
from fastcass._cql.page import Origin, Page
from fastcass._sources.base import ScanOptions
from fastcass._sources.cassandra.client import Query
from fastcass._sources.cassandra.engine import Engine
from fastcass._sources.cassandra.pacing import Concurrency, Pace
from fastcass._sources.cassandra.scan import PageRequest, Scan
from fastcass._spec.settings import Settings
from fastcass._util.metrics import Meter
from fastcass.cli._trials import _RequestUntil
from tests.support.scripted import ScriptedNode, ScriptedTable

SHARE, PAGE_BYTES = 6, 4 << 20


class Rig:
    """A scan on 16 nodes whose pages come when the test says so.

    Query `n` has the replicas `plan[n]`, which are letters, and `pages` pages.
    """

    def __init__(self, plan, *, pages=1, in_order=True, request=PageRequest, **settings):
        self.settings = Settings.resolve({"page_bytes": PAGE_BYTES} | settings)
        self.made, self.asked, self.in_flight, self._pages = 0, [], {}, pages
        self._engine = Engine(lambda: None)
        options = ScanOptions((), Meter(), in_order=in_order)
        requests = (self._request(request, replicas) for replicas in plan)
        self._scan = Scan(self._engine, self, Pace(self.settings, 16), requests, options)
        self._engine.call(self._scan._dispatch)
        self._settle()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._engine.close()

    async def fetch(self, query, max_rows, paging_state, traffic, pace):
        self.asked.append(query.tokens)
        self.in_flight[query.tokens] = answered = asyncio.Event()
        await answered.wait()
        count = int(paging_state or 0) + 1
        more = b"%d" % count if count < self._pages else None
        return Page(memoryview(np.empty(PAGE_BYTES, np.uint8)), 1, 1, more)

    def answer(self, number):
        self._engine.call(self.in_flight.pop(number).set)
        self._settle()

    def take(self):
        """Consume the pages that are due, and return the numbers of their queries."""
        numbers = []
        while not self._scan._outbox.empty():
            if page := self._scan._outbox.get():
                self._scan._note_taken(page)
                numbers.append(page.origin.tokens)
        self._settle()
        return numbers

    def _request(self, request, replicas):
        number, self.made = self.made, self.made + 1
        return request(Query(None, (), number, frozenset(replicas)), Origin(number), True)

    def _settle(self):
        async def pass_turns():
            for _ in range(3):
                await asyncio.sleep(0)

        self._engine.run(pass_turns())


def stretches(length, *replicas):
    return [each for each in replicas for _ in range(length)]


def test_busy_replicas_are_passed_for_the_earliest_queries_of_other_nodes():
    with Rig(stretches(40, "abc", "bcd", "cde")) as rig:
        assert rig.asked == [*range(3 * SHARE), *range(40, 40 + SHARE), *range(80, 80 + SHARE)]


def test_a_replica_that_comes_free_serves_the_earliest_query():
    with Rig(stretches(40, "abc", "bcd", "cde"), pages=2) as rig:
        rig.asked.clear()
        for number in (3, 3, 40):
            rig.answer(number)
        assert rig.asked == [3, 3 * SHARE, 40]


def test_pages_from_ahead_fill_the_queue_but_leave_the_first_replicas_their_share():
    with Rig(stretches(60, "abc", "def")) as rig:
        while ahead := [number for number in rig.in_flight if number >= 60]:
            rig.answer(ahead[0])
        assert 0.75 < len(rig.asked) * PAGE_BYTES / rig.settings.queue_bytes <= 1
        for number in range(40):  # The page that the consumer holds may cost them one.
            assert len([n for n in rig.in_flight if n < 60]) >= 3 * SHARE - 1
            rig.answer(number)
            assert rig.take() == [number]


@pytest.mark.parametrize(("in_order", "waiting"), [(True, 8), (False, 512)])
def test_the_queries_that_wait_are_bounded_by_the_queue(in_order, waiting):
    plan = repeat("a", 10_000)
    with Rig(plan, in_order=in_order, queue_bytes="16MiB", page_bytes="64kB") as rig:
        assert rig.made <= SHARE + 256  # The search leaves the engine time for other work.
        for _ in range(4):
            rig.answer(min(rig.in_flight))
            rig.take()
        assert rig.made - len(rig.asked) in (waiting - 1, waiting)


def test_out_of_order_nodes_that_are_many_queues_ahead_are_reached():
    with Rig(chain(repeat("a", 2000), repeat("b", 2000)), in_order=False) as rig:
        for _ in range(10):
            rig.answer(min(rig.in_flight))
            rig.take()
        assert Counter(number // 2000 for number in rig.in_flight) == {0: SHARE, 1: SHARE}


@pytest.mark.parametrize(
    ("replicas", "options"),
    [("", {}), ("a", {"concurrency": 32}), ("a", {"request": _RequestUntil})],
    ids=["unknown replicas", "fixed concurrency", "timed trial"],
)
def test_some_scans_have_no_share_and_do_not_look_ahead(replicas, options):
    with Rig(repeat(replicas, 100), **options) as rig:
        assert (rig.asked, rig.made) == (list(range(32)), 32)


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("queue_bytes", [1000, 16 * PAGE_BYTES, 64 * PAGE_BYTES])
def test_every_page_comes_whichever_node_answers_first(in_order, queue_bytes):
    draw = random.Random(0)
    plan = [r for _ in range(12) for r in [draw.sample("abcde", draw.randint(1, 2))] * 10]
    with Rig(plan, pages=2, in_order=in_order, queue_bytes=queue_bytes) as rig:
        taken = []
        while rig.in_flight:
            rig.answer(draw.choice(sorted(rig.in_flight)))
            taken += rig.take()
    assert (taken if in_order else sorted(taken)) == sorted([*range(120)] * 2)


def test_a_nodes_share_grows_with_the_distance_and_halves_with_the_limit():
    near, far = Concurrency(None, nodes=16), Concurrency(None, nodes=16)
    far.observe(seconds=3, server_seconds=1)
    assert [(each.limit, each.share) for each in (near, far)] == [(32, SHARE), (64, 5 * SHARE)]
    for each in (near, far):
        each.back_off(time.monotonic())
    assert [(each.limit, each.share) for each in (near, far)] == [(16, 3), (32, 15)]


def test_a_loader_reads_from_a_later_node_while_the_first_is_busy(monkeypatch):
    monkeypatch.setattr(Concurrency, "_wire_factor", 1)
    rows, border = ScriptedTable.counting(5000), 2**62
    with ScriptedNode(rows, [border]) as low, ScriptedNode(rows, [2**63 - 1]) as high:
        low.peers = [high]
        with fastcass.Loader(fastcass.Table("ks.t", "id", cluster=low.address), 100) as loader:
            list(loader)
            asked, waits = threading.Event(), []
            high.script = lambda request: asked.set()
            # No page of the first node comes until the second node has been asked.
            low.script = lambda request: waits.append(asked.wait(10))
            assert np.concatenate(list(loader)).tolist() == list(range(5000))
    assert set(waits) == {True}
