"""Several scripted nodes: who is asked, and what happens when one of them misbehaves."""

import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import fastcass
from fastcass._sources.cassandra import catalog, roster
from fastcass.errors import ClusterError
from tests.support.epochs import flat
from tests.support.scripted import ScriptedNode, ScriptedTable, error
from tests.support.waiting import eventually, settled

ALL = list(range(5000))


@pytest.fixture
def nodes():
    """Three nodes with four tokens each. Tests choose the replication factor."""
    table = ScriptedTable.counting(5000)
    tokens = [-(2**63) + 2**64 * step // 12 + 7 for step in range(12)]
    with ExitStack() as stack:
        ring = [stack.enter_context(ScriptedNode(table, tokens[i::3])) for i in range(3)]
        for node in ring:
            node.peers = [other for other in ring if other is not node]
        yield ring


def loader(nodes, replicas, hosts=None, **settings):
    nodes[0].replication_factor = replicas
    table = fastcass.Table("ks.t", "id", cluster=hosts or nodes[0].address)
    return fastcass.Loader(table, 100, **settings)


def warmed(nodes, replicas, **settings):
    batches = loader(nodes, replicas, **settings)
    eventually(lambda: flat(batches) and all(node.requests for node in nodes))
    for node in nodes:
        node.requests.clear()
    return batches


def test_load_is_spread_over_replicas_even_one_page_at_a_time(nodes):
    batches = warmed(nodes, 3, concurrency=1, page_bytes=400)
    for _ in range(2):
        assert flat(batches) == ALL
    total = sum(len(node.requests) for node in nodes)
    assert all(len(node.requests) > total / 6 for node in nodes)


def test_other_data_centres_are_left_alone(nodes):
    nodes[2].datacenter = "far"
    assert flat(loader(nodes, 3)) == ALL
    assert nodes[2].accepted == 0
    nodes[0].requests.clear()
    assert flat(loader(nodes, 3, local_dc="far")) == ALL
    assert nodes[0].requests == []


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_dead_node_changes_neither_rows_nor_order(nodes, replicas):
    batches = iter(warmed(nodes, replicas, page_bytes=400, queue_bytes=20_000))
    first = next(batches)
    nodes[0].close()
    assert flat([first, *batches]) == ALL


@pytest.mark.timeout(60)
def test_a_frozen_replica_is_overtaken_long_before_its_timeout(nodes):
    batches = warmed(nodes, 2, page_bytes=400, request_timeout=3600)
    thaw = threading.Event()
    nodes[1].script = lambda request: not thaw.wait(600)
    assert flat(batches) == ALL
    thaw.set()
    assert 0 < len(nodes[1].requests) <= 12 + 2  # Those in flight, and none since.


def test_the_level_is_never_lowered(nodes):
    batches = warmed(nodes, 3, consistency="all", request_timeout=0.2)
    for node in nodes:
        node.script = lambda request: error(0x1000, "Cannot achieve consistency level ALL")
    with pytest.raises(ClusterError, match=r"level ALL.*never lowers"):
        list(batches)
    assert {request.consistency for node in nodes for request in node.requests} == {0x05}


def test_one_forwarded_port_reads_a_whole_cluster(nodes):
    with ScriptedNode(nodes[0].table) as nothing:
        pass
    for node in nodes:
        node.announced_port = nothing.port
    assert flat(loader(nodes, 1)) == ALL
    assert nodes[1].accepted == nodes[2].accepted == 0


def test_every_host_given_is_reached_where_it_was_given(nodes):
    with ScriptedNode(nodes[0].table) as decoy:
        nodes[1].announced_port = decoy.port
        assert flat(loader(nodes, 1, hosts=[nodes[0].address, nodes[1].address])) == ALL
        assert nodes[1].requests
        assert decoy.accepted == 0


def test_an_announced_address_that_leads_to_another_cluster_is_not_read(nodes, caplog):
    with ScriptedNode(ScriptedTable.counting(77)) as stranger:
        nodes[1].announced_port = stranger.port
        assert flat(loader(nodes, 1)) == ALL
        assert (stranger.accepted > 0, stranger.requests) == (True, [])
    assert "another node answers" in caplog.text


def test_a_replaced_node_is_found_after_a_failure(nodes, monkeypatch):
    monkeypatch.setattr(roster, "_REFRESH_SECONDS", 0)
    batches = warmed(nodes, 1)
    with ScriptedNode(nodes[0].table, nodes[2].tokens) as heir:
        nodes[0].peers, nodes[1].peers = [nodes[1], heir], [nodes[0], heir]

        def die(request):
            nodes[2].close()
            raise ConnectionError

        nodes[2].script = die
        eventually(lambda: flat(batches) == ALL and heir.requests)


def test_the_addresses_of_peers_are_translated(nodes):
    asked = []
    translator = SimpleNamespace(translate=lambda host: asked.append(host) or "localhost")
    batches = warmed(nodes, 1, address_translator=translator)
    assert flat(batches) == ALL
    assert set(asked) == {"127.0.0.1"}
    assert f"localhost:{nodes[1].port}" in batches.stats.latencies


@pytest.fixture
def ring_reads(monkeypatch):
    """What each reading of the ring gave."""
    found, read = [], roster.read_topology

    async def watched(*arguments):
        found.append(await read(*arguments))
        return found[-1]

    monkeypatch.setattr(catalog, "read_topology", watched)
    monkeypatch.setattr(roster, "read_topology", watched)
    return found


def test_failures_have_the_ring_read_at_most_every_ten_seconds(nodes, ring_reads, monkeypatch):
    now = time.monotonic()
    monkeypatch.setattr(roster, "time", SimpleNamespace(monotonic=lambda: now))
    batches = loader(nodes, 1)
    source = batches._runner.handle.open().source

    async def fail_thrice():
        for _ in range(3):
            source.client._roster._refresh_soon()

    for seconds, reads in [(9.9, 1), (0.2, 2), (9.9, 2), (0.2, 3)]:
        now += seconds
        source.engine.run(fail_thrice())
        eventually(lambda reads=reads: len(ring_reads) >= reads)
        assert settled(lambda: len(ring_reads), 0.1) == reads


@pytest.mark.parametrize("change", [{}, {"tokens": [5]}, {"rack": "b"}, {"replication_factor": 2}])
def test_replicas_are_placed_again_only_if_the_ring_has_changed(nodes, ring_reads, change):
    source = loader(nodes, 1)._runner.handle.open().source
    for node in nodes if "replication_factor" in change else nodes[:1]:
        vars(node).update(change)
    source.engine.run(source.client._roster._read_ring())
    before, after = ring_reads
    assert (after is before) == (not change)


def test_a_second_replica_is_not_asked_within_a_quarter_of_a_second(nodes):
    batches, asked_at, thaw = warmed(nodes, 3, concurrency=1), [], threading.Event()

    def freeze_the_first(request):
        asked_at.append(time.monotonic())
        if len(asked_at) == 1:
            thaw.wait(60)

    for node in nodes:
        node.script = freeze_the_first
    started = time.monotonic()
    assert flat(batches) == ALL
    thaw.set()
    assert asked_at[1] - started >= 0.25
