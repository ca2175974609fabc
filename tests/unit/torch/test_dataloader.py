import threading

import pytest
import torch

import fastcass
from fastcass.errors import ConfigError, StoppedError
from fastcass.torch import CassandraIterableDataset, DataLoader
from fastcass.torch._iterable import _topic
from tests.support.epochs import flat, listed
from tests.support.waiting import settled

ALL = list(range(5000))
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")


def test_tensors_share_the_slab_and_a_kept_one_holds_it(ids):
    loader = DataLoader(ids, batch_size=10, num_workers=2, queue_bytes="16KiB")
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert len({batch.data_ptr() for batch in loader}) <= 12
    assert torch.cat([batch[:1] for batch in loader]).tolist() == ALL[::10]


def test_the_loader_batches_a_dataset_of_samples(ids):
    samples = CassandraIterableDataset(ids, concurrency=2)
    assert next(iter(samples)).shape == ()
    assert [len(batch) for batch in DataLoader(samples, 2048, drop_last=True)] == [2048, 2048]


def test_a_dataset_of_batches_is_used_as_it_is(ids):
    batches = CassandraIterableDataset(ids, 100)
    assert DataLoader(batches).dataset is batches
    with pytest.raises(ConfigError, match="batch_size=100"):
        DataLoader(batches, batch_size=32)


def test_other_datasets_are_torchs_business():
    with DataLoader(range(10), batch_size=4, shuffle=True) as loader:
        assert (len(loader), sorted(torch.cat(list(loader)).tolist())) == (3, list(range(10)))
    with pytest.raises(ConfigError, match="concurrency"):
        DataLoader(range(10), concurrency=2)


def test_a_scan_has_no_length(ids):
    with pytest.raises(TypeError, match="no len"):
        len(DataLoader(ids))


def test_timeout_names_the_range_and_the_node(node, ids):
    loader = DataLoader(ids, 100, timeout=1)
    list(loader)
    release = threading.Event()
    node.script = lambda request: not release.wait(20)
    with pytest.raises(StoppedError, match=rf"tokens \(.*{node.address}"):
        list(loader)
    release.set()


def test_any_device_gets_a_plain_copy(ids):
    assert next(iter(DataLoader(ids, 100, device="meta"))).is_meta


@without_gpu
def test_without_a_gpu_pinning_warns_and_cuda_is_refused(ids):
    with pytest.warns(UserWarning, match="pin_memory"):
        assert torch.cat(list(DataLoader(ids, 100, pin_memory=True))).tolist() == ALL
    with pytest.raises(ConfigError, match="CUDA"):
        list(DataLoader(ids, 100, device="cuda"))


def test_a_device_in_a_worker_is_refused(ids):
    dataset = CassandraIterableDataset(ids, 100, device="cuda")
    with pytest.raises(ConfigError, match="worker"):
        list(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_under_torchs_loader_each_worker_batches_its_own_part(ids):
    def batches(workers):
        dataset = CassandraIterableDataset(ids, 1000)
        return list(torch.utils.data.DataLoader(dataset, None, num_workers=workers))

    one, two = batches(1), batches(2)
    assert flat(one) == sorted(flat(two)) == ALL
    assert [(batch[0], len(batch)) for batch in listed(two)] == [
        *[(0, 1000), (2500, 1000), (1000, 1000), (3500, 1000)],
        *[(2000, 500), (4500, 500)],
    ]
    assert all(batch.is_shared() for batch in two)


@pytest.mark.parametrize("loader", [fastcass.Loader, DataLoader])
def test_it_reads_only_from_first_use_until_the_loop_is_left(node, ids, loader):
    batches, release = loader(ids, 10, concurrency=1, page_bytes=400), threading.Event()
    assert node.accepted == 0
    for _ in batches:
        node.script = lambda request: not release.wait(20)
        asked = settled(lambda: len(node.requests))
        break
    release.set()
    assert settled(lambda: len(node.requests)) == asked < 100  # The table has 100 pages.


def test_an_argument_that_is_passed_overrides_the_datasets_even_if_false(ids):
    dataset = CassandraIterableDataset(ids, 2048, shuffle=True, drop_last=True, timeout=5)
    assert flat(DataLoader(dataset, shuffle=False)) == ALL[:4096]
    assert flat(DataLoader(dataset, None, False, drop_last=False)) == ALL
    assert DataLoader(dataset, timeout=0).dataset._runner.options.timeout is None
    assert DataLoader(dataset).dataset is DataLoader(dataset, shuffle=True).dataset is dataset
    unordered = CassandraIterableDataset(ids, 100, in_order=False, pin_memory=True)
    loader = DataLoader(unordered, in_order=True, pin_memory=False)
    assert (loader.state_dict()["epoch"], loader.dataset._runner.options.pin_memory) == (0, False)


def test_a_collate_fn_that_is_false_is_called(ids):
    assert len(nothing := torch.nn.Sequential()) == 0
    assert type(next(iter(DataLoader(ids, 3, collate_fn=nothing)))) is list


def test_a_subclass_may_have_attributes_with_the_names_of_a_scans_members(ids):
    class Counting(DataLoader):
        def __init__(self, table):
            super().__init__(table, 1000)
            self.stats, self.set_epoch = "own", None

    loader = Counting(ids)
    assert (len(list(loader)), loader.stats, loader.set_epoch) == (5, "own", None)


def test_a_loader_that_changes_a_dataset_keeps_its_class(ids):
    class Noting(CassandraIterableDataset):
        def set_epoch(self, epoch):
            self.epochs.append(epoch)
            super().set_epoch(epoch)

    dataset = Noting(ids)
    dataset.epochs = []
    DataLoader(dataset, 8).set_epoch(3)
    assert dataset.epochs == [3]


def test_a_loader_changes_the_shuffle_that_was_given_and_not_the_one_that_it_stands_for(ids):
    dataset = CassandraIterableDataset(ids.filter(lambda n: n < 9), shuffle=True)
    assert DataLoader(dataset, 8, in_order=False).dataset._runner.options.shuffle is True


def test_ranks_do_not_pair_the_loaders_of_different_samples(ids):
    tables = [ids, ids.sample(0.1), *ids.split([0.5, 0.5], by="row")]
    assert len({*map(_topic, tables)}) == 4
