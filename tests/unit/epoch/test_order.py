import random
import time
from collections import Counter

import pytest
import torch

import fastcass
from fastcass import Loader
from fastcass.errors import ConfigError, DataError, StateError
from fastcass.torch import CassandraIterableDataset, DataLoader
from tests.support.epochs import flat
from tests.support.scripted import ScriptedNode, ScriptedTable

ALL = list(range(5000))


def test_each_epoch_and_seed_has_its_own_order_of_all_rows(ids):
    loader = Loader(ids, 64, shuffle=True)
    orders = [flat(loader), flat(loader), flat(Loader(ids, 64, shuffle=True, seed=1))]
    assert all(sorted(order) == ALL for order in orders)
    assert len({tuple(order) for order in [*orders, ALL]}) == 4
    loader.set_epoch(0)
    assert [flat(loader), flat(loader)] == orders[:2]


def test_an_iteration_takes_its_epoch_with_its_first_batch(ids):
    loader = Loader(ids, 64, shuffle=True)
    iter(loader)
    batches = iter(loader)
    loader.set_epoch(7)
    next(batches)
    assert loader.stats.epoch == 7
    next(iter(loader))
    assert loader.stats.epoch == 8


@pytest.mark.parametrize("shuffle_bytes", [1000, 30_000, "1GiB"])
def test_the_order_ignores_timing_pages_concurrency_and_batch_size(node, ids, shuffle_bytes):
    options = {"shuffle": True, "shuffle_bytes": shuffle_bytes}
    expected = flat(Loader(ids, 64, **options))
    chance = random.Random(0)
    node.script = lambda request: (
        time.sleep(chance.random() / 500)
        or (
            "token" not in request.text[:22]
            and request.page_rows > 8
            and node.page(request, chance.randrange(90))
        )
    )
    assert flat(Loader(ids, 7, concurrency=16, **options)) == expected
    assert flat(Loader(ids, 999, concurrency=1, queue_bytes=4000, **options)) == expected


@pytest.mark.slow
def test_any_row_is_as_likely_as_another_in_any_place():
    with ScriptedNode(ScriptedTable.counting(4)) as node:
        loader = Loader(fastcass.Table("ks.t", "id", cluster=node.address), 4, shuffle=True)
        orders = Counter(tuple(flat(loader)) for _ in range(960))
    assert len(orders) == 24
    assert sum((count - 40) ** 2 / 40 for count in orders.values()) < 50  # Chi-squared, p = 0.001.


def test_a_shuffle_out_of_order_has_all_rows_and_no_state(ids):
    loader = Loader(ids, 64, shuffle=True, in_order=False, shuffle_bytes=30_000, page_bytes=800)
    order = flat(loader)
    assert sorted(order) == ALL != order
    with pytest.raises(StateError, match="in_order"):
        loader.state_dict()


def test_a_rank_fetches_only_its_own_rows(ids):
    loaders = [Loader(ids, 64, shuffle=True, rank=rank, world_size=3) for rank in range(3)]
    shards = [flat(loader) for loader in loaders]
    assert sorted(row for shard in shards for row in shard) == ALL
    assert [loader.stats.bytes for loader in loaders] == [8 * len(shard) for shard in shards]
    assert sorted(flat(loaders[1])) == sorted(shards[1])


@pytest.mark.parametrize(
    "options", [{"rank": 2, "world_size": 2}, {"sharding": "range"}, {"seed": -1}]
)
def test_wrong_arguments_are_named(ids, options):
    with pytest.raises(ConfigError, match=f"^{next(iter(options))}="):
        Loader(ids, 1, **options)


@pytest.mark.parametrize("shuffle", [False, True])
def test_fixed_steps_give_every_row_before_any_repeat(ids, shuffle):
    loader = Loader(ids, 300, shuffle=shuffle, steps_per_epoch=20, shuffle_bytes=5000)
    for _ in range(3):
        batches = list(loader)
        assert [len(batch) for batch in batches] == [300] * len(loader)
        assert sorted(flat(batches)[:5000]) == ALL
        assert (loader.stats.rows, loader.stats.padded_rows) == (6000, 1000)


@pytest.mark.parametrize("shuffle", [False, True])
def test_fixed_steps_starve_no_row_even_of_a_single_slice(shuffle):
    with ScriptedNode(ScriptedTable.counting(200)) as node:
        table = fastcass.Table("ks.t", "id", cluster=node.address)
        loader = Loader(table, 10, shuffle=shuffle, steps_per_epoch=5, shuffle_bytes=240)
        epochs = [flat(loader) for _ in range(30 if shuffle else 8)]
        assert {row for epoch in epochs for row in epoch} == set(range(200))
        loader.set_epoch(3)
        assert flat(loader) == epochs[3]


def test_an_empty_rank_borrows_and_a_tiny_shard_is_read_once():
    with ScriptedNode(ScriptedTable.counting(2)) as node:
        table = fastcass.Table("ks.t", "id", cluster=node.address)
        loader = Loader(table, 100, rank=3, world_size=8, steps_per_epoch=4)
        assert flat(loader) == [1] * 400
        assert loader.stats.padded_rows == 400
        assert loader.stats.pages < 10


def test_fixed_steps_on_an_empty_table_are_refused():
    with ScriptedNode(ScriptedTable.counting(0)) as node, pytest.raises(DataError, match="no rows"):
        list(Loader(fastcass.Table("ks.t", cluster=node.address), 1, steps_per_epoch=1))


@pytest.mark.parametrize("persistent", [False, True])
def test_torchs_workers_change_the_order_each_epoch_and_hear_set_epoch(ids, persistent):
    dataset = CassandraIterableDataset(ids, 100, shuffle=True)
    loader = torch.utils.data.DataLoader(
        dataset, None, num_workers=2, persistent_workers=persistent
    )
    first, second = flat(loader), flat(loader)
    assert sorted(first) == sorted(second) == ALL
    assert first != second
    dataset.set_epoch(1)
    assert flat(loader) == second
    with pytest.raises(StateError, match="StatefulDataLoader"):
        dataset.state_dict()


def test_torchs_workers_share_the_fixed_steps(ids):
    dataset = CassandraIterableDataset(ids, 10, steps_per_epoch=7, rank=1, world_size=2)
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=2)
    assert len(list(loader)) == len(loader) == 7
    assert min(flat(loader)) >= 2500


def test_our_dataloader_takes_torchs_ways_to_seed_and_to_set_the_epoch(ids):
    loader = DataLoader(ids, 64, shuffle=True, generator=torch.Generator().manual_seed(5))
    loader.sampler.set_epoch(2)
    plain = Loader(ids, 64, shuffle=True, seed=5)
    plain.set_epoch(2)
    assert flat(loader) == flat(plain)
    with pytest.raises(ConfigError, match="no sampler"):
        DataLoader(ids, sampler=range(3))


def test_ranks_without_a_process_group_are_warned_of_unequal_steps(ids):
    with pytest.warns(UserWarning, match="process group"):
        iter(DataLoader(ids, 64, rank=0, world_size=2))
