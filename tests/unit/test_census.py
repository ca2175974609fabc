"""What count() and estimate() ask of the server."""

import pytest

from fastcass import Column, Table
from tests.support.scripted import ScriptedNode, ScriptedTable, error


def rows_asked(node, column):
    return sum(request.page_rows for request in node.requests if column in request.text)


def test_a_count_fetches_only_a_key(node):
    assert Table("ks.t", cluster=node.address).count() == 5000
    assert rows_asked(node, "payload") <= 32  # To learn the size of a row.


def test_a_count_under_skip_fetches_what_can_be_null(node):
    for row in node.table.rows[::10]:
        row[1] = None
    pixels = Column("payload", dtype="uint8")
    assert Table("ks.t", pixels, nulls="skip", cluster=node.address).count() == 4500
    assert Table("ks.t", "payload", nulls="skip", cluster=node.address).count() == 5000


def test_a_page_that_is_asked_for_again_counts_once(node, ids):
    node.script = lambda _: error(0x1001) if len(node.requests) in (6, 9) else None
    assert ids.count(page_bytes=2000) == 5000
    assert len(node.requests) > 9


def test_an_estimate_reads_a_small_part():
    with ScriptedNode(ScriptedTable.counting(100_000, payload_bytes=88)) as node:
        fetched, page = [], node.page
        node.page = lambda request: fetched.append(answer := page(request)) or answer
        rows, size = Table("ks.t", cluster=node.address).estimate()
    assert (rows, size) == pytest.approx((100_000, 100 * 100_000), rel=0.01)
    assert sum(len(answer.body) for answer in fetched) < size / 50


@pytest.mark.timeout(60)
def test_an_estimate_is_exact_for_a_small_table_and_ignores_rate_caps():
    with ScriptedNode(ScriptedTable.counting(2000)) as node:
        size = Table("ks.t", cluster=node.address).estimate(max_rows_per_s=1)
    assert size == (2000, 2000 * (4 + 4 + 4 + 8))


@pytest.mark.parametrize(("payload_bytes", "sampled"), [(8, 260_000), (4084, (128 << 20) // 4096)])
def test_an_estimate_gives_up_on_a_partition_that_outlasts_its_sample(payload_bytes, sampled):
    table = ScriptedTable.counting(1, payload_bytes)
    table.rows, table.tokens = table.rows * 2 * sampled, table.tokens * 2 * sampled
    with ScriptedNode(table) as node:
        assert Table("ks.t", cluster=node.address).estimate().rows == pytest.approx(sampled, 0.05)


def test_an_estimate_samples_2048_partitions():
    with ScriptedNode(ScriptedTable.counting(4000)) as node:
        table = Table("ks.t", cluster=node.address)
        del node.table.rows[2048:], node.table.tokens[2048:]  # The sample cannot tell.
        assert table.estimate().rows == pytest.approx(4000, rel=0.01)
        del node.table.rows[-1], node.table.tokens[-1]
        assert table.estimate().rows == 2047
