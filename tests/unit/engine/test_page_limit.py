"""No request makes a node read more than the client has evidence for."""

import threading
from bisect import bisect_right

import pytest

from fastcass import Column, Loader, Table
from fastcass.errors import DataError
from tests.support.epochs import flat
from tests.support.scripted import ScriptedNode, ScriptedTable, error

MB = 1 << 20
RING = [(-(2**63)).to_bytes(8, signed=True), (2**63 - 1).to_bytes(8, signed=True)]


def weigh_pages(node):
    """A list that gets the size of each page as a node holds it: with every column."""
    weights, table = [], node.table

    def weigh(request):
        start, end = (int.from_bytes(value, signed=True) for value in request.values[:2])
        first = int(request.paging_state or bisect_right(table.tokens, start))
        stop = min(first + request.page_rows, bisect_right(table.tokens, end))
        weights.append(sum(len(cell or b"") for row in table.rows[first:stop] for cell in row))

    node.script = weigh
    return weights


def after_nulls(nulls, large, row_bytes, rows=500):
    table, value = ScriptedTable.counting(rows), bytes(row_bytes)
    for place, row in enumerate(table.rows):
        row[1] = value if nulls <= place < nulls + large else None
    return table


def two_epochs(table):
    with Loader(table, 4) as loader:
        return [sum(len(ids) for ids, *_ in loader) for _ in range(2)]


def failing_on_the_last_row(table):
    with pytest.raises(DataError, match="id=256"):
        Table(table.name, Column("id", dtype="uint8"), cluster=table.cluster).read()


USES = {
    "all columns": (["id", "payload"], two_epochs),
    "the key alone": (["id"], two_epochs),
    "a count": (["id"], Table.count),
    "an estimate": (["id", "payload"], Table.estimate),
    "the search for a key": (["id"], failing_on_the_last_row),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("nulls", [0, 9, 60])
def test_nulls_are_no_evidence_of_size(use, nulls):
    columns, read = USES[use]
    with ScriptedNode(after_nulls(nulls, 123, 2 * MB)) as node:
        weights = weigh_pages(node)
        read(Table("ks.t", columns, cluster=node.address))
    assert 0 < max(weights) < 24 * MB  # The limit aims at 16.


def test_a_column_that_is_always_null_costs_few_more_pages():
    with ScriptedNode(after_nulls(0, 0, 0, rows=50_000)) as node:
        loader = Loader(Table("ks.t", ["id", "payload"], cluster=node.address), 1000)
        list(loader)
        assert len(node.requests) < 120
        list(loader)
        assert loader.stats.pages < 25


def test_one_large_row_among_small_ones_slows_only_the_start():
    table = ScriptedTable.counting(20_000)
    table.rows[1][1] = bytes(4 * MB)
    with ScriptedNode(table) as node:
        Table("ks.t", ["id", "payload"], cluster=node.address).read()
        assert len(node.requests) < 500


@pytest.mark.parametrize(
    "settings", [{"page_bytes": "40kB"}, {"queue_bytes": "320kB"}, {"max_bytes_per_s": "800kB"}]
)
def test_the_probe_obeys_the_settings(settings):
    with ScriptedNode(ScriptedTable.counting(200, payload_bytes=10_000)) as node:
        weights = weigh_pages(node)
        next(iter(Loader(Table("ks.t", cluster=node.address), 1, **settings)))
    assert max(weights) <= 41_000


def test_no_sample_and_no_search_asks_for_the_whole_ring(node):
    for row in node.table.rows[:-1]:
        row[1] = None
    column = Column("payload", dtype="uint8", fill=0)
    table = Table("ks.t", column, where="id > 0", cluster=node.address)
    assert table.read().shape == (5000, 8)
    assert (table.count(), table.estimate().rows) == (5000, pytest.approx(5000, rel=0.01))
    assert RING not in [request.values[:2] for request in node.requests]


def cut(request):
    raise ConnectionError


@pytest.mark.parametrize("fate", ["cut", "server error", "silence"])
def test_a_request_that_may_have_killed_a_node_is_smaller_at_the_next(fate):
    rows, release, deadly = ScriptedTable.counting(20_000), threading.Event(), []
    fates = {"cut": cut, "server error": lambda _: error(0), "silence": lambda _: release.wait(9)}

    def die_once(request):
        if request.page_rows > 500 and not deadly:
            deadly.append(request)
            return fates[fate](request) is not True and error(0)
        return None

    with ScriptedNode(rows, [0]) as one, ScriptedNode(rows, [2**62]) as other:
        one.peers, one.replication_factor = [other], 2
        loader = Loader(Table("ks.t", "id", cluster=one.address), 2000, concurrency=1)
        list(loader)
        one.requests.clear(), other.requests.clear()
        one.script = other.script = die_once
        assert flat(loader) == list(range(20_000))
        release.set()
    (first,) = deadly
    (again,) = (
        request
        for request in one.requests + other.requests
        if (request.values, request.paging_state) == (first.values, first.paging_state)
        and request is not first
    )
    assert again.page_rows <= first.page_rows // 4


def test_a_guardrail_is_met_once_and_then_obeyed(node, ids):
    words = "Aborting query for table t, page size 999 exceeds fail threshold of 100."
    node.script = lambda request: request.page_rows > 100 and error(0x2200, words)
    loader = Loader(ids, 100, concurrency=1)
    for _ in range(5):
        assert flat(loader) == list(range(5000))
    assert sum(request.page_rows > 100 for request in node.requests) == 1
    assert node.requests[-1].page_rows > 90


def test_a_fault_in_a_column_that_is_not_selected_stops_nothing(node, ids):
    node.script = lambda request: "payload" in request.text and error(0x1300)
    assert ids.read(request_timeout=0.1).tolist() == list(range(5000))
    assert any("payload" in request.text for request in node.requests)
