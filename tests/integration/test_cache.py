"""A cache against a real node: every type, and every part of its key."""

import datetime
import decimal
import uuid
from dataclasses import replace

import pytest

from fastcass import Column, CompositeShards, Loader, RangeShards
from fastcass._sources.cassandra.client import Client

ROWS = [(key, step, key * 100 + step, key % 3 or None) for key in range(60) for step in range(9)]


def epoch(table, **options):
    with Loader(table, 50, **options) as loader:
        return [repr(batch) for batch in loader], loader.stats


def make(db, rows=ROWS):
    return db.create(
        "id int, step int, a int, b int, PRIMARY KEY (id, step)", "id, step, a, b", rows
    )


def test_each_part_of_the_key_gives_its_own_rows(db, tmp_path):
    name = make(db)
    table = db.table(name, "a")
    early = replace(table, where="step < ?", params=[3], allow_filtering=True)
    halves = {"rank": 1, "world_size": 2}
    readings = [
        (table, {}),
        (db.table(make(db, ROWS[:99]), "a"), {}),
        (replace(table, columns="step"), {}),
        (early, {}),
        (replace(early, where="step > ?"), {}),
        (replace(early, params=[5]), {}),
        (replace(table, where="id IN ?", params=[[3, 4, 50]]), {}),
        (replace(table, columns="b", nulls="mask"), {}),
        *((part, {}) for seed in (0, 1) for part in table.split([0.5, 0.5], seed)),
        (table, halves),
        (table, {"rank": 0, "world_size": 2}),
        (table, {"rank": 1, "world_size": 3}),
        (table, halves | {"sharding": RangeShards("step", [4])}),
        (table, halves | {"sharding": RangeShards("step", [6])}),
        (table, halves | {"sharding": CompositeShards("step", [2, 6])}),
        (table, {"consistency": "ALL"}),
    ]
    for warm in (False, True):
        for each, options in readings:
            batches, stats = epoch(each, cache=tmp_path, shuffle=warm, **options)
            assert batches == epoch(each, shuffle=warm, **options)[0]
            assert (stats.pages == 0, stats.cached_rows > 0) == (warm, warm)


def test_a_table_that_is_altered_or_made_again_is_read_again(db, tmp_path):
    name = db.create("id int PRIMARY KEY, a int", "id, a", [(1, 1)])
    changes = [
        [],
        [f"ALTER TABLE {name} ADD b int"],
        [f"DROP TABLE {name}", f"CREATE TABLE {name} (id int PRIMARY KEY, a int, b int)"],
    ]
    for value, statements in enumerate(changes):
        for statement in statements:
            db.session.execute(statement)
        db.insert(name, "id, a", [(1, value)])
        assert [a.tolist() for a in Loader(db.table(name, "a"), 9, cache=tmp_path)] == [[value]]


def test_every_kind_of_column_comes_from_a_warm_cache_without_a_row_query(
    db, tmp_path, monkeypatch
):
    db.session.execute("CREATE TYPE IF NOT EXISTS test.spot (x int, label text)")
    values = {
        "double": 1.5,
        "text": "é",
        "blob": b"\0\1",
        "uuid": uuid.UUID(int=5),
        "timestamp": datetime.datetime(2020, 1, 2),
        "decimal": decimal.Decimal("1.10"),
        "varint": 10**30,
        "inet": "10.0.0.1",
        "list<float>": [1, 2],
        "map<text,int>": {"a": 1},
        "tuple<int,text>": (1, "a"),
        "frozen<spot>": (1, "here"),
    }
    names = [f"c{number}" for number in range(len(values))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, values, strict=True))
    rows = [(key, *(value if key % 7 else None for value in values.values())) for key in range(200)]
    name = db.create(f"id int PRIMARY KEY, {columns}", ", ".join(["id", *names]), rows)
    table = db.table(name, ["id", *names, Column("c8", ragged=True)], nulls="mask")
    expected = epoch(table, shuffle=True)[0]
    assert epoch(table, shuffle=True, cache=tmp_path)[0] == expected
    monkeypatch.setattr(Client, "fetch", lambda *_: pytest.fail("a row query was sent"))
    assert epoch(table, shuffle=True, cache=tmp_path)[0] == expected
