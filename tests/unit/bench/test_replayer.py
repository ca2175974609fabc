import pytest

import fastcass
from bench.harness.replayer import ReplayNode
from bench.harness.timing import count_rows
from bench.harness.workloads import PLAIN_WORKLOADS, WORKLOADS


@pytest.mark.parametrize("workload", map(WORKLOADS.get, PLAIN_WORKLOADS), ids=PLAIN_WORKLOADS)
def test_each_workload_replays_all_its_rows(workload):
    with ReplayNode(workload, 20) as node:
        rows = count_rows(fastcass.Loader(workload.table(node.address), workload.batch_size))
    assert rows == 20 * workload.rows_per_partition
