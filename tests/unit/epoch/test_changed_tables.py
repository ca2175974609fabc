"""What a loader has learnt about a table is checked as each epoch begins."""

import json
import threading
import time
from functools import partial

import numpy as np
import pytest

from fastcass import Column, Loader, Table
from fastcass.errors import SchemaError, StoppedError
from fastcass.torch import DataLoader
from tests.support.epochs import flat, listed, resumed, saved
from tests.support.scripted import ScriptedNode, ScriptedTable


def written(dtype, rows=5000):
    """As `write` leaves arrays of two ones."""
    table = ScriptedTable.counting(rows)
    for row in table.rows:
        row[1] = np.ones(2, dtype).tobytes()
    payload = {"type": "blob", "dtype": dtype, "shape": [2]}
    table.comment = json.dumps({"fastcass": 1, "columns": {"payload": payload}})
    return table


def refill(node, table):
    """Give the node's table other rows."""
    node.table.rows, node.table.tokens = table.rows, table.tokens


@pytest.mark.parametrize("same_id", [False, True], ids=["dropped", "truncated"])
@pytest.mark.parametrize("cached", [False, True])
def test_the_next_epoch_reads_a_table_that_was_made_again(tmp_path, cached, same_id):
    with ScriptedNode(old := written("int32")) as node:
        table = Table("ks.t", "payload", cluster=node.address)
        loader = Loader(table, 5000, cache=tmp_path if cached else None)
        assert next(iter(loader)).dtype == "int32"
        node.table = written("float32")
        if same_id:
            node.table.id = old.id
        (batch,) = loader
    assert (batch.dtype, batch.shape, batch.min(), batch.max()) == ("float32", (5000, 2), 1, 1)
    assert (loader.stats.rows, loader.stats.cached_rows) == (5000, 0)


def test_a_table_that_is_made_again_in_mid_epoch_is_an_error():
    with ScriptedNode(written("int32")) as node:
        table = Table("ks.t", "payload", cluster=node.address)
        loader = Loader(table, 10, queue_bytes=4000, concurrency=1)
        next(batches := iter(loader))
        node.table, node._statements = written("float32"), {}  # A DROP forgets the statements.
        with pytest.raises(SchemaError, match="dropped while it was being read"):
            list(batches)
        assert next(iter(loader)).dtype == "float32"


@pytest.mark.parametrize("options", [{"shuffle": True}, {"steps_per_epoch": 20}])
def test_a_loader_that_goes_on_and_one_that_resumes_agree_after_growth(options):
    with ScriptedNode(ScriptedTable.counting(300)) as node:
        make = partial(Loader, Table("ks.t", "id", cluster=node.address), 100, **options)
        list(going_on := make())
        state = saved(going_on)
        refill(node, ScriptedTable.counting(30_000))
        assert listed(going_on) == listed(resumed(make(), state))


def test_a_small_table_that_has_grown_is_cut_anew():
    with ScriptedNode(ScriptedTable.counting(3)) as node:
        list(loader := Loader(Table("ks.t", "id", cluster=node.address), 100))
        refill(node, ScriptedTable.counting(30_000))
        assert flat(loader) == list(range(30_000))
    assert len({tuple(request.values) for request in node.requests[-16:]}) > 8


@pytest.mark.parametrize("cache", ["none", "the same loader", "a new loader"])
def test_a_table_that_was_empty_is_learnt_again(tmp_path, cache):
    with ScriptedNode(ScriptedTable.counting(0)) as node:
        table = Table("ks.t", Column("payload", dtype="uint8"), cluster=node.address)
        make = partial(Loader, table, 500, cache=None if cache == "none" else tmp_path)
        loader = make()
        assert list(loader) == list(loader) == []
        refill(node, ScriptedTable.counting(500))
        loader = make() if cache == "a new loader" else loader
        for _ in range(2):
            assert [batch.shape for batch in loader] == [(500, 8)]
    assert loader.stats.cached_rows == (0 if cache == "none" else 500)


def test_a_column_that_held_only_nulls_gets_its_shape_from_its_first_value(node):
    for row in node.table.rows:
        row[1] = None
    table = Table("ks.t", Column("payload", dtype="uint8"), nulls="skip", cluster=node.address)
    loader = Loader(table, 10)
    assert list(loader) == []
    node.table.rows[-1][1] = b"abc"
    assert listed(loader) == [[[97, 98, 99]]]
    assert loader.stats.skipped_rows == 4999


def test_the_check_runs_beside_the_first_page(node, ids):
    loader = Loader(ids, 100)
    list(loader), list(loader)
    both, system_table = threading.Barrier(2, timeout=20), node._system_table

    def describe(text):
        both.wait()
        return system_table(text)

    node._system_table = describe
    node.script = lambda request: request.page_rows == 100 and both.wait() is None
    assert flat(loader) == list(range(5000))


def test_a_warm_cache_serves_while_the_cluster_is_away(node, ids, tmp_path):
    list(loader := Loader(ids, 100, cache=tmp_path))
    node.close()
    assert flat(loader) == list(range(5000))


def test_a_check_that_hangs_obeys_the_timeout(node, ids):
    list(loader := DataLoader(ids, 100, timeout=1))
    node._system_table = lambda text, usual=node._system_table: time.sleep(3) or usual(text)
    with pytest.raises(StoppedError, match=r"timeout of 1 s"):
        list(loader)
