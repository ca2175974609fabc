"""Several nodes in one folder, with small scripts in place of the JVMs."""

import json
import os
import signal
import time
from contextlib import nullcontext
from itertools import pairwise

import psutil
import pytest
from click.testing import CliRunner

from fastcass.cli import main
from fastcass.errors import LocalServerError
from fastcass.local import LocalCassandra
from fastcass.local._tokens import initial_tokens
from tests.support.certificates import write_certificates


@pytest.fixture
def cluster(listening, folder):
    return LocalCassandra(3, directory=folder, port=0).start()


def configuration(node):
    return json.loads((node.directory / "generated" / "cassandra.yaml").read_text())


def freeze(node):
    process = psutil.Process(node.pid)
    process.suspend()
    while process.status() != psutil.STATUS_STOPPED:
        time.sleep(0.01)


def test_nodes_share_a_port_and_the_first_stands_for_the_server(cluster):
    addresses = [node.address for node in cluster.nodes]
    assert addresses == [f"127.0.0.{n}:{cluster.port}" for n in (1, 2, 3)]
    assert (cluster.address, cluster.pid) == (addresses[0], cluster.nodes[0].pid)
    folders = [cluster.directory / name for name in ("", "node-2", "node-3")]
    assert [node.directory for node in cluster.nodes] == folders
    cluster.nodes[0].stop()
    assert (cluster.running, cluster.pid) == (True, None)


def test_nodes_start_side_by_side_with_even_tokens_and_one_certificate(
    listening, folder, tmp_path, monkeypatch
):
    server = LocalCassandra(
        3, directory=folder, port=0, tls=write_certificates(tmp_path).server_tls()
    )
    running = []
    monkeypatch.setattr(
        "fastcass.local._startup.wait_until",
        lambda *_: running.append([node.running for node in server.nodes]),
    )
    options = [*map(configuration, server.start().nodes)]
    assert running == [[True] * 3]
    tokens = sorted(int(token) for each in options for token in each["initial_token"].split(","))
    assert [b - a for a, b in pairwise(tokens)] == pytest.approx([2**64 / 48] * 47)
    for each in options:
        assert each["auto_bootstrap"] is False
        assert each["client_encryption_options"]["keystore"] == str(folder / "tls/identity.pem")
        assert "server_encryption_options" not in each


def test_a_node_waits_for_the_others_only_if_all_are_awake(cluster, monkeypatch):
    views = []
    monkeypatch.setattr(
        "fastcass.local._startup.all_see_each_other", lambda *_: views.append(1) or len(views) > 1
    )
    _, second, third = cluster.nodes
    second.stop()
    freeze(third)
    second.start().stop()
    third.stop()
    second.start()
    assert (second.running, third.running, views) == (True, False, [])
    third.start()
    assert len(views) == 2


def test_a_session_leaves_out_nodes_that_are_down_or_frozen(cluster, monkeypatch):
    monkeypatch.setattr("fastcass.local._server.open_session", lambda to, _: nullcontext(to.hosts))
    cluster.nodes[0].stop()
    freeze(cluster.nodes[1])
    assert cluster.nodes[1].running
    with cluster.connect() as hosts:
        assert hosts == ("127.0.0.3",)


def test_killed_node_comes_back_as_it_was(cluster):
    node = cluster.nodes[1]
    pids, before = [each.pid for each in cluster.nodes], configuration(node)
    os.kill(node.pid, signal.SIGKILL)
    node.stop()
    assert (node.running, cluster.running) == (False, True)
    node.start()
    kept = [each.running and each.pid in pids for each in cluster.nodes]
    assert (node.running, kept, configuration(node)) == (True, [True, False, True], before)


def test_start_fills_gaps_and_a_cluster_keeps_its_storage_port(cluster):
    storage_port = configuration(cluster.nodes[0])["storage_port"]
    cluster.nodes[0].stop()
    assert all(node.running for node in cluster.start().nodes)
    cluster.stop()
    assert {configuration(node)["storage_port"] for node in cluster.start().nodes} == {storage_port}


def test_frozen_node_is_reported_and_can_be_stopped(cluster):
    freeze(cluster.nodes[2])
    with pytest.raises(LocalServerError, match="frozen"):
        cluster.start()
    cluster.stop()
    assert not cluster.running


def test_one_failed_node_takes_the_others_down(fake_cassandra, folder):
    fake_cassandra("sys.exit('no room') if os.getcwd().endswith('node-2') else time.sleep(300)")
    server = LocalCassandra(3, directory=folder, port=0)
    before = set(psutil.Process().children())
    with pytest.raises(LocalServerError, match=r"no room\n.*node-2"):
        server.start()
    assert not psutil.wait_procs(set(psutil.Process().children()) - before, timeout=0)[1]


def test_commands_find_every_node(cluster, folder):
    def run(command):
        return CliRunner().invoke(main, ["server", command, "--directory", str(folder)])

    assert run("status").exit_code == 0
    cluster.nodes[0].stop()
    status = run("status")
    assert (status.exit_code, status.output.count("is running at")) == (3, 2)
    assert run("stop").exit_code == 0
    assert not cluster.running


@pytest.mark.parametrize(
    ("other", "message"),
    [({"nodes": 2}, "made with nodes=1, not 2"), ({"version": "4.1"}, "Cassandra 5.0, not 4.1")],
)
def test_folder_keeps_its_size_and_its_line(listening, folder, other, message):
    LocalCassandra(directory=folder, port=0).start().stop()
    with pytest.raises(LocalServerError, match=message):
        LocalCassandra(directory=folder, port=0, **other).start()


@pytest.mark.parametrize(
    ("partitioner", "base", "lowest", "highest"),
    [
        ("org.apache.cassandra.dht.Murmur3Partitioner", 10, -(2**63), 2**63),
        ("RandomPartitioner", 10, 0, 2**127),
        ("ByteOrderedPartitioner", 16, 0, 2**64),
    ],
)
def test_nodes_take_turns_around_the_ring(partitioner, base, lowest, highest):
    options = {"partitioner": partitioner, "num_tokens": 4}
    owners = {int(t, base): node for node in range(3) for t in initial_tokens(node, 3, options)}
    assert [owners[token] for token in sorted(owners)] == [0, 1, 2] * 4
    assert lowest < min(owners) < (lowest + highest) // 2 < max(owners) < highest
