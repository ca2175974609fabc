from dataclasses import replace

import pytest

from bench.harness import observe
from bench.harness.options import Options
from bench.harness.replayer import ReplayNode
from bench.harness.timing import BenchError, Job, ReadError, time_pass
from bench.harness.workloads import PLAIN_WORKLOADS, WORKLOADS, Field, Workload
from bench.modes import replay
from bench.peers.ceiling import open_ceiling
from tests.support.scripted import ScriptedNode, ScriptedTable, error

ROWS = 5000


def recorded_job(workload, node):
    recording = observe.record(workload.table(node.address), workload.batch_size)
    return Job(workload, "127.0.0.1", node.port, recording)


@pytest.fixture
def node():
    with ScriptedNode(ScriptedTable.counting(ROWS)) as node:
        yield node


@pytest.fixture
def job(node, monkeypatch):
    monkeypatch.setenv("FASTCASS_PAGE_BYTES", "1KiB")  # So that slices have several pages.
    return recorded_job(Workload("t", ((Field("payload", "blob", 8),),), ROWS), node)


def test_it_counts_every_row_with_the_very_requests_of_the_loader(node, job):
    def last_epoch():
        requests = node.requests[-job.recording.pages :]
        return sorted(
            (r.text, r.values, r.consistency, r.page_rows, r.paging_state or b"") for r in requests
        )

    by_loader = last_epoch()
    node.requests.clear()
    with open_ceiling(job) as ceiling:
        assert ceiling.read() == ROWS
    assert len(node.requests) == job.recording.pages > len(job.recording.slices)
    assert last_epoch() == by_loader


def test_a_lost_slice_fails_the_pass(job):
    job.recording.slices.pop()
    with open_ceiling(job) as ceiling, pytest.raises(BenchError, match="5,000 were due"):
        time_pass("ceiling", ceiling)


def test_an_error_from_the_server_fails_the_pass(node, job):
    node.script = lambda request: error(0x1200, "too slow")
    with open_ceiling(job) as ceiling, pytest.raises(ReadError, match="0x1200: too slow"):
        ceiling.read()


@pytest.mark.parametrize("name", PLAIN_WORKLOADS)
def test_it_agrees_with_the_loader_on_every_replayed_workload(name):
    workload = replace(WORKLOADS[name], partitions=70)
    with ReplayNode(workload, workload.partitions) as node:
        job = recorded_job(workload, node)
        with open_ceiling(job) as ceiling:
            assert ceiling.read() == job.recording.rows == workload.rows


def test_the_receiver_of_mode_replay_repeats_the_requests_of_the_timed_loader(monkeypatch):
    monkeypatch.setenv("FASTCASS_PAGE_BYTES", "256KiB")
    workload, sent = replace(WORKLOADS["blob3k"], partitions=20_000), {}
    options = Options((), 1, None, pin_memory=False)
    with (
        ReplayNode(workload, workload.partitions) as node,
        replay.open_clients(workload, node.address, options) as clients,
    ):
        for name, client in clients.items():
            node.requests = []
            assert client.read() == workload.rows
            sent[name] = sorted(
                (r.values, r.page_rows, r.paging_state or b"") for r in node.requests
            )
    assert sent[replay.RECEIVER] == sent[replay.OURS]
