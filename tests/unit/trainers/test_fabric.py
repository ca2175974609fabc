import lightning
import pytest

from fastcass.torch import DataLoader
from tests.support.epochs import interrupted, listed, resumed

pytestmark = pytest.mark.filterwarnings("error:The loaded state")


@pytest.fixture
def fabric():
    return lightning.Fabric(accelerator="cpu")


@pytest.fixture
def make(ids):
    return lambda: DataLoader(ids, 1000, shuffle=True)


@pytest.fixture
def epochs(make):
    plain = make()
    return [listed(plain) for _ in range(6)]


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("loads_first", [False, True])
def test_a_loaded_state_gives_the_rest_of_its_epoch_and_then_the_next(
    fabric, make, epochs, steps, loads_first
):
    (earlier := make()).set_epoch(3)
    state = interrupted(earlier, steps)[1]
    if loads_first:
        loader = fabric.setup_dataloaders(resumed(make(), state))
    else:
        loader = resumed(fabric.setup_dataloaders(make()), state)
    assert [listed(loader) for _ in range(3)] == [epochs[3][steps:], *epochs[4:]]


def test_fabrics_checkpoints_hold_the_position(fabric, make, epochs, tmp_path):
    first, second = fabric.setup_dataloaders(make(), make())
    listed(first)
    interrupted(first, 2)
    fabric.save(tmp_path / "saved", {"loader": first})
    fabric.load(tmp_path / "saved", {"loader": second})
    assert [listed(second), listed(second)] == [epochs[1][2:], epochs[2]]


def test_fabric_counts_the_epochs_until_one_is_chosen(fabric, make, epochs):
    next(iter(peeked := make()))
    loader = fabric.setup_dataloaders(peeked)
    assert [listed(loader), listed(loader)] == epochs[:2]
    loader.sampler.set_epoch(4)
    assert [listed(loader), listed(loader)] == epochs[4:]
