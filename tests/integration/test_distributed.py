"""Real processes in a gloo group, against a real node. The ranks' programs are in jobs/."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
import torch

from tests.support.ranks import ROOT, free_port, job_environment, run_job
from tests.support.waiting import eventually

WIDE = "part int, place int, value int, PRIMARY KEY (part, place)"
ALL = set(range(600))


def rows_of(batches):
    return [row for batch in batches for row in batch]


@pytest.fixture(scope="module")
def skewed(db):
    """The values 0 to 599, of which one partition holds half."""
    return db.create(WIDE, "part, place, value", [(max(i, 299), i, i) for i in range(600)])


@pytest.fixture(scope="module")
def ddp(db, skewed, tmp_path_factory):
    """For each scenario, what each of three ranks saw."""
    narrow = db.create(WIDE, "part, place, value", [(0, i, i) for i in range(30)])
    holed = db.create(WIDE, "part, place, value", [(i, 0, i) for i in range(300)])
    db.insert(holed, "part, place, value", [(db.select(holed, "part")[20][0], 0, None)])
    ranks = run_job("ddp", 3, db.address, tmp_path_factory.mktemp("ddp"), skewed, narrow, holed)
    return {scenario: [seen[scenario] for seen in ranks] for scenario in ranks[0]}


@pytest.fixture(scope="module")
def shards(ddp):
    return [rows_of(batches) for batches in ddp["uneven"]]


def test_even_none_gives_each_row_once(shards):
    assert sorted(rows_of(shards)) == sorted(ALL)


def test_pad_trains_on_every_row_of_a_skewed_table(ddp, shards):
    longest = max(map(len, shards))
    for seen, own in zip(ddp["skewed pad"], shards, strict=True):
        rows = rows_of(seen["steps"])
        assert (len(seen["steps"]), seen["error"]) == (-(-longest // 16), None)
        assert set(rows) == set(own)
        assert seen["padded_rows"] == len(rows) - len(own)
        assert any("far from equal" in text for text in seen["warnings"]) == (len(own) < longest)


def test_drop_stops_at_the_shortest(ddp, shards):
    shortest = min(map(len, shards))
    for seen, own in zip(ddp["skewed drop"], shards, strict=True):
        assert (len(seen["steps"]), seen["error"]) == (-(-shortest // 16), None)
        assert seen["dropped_rows"] == len(own) - len(rows_of(seen["steps"]))


def test_empty_ranks_borrow_under_pad_and_are_named_under_drop(ddp):
    padded = [seen["padded_rows"] for seen in ddp["narrow pad"]]
    assert sorted(padded) == [0, 32, 32]
    for seen in ddp["narrow pad"]:
        assert (len(seen["steps"]), set(rows_of(seen["steps"]))) == (4, set(range(30)))
    for seen in ddp["narrow drop"]:
        assert seen["error"].startswith(f"RankError: Rank {padded.index(32)} has no batch")


def test_a_null_on_one_rank_ends_all_at_that_step_in_each_epoch(ddp):
    for epoch, ranks in enumerate(zip(*ddp["null"], strict=True)):
        assert {(len(seen["steps"]), seen["epoch"]) for seen in ranks} == {(2, epoch)}
        own, *others = sorted(seen["error"] for seen in ranks)
        assert own.startswith("DataError")
        assert all(re.match(r"RankError: Rank \d stopped after 2 .*null", e) for e in others)


def test_all_ranks_may_break(ddp, shards):
    for (cut, whole), own in zip(ddp["all break"], shards, strict=True):
        assert (len(cut["steps"]), cut["error"], whole["error"]) == (2, None, None)
        assert set(rows_of(whole["steps"])) == set(own)


def test_a_rank_that_breaks_alone_is_named_and_the_next_epoch_works(ddp, shards):
    endings, next_steps = zip(*ddp["one breaks"], strict=True)
    assert endings[1] == 3
    assert all(re.match(r"Rank 1 stopped .* ended early", ending) for ending in endings[::2])
    assert set(next_steps) == {max(map(len, shards))}


def test_a_rank_that_stays_away_is_named_and_the_next_epoch_works(ddp):
    errors, following = zip(*ddp["absent"], strict=True)
    assert any("Rank 2 has not asked" in error for error in errors[:2])  # The later one, at least.
    assert "Rank 0 stopped" in errors[2]
    assert {(len(seen["steps"]), seen["error"]) for seen in following} == {(4, None)}


def test_rank_0_evaluates_alone(ddp):
    assert sorted(rows_of(ddp["evaluation"][0])) == sorted(ALL)


def test_processes_with_one_data_parallel_rank_get_the_same_batches(ddp):
    first, twin, other = (seen["steps"] for seen in ddp["two shards"])
    assert (twin, len(other)) == (first, len(first))
    assert sorted([*set(rows_of(first)), *set(rows_of(other))]) == sorted(ALL)


@pytest.mark.parametrize("scenario", ["restored", "restored with steps_per_epoch"])
def test_the_state_of_rank_0_restores_all(ddp, scenario):
    for expected, actual in rows_of(ddp[scenario]):
        assert actual == expected


def test_one_rank_may_ask_for_the_length_and_all_take_the_seed_of_rank_0(ddp, shards):
    steps = -(-max(map(len, shards)) // 16)
    assert ddp["counted"][1]["alone"] == steps
    for seen in ddp["counted"]:
        assert seen["length"] == len(seen["steps"]) == steps
        assert json.loads(seen["state"]["reads"])["seed"] == "0"


def test_epochs_leave_no_keys_in_the_store(ddp):
    before, after = ddp["keys"][0]
    assert after == before


def test_rank_0_may_exit_first(ddp):
    assert ddp["last"] == [4, 4, 4]


@pytest.mark.slow
def test_two_ranks_that_are_killed_go_on_as_three_with_the_losses_of_one(db, tmp_path_factory):
    random = np.random.default_rng(0)
    names = [
        db.create(
            "id int PRIMARY KEY, features frozen<list<float>>, label int",
            "id, features, label",
            [(i, (random.normal(size=4) + np.eye(4)[i % 3]).tolist(), i % 3) for i in range(rows)],
        )
        for rows in (900, 200)
    ]
    alone, shared = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("shared")
    (whole,) = run_job("elastic", 1, db.address, alone, "0", *names)
    *_, before = run_job("elastic", 2, db.address, shared, "13", *names, code=-signal.SIGKILL)
    *_, after = run_job("elastic", 3, db.address, shared, "0", *names)
    assert before["losses"][:11] + after["losses"] == pytest.approx(whole["losses"], rel=1e-4)
    assert before["length"] == after["length"] == whole["length"] == len(whole["losses"]) / 2
    assert np.mean(whole["losses"][-10:]) < 0.85 * np.mean(whole["losses"][:3])


@pytest.mark.slow
def test_lightning_covers_every_row_and_resumes_exactly(db, skewed, tmp_path):
    ranks = run_job("under_lightning", 2, db.address, tmp_path, skewed)
    padded, uneven = zip(*(seen.pop("validated") for seen in ranks), strict=True)
    assert sorted(rows_of(rows_of(uneven))) == sorted(ALL)
    assert len(uneven[0]) != len(uneven[1])
    assert len(padded[0]) == len(padded[1])
    assert len(rows_of(rows_of(padded))) > len(set(rows_of(rows_of(padded)))) == len(ALL)
    for epoch in (0, 1):
        steps = rows_of(seen["None"]["through"] for seen in ranks)
        assert set(rows_of(batch for number, _, batch in steps if number == epoch)) == ALL
    for seen in ranks:
        assert len(seen["3"]["through"]) == 6
        for run in seen.values():
            assert {done for done, _ in run["resumed"]} == set(range(len(run["through"]) + 1))
            for done, rest in run["resumed"]:
                assert rest == run["through"][done:]


@pytest.mark.slow
def test_accelerate_covers_every_row_and_resumes_exactly(db, skewed, tmp_path):
    ranks = run_job("under_accelerate", 2, db.address, tmp_path, skewed)
    assert set(rows_of(rows_of(seen["plain"] for seen in ranks))) == ALL
    for seen in ranks:
        _, batches, synced, _ = zip(*(step for step in seen["through"] if not step[0]), strict=True)
        assert list(batches) == seen["plain"]
        assert len(batches) % 3, "the last batch would sync anyway"
        assert list(synced) == [step % 3 == 0 for step in range(1, len(batches))] + [True]
        assert len(seen["resumed"]) > 4
        for done, rest in seen["resumed"]:
            assert rest == seen["through"][done:]
        assert seen["configured"] == [seen["plain"]] * 4
        assert seen["gathered"] == len(rows_of(rows_of(seen["fixed"] for seen in ranks))) > len(ALL)
        assert seen["uneven"]["resumed"] == seen["uneven"]["second"]
    assert [max(map(len, seen["plain"])) for seen in ranks] == [64, 64]
    assert ranks[0]["uneven"]["error"] is None
    assert "lacks the position of rank 1" in ranks[1]["uneven"]["error"]


@contextmanager
def example(db, table, checkpoint):
    """Runs examples/ddp.py under torchrun. Leaving the block sends SIGKILL to what still runs."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += [
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    options = ["--inputs=4", "--classes=3", "--epochs=2", "--batch-size=4", "--save-every=37"]
    command = [*launcher, ROOT / "examples/ddp.py", table, *options, f"--checkpoint={checkpoint}"]
    with psutil.Popen(command, env=job_environment(db.address), stdout=subprocess.DEVNULL) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                for process in [*job.children(recursive=True), job]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


@pytest.mark.slow
def test_the_example_ends_with_the_same_weights_after_a_kill(db, tmp_path):
    features = np.random.default_rng(0).random((4000, 4)).tolist()
    table = db.create(
        "id int PRIMARY KEY, features frozen<list<float>>, label int",
        "id, features, label",
        [(i, row, i % 3) for i, row in enumerate(features)],
    )
    whole, killed = tmp_path / "whole.pt", tmp_path / "killed.pt"
    with example(db, table, whole) as job:
        assert job.wait() == 0
    with example(db, table, killed) as job:
        eventually(lambda: killed.exists() or job.poll() is not None, seconds=120)
    assert torch.load(killed)["loader"]["epoch"] < 2, "the job had finished before the kill"
    with example(db, table, killed) as job:
        assert job.wait() == 0
    torch.testing.assert_close(*(torch.load(p)["model"] for p in (whole, killed)), rtol=0, atol=0)
