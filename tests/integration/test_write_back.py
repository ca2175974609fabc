"""Whatever a read gives, `write` takes back unchanged. The server's own JSON is the oracle."""

import datetime
from decimal import Decimal
from itertools import count
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from cassandra.util import OrderedMap, SortedSet

import fastcass
from fastcass import Column, Ragged
from fastcass.errors import ConfigError, DataError
from fastcass.torch import DataLoader
from tests.support.generated import SCALARS, generate_type, scalar

_numbers = count()


def upsert(db, name, data):
    return fastcass.write(name, data, if_exists="upsert", cluster=db.address)


def as_json(db, name, names):
    return [text for (text,) in db.select(name, f"JSON {names}")]


def readings(db, name, arrays=(), *, python=True):
    """The table in every form that fastcass gives. `arrays` are its lists and sets of numbers."""
    whole = db.table(name)
    arrow = whole.to_arrow()
    yield "to_arrow", arrow
    yield "record batches", arrow.to_batches(5)
    yield "to_pandas", whole.to_pandas()
    yield "nullable to_pandas", db.table(name, nulls="mask").to_pandas()
    if not python:
        return
    for options in ({"ragged": True}, {"pad_to": 4}):
        columns = {c: Column(c, **options) if c in arrays else c for c in arrow.column_names}
        table = db.table(name, columns, nulls="mask")
        yield f"read with {options}", table.read()
        with fastcass.Loader(table, 5) as loader:
            yield f"Loader with {options}", loader
        yield f"DataLoader with {options}", DataLoader(table, 5)


def unordered(value):
    """The driver's value, with its sets in an order that Python can give to sets of anything."""
    if isinstance(value, SortedSet):
        return sorted({repr(unordered(element)) for element in value})
    if isinstance(value, OrderedMap):
        return unordered(value._items)
    return list(map(unordered, value)) if isinstance(value, list | tuple) else value


def assert_writes_back(db, source, definition, arrays=()):
    copy, names = db.create(definition), db.table(source).to_arrow().column_names
    expected = {name: db.select(source, f"toJson({name})") for name in names}
    assert all(expected.values())
    for form, data in readings(db, source, arrays):
        upsert(db, copy, data)
        for name in names:
            # Equal values can differ as JSON: an Arrow decimal has one scale for its column, and
            # Python's sets sort what the driver has stored unsorted inside a tuple.
            if db.select(copy, f"toJson({name})") != expected[name]:
                found, original = (unordered(db.select(each, name)) for each in (copy, source))
                assert found == original, (form, name)
                assert not isinstance(data, pa.Table) or f"{name} decimal" in definition, name
        for key in db.select(copy, "id"):
            db.session.execute(f"DELETE FROM {copy} WHERE id = %s", key)


def generated_table(db, seed, vectors):
    random = Random(seed)
    types = [generate_type(random, db, 1 + place % 3, vectors=vectors) for place in range(14)]
    types += [] if seed or vectors else map(scalar, SCALARS)
    columns = {f"c{place}": kind for place, kind in enumerate(types)}
    rows = [
        (key, *(kind.value(random) if random.random() < 0.8 else None for kind in types))
        for key in range(12)
    ]
    definition = ", ".join(["id int PRIMARY KEY", *(f"{c} {t.cql}" for c, t in columns.items())])
    name = db.create(definition, ", ".join(["id", *columns]), rows)
    return name, definition, [c for c, kind in columns.items() if kind.is_numeric_collection]


@pytest.mark.parametrize("vectors", [False, pytest.param(True, marks=pytest.mark.vectors)])
@pytest.mark.parametrize("seed", range(2))
def test_generated_types_are_written_back_unchanged(db, seed, vectors):
    assert_writes_back(db, *generated_table(db, seed, vectors))


def literal_table(db, columns, key="id"):
    """`columns` maps each definition to the CQL literals of its rows."""
    definition = f"{', '.join(columns)}, PRIMARY KEY ({key})"
    name, names = db.create(definition), ", ".join(column.split()[0] for column in columns)
    for row in zip(*columns.values(), strict=True):
        db.session.execute(f"INSERT INTO {name} ({names}) VALUES ({', '.join(map(str, row))})")
    return name, definition


