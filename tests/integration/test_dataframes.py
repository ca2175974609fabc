"""to_arrow, to_pandas, count and estimate, against cassandra-driver's rows."""

import datetime
import random
import uuid
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from cassandra import util

from fastcass import Column, Loader
from tests.support.generated import SCALARS, generate_type, scalar

_EPOCH = datetime.datetime(1970, 1, 1)


def assert_holds(cell, value):
    """`cell` is an Arrow scalar, and `value` is the driver's."""
    assert cell.is_valid == (value is not None)
    if value is None:
        return
    if isinstance(value, Mapping):
        value = list(value._items)  # Its own items() look each key up, which not all survive.
    if isinstance(value, util.SortedSet):  # Python's order is not always the server's.
        assert len(cell) == len(value)
        assert all(any(holds(member, each) for member in cell.values) for each in value)
    elif isinstance(cell, pa.ListScalar | pa.StructScalar):
        members = cell.values() if isinstance(cell, pa.StructScalar) else cell.values
        for member, expected in zip(members, value, strict=True):
            assert_holds(member, expected)
    elif isinstance(value, datetime.datetime):
        assert cell.value == (value - _EPOCH) // datetime.timedelta(milliseconds=1)
    elif isinstance(value, util.Date):
        assert cell.value == value.days_from_epoch
    elif isinstance(value, util.Time):
        assert cell.value == value.nanosecond_time
    elif isinstance(value, util.Duration):
        assert tuple(cell.as_py()) == (value.months, value.days, value.nanoseconds)
    elif isinstance(value, int | Decimal):
        assert Decimal(cell.as_py()) == value
    else:
        assert cell.as_py() == value


def holds(cell, value):
    try:
        assert_holds(cell, value)
    except (AssertionError, ValueError):
        return False
    return True


def check_types(db, types, rng):
    names = [f"c{place}" for place in range(len(types))]
    definition = ", ".join(f"{name} {kind.cql}" for name, kind in zip(names, types, strict=True))
    rows = [(i, *(t.value(rng) if rng.random() < 0.8 else None for t in types)) for i in range(25)]
    name = db.create(f"id int PRIMARY KEY, {definition}", ", ".join(["id", *names]), rows)
    found, frame = db.table(name, names).to_arrow(), db.table(name, names).to_pandas()
    found.validate(full=True)
    expected = zip(*db.select(name, ", ".join(names)), strict=True)
    for title, values in zip(names, expected, strict=True):
        for cell, value in zip(found[title], values, strict=True):
            assert_holds(cell, value)
        assert frame[title].isna().tolist() == [value is None for value in values]
    nothing = db.table(name, names, where="id = -1")
    assert nothing.to_arrow().shape == nothing.to_pandas().shape == (0, len(names))
    return found, frame


def test_every_scalar_type(db):
    found, frame = check_types(db, [*map(scalar, SCALARS)], random.Random(0))
    types = dict(zip(SCALARS, found.schema.types, strict=True))
    assert types == {
        "boolean": pa.bool_(),
        "tinyint": pa.int8(),
        "smallint": pa.int16(),
        "int": pa.int32(),
        "bigint": pa.int64(),
        "varint": pa.decimal256(76, 0),
        "float": pa.float32(),
        "double": pa.float64(),
        **dict.fromkeys(["decimal", "text", "ascii", "inet"], pa.large_string()),  # Too wide.
        "blob": pa.large_binary(),
        **dict.fromkeys(["uuid", "timeuuid"], pa.uuid()),
        "timestamp": pa.timestamp("ms", "UTC"),
        "date": pa.date32(),
        "time": pa.time64("ns"),
        "duration": pa.month_day_nano_interval(),
    }
    frame = frame.set_axis(list(SCALARS), axis=1)
    assert {
        kind: type(frame[kind].dropna().iloc[0]) for kind in frame if frame[kind].dtype == "O"
    } == {
        "uuid": uuid.UUID,
        "timeuuid": uuid.UUID,
        "duration": pd.DateOffset,
    }
    assert [str(frame[kind].dtype) for kind in ("decimal", "ascii", "inet")] == ["string"] * 3
    assert all(frame[kind].dtype == pd.ArrowDtype(types[kind]) for kind in ("varint", "blob"))


