"""What a map-style dataset asks of a scripted node, and how it works with torch's own tools."""

import struct
import threading

import pytest
import torch
from torch.utils.data import DistributedSampler, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

from fastcass.torch import CassandraDataset, DataLoader
from tests.support import encoding
from tests.support.epochs import flat, listed, resumed
from tests.support.scripted import Answer, error
from tests.support.together import on_threads
from tests.support.waiting import eventually, settled


@pytest.fixture
def asked(node):
    """The keys of each look-up."""
    lists = []

    def look_up(request):
        if " IN " not in request.text:
            return None
        lists.append(keys := [key for (key,) in struct.iter_unpack(">4xi", request.values[0][4:])])
        rows = [[encoding.int32(key)] for key in keys]
        return Answer(encoding.RESULT, encoding.rows_body([("id", "int")], rows))

    node.script = look_up
    return lists


@pytest.fixture
def dataset(ids, asked):
    with CassandraDataset(ids, keys=range(200)) as made:
        yield made


@pytest.mark.parametrize(("keys", "sizes"), [(64, [64]), (65, [32, 33])])
def test_up_to_64_keys_share_a_query(dataset, asked, keys, sizes):
    assert dataset.__getitems__(range(keys)) == list(range(keys))
    assert sorted(map(len, asked)) == sizes


def test_our_loader_fetches_two_batches_ahead(dataset, asked):
    next(batches := iter(DataLoader(dataset, 10)))
    eventually(lambda: len(asked) >= 3)
    assert settled(lambda: len(asked)) == 3
    assert flat(batches) == list(range(10, 200))


@pytest.mark.parametrize("loader", [torch.utils.data.DataLoader, DataLoader])
def test_a_distributed_sampler_shards_it(dataset, loader):
    for sampler in (DistributedSampler(dataset, 2, rank) for rank in range(2)):
        assert flat(loader(dataset, 32, sampler=sampler)) == list(sampler)


def test_a_stateful_dataloader_resumes_it(dataset):
    def make(seed):
        generator = torch.Generator().manual_seed(seed)
        return StatefulDataLoader(dataset, 32, shuffle=True, generator=generator)

    batches = iter(loader := make(0))
    next(batches), next(batches)
    state = loader.state_dict()
    assert listed(resumed(make(0), state)) == listed(batches) == listed(make(0))[2:]


def test_fewer_keys_share_a_query_where_rows_are_large(dataset, asked):
    dataset._rows.handle.open().source.pace.page.row_bytes = 256 << 10
    assert dataset.__getitems__(range(12)) == list(range(12))
    assert list(map(len, asked)) == [4, 4, 4]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("stats", r"DataLoader\(table\)"),
        ("state_dict", "StatefulDataLoader"),
        ("load_state_dict", "StatefulDataLoader"),
    ],
)
def test_asking_for_what_only_a_scan_has_names_the_cause_and_the_remedy(dataset, name, remedy):
    for source in (dataset, Subset(dataset, [1, 2])):
        with pytest.raises(AttributeError, match=f"no {name}, because .* by index .*{remedy}"):
            getattr(DataLoader(source, 10), name)
    with pytest.raises(AttributeError, match=f"has no attribute '{name}'"):
        getattr(DataLoader(range(10)), name)


def test_astras_limit_of_20_keys_is_obeyed(node, dataset, asked):
    def guarded(request, look_up=node.script):
        keys = int.from_bytes(request.values[0][:4]) if " IN " in request.text else 0
        words = f"it selects {keys} partitions keys - more than the maximum allowed 20"
        return error(0x2200, words) if keys > 20 else look_up(request)

    node.script = guarded
    assert dataset.__getitems__(range(64)) == list(range(64))
    assert max(map(len, asked)) == 16


def test_threads_keep_the_rows_that_were_fetched_for_a_subclass(ids, asked):
    has_begun, has_ended = threading.Event(), threading.Event()

    class Waiting(CassandraDataset):
        def __getitem__(self, index):
            if index == 0:
                has_begun.set()
                assert has_ended.wait(20)
            return super().__getitem__(index) + 1000

    def fetch(first):
        assert first == 0 or has_begun.wait(20)
        samples = dataset.__getitems__(range(first, first + 10))
        has_ended.set()
        return list(map(int, samples))

    with Waiting(ids, keys=range(200)) as dataset:
        assert on_threads(fetch, [0, 10]) == [list(range(1000, 1010)), list(range(1010, 1020))]
    assert list(map(len, asked)) == [10, 10]


def test_loaders_on_several_threads_share_a_dataset(dataset):
    def epoch(seed):
        noisy = DataLoader(dataset, 16, True, seed=seed, transform=lambda n: n + torch.rand(()))
        return flat(noisy)

    assert on_threads(epoch, range(4)) == [epoch(seed) for seed in range(4)]