def test_awkward_values_are_written_back_unchanged(db):
    db.session.execute('CREATE TYPE test.gate ("North side" text, "class" int)')
    table = literal_table(
        db,
        {
            "id int": [1, 2],
            "pair tuple<text, text>": ["('north', 'gate')", "('', null)"],
            "place frozen<gate>": ['{"North side": \'a\', "class": 1}', '{"class": null}'],
            "span duration": ["1mo2d3h4ms5us6ns", "-1mo1001ns"],
            "late list<timestamp>": ["[253402300799999, -62135596799999]", "[1]"],
            "zeros map<double, int>": ["{0.0: 1, -0.0: 2, NaN: 3}", "null"],
            "real double": ["NaN", "null"],
            "exact tuple<decimal, varint>": [f"(1.10, {10**90})", "(1e30, -1)"],
            "wide varint": [10**90, -1],
            "mapped inet": ["'::ffff:192.0.2.1'", "'::'"],
            "clock set<time>": ["{'23:59:59.999999999'}", "null"],
        },
    )
    assert_writes_back(db, *table)


def test_times_that_python_cannot_hold_are_written_back_from_frames(db):
    first, last = -(2**63), 2**63 - 1
    name, definition = literal_table(
        db,
        {
            "id int": [1, 2],
            "at timestamp": [first, last],
            "ats list<timestamp>": [f"[{first}, {last}]", "[0]"],
            "both tuple<timestamp, date>": [f"({first}, 0)", f"({last}, {2**32 - 1})"],
        },
    )
    copy = db.create(definition)
    for _, data in readings(db, name, python=False):
        upsert(db, copy, data)
        assert db.table(copy).to_arrow() == db.table(name).to_arrow()


def test_a_row_that_is_written_back_keeps_its_key_and_its_static_list(db):
    earlier = "ffffffff-0000-1000-8000-000000000000"
    later = "00000000-0000-1001-8000-000000000000"  # Python sorts these two the other way.
    name, _ = literal_table(
        db,
        {
            "id decimal": ["1.5", "1.5", "1.25", "1.50"],
            "ids frozen<tuple<int, set<timeuuid>>>": [
                f"({number}, {{{earlier}, {later}}})" for number in range(4)
            ],
            "shared list<text> STATIC": ["['a', 'b']"] * 4,
        },
        key="id, ids",
    )
    expected = as_json(db, name, "*")
    for form, data in readings(db, name):
        upsert(db, name, data)
        assert as_json(db, name, "*") == expected, form


def test_written_arrays_are_written_back_from_frames(db):
    name = f"test.back{next(_numbers)}"
    data = {
        "id": np.arange(3),
        "image": np.arange(12, dtype="uint8").reshape(3, 2, 2),
        "tokens": Ragged(np.arange(4, dtype="int16"), np.array([0, 3, 3, 4])),
        "large": np.array([0, 1, 2**64 - 1], "uint64"),
        "times": np.array([[1, "NaT"], [2, 3], [4, 5]], "M8[us]"),
        "half": torch.tensor([[0.1], [2], [3e38]], dtype=torch.bfloat16),
        "one": torch.tensor([0.1, 2, 3e38], dtype=torch.bfloat16),
    }
    fastcass.write(name, data, key="id", cluster=db.address)
    expected, table = as_json(db, name, "*"), db.table(name)
    for batches in (table.to_arrow(), table.to_pandas(), DataLoader(table, 2)):
        upsert(db, name, batches)
        assert as_json(db, name, "*") == expected


def test_a_new_table_holds_the_same_values_or_the_column_is_refused(db):
    source, _, _ = generated_table(db, 0, vectors=False)
    arrow, frame = db.table(source).to_arrow(), db.table(source).to_pandas()
    for columns in ({name: arrow[name] for name in arrow.column_names}, dict(frame.items())):
        name, refused = f"test.back{next(_numbers)}", set()
        while True:
            try:
                fastcass.write(name, columns, key="id", cluster=db.address)
                break
            except DataError as error:
                (column,) = [c for c in columns if f"column {c!r} cannot" in str(error)]
                refused.add(column)
                del columns[column]
        assert len(columns) > len(SCALARS)
        assert refused
        found = db.table(name).to_pandas()
        for column in columns:
            assert comparable(found[column]) == comparable(frame[column]), column


def comparable(series):
    """Times become numbers, since a new table may hold them in another type than the old one."""
    if series.dtype.kind == "M" and getattr(series.dtype, "tz", None):
        series = series.dt.tz_convert(None)
    if series.dtype.kind in "mM":
        return series.to_numpy().view("int64").tolist()
    if isinstance(series.dtype, pd.ArrowDtype):
        return pa.array(series).to_pylist()
    return [None if pd.isna(value) else value for value in series]


