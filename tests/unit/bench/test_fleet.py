import math

import pytest
from cassandra.metadata import NetworkTopologyStrategy

import fastcass
from bench.harness import fleet
from bench.harness.timing import count_rows
from bench.harness.workloads import WORKLOADS
from bench.modes import planning, scale

TABULAR = WORKLOADS["tabular"]


def test_a_node_queues_its_pages_and_saves_up_no_idle_time():
    throttle = fleet.Throttle(100)
    assert [throttle.delay(200, now) for now in (10, 10, 11, 100)] == [2, 4, 5, 2]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_fleet_gives_every_row(shuffle):
    with fleet.serve(TABULAR, 3000, 5, 4, math.inf) as nodes:
        loader = fastcass.Loader(TABULAR.table(nodes[0].address), 256, shuffle=shuffle)
        assert count_rows(loader) == 3000


def test_replicas_are_those_of_the_drivers_strategy_in_the_local_data_centre():
    with fleet.serve(TABULAR, 100, 9, 8, math.inf) as nodes:
        for number, node in enumerate(nodes[6:]):
            node.datacenter = "far"
            node.join(nodes, number, node.tokens)
        nodes[0].replication = {"class": "NetworkTopologyStrategy", "dc1": 3, "far": 2}
        with fastcass.Loader(TABULAR.table(nodes[0].address), 256) as loader:
            topology = loader._runner.handle.open().source.client.topology
    owners = {token: node for node in nodes for token in node.tokens}
    strategy = NetworkTopologyStrategy({"dc1": 3, "far": 2})
    for token, holders in strategy.make_token_replica_map(owners, sorted(owners)).items():
        nearby = {node.host_id for node in holders if node.datacenter == "dc1"}
        assert len(nearby) == 3
        assert {host.id for host in topology.replicas_of(token)} == nearby


def test_planning_covers_a_ranks_slices_and_all_states():
    with fleet.serve(TABULAR, 40_000, 6, 4, math.inf) as nodes:
        row = planning.measure(nodes[0].address, ranks=8)
    assert row["Queries"] >= row["Slices"] > 1
    assert row["All ranks' states, bytes"] > 7 * row["State, bytes"]


def test_the_limit_is_the_side_that_is_full():
    assert scale.limit(0.98, 0.9, 0.3) == "the nodes' rate"
    assert scale.limit(0.5, 0.97, 0.6) == "the client's core"
    assert scale.limit(0.5, 0.6, 0.97) == "the simulator's core"
    assert scale.limit(0.5, 0.4, 0.3) == "neither core is full"


def test_token_order_is_compared_with_the_shuffle_within_each_round():
    by_token, shuffled = ([scale.Stretch(n, 0, 0) for n in ns] for ns in ([9, 18, 30], [10, 20, 5]))
    target = scale.target("blob3k", by_token, shuffled)
    assert (target.measured.median, target.verdict) == (0.9, "missed")
