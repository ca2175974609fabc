"""Each row exactly once."""

import datetime
import uuid

import numpy as np
import pytest
import torch

from fastcass import Loader
from fastcass.torch import CassandraIterableDataset, DataLoader

TUNINGS = [
    {},
    {"concurrency": 1, "page_bytes": 4096},
    {"concurrency": 3, "page_bytes": 1000},
    {"concurrency": 32, "page_bytes": "16MiB"},
    {"concurrency": 8, "queue_bytes": "32KiB"},
]


@pytest.mark.parametrize("settings", TUNINGS, ids=str)
def test_a_large_table_comes_once_and_in_token_order(db, large, settings):
    name, order = large
    with Loader(db.table(name, ["id", "half"]), 256, **settings) as loader:
        for _ in range(2):
            keys, halves = zip(*loader, strict=True)
            assert [len(batch) for batch in keys] == [256] * 117 + [48]
            assert np.concatenate(keys).tolist() == order
            assert (np.concatenate(halves) * 2).tolist() == order


@pytest.mark.parametrize("rows", [0, 1, 64, 128])
def test_small_tables_and_exact_multiples_of_a_page_and_a_batch(db, rows):
    name = db.create("id int PRIMARY KEY", "id", [(key,) for key in range(rows)])
    order = [key for (key,) in db.select(name, "id")]
    for concurrency in (1, 4):
        for page_rows in (1, 32, 64, 1000):
            loader = Loader(
                db.table(name, "id"), 32, concurrency=concurrency, page_bytes=8 * page_rows
            )
            batches = list(loader)
            assert len(batches) == -(-rows // 32)
            assert [key for batch in batches for key in batch] == order


def test_an_empty_table_reads_as_empty_arrays(db):
    name = db.create("id int PRIMARY KEY, v uuid, l list<int>, t text")
    batch = db.table(name).read()
    assert [np.shape(batch[column]) for column in ("id", "v", "l", "t")] == [
        (0,),
        (0, 16),
        (0, 0),
        (0,),
    ]


@pytest.fixture(scope="module")
def readings(db):
    sites = [uuid.UUID(int=site) for site in range(6)]
    rows = [(site, "a", t, t * 10) for site in sites for t in range(1 + 400 * (site.int % 3))]
    definition = "site uuid, line text, at timestamp, value int, PRIMARY KEY ((site, line), at)"
    return db.create(definition, "site, line, at, value", rows)


@pytest.mark.parametrize("settings", TUNINGS, ids=str)
def test_pages_may_end_inside_a_partition(db, readings, settings):
    values = db.table(readings, "value").read(**settings)
    assert values.tolist() == [value for (value,) in db.select(readings, "value")]


@pytest.mark.parametrize(
    ("where", "params", "count"),
    [
        ("value >= ? AND value < ?", [np.int64(3990), 4010], 8),
        ("at < ?", [datetime.datetime(1970, 1, 1, 0, 0, 0, 2000)], 10),
        ("at = ?", [np.datetime64(800, "ms")], 2),
        ("value = ?", [-1], 0),
    ],
)
def test_where_with_bound_values(db, readings, where, params, count):
    table = db.table(readings, "value", where=where, params=params, allow_filtering=True)
    assert len(table.read()) == count


def test_our_dataloader(db, large):
    name, order = large
    assert torch.cat(list(DataLoader(db.table(name, "id"), batch_size=500))).tolist() == order


@pytest.mark.parametrize(("start", "batch_size"), [("fork", 500), ("fork", None), ("spawn", 500)])
def test_torchs_dataloader_with_workers(db, large, start, batch_size):
    name, order = large
    dataset = CassandraIterableDataset(db.table(name, "id"), batch_size)
    in_parent = iter(dataset)
    first = next(in_parent)
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_size=None if batch_size else 500,
        num_workers=2,
        multiprocessing_context=start,
        persistent_workers=start == "spawn",
    )
    for _ in range(2):
        assert sorted(torch.cat(list(loader)).tolist()) == sorted(order)
    assert torch.hstack([first, *in_parent]).tolist() == order
