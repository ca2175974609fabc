"""`virtual_ranks=`: the same steps on any world size, within one loader's limits."""

import random
import threading
import time
from contextlib import closing
from itertools import islice, zip_longest
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from fastcass import Column, Loader, Ragged, Table, mix
from fastcass.errors import ConfigError, DataError
from fastcass.torch import CassandraIterableDataset, DataLoader, _iterable
from tests.support.boards import Board, levelled
from tests.support.epochs import flat, listed, saved
from tests.support.live import LiveTable, live
from tests.support.scripted import ScriptedNode, ScriptedTable
from tests.support.together import on_threads

pytestmark = pytest.mark.filterwarnings("ignore:The shards of", "ignore:.*fork")


def noisy(batch):
    return batch + (np.random.random(len(batch)) + random.random()) / 4


def steps_of(data, size, even, state=None, stop=None, **options):
    """The global batches, and what to save after them."""
    board = Board(size)

    def run(rank):
        loader = Loader(data, 24 // size, rank=rank, world_size=size, virtual_ranks=12, **options)
        if state:
            loader.load_state_dict(state)
        with closing(levelled(loader, even, board) if even else iter(loader)) as batches:
            own = listed(islice(batches, stop))
            return own, saved(loader)

    batches, states = zip(*on_threads(run, range(size)), strict=True)
    steps = [
        [row for part in parts for row in part] for parts in zip_longest(*batches, fillvalue=[])
    ]
    return steps, states[-1] if even else list(states)


@pytest.mark.parametrize("seed", range(30))
def test_every_step_holds_the_same_rows_on_any_world_size_also_after_a_resume(seed):
    rng = Random(seed)
    even = rng.choice(["pad", "pad", "drop", None])
    rows = rng.choice([90, 200] if even == "drop" else [5, 90, 200])
    tables = [LiveTable.counting(rows), LiveTable.counting(60, 10**6, width=3)]
    options = {
        "shuffle": rng.choice([False, True, "stable"]),
        "shuffle_bytes": rng.choice([2000, 1 << 20]),
    }
    options |= rng.choice(
        [{}, {"batch_transform": noisy}, {"transform": lambda x: x + random.random()}]
    )
    options |= rng.choice([{}, {"length": "count"}, {"steps_per_epoch": 7}])
    with live(*tables) as sources:
        data = rng.choice([sources[0], sources[0], mix(sources), mix(sources, [2, 1])])
        whole, _ = steps_of(data, 1, even, **options)
        before, after = rng.sample([1, 2, 3, 4, 12], 2)
        assert steps_of(data, before, even, **options)[0] == whole
        # Without equal steps, a rank that has ended would save the state of the next epoch.
        first, state = steps_of(
            data, before, even, stop=rng.randint(1, len(whole)) if even else 1, **options
        )
        if even or rows > 5:
            assert first + steps_of(data, after, even, state, **options)[0] == whole
    if even == "pad":
        assert set(map(len, whole)) == {24}
    if even != "drop" and "steps_per_epoch" not in options:
        assert {int(row) for step in whole for row in step} >= {*tables[0].ids}


def test_one_rank_pads_under_torch_and_gives_each_row_once_without():
    with live(table := LiveTable.counting(100)) as (source,):
        padded = DataLoader(source, 8, virtual_ranks=4)
        assert {len(batch) for batch in padded} == {8}
        assert padded.stats.rows - padded.stats.padded_rows == 100
        assert sorted(flat(DataLoader(source, 8, virtual_ranks=4, even=None))) == table.ids
        for dropping in ({"even": "drop"}, {"even": None, "drop_last": True}):
            rows = flat(loader := DataLoader(source, 8, virtual_ranks=4, **dropping))
            assert len({*rows}) + loader.stats.dropped_rows == 100 > len(rows)


def test_the_cache_serves_any_world_size(tmp_path):
    with live(table := LiveTable.counting(3000)) as (source,):
        options = {"shuffle": "stable", "cache": tmp_path}
        whole, _ = steps_of(source, 2, "pad", **options)
        table.requests = 0
        assert (steps_of(source, 3, "pad", **options)[0], table.requests) == (whole, 0)


def test_shards_share_one_engine_and_its_limit_on_pages_in_flight(node, ids):
    at_work, most, lock = [0], [0], threading.Lock()

    def slowly(request):
        with lock:
            at_work[0] += 1
            most[0] = max(most[0], at_work[0])
        time.sleep(0.002)
        with lock:
            at_work[0] -= 1

    node.script = slowly
    with Loader(ids, 48, virtual_ranks=48, concurrency=3) as loader:
        assert sorted(flat(loader)) == list(range(5000))
    assert 1 < most[0] <= 3


def test_shards_share_one_memory_budget():
    with ScriptedNode(ScriptedTable.counting(20_000, 4000)) as node:
        limits = {"queue_bytes": "4MiB", "shuffle_bytes": "4MiB"}
        table = Table("ks.t", Column("payload", dtype="uint8"), cluster=node.address)
        with Loader(table, 16, virtual_ranks=16, shuffle=True, **limits) as loader:
            pool = loader._runner.handle.open().source.client.buffers
            pool.keep_bytes = 0  # So it holds only the pages that are in use.
            assert max(pool.total_bytes for _ in loader) < (4 + 2 * 4) << 20


def as_ragged(batch):
    ids, (values, offsets), _ = batch
    return {"ids": ids, "rows": Ragged(values + 1, offsets), "names": [f"n{i}" for i in ids]}


@pytest.mark.parametrize("workers", [0, 1])
def test_the_parts_of_every_form_are_joined_again(node, workers):
    columns = ["id", Column("payload", ragged=True), "payload"]
    table = Table("ks.t", columns, cluster=node.address)
    options = {"virtual_ranks": 3, "steps_per_epoch": 2}
    ours = DataLoader(table, 6, batch_transform=as_ragged, num_workers=workers, **options)
    assert repr(list(ours)) == repr([*map(as_ragged, DataLoader(table, 6, **options))])
    assert list(DataLoader(table, 6, collate_fn=len, **options)) == [6, 6]
    with pytest.raises(DataError, match="each shard's part of a batch"):
        list(DataLoader(table, 6, batch_transform=lambda batch: batch[0].sum(), **options))


def test_numbers_that_do_not_divide_are_refused_with_some_that_do(ids, monkeypatch):
    with pytest.raises(ConfigError, match=r"by 5 ranks.*world size of 1, 2, 3, 4, 6, 12.*=15"):
        Loader(ids, 12, virtual_ranks=12, rank=0, world_size=5)
    with pytest.raises(ConfigError, match=r"multiple of 6, such as 12 or 18"):
        DataLoader(ids, 16, virtual_ranks=12, rank=0, world_size=2)
    loader = DataLoader(ids, 4, virtual_ranks=8)  # A trainer may yet start two ranks.
    with pytest.raises(ConfigError, match=r"multiple of 8, such as 8\."):
        list(loader)
    dataset = CassandraIterableDataset(ids, 8, virtual_ranks=4)
    monkeypatch.setattr(_iterable, "get_worker_info", lambda: SimpleNamespace(id=0, num_workers=2))
    with pytest.raises(ConfigError, match=r"Use fastcass\.torch\.DataLoader"):
        list(dataset)
