"""Replicas are those that the driver finds, and opening a ring places few of them."""

import asyncio
import random
import uuid
from types import SimpleNamespace

import pytest
from cassandra.metadata import ReplicationStrategy

import fastcass
from fastcass._ops.write.bursts import bursts_of
from fastcass._plan.partitioners import MURMUR3
from fastcass._sources.cassandra import catalog
from fastcass._sources.cassandra.catalog import Host, Topology
from fastcass._sources.cassandra.placement import Placement, Strategy
from fastcass._spec.settings import Settings
from fastcass._util.parsing import Address
from tests.support.scripted import ScriptedNode, ScriptedTable

FACTORS = ["0", "1", "2", "3", "3", "5", "20", "3/1", "5/2"]
PREFIX = "org.apache.cassandra.locator."


def simple(draw):
    return {"class": f"{PREFIX}SimpleStrategy", "replication_factor": draw.choice(FACTORS)}


def by_datacenter(draw):
    names = draw.sample(["here", "far", "farther", "gone"], draw.randint(2, 4))
    return {"class": f"{PREFIX}NetworkTopologyStrategy"} | {n: draw.choice(FACTORS) for n in names}


def unusable(draw):
    names = [
        "LocalStrategy",
        "com.example.OwnStrategy",
        "SimpleStrategy",
        "NetworkTopologyStrategy",
    ]
    return {"class": draw.choice(names), "here": "three"}


def random_ring(draw):
    """The owner of each token, in up to three data centres with up to four racks each."""
    datacenters = ["here", "far", "farther"][: draw.randint(1, 3)]
    racks, most_tokens = "abcd"[: draw.randint(1, 4)], draw.choice([1, 3, 8])
    owners = {}
    for number in range(draw.randint(1, 14)):
        place = draw.choice(datacenters), draw.choice(racks)
        host = Host(uuid.UUID(int=number), Address("node", number), *place)
        for _ in range(draw.randint(1, most_tokens)):
            owners[draw.randrange(-(2**62), 2**62)] = host
    return owners


def topology_of(owners, replication):
    strategy, hosts = Strategy.of(replication, "here"), sorted(set(owners.values()))
    walked = {t: hosts.index(host) for t, host in owners.items() if strategy.walks_over(host)}
    return Topology("", MURMUR3, False, (), Placement(strategy, hosts, walked))


def drivers_replicas(owners, replication):
    options, tokens = dict(replication), sorted(owners)
    strategy = ReplicationStrategy.create(options.pop("class"), options)
    found = strategy.make_token_replica_map(owners, tokens) if strategy else {}
    return {t: {host for host in found.get(t, ()) if host.datacenter == "here"} for t in tokens}


@pytest.mark.parametrize("replicate", [simple, by_datacenter, unusable])
def test_replicas_are_the_drivers_on_random_rings(replicate):
    for seed in range(400):
        draw = random.Random(seed)
        owners, replication = random_ring(draw), replicate(draw)
        topology, expected = topology_of(owners, replication), drivers_replicas(owners, replication)
        expected[MURMUR3.ring.end] = expected[min(owners)]
        for token in draw.sample(list(expected), len(expected)):
            assert topology.replicas_of(token) == expected[token], seed
            assert topology.replicas_of(token - 1) == expected[token], seed
        for piece, holders in topology.route(MURMUR3.ring):
            inside = [token for token in expected if piece.start < token <= piece.end]
            assert holders == set.intersection(*(expected[token] for token in inside)), seed


@pytest.mark.parametrize(("factor", "count"), [("0", 0), ("2", None), ("3", 3), ("4", 3)])
def test_all_tokens_have_the_same_replicas_if_no_node_or_every_node_is_one(factor, count):
    owners = {n: Host(uuid.UUID(int=n), Address("node", n), "here", "a") for n in range(3)}
    topology = topology_of(owners, {"class": "NetworkTopologyStrategy", "here": factor})
    everywhere = topology.placement.everywhere
    assert (None if everywhere is None else len(everywhere)) == count


def test_one_rank_and_one_write_place_only_their_own_tokens_and_only_once(monkeypatch):
    walks, walk = [], Placement._walk
    monkeypatch.setattr(Placement, "_walk", lambda self, n: walks.append(n) or walk(self, n))
    rows, tokens = ScriptedTable.counting(20_000), range(1 - 2**63, 2**63, 2**52)
    with ScriptedNode(rows, tokens[::2]) as node, ScriptedNode(rows, tokens[1::2]) as peer:
        node.peers = [peer]
        table = fastcass.Table("ks.t", "id", cluster=node.address)
        with fastcass.Loader(table, 1000, rank=50, world_size=100) as loader:
            assert [sum(map(len, loader)) for _ in range(2)] == [200, 200]
            topology = loader._runner.handle.open().source.client.topology
    bursts_of([b"row"], [b"\0\0\0\1k"], False, topology, Settings.resolve({}))
    assert 40 < len(walks) == len(set(walks)) < len(tokens) / 20


def test_other_tasks_run_while_a_long_system_table_is_decoded():
    decoded, seen = [], set()

    def cells():
        for number in range(1000):
            decoded.append(number)
            yield []

    async def read_system_page(*arguments):
        return SimpleNamespace(cells=cells, paging_state=None)

    async def watch():
        node = SimpleNamespace(read_system_page=read_system_page)
        statement = SimpleNamespace(prepared=SimpleNamespace(columns=[]))
        reading = asyncio.create_task(catalog._execute(node, statement))
        while not reading.done():
            seen.add(len(decoded))
            await asyncio.sleep(0)
        assert len(reading.result()) == 1000

    asyncio.run(watch())
    assert len(seen) >= 10
