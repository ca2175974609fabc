"""The order and the number of CUDA calls, and the reuse of pinned memory, without a GPU."""

import threading
from collections import Counter

import pytest
import torch

import fastcass
from fastcass.errors import DataError
from fastcass.torch import DataLoader, _cuda, _pinned
from tests.support.fake_cuda import Stream, fake_cuda
from tests.support.memory import in_memory
from tests.support.scripted import ScriptedTable
from tests.support.waiting import eventually

ALL = list(range(5000))
SEND = ["allocate on copy", "copy on copy", "record on copy"]


@pytest.fixture
def gpu():
    with fake_cuda() as fake:
        yield fake


@pytest.fixture
def one_batch_a_block(monkeypatch):
    monkeypatch.setattr(_cuda, "_BLOCK_BYTES", 0)


def wait_until_decoded(loader, count):
    queue = loader.dataset._runner.counter.latest.has_more.__self__
    eventually(lambda: len(queue.peek(count)) == count)


@pytest.mark.usefixtures("one_batch_a_block")
def test_copies_run_ahead_and_the_current_stream_waits_for_its_own(gpu, ids):
    batches = iter(loader := DataLoader(ids, 100, device="cuda", prefetch_batches=2))
    next(batches)
    wait_until_decoded(loader, 5)
    next(batches)
    assert gpu.calls.count("copy on copy") == 4
    gpu.calls.clear()
    with gpu.using(Stream(gpu, "training")):
        next(batches)
    assert gpu.calls == [*SEND, "training waits", "used by training"]


def test_small_batches_share_a_copy_and_each_stream_waits_for_it_once(gpu):
    with in_memory(ScriptedTable.counting(64_000), "id", page_rows=4000) as table:
        loader = DataLoader(table, 32, device="cuda", shuffle=True)
        assert sorted(torch.cat(list(loader)).tolist()) == list(range(64_000))
        calls = Counter(gpu.calls)
        assert calls["copy on copy"] == calls["default waits"] < 2000 / 50
        batches = iter(loader)
        for _ in range(30):
            next(batches)
        gpu.calls.clear()
        with gpu.using(Stream(gpu, "other")):
            next(batches), next(batches)
        assert gpu.calls == ["other waits", "used by other"]


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"pin_memory": True}])
def test_every_cuda_call_is_on_the_users_thread(gpu, ids, options):
    loader = DataLoader(ids, 8, **options)
    next(iter(loader))
    assert torch.cat(list(loader)).tolist() == ALL
    assert gpu.threads == {threading.current_thread()}


def test_changing_a_batch_in_place_does_not_spoil_the_gradient_of_its_neighbour(gpu, node):
    table = fastcass.Table("ks.t", fastcass.Column("id", dtype="float32"), cluster=node.address)
    *_, earlier, later = DataLoader(table, 10, device="cuda", shuffle=True)
    assert earlier.untyped_storage().data_ptr() == later.untyped_storage().data_ptr()
    weight = torch.ones((), requires_grad=True)
    loss = (earlier * weight).sum()
    later.div_(255)
    loss.backward()
    assert weight.grad == earlier.sum()


@pytest.mark.parametrize("size", [None, 7])
def test_every_form_arrives_as_it_does_on_the_cpu(gpu, node, size):
    columns = [
        fastcass.Column("id", dtype="bfloat16"),
        fastcass.Column("payload", dtype="uint8", ragged=True),
        fastcass.Column("payload", dtype="int16", shape=(2, 2)),
        fastcass.Column("payload", dtype="datetime64[s]", pad_to=3),
        "payload",
    ]
    table = fastcass.Table("ks.t", columns, cluster=node.address)
    expected = [repr(batch) for batch in DataLoader(table, size, steps_per_epoch=60)]
    assert [*map(repr, DataLoader(table, size, steps_per_epoch=60, device="cuda"))] == expected


@pytest.mark.usefixtures("one_batch_a_block")
@pytest.mark.parametrize("ahead", [0, 1, 3])
def test_pinned_buffers_are_reused_and_no_row_is_overwritten(gpu, ids, ahead):
    loader = DataLoader(ids, 64, device="cuda", prefetch_batches=ahead, queue_bytes="64KiB")
    next(iter(loader))  # An abandoned epoch leaves copies in flight.
    for _ in range(3):
        assert torch.cat(list(loader)).tolist() == ALL
    assert len(gpu.pinned) <= 7 + 2 * (ahead + 1)  # Seven batches fill this read-ahead.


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
    storages = [{tensor.untyped_storage().data_ptr() for tensor in batch} for batch in batches]
    assert all(len(own) == 1 and own <= set(gpu.pinned) for own in storages)
    assert torch.cat([ids for ids, _ in batches]).tolist() == ALL


def test_rows_are_decoded_straight_into_pinned_memory_once_it_circulates(gpu, ids):
    loader = DataLoader(ids, 50, pin_memory=True, queue_bytes="64KiB")
    assert sum(1 for _ in loader) == 100
    assert len(gpu.pinned) < 100 + 20  # A batch that has to be copied costs a second allocation.


def test_kept_batches_are_pageable_past_the_cap(gpu, ids, monkeypatch):
    monkeypatch.setattr(_pinned, "_MAX_PINNED_BYTES", 10 * 640)
    loader = DataLoader(ids, 128, pin_memory=True)
    kept = list(loader)
    assert (len(kept), len(gpu.pinned)) == (40, 10)
    del kept
    assert torch.cat([batch.clone() for batch in loader]).tolist() == ALL
    assert len(gpu.pinned) > 20
