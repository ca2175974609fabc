"""One torch loader on several threads at once."""

import threading
import time
from collections import Counter
from contextlib import suppress

import pytest
import torch

from fastcass.torch import DataLoader, _cuda, _exchange, _pinned
from fastcass.torch._transforming import Workers
from tests.support.epochs import listed
from tests.support.fake_cuda import FakeCuda, fake_cuda
from tests.support.together import on_threads

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


def noisy(batch):
    time.sleep(0.001)
    return batch + torch.rand(())


@pytest.mark.parametrize("workers", [0, 1])
def test_each_thread_gets_an_epoch_of_its_own(ids, workers):
    options = {"shuffle": True, "batch_transform": noisy}
    alone = DataLoader(ids, 250, **options)
    expected = [listed(alone) for _ in range(4)]
    kept = {"num_workers": workers, "persistent_workers": bool(workers)}
    with DataLoader(ids, 250, **options, **kept) as shared:
        assert listed(shared) == expected[0]
        assert sorted(on_threads(listed, [shared] * 3)) == sorted(expected[1:])


def test_only_one_epoch_takes_the_persistent_workers(ids):
    class Slow(Workers):
        def __getattribute__(self, name):
            value = super().__getattribute__(name)
            time.sleep(0.05 if name == "_kept" else 0)
            return value

    options = {"num_workers": 1, "persistent_workers": True, "timeout": 10}
    with DataLoader(ids, 500, batch_transform=abs, **options) as loader:
        whole = listed(loader)
        loader._workers.__class__ = Slow
        assert on_threads(listed, [loader] * 2) == [whole] * 2


def test_only_one_thread_takes_a_free_pinned_buffer():
    class Slow(list):
        def pop(self, place):
            time.sleep(0.05)
            return super().pop(place)

    with fake_cuda():
        slabs = _cuda.CudaSlabs(torch.device("cuda"), 2)
        slabs._free = Slow([slabs._allocate(64)])
        blocks = [block for _, (block, _) in on_threads(slabs.take, [64, 64])]
    assert sum(block.pinned is not None for block in blocks) == 1


def test_the_cap_on_pinned_memory_holds_for_all_threads_together(monkeypatch):
    def slowly(*arguments, **keywords):
        time.sleep(0.01)
        return FakeCuda.empty(gpu, *arguments, **keywords)

    monkeypatch.setattr(_pinned, "_MAX_PINNED_BYTES", 0)
    with fake_cuda() as gpu:
        gpu.empty = slowly
        assert len(on_threads(_pinned.PinnedSlabs()._allocate, [64] * 8)) == 8
    assert len(gpu.pinned) == 4


def test_exchanges_that_begin_at_once_have_their_own_keys(lone_group, monkeypatch):
    both_have_read = threading.Barrier(2)

    class Slow(Counter):
        def __missing__(self, topic):
            with suppress(threading.BrokenBarrierError):
                both_have_read.wait(0.1)
            return 0

    monkeypatch.setattr(_exchange, "_epochs", Slow())
    one, other = on_threads(_exchange.StoreExchange, ["topic"] * 2)
    assert one._prefix != other._prefix
