import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from bench.harness import cluster
from bench.harness.processes import ROOT, remote_client
from bench.harness.recording import Recording, Slice
from bench.harness.timing import BenchError, Client, Job
from bench.harness.workloads import WORKLOADS
from bench.peers.arrays import rebatched
from bench.peers.scan import tuned_client
from bench.reports.figures import measure


def test_pages_of_any_size_become_whole_batches_of_the_same_rows():
    pages = [(page, -page) for page in np.split(np.arange(23), [0, 3, 3, 4, 15, 20])]
    batches = list(rebatched(pages, 5))
    assert [len(first) for first, _ in batches] == [5, 5, 5, 5, 3]
    assert np.concatenate([second for _, second in batches]).tolist() == [-i for i in range(23)]


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        (np.arange(9), "read 9 rows where 10 were due"),
        (np.arange(1, 11), "first rows differ"),
        (np.arange(10.0), "first rows differ"),
    ],
)
def test_a_peer_with_other_rows_is_refused(page, complaint):
    recording = Recording([Slice("", (), [10], 10)], 1, (np.arange(256),))
    with pytest.raises(BenchError, match=complaint):
        tuned_client(Job(WORKLOADS["list"], "", 0, recording), lambda *_: iter([(page,)]))


def test_only_a_client_that_may_fail_is_left_out_with_its_reason():
    clients = {"ours": Client(lambda: 5, 5), "peer": Client(lambda: 4, 5)}
    figures, failures = measure(clients, 2, may_fail=["peer"])
    assert {name: len(each.passes) for name, each in figures.items()} == {"ours": 2}
    assert failures == {"peer": "peer read 4 rows where 5 were due."}
    with pytest.raises(BenchError, match="peer read 4 rows"):
        measure(clients, 2, may_fail=["ours"])


def test_an_error_in_another_process_arrives_with_its_cause():
    with pytest.raises(BenchError, match="No module named 'absent'"), remote_client("absent:f", 0):
        pass


def test_a_peers_process_loads_neither_fastcass_nor_torch():
    code = (
        "import sys, bench.harness.processes, bench.peers.drivers, bench.peers.ceiling\n"
        "print({'fastcass', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"set()"


@pytest.mark.parametrize("comment", ["", "complete 0123", "Customers"])
def test_nothing_is_written_to_a_cluster_where_another_table_has_our_name(comment):
    workloads = [replace(WORKLOADS[name], keyspace="theirs") for name in ("list", "vector")]
    verbs = []

    def execute(statement, values=()):
        verbs.append(statement.split()[0])
        row = SimpleNamespace(comment=comment) if "vector" in values else None
        return SimpleNamespace(one=lambda: row)

    with pytest.raises(BenchError, match="the benchmark did not make it"):
        cluster.write_missing_tables(SimpleNamespace(execute=execute), workloads)
    assert set(verbs) == {"SELECT"}
