"""Transforms in the workers of our own DataLoader."""

import errno
import multiprocessing
import os
import random
import resource
from itertools import islice

import numpy as np
import pytest
import torch

import fastcass
from fastcass._pipeline.opening import TableHandle
from fastcass.errors import DataError, StoppedError
from fastcass.torch import CassandraIterableDataset, DataLoader
from tests.support.epochs import interrupted, listed, resumed
from tests.support.waiting import eventually, settled

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def noisy(sample):
    return sample.double() + torch.rand(()) / 4 + random.random() / 4 + np.random.random() / 4


def with_pid(batch):
    return batch, os.getpid()


def fail_at_700(sample):
    if sample == 700:
        raise ValueError("seven hundred")
    return sample


def test_workers_change_neither_rows_nor_order_nor_random_numbers_nor_resume(ids):
    def make(workers):
        return DataLoader(ids, 250, shuffle=True, num_workers=workers, transform=noisy)

    whole = listed(make(0))
    assert sorted(int(row) for batch in whole for row in batch) == list(range(5000))
    assert listed(make(3)) == whole
    before, state = interrupted(make(2), 7)
    assert before + listed(resumed(make(1), state)) == whole


def test_spawned_workers_agree(ids):
    spawned = DataLoader(ids, 999, num_workers=1, transform=noisy, multiprocessing_context="spawn")
    assert listed(spawned) == listed(DataLoader(ids, 999, transform=noisy))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_are_other_processes_and_end_with_the_loader(ids, persistent):
    options = {"num_workers": 2, "persistent_workers": persistent, "batch_transform": with_pid}
    with DataLoader(ids, 500, **options) as loader:
        next(iter(loader))  # An abandoned epoch leaves nothing for the next.
        first, second = ({pid for _, pid in loader} for _ in range(2))
        assert torch.cat([batch for batch, _ in loader]).tolist() == list(range(5000))
    assert len(first - {os.getpid()}) == 2
    assert (first == second) == persistent
    assert not {child.pid for child in multiprocessing.active_children()} & second


def test_two_epochs_at_once_keep_their_own_batches(ids):
    loader = DataLoader(ids, 500, num_workers=1, persistent_workers=True, batch_transform=abs)
    whole = listed(loader)
    assert [(a.tolist(), b.tolist()) for a, b in zip(loader, loader, strict=True)] == [
        (batch, batch) for batch in whole
    ]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_keeps_its_traceback_and_its_place(ids, workers):
    loader, seen = DataLoader(ids, 100, num_workers=workers, transform=fail_at_700), []
    with pytest.raises(ValueError, match="seven hundred") as caught:
        seen.extend(loader)
    assert "fail_at_700" in str(caught.getrepr(style="native"))
    assert len(seen) == loader.stats.batches == 7


def test_workers_end_with_the_error_and_not_with_a_later_collection(ids):
    before = set(multiprocessing.active_children())
    with pytest.raises(ValueError, match="seven hundred"):
        list(DataLoader(ids, 100, num_workers=2, transform=fail_at_700))
    assert set(multiprocessing.active_children()) <= before


def test_stop_iteration_in_a_worker_is_no_end(ids):
    loader = DataLoader(ids, 100, num_workers=1, transform=lambda sample: next(iter(())))
    with pytest.raises(StoppedError, match="StopIteration"):
        list(loader)


def test_a_bad_row_is_raised_after_the_batches_before_it(node):
    table = fastcass.Table("ks.t", fastcass.Column("id", dtype="uint8"), cluster=node.address)
    seen = []
    with pytest.raises(DataError, match="holds 256"):
        seen.extend(DataLoader(table, 64, num_workers=2, batch_transform=abs))
    assert torch.cat(seen).tolist() == list(range(256))


def test_collate_fn_gets_a_list_of_transformed_samples(ids):
    dataset = CassandraIterableDataset(ids, transform=lambda n: n + 1)
    loader = DataLoader(dataset, 3, transform=lambda n: 10 * int(n), collate_fn=tuple)
    assert next(iter(loader)) == (10, 20, 30)
    assert next(iter(dataset)) == 1


@pytest.mark.parametrize("batch_size", [None, 4])
def test_workers_get_every_form_by_value(node, batch_size):
    forms = [{"dtype": "bfloat16"}, {"ragged": True}, {}]
    columns = ["id", *(fastcass.Column("payload", **form) for form in forms)]
    table = fastcass.Table("ks.t", columns, nulls="mask", cluster=node.address)

    def first(workers):
        loader = DataLoader(table, batch_size, num_workers=workers, collate_fn=describe)
        return list(islice(loader, 3))

    def describe(samples):
        return repr(samples), (samples[0][0] if batch_size else samples[0]).is_shared()

    assert first(1) == first(0)


