import copy

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import fastcass
from fastcass.torch import CassandraIterableDataset
from tests.support.epochs import listed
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
