"""Which epoch an iteration gets, and what becomes of a loaded state."""

import copy
import os
import pickle
import time
from functools import partial

import pytest
import torch

from fastcass import Loader
from fastcass._pipeline import state as progress
from fastcass._plan.shards import Shard
from fastcass.torch import CassandraIterableDataset, DataLoader
from tests.support.epochs import flat, interrupted, resumed, saved
from tests.support.together import on_threads

pytestmark = pytest.mark.filterwarnings("error:The loaded state")


def state_of(loader, epoch, steps):
    loader.set_epoch(epoch)
    return interrupted(loader, steps)[1]


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("make", [Loader, DataLoader, CassandraIterableDataset])
def test_discarding_an_unused_state_warns(ids, make, steps):
    state = state_of(make(ids, 1000), 3, steps)
    loader = resumed(make(ids, 1000), state)
    resumed(loader, state).set_epoch(3)
    with pytest.warns(UserWarning, match="epoch 3 is discarded.*set to 0"):
        loader.set_epoch(0)
    assert len(flat(loader)) == 5000
    with pytest.warns(UserWarning, match="epoch 3 is discarded.*another was loaded"):
        resumed(resumed(loader, state), saved(make(ids, 1000)))
    assert len(flat(loader)) == 5000
    loader.set_epoch(7)  # The last state has been used.


def test_a_state_is_unused_after_an_epoch_that_failed_at_once(ids):
    loader = Loader(ids, 1000, batch_transform=lambda batch: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(resumed(loader, state_of(Loader(ids, 1000), 3, 2)))
    with pytest.warns(UserWarning, match="epoch 3 is discarded"):
        loader.set_epoch(4)


def test_a_state_that_torchs_workers_have_used_gives_no_warning(ids):
    dataset = resumed(CassandraIterableDataset(ids, 1000), state_of(Loader(ids, 1000), 3, 0))
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=1)
    assert flat(loader) == flat(loader) == list(range(5000))
    dataset.set_epoch(9)


def test_threads_that_begin_at_once_get_different_epochs(monkeypatch):
    def slow_meter(epoch, make=progress.Meter):
        time.sleep(0.02)
        return make(epoch)

    monkeypatch.setattr(progress, "Meter", slow_meter)
    begun = on_threads(partial(progress.EpochCounter().begin, shards=()), [Shard()] * 4)
    assert sorted(each.epoch for each in begun) == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_copy_or_a_fork_does_not_inherit_a_lock_that_another_thread_holds():
    schedule = progress.EpochCounter()
    copies = [copy.deepcopy(schedule), pickle.loads(pickle.dumps(schedule))]
    lock = schedule._lock.current
    assert on_threads(lock.acquire, [True]) == [True]
    assert [each.begin(Shard(), ()).epoch for each in copies] == [0, 0]
    if not (child := os.fork()):
        own = schedule._lock.current
        os._exit(0 if own is not lock and own.acquire(timeout=5) else 1)
    assert os.waitpid(child, 0)[1] == 0
