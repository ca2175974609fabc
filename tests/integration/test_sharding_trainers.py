"""Four gloo processes under Lightning, Accelerate and Keras, against a scripted node."""

import pytest

from tests.support import encoding
from tests.support.ranks import run_job
from tests.support.scripted import Answer, ScriptedNode, ScriptedTable

ALL = list(range(100))

pytestmark = pytest.mark.slow


def rows_of(batches):
    return [row for batch in batches for row in batch]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """For each scenario, what each rank saw. The ring's halves hold 60 and 40 rows."""
    table = ScriptedTable.counting(len(ALL))
    table.tokens = [(2 * row - 119) * 2**56 for row in ALL]
    with ScriptedNode(table) as node:
        first_row = Answer(encoding.RESULT, encoding.rows_body([("id", "int")], [[bytes(4)]]))
        node.script = lambda request: None if "token(" in request.text else first_row
        ranks = run_job("sharding_trainers", 4, node.address, tmp_path_factory.mktemp("trainers"))
    return {scenario: [each[scenario] for each in ranks] for scenario in ranks[0]}


@pytest.mark.parametrize(
    "scenario",
    [
        "dispatched",
        "dispatched from workers",
        "dispatched through a wrapper",
        "sliced",
        "sliced from workers",
    ],
)
def test_a_dataset_that_accelerate_shares_out_gives_every_row(seen, scenario):
    first, second = (rows_of(epoch) for epoch in zip(*seen[scenario], strict=True))
    assert sorted(first) == sorted(second) == ALL
    assert first != second


def test_a_dataset_with_its_own_rank_is_refused_on_every_rank(seen):
    assert all("ConfigError: Accelerate shares out" in error for error in seen["dispatched shard"])


@pytest.mark.parametrize(
    ("trainer", "shards"),
    [
        *((trainer, shards) for trainer in ("Trainer", "Fabric") for shards in (1, 2, 4)),
        ("Accelerate", 1),
        ("Accelerate", 2),
        ("Accelerate with its own prepare", 2),
        ("Keras", 2),
    ],
)
def test_processes_that_share_a_model_get_the_same_batches_and_resume(seen, trainer, shards):
    ranks, twins = seen[f"{trainer} {shards}"], 4 // shards
    for rank, own in enumerate(ranks):
        assert own["batches"] == ranks[rank - rank % twins]["batches"]
        assert len(own["batches"]) == len(ranks[0]["batches"])
        assert own["rest"] == own["batches"][2:]
    assert sorted(rows_of(set(rows_of(own["batches"])) for own in ranks[::twins])) == ALL


def test_such_processes_need_an_order(seen):
    assert all("in_order=False" in error for error in seen["unordered"])


def test_a_rank_that_is_given_overrides_the_mesh(seen):
    assert sorted(rows_of(rows_of(seen["own rank"]))) == ALL


def test_a_trainer_with_another_strategy_ignores_an_earlier_mesh(seen):
    shards = [set(rows_of(batch for *_, batch in steps)) for steps in seen["DDP afterwards"]]
    assert shards == [set(rows_of(batches)) for batches in seen["own rank"]]


def test_the_transforms_of_a_map_style_dataset_follow_the_mesh(seen):
    assert seen["noise"][0] == seen["noise"][1] != seen["noise"][2] == seen["noise"][3]


def test_keras_does_not_drop_a_loaded_state_in_silence(seen):
    assert "discarded before it was used, because Keras" in seen["state under Keras"][0]
