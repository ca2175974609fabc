import time

import pytest

from fastcass import Table
from fastcass.cli._trials import OutOfTimeError, Trials
from tests.support.commands import run_json


@pytest.mark.parametrize("concurrency", ["1", "8"])
def test_a_trial_stops_asking_in_time_and_counts_the_pages_in_flight(node, concurrency):
    changes = {"concurrency": concurrency, "page_bytes": "100"}
    with Trials(Table("ks.t", "id", cluster=node.address), {}, 600) as trials:
        trials.table(changes)
        node.requests, node.script = [], lambda _: time.sleep(0.1)
        stats = trials.run(changes, 2000)
    assert stats.pages == len(node.requests) >= int(concurrency)
    assert stats.rows == sum(request.page_rows for request in node.requests) < 5000


def test_a_small_table_is_read_again_until_the_trial_ends(ids):
    with Trials(ids, {}, 600) as trials:
        assert trials.run({}, 2000).seconds > 0.25  # A lower bound, which a slow machine keeps.


def test_no_trial_begins_after_the_budget_is_spent(ids):
    with Trials(ids, {}, 0.01) as trials, pytest.raises(OutOfTimeError):
        trials.run({}, 1)


def test_a_node_slower_than_the_budget_gives_no_verdict(node):
    node.script = lambda _: time.sleep(0.3)
    report = run_json("tune", "ks.t", "--hosts", node.address, "--seconds", 1)
    assert (report["variables"], report["verdict"][:10]) == ({}, "No verdict")
