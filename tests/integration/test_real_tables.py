"""Tables as applications keep them: changed between epochs, skewed, compact or oddly keyed."""

import warnings
from functools import partial

import numpy as np
import pytest
from cassandra.metadata import Murmur3Token

import fastcass
from fastcass import Loader
from fastcass._sources.cassandra.client import Query
from fastcass._sources.cassandra.node import Node
from fastcass.errors import StateError
from fastcass.torch import CassandraDataset, DataLoader
from tests.support.caches import pieces
from tests.support.epochs import flat, interrupted, positions_in, resumed


def write_again(db, name, dtype):
    db.session.execute(f"DROP TABLE IF EXISTS {name}")
    data = {"id": np.arange(300), "x": np.ones((300, 2), dtype)}
    fastcass.write(name, data, key="id", cluster=db.address)


def test_a_table_that_is_written_again_with_another_dtype(db):
    write_again(db, "test.rewritten", "int32")
    table = db.table("test.rewritten", "x")
    loaders = [Loader(table, 300), DataLoader(CassandraDataset(table), 300)]
    for dtype in ("int32", "float32"):
        write_again(db, "test.rewritten", dtype)
        for (batch,) in loaders:
            assert (np.asarray(batch).dtype, batch.sum()) == (dtype, 600)


@pytest.mark.parametrize("cached", [False, True], ids=["server", "cache that is gone"])
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shuffle_bytes": 12_000}])
def test_a_lenient_resume_after_deletes_in_a_wide_partition_only_repeats(
    db, tmp_path, options, cached
):
    name = db.create("k int, id int, PRIMARY KEY (k, id)", "k, id", [(0, i) for i in range(3000)])
    make = partial(Loader, db.table(name, "id"), 100, page_bytes=7000, **options)
    first, state = interrupted(make(cache=tmp_path / "old" if cached else None), 19)
    # The last rows before the window, which no bookmark passes over.
    start = positions_in(state)["0"]["runs"][0]["first_row"]
    db.session.execute(f"DELETE FROM {name} WHERE k = 0 AND id >= {start - 300} AND id < {start}")
    make = partial(make, cache=tmp_path / "new" if cached else None)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Rows of")
        rest = flat(resumed(make(), state, strict=False))
    assert {key for batch in first for key in batch} | set(rest) == set(range(3000))
    assert len(rest) == len(set(rest))
    if cached:
        with pytest.raises(StateError, match="repeats rows and loses none"):
            list(resumed(make(), state))


def test_a_split_of_few_partitions_warns(db):
    labels = {"label": np.repeat([0, 1, 2], 100)}
    fastcass.write("test.blocks", labels, cluster=db.address)
    with pytest.warns(UserWarning, match=r"rests on few partitions.*key="):
        db.table("test.blocks").split([0.8, 0.2])[1].read()
    fastcass.write("test.keyed", labels | {"id": np.arange(300)}, key="id", cluster=db.address)
    with warnings.catch_warnings(action="error"):
        assert 40 < db.table("test.keyed").split([0.8, 0.2])[1].count() < 80


@pytest.mark.parametrize(
    ("definition", "names"),
    [
        ("id int PRIMARY KEY, x int", ["id", "x"]),
        ("id int, c int, PRIMARY KEY (id, c)", ["id", "c"]),
        ("id int, c int, value int, PRIMARY KEY (id, c)", ["id", "c", "value"]),
    ],
)
def test_the_hidden_columns_of_compact_storage_are_left_out(db, definition, names):
    rows = [(key,) * len(names) for key in range(200)]
    name = db.create(definition, ", ".join(names), rows, "WITH COMPACT STORAGE")
    batch = db.table(name).read()
    assert list(batch) == names
    assert list(zip(*batch.values(), strict=True)) == db.select(name, ", ".join(names))
    assert len(CassandraDataset(db.table(name))) == db.table(name).count() == 200
    fastcass.write(name, batch, if_exists="upsert", cluster=db.address)


def test_one_wide_partition_at_the_start_of_the_ring_costs_few_queries(db, tmp_path):
    first = min(range(2000), key=lambda key: Murmur3Token.hash_fn(key.to_bytes(4)))
    rows = [(k, c, "x" * 1000) for k in range(2000) for c in range(2100 if k == first else 1)]
    name = db.create("k int, c int, note text, PRIMARY KEY (k, c)", "k, c, note", rows)
    order = [key for (key,) in db.select(name, "k")]
    for cache in (None, tmp_path, tmp_path):
        loader = Loader(db.table(name, ["k", "note"]), 500, cache=cache)
        assert flat(keys for keys, _ in loader) == order
        assert loader.stats.pages < 40
    assert (loader.stats.pages, len(pieces(tmp_path))) <= (0, 32)


def test_the_search_for_a_first_value_goes_slice_by_slice(db, monkeypatch):
    name = db.create("id int PRIMARY KEY, tag int, x list<float>")
    db.insert(name, "id, tag, x", [(key, key, [1, 2]) for key in range(5000)])
    ((last,),) = db.select(name, "id")[-1:]
    widths, execute = [], Node.execute

    def recorded(node, statement, values, *rest, **options):
        if "tag =" in statement.text:
            start, end = (int.from_bytes(value, signed=True) for value in values[:2])
            widths.append(end - start)
        return execute(node, statement, values, *rest, **options)

    monkeypatch.setattr(Node, "execute", recorded)
    table = db.table(name, "x", where="tag = ?", params=[last], allow_filtering=True)
    assert table.read().tolist() == [[1, 2]]
    assert max(widths) <= 2**64 / 8


def test_a_literal_key_of_a_user_type(db):
    db.session.execute("CREATE TYPE test.pt (x int)")
    name = db.create("k frozen<pt> PRIMARY KEY, v int", "k, v", [((x,), x) for x in range(4)])
    assert db.table(name, "v", where="k = {x: 1}").read().tolist() == [1]
    loader = Loader(db.table(name, "v", where="k IN ({x: 2}, {x: 9}, ?)", params=[(3,)]), 5)
    assert sorted(flat(loader)) == [2, 3]
    db.insert(name, "k, v", [((9,), 9)])
    assert sorted(flat(loader)) == [2, 3, 9]


def test_a_long_list_of_keys_gets_its_queries_only_as_they_are_needed(db, large, monkeypatch):
    made, make = [], Query.__new__
    monkeypatch.setattr(Query, "__new__", lambda *a: made.append(1) or make(*a))
    table = db.table(large[0], "id", where="id IN ?", params=[range(200_000)])
    with Loader(table, 10) as loader:
        assert next(iter(loader)).tolist() == large[1][:10]
    assert len(made) < 50_000
