"""States under `torch.distributed.checkpoint`, and `seed=None`."""

import json

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import fastcass
from fastcass.errors import ConfigError
from fastcass.torch import DataLoader
from tests.support.epochs import flat, interrupted, listed, resumed
from tests.support.manual import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.mark.parametrize("shuffle", [False, True, "stable"])
@pytest.mark.parametrize("steps", [0, 1, 5])
def test_a_new_loader_loads_a_state_from_any_step(ids, tmp_path, shuffle, steps):
    old, new = (DataLoader(ids, 1000, shuffle=shuffle) for _ in range(2))
    whole = listed(DataLoader(ids, 1000, shuffle=shuffle))
    before, _ = interrupted(old, steps)
    dcp.save({"loader": old}, checkpoint_id=tmp_path)
    dcp.load({"loader": new}, checkpoint_id=tmp_path)
    assert before + listed(new) == whole


def test_a_state_of_format_1_comes_out_of_such_a_checkpoint_as_the_manual_says(ids, tmp_path):
    sample = json.loads((ROOT / "tests/samples/state-1.json").read_text())["shuffled"]
    dcp.save({"loader": sample["state"]}, checkpoint_id=tmp_path / "old")
    dcp_to_torch_save(tmp_path / "old", tmp_path / "old.pt")
    state = torch.load(tmp_path / "old.pt")["loader"]
    rest = flat(resumed(DataLoader(ids, 64, **sample["options"]), state))
    assert (len(rest), rest[:8]) == (sample["rows"], sample["first"])


def test_no_seed_means_torchs_and_a_state_brings_its_own(ids):
    def loader(torch_seed, seed=None):
        torch.manual_seed(torch_seed)
        return DataLoader(ids, 1000, shuffle=True, seed=seed)

    whole = listed(loader(5))
    assert listed(loader(0, seed=5)) == whole != listed(loader(6))
    before, state = interrupted(loader(5), 2)
    assert before + listed(resumed(loader(6), state)) == whole
    with pytest.raises(ConfigError, match="seed"):
        fastcass.Loader(ids, 10, seed=None)
