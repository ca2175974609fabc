"""Process groups whose store cannot carry the messages for equal steps."""

import pytest
import torch.distributed as dist

from fastcass.errors import ConfigError
from fastcass.torch import DataLoader
from tests.support.epochs import flat

SHARD = {"rank": 0, "world_size": 2}


@pytest.fixture
def use_store(lone_group, monkeypatch):
    def use(store):
        monkeypatch.setattr(dist.distributed_c10d, "_get_default_store", lambda: store)

    return use


def test_under_mpi_equal_steps_need_steps_per_epoch(ids, use_store):
    use_store(dist.Store())  # This placeholder is what torch gives a group of MPI.
    with pytest.raises(ConfigError, match=r"MPI.*steps_per_epoch="):
        list(DataLoader(ids, 500, **SHARD))
    assert flat(DataLoader(ids, 500, steps_per_epoch=5, **SHARD)) == list(range(2500))
    assert flat(DataLoader(ids, 500, even=None, **SHARD)) == list(range(2500))


def test_a_store_without_append_is_not_taken_for_ranks_that_are_gone(ids, use_store):
    class WithoutAppend(dist.Store):
        def check(self, keys):
            return False

        def append(self, key, value):
            raise NotImplementedError

    use_store(WithoutAppend())
    with pytest.raises(ConfigError, match="implements append"):
        list(DataLoader(ids, 500, **SHARD))
