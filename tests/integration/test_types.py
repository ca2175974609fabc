"""Every supported type against cassandra-driver's rows."""

import datetime
import random
import uuid

import numpy as np
import pytest
import torch

from fastcass import Column, Loader, Stack
from fastcass.errors import DataError
from fastcass.torch import DataLoader

RANDOM = random.Random(0)
REALS = [0.0, -0.0, 1.5, float("inf"), float("nan"), 1e-40, -3e38]
NUMBERS = {
    "boolean": ("bool", [True, False]),
    "tinyint": ("int8", [-128, 127, 0, -1]),
    "smallint": ("int16", [-(2**15), 2**15 - 1, 0, 258]),
    "int": ("int32", [-(2**31), 2**31 - 1, 0, 0x01020304]),
    "bigint": ("int64", [-(2**63), 2**63 - 1, 0, 0x0102030405060708]),
    "float": ("float32", REALS),
    "double": ("float64", [*REALS, 1e308, 5e-324]),
}


@pytest.mark.parametrize("kind", NUMBERS)
def test_numbers_alone_and_in_lists_and_sets(db, kind):
    dtype, values = NUMBERS[kind]
    names = "id, one, thawed, ice, uniq"
    rows = [
        (
            i,
            values[i % len(values)],
            *(RANDOM.choices(values, k=k) for k in (3, 21)),
            {values[i % 2]},
        )
        for i in range(60)
    ]
    name = db.create(
        f"id int PRIMARY KEY, one {kind}, thawed list<{kind}>, ice frozen<list<{kind}>>, "
        f"uniq set<{kind}>",
        names,
        rows,
    )
    batch = db.table(name, names.split(", ")[1:]).read()
    expected = zip(*((*row[1:-1], list(row[-1])) for row in db.select(name, names)), strict=True)
    for array, column in zip(batch, [np.array(c, dtype) for c in expected], strict=True):
        assert (array.dtype, array.shape) == (column.dtype, column.shape)
        assert array.tobytes() == column.tobytes()


@pytest.mark.vectors
@pytest.mark.parametrize("kind", NUMBERS)
def test_vectors_of_numbers(db, kind):
    dtype, values = NUMBERS[kind]
    rows = [(i, RANDOM.choices(values, k=37)) for i in range(60)]
    name = db.create(f"id int PRIMARY KEY, vec vector<{kind}, 37>", "id, vec", rows)
    array = db.table(name, "vec").read()
    expected = np.array([vector for (vector,) in db.select(name, "vec")], dtype)
    assert (array.dtype, array.shape, array.tobytes()) == (dtype, (60, 37), expected.tobytes())


def test_dates_and_times_of_day(db):
    name = db.create("id int PRIMARY KEY, day date, at time")
    db.session.execute(f"INSERT INTO {name} (id, day, at) VALUES (1, '1969-12-30', '00:00:01.5')")
    table = db.table(name, ["day", "at"])
    day, at = table.read()
    assert (day.dtype, at.dtype) == ("datetime64[D]", "timedelta64[ns]")
    assert (day.tolist(), at.tolist()) == ([datetime.date(1969, 12, 30)], [1_500_000_000])
    tensors = next(iter(DataLoader(table, 1)))
    assert [(t.dtype, t.item()) for t in tensors] == [(torch.int64, -2), (torch.int64, 15 * 10**8)]
    where = {"where": "day = ? AND at = ?", "params": [day[0], at[0]], "allow_filtering": True}
    assert db.table(name, "id", **where).read().tolist() == [1]
    where["params"] = [tensor.item() for tensor in tensors]
    assert db.table(name, "id", **where).read().tolist() == [1]


def test_counters(db):
    name = db.create("id int PRIMARY KEY, hits counter")
    for key in range(5):
        db.session.execute(f"UPDATE {name} SET hits = hits + %s WHERE id = %s", (key - 2**40, key))
    table, expected = db.table(name, "hits"), [hits for (hits,) in db.select(name, "hits")]
    for column in (table.read(), table.to_arrow()["hits"].to_numpy(), table.to_pandas()["hits"]):
        assert (column.dtype, column.tolist()) == ("int64", expected)


