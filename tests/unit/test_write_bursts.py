"""How rows are packed into requests, and requests into bursts."""

from types import SimpleNamespace

import pytest

from fastcass._ops.write.bursts import bursts_of
from fastcass._spec.settings import Settings

ONE_NODE = SimpleNamespace(placement=SimpleNamespace(everywhere=frozenset()))


@pytest.mark.parametrize(
    ("partitions", "row_bytes", "requests", "rows"),
    [(2048, 8, 128, 128), (16, 8, 8, 1024), (2048, 16 << 10, 64, 64)],
    ids=["requests", "rows", "bytes"],
)
def test_a_request_holds_one_partition_and_a_burst_is_bounded(
    partitions, row_bytes, requests, rows
):
    keys = [(row % partitions).to_bytes(8) for row in range(2048)]
    cells = [key.ljust(row_bytes) for key in keys]
    bursts = bursts_of(cells, keys, False, ONE_NODE, Settings.resolve({}))
    assert [(len(burst.groups), burst.rows) for burst in bursts] == [(requests, rows)] * (
        2048 // rows
    )
    assert all(len(set(group)) == 1 for burst in bursts for group in burst.groups)
