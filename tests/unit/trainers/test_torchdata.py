import copy

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import fastcass
from fastcass.errors import StateError
from fastcass.torch import CassandraIterableDataset
from tests.support.epochs import interrupted, listed, resumed
from tests.support.scripted import ScriptedNode, ScriptedTable

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|set_vital|worker processes)")


@pytest.fixture
def lopsided():
    """The second of two workers has 5 of the 25 rows, so it ends long before the first."""
    table = ScriptedTable.counting(25)
    table.tokens = [(i - 20) * 2**58 + 2**57 for i in range(25)]
    with ScriptedNode(table) as node:
        yield fastcass.Table("ks.t", "id", cluster=node.address)


@pytest.mark.parametrize(
    ("workers", "persistent", "batched_by_dataset"),
    [(0, False, True), (0, False, False), (2, False, True), (2, True, False)],
)
def test_resuming_from_every_step(lopsided, workers, persistent, batched_by_dataset):
    def loader():
        own, outer = (6, None) if batched_by_dataset else (None, 6)
        dataset = CassandraIterableDataset(lopsided, own, shuffle=True)
        return StatefulDataLoader(
            dataset, outer, num_workers=workers, persistent_workers=persistent
        )

    through = loader()
    first, second, states = listed(through), [], []
    for batch in through:
        second.append(batch.tolist())
        states.append(copy.deepcopy(through.state_dict()))
    after_loop, third = copy.deepcopy(through.state_dict()), listed(through)
    assert first != second != third
    for batches in (first, second, third):
        assert sorted(row for batch in batches for row in batch) == list(range(25))

    for step, state in enumerate(states, start=1):
        again = loader()
        again.load_state_dict(state)
        assert [listed(again), listed(again)] == [second[step:], third]
    again = loader()
    again.load_state_dict(after_loop)
    assert listed(again) == third


def test_a_state_fits_only_its_own_rank(ids):
    def loader(rank=0):
        dataset = CassandraIterableDataset(ids, 500, rank=rank, world_size=2)
        return StatefulDataLoader(dataset, None)

    before, state = interrupted(loader(), 2)
    assert before + listed(resumed(loader(), state)) == listed(loader())
    with pytest.raises(StateError, match="lacks the position of rank 1"):
        listed(resumed(loader(rank=1), state))


@pytest.mark.parametrize(("steps_per_epoch", "steps"), [(None, [4, 1]), (3, [3, 3])])
def test_ranks_take_equal_steps_only_with_steps_per_epoch(lopsided, steps_per_epoch, steps):
    options = {"world_size": 2, "steps_per_epoch": steps_per_epoch}
    shards = [CassandraIterableDataset(lopsided, 5, rank=rank, **options) for rank in range(2)]
    assert [len(list(StatefulDataLoader(shard, None))) for shard in shards] == steps