def test_an_empty_cell_of_a_csv_file_is_a_null_and_a_price_keeps_its_digits(db, tmp_path):
    (path := tmp_path / "prices.csv").write_text(
        "id,stock,price,name,note,sold,ratio,day,at,huge\n"
        "1,5,19.99,pen,,true,0.5,2024-05-01,,7\n"
        "2,,,,,,,,,\n"
    )
    name = db.create(
        "id int PRIMARY KEY, stock int, price decimal, name text, note text, sold boolean, "
        "ratio double, day date, at timestamp, huge varint"
    )
    frame = pd.read_csv(path)
    for data in (frame, frame.to_dict("list"), {c: frame[c].to_numpy() for c in frame}):
        upsert(db, name, data)
        assert sorted(db.select(name, "id, stock, price, name, note, sold, day, at, huge")) == [
            (1, 5, Decimal("19.99"), "pen", None, True, datetime.date(2024, 5, 1), None, 7),
            (2, *[None] * 8),
        ]
        assert sorted(map(str, db.select(name, "ratio"))) == ["(0.5,)", "(nan,)"]


QUIET_NAN, OTHER_NAN = np.array([0x7FF8 << 48, 0xFFF8 << 48], "uint64").view("float64").tolist()
SPELLINGS = {
    "decimal": [(Decimal("1.0"), Decimal("1.00")), (Decimal("0E+3"), 0), (1, Decimal("1.01"))],
    "double": [(QUIET_NAN, OTHER_NAN), (0.0, -0.0)],
    "tuple<decimal, int>": [((Decimal("1.0"), 1), (Decimal("1.00"), 1)), ((2,), (2, None))],
    "frozen<set<int>>": [([1, 2], [2, 1]), ([3], [3, 3]), ([4], [4, 5])],
    "frozen<list<decimal>>": [([Decimal("1.0")], [Decimal("1.00")]), ([1, 2], [2, 1])],
    "frozen<map<text, frozen<set<int>>>>": [
        ({"a": [1], "b": [2]}, {"b": [2], "a": [1]}),
        ({"c": [1, 2]}, {"c": [2, 1]}),
    ],
    "tuple<frozen<set<int>>>": [(([1, 2],), ([2, 1],))],
    "frozen<list<inet>>": [(["192.0.2.1"], ["::ffff:192.0.2.1"])],
}


@pytest.mark.parametrize("key", ["(id, {})", "id, {}"], ids=["partition", "clustering"])
def test_keys_are_repeats_exactly_where_the_server_takes_them_for_one(db, key):
    names = [f"k{place}" for place in range(len(SPELLINGS))]
    columns = ", ".join(f"{name} {cql}" for name, cql in zip(names, SPELLINGS, strict=True))
    table = db.create(f"id int, {columns}, PRIMARY KEY ({key.format(', '.join(names))})")
    usual = {name: pairs[0][0] for name, pairs in zip(names, SPELLINGS.values(), strict=True)}
    cases = [
        (n, pair) for n, pairs in zip(names, SPELLINGS.values(), strict=True) for pair in pairs
    ]
    merged, refused = [], []
    for number, (name, pair) in enumerate(cases):
        rows = [usual | {"id": number, name: value} for value in pair]
        for row in rows:
            upsert(db, table, {column: [value] for column, value in row.items()})
        if db.select(table, "id").count((number,)) == 1:
            merged.append(pair)
        try:
            upsert(db, table, {column: [row[column] for row in rows] for column in rows[0]})
        except DataError as error:
            if "Rows 0 and 1 have the same key" in str(error):
                refused.append(pair)
    assert merged
    assert refused == merged


def test_a_frames_columns_filter_the_table_that_it_was_written_to(db):
    name, noon = f"test.back{next(_numbers)}", datetime.datetime(2024, 5, 1, 12)
    times = pd.Series([noon, noon.replace(hour=13)]).dt.as_unit("us")
    frame = pd.DataFrame({"sku": ["a", "b"], "fine": times, "at": times.dt.as_unit("ms")})
    fastcass.write(name, frame, key="sku", cluster=db.address)

    def skus(where, params):
        return sorted(
            db.table(name, "sku", where=where, params=params, allow_filtering=True).read()
        )

    assert skus("sku IN ?", [frame["sku"][1:]]) == ["b"]
    with pytest.raises(ConfigError, match=r"params=\[values\]"):
        skus("sku IN ?", frame["sku"])
    with pytest.raises(ConfigError, match=r"as_unit\('ms'\)"):
        skus("fine > ?", [noon])
    assert skus("at > ?", [noon]) == ["b"]
    with pytest.warns(UserWarning, match="looks like seconds"):
        assert skus("at > ?", [noon.timestamp()]) == ["a", "b"]
