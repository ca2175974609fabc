"""Hugging Face's Trainer on a real node, on one rank and on two, checked by the rows' ids."""

import signal
from pathlib import Path

import numpy as np
import pytest

import fastcass
from fastcass._plan.partitioners import MURMUR3
from tests.support.hugging_face import row_by_row, rows_of
from tests.support.ranks import run_job

pytestmark = pytest.mark.slow

# The second half of the ring has far fewer rows, so that the second of two ranks has to pad.
IDS = [row for row in range(120) if MURMUR3.token_of(row.to_bytes(4)) < 0 or row % 3 == 1]


@pytest.fixture(scope="module")
def table(db):
    rows = [(row, str(row), row % 2) for row in IDS]
    name = db.create("id int PRIMARY KEY, text text, label int", "id, text, label", rows)
    return fastcass.Table(name, "id", cluster=db.address)


@pytest.fixture(scope="module", params=[1, 2], ids=["one rank", "two ranks"])
def ranks(request, db, table, tmp_path_factory):
    """What each rank saw before it was killed, and after it resumed."""
    job = ("under_transformers", request.param, db.address, tmp_path_factory.mktemp("trainer"))
    first = run_job(*job, table.name, "first", code=-signal.SIGKILL)
    second = run_job(*job, table.name, "second")
    return [before | {"after": after} for before, after in zip(first, second, strict=True)]


def test_each_epoch_has_each_row_once_apart_from_padding_and_a_new_order(ranks, table):
    size = len(ranks)
    shards = [
        [int(row) for row in fastcass.Loader(table, None, rank=rank, world_size=size)]
        for rank in range(size)
    ]
    steps = [-(-len(shard) // 8) for shard in shards]
    assert len(set(steps)) == size
    for rank, shard in zip(ranks, shards, strict=True):
        assert len(rank["whole"]) == 2 * max(steps)
        first, second = (rows_of(rank["whole"], epoch)[: len(shard)] for epoch in range(2))
        assert sorted(first) == sorted(second) == sorted(shard)
        assert shard != first != second
        assert rank["padded"] == len(rows_of(rank["whole"], 1)) - len(shard)
        assert rank["evaluations"] >= 2


def test_with_virtual_ranks_one_process_continues_the_run_of_any_number(ranks, db, table):
    folder = Path(ranks[0]["folder"])
    (resumed,) = run_job("under_transformers", 1, db.address, folder, table.name, "alone")
    steps = zip(*(rank["elastic"] for rank in ranks), strict=True)
    joined = [[step[0][0], [row for _, rows in step for row in rows]] for step in steps]
    assert resumed == joined[3:] != []


def test_a_killed_run_resumes_with_the_first_batch_after_its_checkpoint(ranks):
    for rank in ranks:
        whole, killed, resumed = rank["whole"], rank["killed"], rank["after"]["resumed"]
        assert 0 < len(resumed) < len(whole) / 2
        assert killed[:-2] + resumed == whole  # One step of two batches came after the checkpoint.
        assert rank["after"]["weights"] == rank["weights"] == ranks[0]["weights"]


@pytest.mark.parametrize("part", ["evaluated", "one row"])
def test_evaluation_counts_each_row_once_and_predictions_are_in_table_order(ranks, table, part):
    rows = table.read().tolist() if part == "evaluated" else [7]
    loss, logits = row_by_row(rows)
    for rank in ranks:
        found = rank[part]
        assert (found["eval_ids"], found["eval_labels"]) == (sorted(rows), len(rows))
        assert found["eval_loss"] == pytest.approx(loss, rel=1e-4)
        assert np.allclose(found["logits"], logits, atol=1e-3)


def test_a_loss_by_the_token_leaves_out_padding(ranks):
    for found, expected in (rank["language model"] for rank in ranks):
        assert found == pytest.approx(expected, rel=1e-4)
