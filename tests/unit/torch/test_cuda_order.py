"""The order of CUDA calls and the reuse of pinned slabs, without a GPU."""

import pytest
import torch

import fastcass
from fastcass.errors import DataError
from fastcass.torch import DataLoader, _slabs
from tests.support.fake_cuda import FakeCuda, Stream

ALL = list(range(5000))
SEND = ["allocate on copy", "copy on copy", "record on copy"]


@pytest.fixture
def gpu(monkeypatch):
    fake = FakeCuda()
    monkeypatch.setattr(_slabs, "torch", fake)
    return fake


def test_copies_run_ahead_and_the_current_stream_waits_for_its_own(gpu, ids):
    batches = iter(DataLoader(ids, 100, device="cuda", prefetch_batches=2))
    next(batches)
    assert gpu.calls == [*SEND * 3, "default waits", "used by default"]
    gpu.calls.clear()
    with gpu.using(Stream(gpu, "training")):
        next(batches)
    assert gpu.calls == ["host waits", *SEND, "training waits", "used by training"]


@pytest.mark.parametrize("ahead", [0, 1, 3])
def test_a_small_ring_is_reused_and_no_row_is_overwritten(gpu, ids, ahead):
    loader = DataLoader(ids, 64, device="cuda", prefetch_batches=ahead)
    next(iter(loader))  # An abandoned epoch leaves copies in flight.
    for _ in range(2):
        assert torch.cat(list(loader)).tolist() == ALL
    assert len(gpu.pinned) == ahead + 1


def test_an_error_comes_after_the_batches_before_it(gpu, node):
    table = fastcass.Table("ks.t", fastcass.Column("id", dtype="uint8"), cluster=node.address)
    seen = []
    with pytest.raises(DataError, match="holds 256"):
        seen.extend(DataLoader(table, 64, device="cuda"))
    assert torch.cat(seen).tolist() == ALL[:256]


def test_pinned_batches_stay_on_the_allocators_storage(gpu, node):
    columns = ["id", fastcass.Column("payload", dtype="float32")]
    table = fastcass.Table("ks.t", columns, cluster=node.address)
    batches = list(DataLoader(table, 1000, pin_memory=True))
    for place in (0, 1):
        assert [batch[place].untyped_storage().data_ptr() for batch in batches] == gpu.pinned
    assert torch.cat([ids for ids, _ in batches]).tolist() == ALL


def test_kept_batches_are_pageable_past_the_cap(gpu, ids, monkeypatch):
    monkeypatch.setattr(_slabs, "_MAX_PINNED_BYTES", 10 * 512)
    loader = DataLoader(ids, 128, pin_memory=True)
    kept = list(loader)
    assert (len(kept), len(gpu.pinned)) == (40, 10)
    del kept
    assert sum(1 for _ in loader) == len(gpu.pinned) - 10
