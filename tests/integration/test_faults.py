"""A real node, behind a link that breaks, or with data that is hard to read."""

import gc
import tracemalloc

import psutil
import pytest
from cassandra.query import BatchStatement, BatchType

from fastcass import Column, Loader, Table
from fastcass.errors import ClusterError
from tests.support.epochs import flat
from tests.support.proxy import Proxy
from tests.support.waiting import fastcass_threads, settled


def write_partition(db, statement, rows):
    """Batches within one partition are far quicker than single writes."""
    prepared, rows = db.session.prepare(statement), list(rows)
    for start in range(0, len(rows), 2000):
        batch = BatchStatement(BatchType.UNLOGGED)
        for row in rows[start : start + 2000]:
            batch.add(prepared, row)
        db.session.execute(batch)


def scan_through_faults(db, name, order, scans, fault_every):
    with Proxy(db.address) as proxy:
        table = Table(name, "id", cluster=proxy.address)
        loader = Loader(table, 500, page_bytes=16_000, request_timeout=1)
        assert flat(loader) == order
        proxy.fault_every = fault_every
        for _ in range(scans):
            assert flat(loader) == order
    return proxy.faults


@pytest.mark.parametrize("scans", [10, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.timeout(1200)
def test_scans_through_cuts_delays_and_stalls(db, large, scans):
    faults = scan_through_faults(db, *large, scans, fault_every=100_000)
    assert set(faults) == {"cut", "delay", "stall"}
    assert faults.total() > scans


@pytest.mark.slow
def test_a_hundred_thousand_rows_count_the_same_every_time(db):
    name = db.create("id int PRIMARY KEY", "id", [(key,) for key in range(100_000)])
    order = [key for (key,) in db.select(name, "id")]
    assert scan_through_faults(db, name, order, 20, fault_every=300_000)["cut"]


@pytest.mark.parametrize("direction", ["ASC", pytest.param("DESC", marks=pytest.mark.slow)])
@pytest.mark.parametrize("rows", [20_000, pytest.param(200_000, marks=pytest.mark.slow)])
def test_a_wide_partition_with_timeouts_inside_it(db, direction, rows):
    small = [(key, -key) for key in range(1, 1001)]
    definition = "k int, id int, PRIMARY KEY (k, id)"
    name = db.create(definition, "k, id", small, f"WITH CLUSTERING ORDER BY (id {direction})")
    write_partition(db, f"INSERT INTO {name} (k, id) VALUES (0, ?)", ([i] for i in range(rows)))
    order = [key for (key,) in db.select(name, "id")]
    assert len(order) == rows + 1000
    assert scan_through_faults(db, name, order, 3, fault_every=rows)["stall"]


def test_many_nulls_pass_with_smaller_pages(db):
    names = [f"c{number}" for number in range(25)]
    name = db.create(f"k int, id int, {' int, '.join(names)} int, PRIMARY KEY (k, id)")
    insert = f"INSERT INTO {name} (k, id, {', '.join(names)}) VALUES (0, ?{', null' * 25})"
    write_partition(db, insert, ([key] for key in range(6000)))
    loader = Loader(db.table(name, "id"), 8000, page_bytes="1MiB")
    assert flat(loader) == list(range(6000))
    assert loader.stats.retries > 0


@pytest.mark.slow
def test_a_run_of_tombstones_is_named(db):
    name = db.create("k int, id int, PRIMARY KEY (k, id)", "k, id", [(0, 200_000)])
    write_partition(db, f"DELETE FROM {name} WHERE k = 0 AND id = ?", ([i] for i in range(100_001)))
    with pytest.raises(ClusterError, match=rf"tokens \(.*\] of {name}.*tombstone"):
        db.table(name, "id").read()
    past_them = db.table(name, "id", where="k = 0 AND id > 100000")
    assert past_them.read().tolist() == [200_000]


@pytest.mark.slow
def test_huge_rows_are_read_in_bounded_memory(db):
    name = db.create("id int PRIMARY KEY, image blob")
    for first in range(0, 600, 20):
        db.insert(
            name,
            "id, image",
            [(i, bytes([i % 256]) * (512 << 10)) for i in range(first, first + 20)],
        )
    loader = Loader(db.table(name, ["id", Column("image", dtype="uint8")]), 4)
    process, keys = psutil.Process(), []
    before = most = process.memory_info().rss
    for batch, images in loader:
        assert (images[:, -1] == batch % 256).all()
        keys += batch.tolist()
        most = max(most, process.memory_info().rss)
    assert sorted(keys) == list(range(600))
    assert most - before < (256 + 16) << 20


@pytest.mark.slow
def test_two_hundred_epochs_leave_memory_threads_and_descriptors_flat(db):
    name = db.create(
        "id int PRIMARY KEY, note text", "id, note", [(i, "x" * 99) for i in range(1000)]
    )
    loader = Loader(db.table(name), 64, shuffle=True, concurrency=1)
    process = psutil.Process()

    def after(epochs):
        for epoch in range(epochs):
            assert next(iter(loader)) if epoch % 4 == 0 else len(list(loader)) == 16
            loader.state_dict()
        gc.collect()
        resources = len(fastcass_threads()), settled(process.num_fds)
        return resources, tracemalloc.get_traced_memory()[0], process.memory_info().rss

    tracemalloc.start()
    try:
        resources, objects, resident = after(20)
        later_resources, later_objects, later_resident = after(200)
    finally:
        tracemalloc.stop()
    assert all(later <= first for later, first in zip(later_resources, resources, strict=True))
    assert later_objects - objects < 200_000
    assert later_resident - resident < 8 << 20