@pytest.mark.vectors
def test_the_types_of_containers(db):
    db.session.execute("CREATE TYPE test.place (x int, name text)")
    expected = {
        "list<varint>": pa.large_list(pa.large_string()),
        "set<int>": pa.large_list(pa.int32()),
        "vector<float, 2>": pa.list_(pa.float32(), 2),
        "vector<text, 2>": pa.list_(pa.large_string(), 2),
        "map<int, decimal>": pa.map_(pa.int32(), pa.large_string()),
        "tuple<int, float>": pa.struct({"f0": pa.int32(), "f1": pa.float32()}),
        "frozen<place>": pa.struct({"x": pa.int32(), "name": pa.large_string()}),
    }
    columns = {f"c{place}": cql for place, cql in enumerate(expected)}
    definition = ", ".join(map(" ".join, columns.items()))
    table = db.table(db.create(f"id int PRIMARY KEY, {definition}", "id", [(1,)]), list(columns))
    assert table.to_arrow().schema.types == list(expected.values())
    assert list(table.to_pandas().dtypes) == list(map(pd.ArrowDtype, expected.values()))


@pytest.mark.parametrize("vectors", [False, pytest.param(True, marks=pytest.mark.vectors)])
def test_nested_types(db, vectors):
    rng = random.Random(vectors)
    types = [generate_type(rng, db, 1 + place % 3, vectors=vectors) for place in range(24)]
    check_types(db, types, rng)


@pytest.fixture(scope="module")
def series(db):
    """60 partitions of 1 to 60 rows, and 10 that hold only a static value."""
    rows = [(p, t, None if t % 4 == 3 else t, "x") for p in range(60) for t in range(p + 1)]
    definition = "p int, t int, v int, note text, owner int static, PRIMARY KEY (p, t)"
    name = db.create(definition, "p, t, v, note", rows)
    db.insert(name, "p, owner", [(p, 1) for p in range(55, 70)])
    return name


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nulls": "skip"},
        {"nulls": "skip", "columns": ["note", Column("v", fill=0)]},
        {"nulls": "skip", "columns": "owner"},
        {"where": "p IN ?", "params": [[3, 40, 65, 99]]},
        {"where": "t >= 50", "allow_filtering": True, "nulls": "skip"},
        {"where": "v = -1", "allow_filtering": True},
    ],
    ids=str,
)
def test_a_small_table_has_the_rows_of_a_pass(db, series, options):
    whole = db.table(series, **{"columns": ["p", "v"], "nulls": "mask"} | options)
    for table in (whole, *whole.split([0.3, 0.7, 0])):
        with Loader(table, 512) as loader:
            list(loader)
        rows = loader.stats.rows
        assert (table.count(), table.to_arrow().num_rows, table.estimate().rows) == (rows,) * 3
    assert len(whole.to_pandas()) == whole.count()


def test_a_large_table_is_counted_and_estimated(db, large):
    name, keys = large
    whole = db.table(name)
    assert whole.to_arrow()["id"].to_pylist() == keys
    assert whole.count() == len(keys)
    filtered = replace(whole, where="half < 5000", allow_filtering=True)
    for table in (whole, whole.split([0.2, 0.8])[0], filtered):
        rows = table.count()
        assert table.estimate() == pytest.approx((rows, 16 * rows), rel=0.1)


def test_wide_partitions_are_estimated_from_some(db, series, monkeypatch):
    monkeypatch.setattr("fastcass._sources.cassandra.estimate._SAMPLE_ROWS", 400)
    assert db.table(series).estimate().rows == pytest.approx(1840, rel=0.3)


def test_an_empty_table(db):
    table = db.table(db.create("id int PRIMARY KEY, numbers list<float>, note text"))
    assert (table.count(), table.estimate(), table.to_pandas().shape) == (0, (0, 0), (0, 3))
