"""What the reference says of all loaders and of all modules."""

import subprocess
import sys

import pytest

from fastcass import Loader
from fastcass.torch import CassandraIterableDataset, DataLoader


@pytest.mark.parametrize("make", [Loader, DataLoader, CassandraIterableDataset])
def test_every_scanning_loader_has_the_same_controls(ids, make, tmp_path):
    with make(ids, 1000, cache=tmp_path) as loader:
        loader.set_epoch(3)
        next(batches := iter(loader))
        state = loader.state_dict()
        batches.close()
        loader.load_state_dict(state)
        assert [int(batch[0]) for batch in loader] == [1000, 2000, 3000, 4000]
        assert loader.stats.epoch == 3
        list(loader)
        loader.refresh_cache()
        list(loader)
        assert (loader.stats.rows, loader.stats.cached_rows) == (5000, 0)


def test_each_module_names_its_extra():
    script = """if True:
        import sys, fastcass
        sys.modules.update(dict.fromkeys(["torch", "lightning", "accelerate"]))
        for extra in ("lightning", "accelerate"):
            try:
                __import__(f"fastcass.{extra}")
            except fastcass.errors.MissingExtraError as error:
                print(str(error).split("`")[1])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    commands = [f"pip install '.[{extra}]'" for extra in ("lightning", "accelerate")]
    assert done.stdout.splitlines() == commands, done.stderr