def test_times_uuids_text_and_blobs(db):
    names = "id, at, stamp, words, plain, raw"
    texts = ["", "é€😀", "a\0b", None, "x" * 70_000]
    moments = [datetime.datetime(1, 1, 2), datetime.datetime(2026, 3, 4, 5, 6, 7, 8000)]
    rows = [
        (uuid.uuid4(), moments[i % 2], uuid.uuid1(), text, text and "ascii", text and text.encode())
        for i, text in enumerate(texts)
    ]
    rows = [(*row[:5], b"" if row[5] == "" else row[5]) for row in rows]
    definition = (
        "id uuid PRIMARY KEY, at timestamp, stamp timeuuid, words text, plain ascii, raw blob"
    )
    name = db.create(definition, names, rows)
    batch = db.table(name).read()
    keys, moments, stamps, *objects = map(list, zip(*db.select(name, names), strict=True))
    assert [uuid.UUID(bytes=key.tobytes()) for key in batch["id"]] == keys
    assert [uuid.UUID(bytes=stamp.tobytes()) for stamp in batch["stamp"]] == stamps
    assert (batch["at"].dtype, batch["at"].tolist()) == ("datetime64[ms]", moments)
    assert [batch["words"], batch["plain"], batch["raw"]] == objects

    tensors = next(iter(DataLoader(db.table(name), 5)))
    assert tensors["at"].tolist() == batch["at"].view("int64").tolist()
    assert (tensors["id"].dtype, tensors["words"]) == (torch.uint8, batch["words"])


@pytest.mark.parametrize("dtype", ["uint8", "float32", ">i8", "float16", "bool"])
def test_blobs_as_the_arrays_that_wrote_them(db, dtype):
    arrays = np.random.default_rng(0).integers(0, 3, (20, 3, 5)).astype(dtype)
    rows = [(key, array.tobytes()) for key, array in enumerate(arrays)]
    name = db.create("id int PRIMARY KEY, pixels blob", "id, pixels", rows)
    columns = ["id", Column("pixels", dtype=dtype, shape=(3, 5)), Column("pixels", dtype=dtype)]
    keys, shaped, flat = db.table(name, columns).read()
    assert shaped.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(shaped, arrays[keys])
    np.testing.assert_array_equal(flat, arrays[keys].reshape(20, 15))


@pytest.fixture(scope="module")
def gappy(db):
    rows = [(i, i, i / 4, [i, i], "x") for i in range(300)] + [(300, None, None, None, None)]
    definition = 'id int PRIMARY KEY, n int, "Ratio" double, pair list<int>, note text'
    name = db.create(definition, 'id, n, "Ratio", pair, note', rows)
    db.session.execute(f"UPDATE {name} SET n = blobAsInt(0x) WHERE id = 7")
    return name


def test_a_batch_mirrors_columns(db, gappy):
    assert isinstance(db.table(gappy, "id").read(), np.ndarray)
    assert [type(part) for part in db.table(gappy, ["id", "NOTE"]).read()] == [np.ndarray, list]
    assert list(db.table(gappy, {"y": "note", "x": "id"}).read()) == ["y", "x"]


def test_fills_casts_and_stacks(db, gappy):
    columns = [
        Column("id", dtype="uint16"),
        Column("n", fill=-1),
        Column("pair", dtype="float32", shape=(2, 1), fill=[[5], [6]]),
        Stack(["ratio", "id", "n"], fill=[np.nan, 0, -2]),
        Column("note", fill="?"),
    ]
    keys, n, pair, stack, note = db.table(gappy, columns).read()
    row = {key: place for place, key in enumerate(keys.tolist())}
    assert (keys.dtype, stack.dtype, stack.shape) == ("uint16", "float32", (301, 3))
    assert [n[row[key]] for key in (0, 7, 9, 300)] == [0, -1, 9, -1]
    assert [pair[row[key]].tolist() for key in (9, 300)] == [[[9], [9]], [[5], [6]]]
    np.testing.assert_array_equal(stack[[row[9], row[300]]], [[2.25, 9, 9], [np.nan, 300, -2]])
    assert (note[row[9]], note[row[300]]) == ("x", "?")


def test_a_null_names_its_column_its_row_and_the_remedy(db, gappy):
    with pytest.raises(DataError, match=r"'Ratio' is null in the row with id=300 .*fill="):
        list(Loader(db.table(gappy, Stack(["id", "Ratio"])), 16, page_bytes=100))