def test_a_subclass_with_its_own_iter_is_obeyed(ids):
    class Even(CassandraIterableDataset):
        def __iter__(self):
            return (key for key in super().__iter__() if key % 2 == 0)

    assert next(iter(DataLoader(Even(ids), 3))).tolist() == [0, 2, 4]


def test_transformed_batches_reach_the_device(ids):
    loader = DataLoader(ids, 4, device="meta", transform=lambda n: {"n": [n, n], "s": "a"})
    batch = next(iter(loader))
    assert (batch["n"][1].is_meta, batch["s"]) == (True, ["a"] * 4)


def test_workers_run_worker_init_fn(ids):
    started = []  # Each forked worker has its own.
    loader = DataLoader(
        ids,
        1000,
        num_workers=2,
        multiprocessing_context="fork",
        worker_init_fn=started.append,
        batch_transform=lambda _: torch.tensor(started),
    )
    assert {worker for (worker,) in map(torch.Tensor.tolist, loader)} == {0, 1}


def test_torchs_own_workers_share_the_queue_the_concurrency_and_the_caps(ids, monkeypatch):
    bounds = {"queue_bytes": 8 << 20, "concurrency": 6, "max_rows_per_s": 4e6}
    opened, opening = [], TableHandle.open  # Each forked worker has its own list.
    monkeypatch.setattr(
        TableHandle, "open", lambda it: opened.append(it.request.settings) or opening(it)
    )
    loader = torch.utils.data.DataLoader(
        CassandraIterableDataset(ids, 5000, **bounds),
        None,
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=lambda _: {name: getattr(opened[-1], name) for name in bounds},
    )
    assert list(loader) == [{name: bound / 2 for name, bound in bounds.items()}] * 2


@pytest.mark.parametrize(("factor", "ahead"), [(None, 4), (1, 2), (5, 10)])
def test_each_worker_is_given_prefetch_factor_batches_ahead(ids, factor, ahead):
    transformed = multiprocessing.Value("i", 0)

    def counted(batch):
        with transformed.get_lock():
            transformed.value += 1
        return batch

    options = {"num_workers": 2, "multiprocessing_context": "fork", "prefetch_factor": factor}
    next(batches := iter(DataLoader(ids, 100, batch_transform=counted, **options)))
    eventually(lambda: transformed.value >= 1 + ahead)
    assert settled(lambda: transformed.value) == 1 + ahead
    assert len(list(batches)) == 49


def test_workers_open_no_connection(node, ids):
    loader = DataLoader(ids, 500, num_workers=2, batch_transform=abs, concurrency=1)
    list(loader), list(loader)  # The check at the start of the second may take a connection.
    accepted = node.accepted
    assert (len(list(loader)), node.accepted) == (10, accepted)  # These workers are new ones.


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("argument", ["transform", "collate_fn", "batch_transform"])
def test_a_step_that_returns_none_is_refused(ids, argument, workers):
    with pytest.raises(DataError, match=rf"\b{argument}= returned None"):
        next(iter(DataLoader(ids, 10, num_workers=workers, **{argument: lambda given: None})))


def test_a_collate_fn_may_drop_the_samples_for_which_a_transform_returns_none(ids):
    loader = DataLoader(
        ids,
        6,
        transform=lambda n: int(n) if n % 2 else None,
        collate_fn=lambda samples: [n for n in samples if n is not None],
    )
    assert next(iter(loader)) == [1, 3, 5]


def forbid_large_files(_):
    """Shared memory is a file, so the worker then fails to get it, as where /dev/shm is full."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


@pytest.mark.parametrize("argument", ["transform", "batch_transform"])
def test_a_lack_of_shared_memory_is_named(ids, argument):
    options = {"num_workers": 1, "worker_init_fn": forbid_large_files, "timeout": 10}
    with pytest.raises(StoppedError, match=r"shared memory.*/dev/shm.*num_workers=0"):
        list(DataLoader(ids, 1000, **options, **{argument: abs}))


# Torch's iterator fails in its `__del__` if it was only half made.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_lack_of_shared_memory_for_the_queues_is_named(ids, monkeypatch):
    def no_room(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("multiprocessing.synchronize.SemLock.__init__", no_room)
    with pytest.raises(StoppedError, match="/dev/shm"):
        list(DataLoader(ids, 1000, num_workers=1, batch_transform=abs))


def test_a_batch_that_does_not_pickle_is_named(ids):
    loader = DataLoader(ids, 1000, num_workers=1, timeout=10, batch_transform=lambda b: lambda: b)
    with pytest.raises(DataError, match="does not pickle"):
        list(loader)
