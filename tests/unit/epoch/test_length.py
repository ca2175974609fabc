"""`length="count"`, on tables that stay, shrink and grow."""

import warnings
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import pytest
import torch
from tqdm import tqdm

from fastcass import Loader, Table
from fastcass.errors import ConfigError
from fastcass.torch import CassandraIterableDataset, DataLoader, _iterable
from tests.support.boards import Board, levelled
from tests.support.epochs import flat, interrupted, listed, resumed, saved
from tests.support.live import LiveTable, live
from tests.support.packed import MemoryStore, served
from tests.support.together import on_threads

pytestmark = pytest.mark.filterwarnings(
    "error:.* has grown", "ignore:The shards of", "ignore:.*fork"
)


def resize(table, rows):
    table.versions = {(k, 0): 0 for k in range(rows)}
    table.commit()


@pytest.mark.parametrize("rows", [0, 1, 96, 100])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [None, 16])
def test_the_length_is_that_of_the_epoch_which_is_as_it_was(rows, drop_last, size):
    with live(LiveTable.counting(rows)) as (source,):
        options = {"shuffle": "stable", "drop_last": drop_last}
        loader, plain = (
            Loader(source, size, length="count", **options),
            Loader(source, size, **options),
        )
        for _ in range(2):
            expected = listed(plain)
            assert (len(loader), listed(loader)) == (len(expected), expected)
            assert loader.stats.dropped_rows == plain.stats.dropped_rows


def test_it_counts_once_and_the_state_keeps_the_count():
    with live(table := LiveTable.counting(100)) as (source,):
        loader = Loader(source, 10, length="count")
        assert len(loader) == 10
        resize(table, 500)
        table.requests = 0
        later = resumed(Loader(source, 20, length="count"), saved(loader))
        assert (len(loader), len(later), table.requests) == (10, 5, 0)


def test_a_cache_is_filled_by_the_count_and_a_full_one_or_a_packed_table_is_asked_nothing(tmp_path):
    with live(table := LiveTable.counting(1000)) as (source,):
        assert (
            len(loader := Loader(source, 100, length="count", shuffle=True, cache=tmp_path)) == 10
        )
        table.requests = 0
        assert len(flat(loader)) == 1000
        assert len(Loader(source, 50, length="count", cache=tmp_path)) == 20
    with served(store := MemoryStore.of({"id": list(range(1000))}), "id") as packed:
        assert len(Loader(packed, 100, length="count", rank=0, world_size=3)) == 4
    assert (table.requests, store.fetched) == (0, [])


def test_a_table_that_has_shrunk_is_padded():
    with live(table := LiveTable.counting(100)) as (source,):
        loader = Loader(source, 10, length="count")
        assert len(loader) == 10
        resize(table, 35)
        batches = listed(loader)
    assert (len(batches), loader.stats.padded_rows) == (10, 60)
    assert sorted(row for batch in batches[:4] for row in batch) == table.ids


@pytest.mark.parametrize("shuffle", [False, "stable"])
def test_a_table_that_has_grown_ends_at_the_length_and_starves_no_row(shuffle):
    with live(table := LiveTable.counting(100)) as (source,):
        loader, seen = Loader(source, 10, length="count", shuffle=shuffle), set()
        assert len(loader) == 10
        resize(table, 150)
        for _ in range(12):  # Each epoch in a new process, as it were.
            loader = resumed(Loader(source, 10, length="count", shuffle=shuffle), saved(loader))
            with pytest.warns(UserWarning, match=r"has grown.*dropped_rows"):
                rows = flat(loader)
            assert (len(rows), len({*rows}), loader.stats.dropped_rows) == (100, 100, 50)
            seen.update(rows)
    assert sorted(seen) == table.ids


def test_growth_is_told_to_a_trainer_that_never_asks_past_the_length():
    with live(table := LiveTable.counting(100)) as (source,):
        length = len(loader := Loader(source, 10, length="count"))
        resize(table, 101)
        with pytest.warns(UserWarning, match="has grown"), closing(iter(loader)) as batches:
            list(islice(batches, length))


def test_a_resume_takes_the_steps_that_are_left_and_loses_no_row_to_a_larger_batch():
    with live(table := LiveTable.counting(100)) as (source,):
        before, state = interrupted(Loader(source, 10, length="count"), 4)
        rest = flat(resumed(Loader(source, 50, length="count"), state))
        assert sorted([row for batch in before for row in batch] + rest) == table.ids
        resize(table, 10)
        assert len(listed(resumed(Loader(source, 10, length="count"), state))) == 6


@pytest.mark.parametrize(("even", "choose"), [("pad", max), ("drop", min)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_under_equal_steps_every_rank_has_the_same_length(even, choose, drop_last):
    with live(LiveTable.counting(200, width=7)) as (source,):
        board, options = Board(3), {"world_size": 3, "length": "count", "drop_last": drop_last}
        own = [len(Loader(source, 4, rank=rank, **options)) for rank in range(3)]

        def run(rank):
            loader = Loader(source, 4, rank=rank, **options)
            return loader._runner.length(loader._shard, even), len(
                list(levelled(loader, even, board))
            )

        assert len({*own}) > 1
        assert on_threads(run, range(3)) == [(choose(own), choose(own))] * 3
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # It needs no process group.
            alone = DataLoader(source, 4, rank=1, even=even, **options)
            assert len(alone) == len(list(alone)) == choose(own)


def test_one_cycle_and_tqdm_take_the_length(ids):
    loader = DataLoader(ids, 512, shuffle="stable", length="count")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1, epochs=2, steps_per_epoch=len(loader)
    )
    for _ in range(2):
        for _ in (bar := tqdm(loader, disable=False, leave=False)):
            optimizer.step()
            schedule.step()
    assert (bar.total, schedule.last_epoch) == (10, 20)
    assert optimizer.param_groups[0]["lr"] < 0.02


def test_what_cannot_work_is_refused(ids, monkeypatch):
    with pytest.raises(TypeError, match='length="count"'):
        len(Loader(ids, 4))
    with pytest.raises(ConfigError, match="Choose one"):
        Loader(Table("a.b"), 4, length="count", steps_per_epoch=3)
    dataset = CassandraIterableDataset(ids, 8, length="count")
    assert len(torch.utils.data.DataLoader(dataset, None)) == 625
    monkeypatch.setattr(_iterable, "get_worker_info", lambda: SimpleNamespace(id=0, num_workers=1))
    with pytest.raises(ConfigError, match=r"Use fastcass\.torch\.DataLoader"):
        list(dataset)
