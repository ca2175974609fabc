"""Writing to a real node. Each test makes few tables, since a change of schema is slow."""

import datetime
import decimal
import uuid
from itertools import count
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcass
from fastcass import Column, Masked, Ragged
from fastcass.errors import ClusterError, ConfigError, DataError, SchemaError
from fastcass.torch import DataLoader
from tests.support.arrays import every_column, rows_of
from tests.support.generated import SCALARS, generate_type, scalar
from tests.support.proxy import Proxy

_numbers = count()


def new_name():
    return f"test.w{next(_numbers)}"


def write(db, name, data, **options):
    return fastcass.write(name, data, cluster=db.address, **options)


def plain(column):
    if isinstance(column, Masked):
        return [r if ok else None for r, ok in zip(plain(column.values), column.valid, strict=True)]
    if isinstance(column, Ragged):
        return [row.tolist() for row in np.split(column.values, column.offsets[1:])[:-1]]
    return column if isinstance(column, list) else column.tolist()


def test_every_dtype_and_shape_comes_back_with_its_nulls(db):
    name, parts = new_name(), count()

    @settings(max_examples=12)
    @given(
        seed=st.integers(0, 2**32),
        texts=st.lists(st.tuples(st.none() | st.text(), st.none() | st.binary()), min_size=1),
        null_share=st.sampled_from([0.3, 0, 1]),
    )
    def check(seed, texts, null_share):
        size, part = len(texts), next(parts)
        arrays = every_column(np.random.default_rng(seed), size, null_share)
        words, blobs = map(list, zip(*texts, strict=True))
        objects = {"text": pa.array(words, pa.string()), "bytes": pa.array(blobs, pa.binary())}
        if part:
            objects = {"text": words, "bytes": blobs}
        keys = {"part": np.full(size, part), "place": np.arange(size)}
        write(db, name, keys | arrays | objects, key=list(keys), if_exists="upsert")
        found = db.table(name, where="part = ?", params=[part], nulls="mask").read()
        assert (found["text"], found["bytes"]) == (words, blobs)
        for column, written in arrays.items():
            assert type(found[column].values) is type(written.values), column
            assert rows_of(found[column]) == rows_of(written), column

    check()


def test_generated_keys_restore_the_order_of_batches_that_reuse_their_array(db):
    name, pixels = new_name(), np.empty((100, 40, 25), "uint8")

    def batches():
        for number in range(10):
            pixels[:] = number
            yield {"pixels": pixels, "label": range(100 * number, 100 * number + 100)}

    result = write(db, name, batches(), compression="lz4")
    assert (result.rows, result.created, result.repeats) == (1000, True, 0)
    found = db.table(name).read()
    assert set(found) == {*result.key, "pixels", "label"}
    assert len(set(found["row_block"])) == 8
    order = np.argsort(found["row_number"])
    assert found["label"][order].tolist() == list(range(1000))
    assert (found["pixels"] == (found["label"] // 100)[:, None, None]).all()

    with pytest.raises(SchemaError, match="never drops"):
        write(db, name, {"label": [1]})
    with pytest.raises(SchemaError, match="lacks 'row_block', 'row_number'"):
        write(db, name, {"label": [1]}, if_exists="upsert")
    keys = {"row_block": [0], "row_number": [0]}
    with pytest.raises(DataError, match=r"shape \(25, 40\)"):
        write(db, name, keys | {"pixels": np.zeros((1, 25, 40), "uint8")}, if_exists="upsert")
    with pytest.raises(DataError, match="256 does not fit"):
        write(db, name, keys | {"pixels": np.full((1, 40, 25), 256)}, if_exists="upsert")


def test_tensors_come_back_in_torch(db):
    name, bits = new_name(), torch.arange(-(2**15), 2**15).to(torch.int16)
    data = {
        "all": bits.view(torch.bfloat16).reshape(4, -1),
        "one": torch.tensor([1.5, -3e38, 0, 1e-40], dtype=torch.bfloat16),
        "grad": torch.rand(3, 4, requires_grad=True).T,
        "rows": list(torch.rand(4, 2).half()),
    }
    write(db, name, data)
    (found,) = DataLoader(db.table(name), batch_size=4)
    for column, written in data.items():
        expected = torch.stack(list(written)).detach()
        torch.testing.assert_close(found[column], expected, rtol=0, atol=0, equal_nan=True)


def test_pandas_arrow_and_lists_keep_their_values_and_nulls(db):
    noon, some_id = datetime.datetime(2024, 5, 1, 12), uuid.uuid4()
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3], "UInt8"),
            "word": ["a", None, ""],
            "kind": pd.Categorical(["x", None, "x"]),
            "when": pd.to_datetime([noon, None, noon]).as_unit("us").tz_localize("Etc/GMT-2"),
            "it's": [np.ones(2, "int8"), None, np.zeros(2, "int8")],
        }
    )
    arrow = pa.table(
        {
            "flag": pa.chunked_array([[True], [None, False]]),
            "tokens": pa.array([[9], [1, 2], None, []], pa.list_(pa.int16()))[1:],
            "pair": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.float32(), 2)),
            "day": [noon.date(), None, noon.date()],
            "coded": pa.array(["p", None, "p"]).dictionary_encode(),
            "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6).reshape(3, 1, 2)),
            "tags": [["a", "b"], None, []],
        }
    )
    lists = {
        "uneven": [[], None, [1, 2]],
        "huge": [2**70, None, -1],
        "price": [decimal.Decimal("1.10"), None, decimal.Decimal(2)],
        "moment": [noon, None, noon],
    }
    expected = lists | arrow.to_pydict() | {"grid": [[[0, 1]], [[2, 3]], [[4, 5]]]}
    expected |= {"count": [1, None, 3], "word": ["a", None, ""], "kind": ["x", None, "x"]}
    expected |= {"when": [noon.replace(hour=10), None, noon.replace(hour=10)]}
    expected |= {"it's": [[1, 1], None, [0, 0]], "id": [list(some_id.bytes)] * 3}
    expected |= {"hidden": [0, None, 2], "unicode": ["é", "", "z"]}
    others = {"id": [some_id] * 3, "unicode": np.array(expected["unicode"])}
    others["hidden"] = np.ma.array([0, 1, 2], mask=[0, 1, 0])
    columns = dict(frame.items()) | {n: arrow[n] for n in arrow.column_names} | lists | others
    name = new_name()
    write(db, name, columns)

    def read():
        found = db.table(name, nulls="mask").read()
        return {column: plain(found[column]) for column in expected}

    assert read() == expected
    keys = {"row_block": [0, 0, 0], "row_number": [2, 1, 0]}
    write(db, name, frame.assign(**keys), if_exists="upsert")
    keyed = pa.table({column: arrow[column] for column in arrow.column_names} | keys)
    write(db, name, keyed.to_batches(2), if_exists="upsert")
    for column in (*frame, *arrow.column_names):
        expected[column] = expected[column][::-1]
    assert read() == expected


def test_a_null_is_a_tombstone_only_under_upsert_and_repeats_are_counted(db):
    name = new_name()
    batches = [{"id": [1, 2], "value": [10, 20]}, {"id": [2, 3], "value": [None, None]}]
    with pytest.warns(UserWarning, match="1 of the 4 rows"):
        assert write(db, name, batches, key="id").repeats == 1
    # Any tombstone would hide this older value.
    db.session.execute(f"UPDATE {name} USING TIMESTAMP 1 SET value = 30 WHERE id = 3")
    assert sorted(db.select(name, "id, value")) == [(1, 10), (2, 20), (3, 30)]
    again = [{"id": [1, 2], "value": [None, 99]}, {"id": [2], "value": [21]}]
    assert write(db, name, again, if_exists="upsert").repeats is None
    assert sorted(db.select(name, "id, value")) == [(1, None), (2, 21), (3, 30)]
    with pytest.raises(SchemaError, match="has the key"):
        write(db, name, again, key="value", if_exists="upsert")


def test_upsert_into_an_ordinary_table(db):
    name = db.create(
        "site text, day date, at timestamp, features list<float>, marks set<int>, id uuid, "
        "pair tuple<int, double>, counts map<text, int>, raw blob, kept int, "
        "PRIMARY KEY ((site, day), at)"
    )
    noon, ids = datetime.datetime(2024, 5, 1, 12), [uuid.uuid4(), uuid.uuid4()]
    db.insert(name, "site, day, at, features, kept", [("a", noon.date(), noon, [9.0] * 3, 7)])
    data = {
        "Site": ["a", "a"],
        "day": [noon.date()] * 2,
        "at": np.array([noon, noon.replace(hour=13)], "datetime64[ns]"),
        "features": np.array([[0.5, 1], [2, 3]]),
        "marks": [[2, 1], None],
        "id": np.array([list(each.bytes) for each in ids], "uint8"),
        "pair": [(1, 2.5), None],
        "counts": [{"x": 1}, None],
        "raw": np.array([[1], [2]], "int16"),
    }
    assert write(db, name, data, if_exists="upsert").key == ("site", "day", "at")
    assert db.select(name, "at, features, marks, id, pair, counts, raw, kept") == [
        (noon, [0.5, 1], {1, 2}, ids[0], (1, 2.5), {"x": 1}, b"\1\0", 7),
        (noon.replace(hour=13), [2, 3], None, ids[1], None, None, b"\2\0", None),
    ]
    with pytest.raises(DataError, match="does not fit"):
        write(db, name, data | {"at": data["at"] + 1}, if_exists="upsert")


@pytest.mark.vectors
def test_upsert_of_vectors(db):
    name = db.create("id int PRIMARY KEY, v vector<float, 2>")
    write(db, name, {"id": [1], "v": [[0.5, 2]]}, if_exists="upsert")
    assert db.table(name, Column("v")).read().tolist() == [[0.5, 2]]
    with pytest.raises(DataError, match="3 value"):
        write(db, name, {"id": [1], "v": np.ones((1, 3))}, if_exists="upsert")


def test_nothing_is_created_for_a_mistake_and_a_failure_says_what_is_left(db):
    name, data = "fresh.samples", {"id": [1, 1]}
    with pytest.raises(SchemaError, match="replication="):
        write(db, name, data)
    with pytest.raises(DataError, match="same key"):
        write(db, name, data, key="id", replication=1)
    with pytest.raises(ConfigError, match="key="):
        write(db, name, data, if_exists="upsert", replication=1)
    query = "SELECT * FROM system_schema.keyspaces WHERE keyspace_name = 'fresh'"
    assert not db.session.execute(query).one()
    with pytest.raises(DataError, match=r"same columns\..* 2 rows were written.*DROP TABLE"):
        write(db, name, [data, {"other": [1]}], replication=1)
    assert db.select(name, "id") == [(1,), (1,)]
    assert replication_of(db, "fresh") == {"datacenter1": "1"}


def replication_of(db, keyspace):
    query = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = %s"
    options = dict(db.session.execute(query, [keyspace]).one().replication)
    assert options.pop("class").endswith(".NetworkTopologyStrategy")
    return options


def test_a_new_table_with_replication_options_a_composite_key_and_an_empty_first_batch(db):
    name, key = "placed.visits", [("site", "day"), "time"]
    row = {"site": ["a"], "day": [1], "time": [2], "value": np.ma.masked_all(1, "int8")}
    batches = [{column: np.zeros(0) for column in row}, row]
    options = {"replication": {"datacenter1": 2}, "consistency": "ONE", "if_exists": "upsert"}
    write(db, name, batches, key=key, **options)
    assert replication_of(db, "placed") == {"datacenter1": "2"}
    query = "SELECT column_name, kind, position, type FROM system_schema.columns WHERE "
    assert set(db.session.execute(query + "keyspace_name = 'placed'")) == {
        ("site", "partition_key", 0, "text"),
        ("day", "partition_key", 1, "bigint"),
        ("time", "clustering", 0, "bigint"),
        ("value", "regular", -1, "tinyint"),
    }
    # A tombstone for the null would hide this older value.
    where = "site = 'a' AND day = 1 AND time = 2"
    db.session.execute(f"UPDATE {name} USING TIMESTAMP 1 SET value = 30 WHERE {where}")
    assert db.select(name, "value") == [(30,)]


def test_a_loaders_batches_are_written_as_they_are(db):
    rows = [(i, i / 2 if i % 3 else None, [i] * (i % 4), str(i), uuid.uuid4()) for i in range(50)]
    definition = "id int PRIMARY KEY, x float, tokens list<int>, note text, tag uuid"
    source, name = db.create(definition, "id, x, tokens, note, tag", rows), new_name()
    columns = {column: column for column in ("id", "x", "note", "tag")}
    columns |= {"ragged": Column("tokens", ragged=True), "padded": Column("tokens", pad_to=3)}
    table = db.table(source, columns, nulls="mask")
    with fastcass.Loader(table, 16) as loader:
        write(db, name, loader, key="id")
    expected, found = table.read(), db.table(name, nulls="mask").read()
    assert found.pop("note") == expected.pop("note")
    assert {c: rows_of(found[c]) for c in found} == {c: rows_of(expected[c]) for c in expected}


def test_upsert_takes_the_values_that_the_driver_takes_and_gives(db):
    random = Random(0)
    types = [*map(scalar, SCALARS), *(generate_type(random, db, 1 + n % 2) for n in range(16))]
    names = [f"c{place}" for place in range(len(types))]
    definition = ", ".join(f"{name} {kind.cql}" for name, kind in zip(names, types, strict=True))
    rows = [(key, *(kind.value(random) for kind in types)) for key in range(8)]
    listed = ", ".join(["id", *names])
    name = db.create(f"id int PRIMARY KEY, {definition}", listed, rows)
    expected = sorted(db.select(name, listed))
    for start, values in [(100, rows), (200, expected)]:
        data = dict(zip(["id", *names], zip(*values, strict=True), strict=True))
        write(db, name, data | {"id": range(start, start + 8)}, if_exists="upsert")
    found = sorted(db.select(name, listed))
    assert [row[1:] for row in found] == [row[1:] for row in expected] * 3


def test_counters_and_a_row_of_16_mib_are_refused(db):
    name = db.create("id int PRIMARY KEY, hits counter")
    with pytest.raises(SchemaError, match=r"cannot be inserted.*counter"):
        write(db, name, {"id": [1], "hits": [1]}, if_exists="upsert")
    name = db.create("id int PRIMARY KEY, raw blob")
    write(db, name, {"id": [1], "raw": [bytes(15 << 20)]}, if_exists="upsert")
    with pytest.raises(ClusterError, match=r"No row was confirmed.*from row 0 "):
        write(
            db, name, {"id": [2], "raw": [bytes(16 << 20)]}, if_exists="upsert", request_timeout=3
        )
    assert db.select(name, "id") == [(1,)]


@pytest.mark.slow
def test_rows_that_are_sent_again_after_a_cut_do_not_double_their_lists(db):
    name = db.create("id int PRIMARY KEY, features list<int>")
    with Proxy(db.address) as proxy:

        def batches():
            yield {"id": [0], "features": [[0, 0]]}
            proxy.fault_every = 3000  # Only now, since connecting takes larger replies.
            ids = np.arange(1, 2000)
            yield {"id": ids, "features": np.stack([ids, -ids], axis=1)}

        options = {"cluster": proxy.address, "request_timeout": 3}
        fastcass.write(name, batches(), if_exists="upsert", **options)
    assert proxy.faults["cut"]
    assert sorted(db.select(name, "id, features")) == [(i, [i, -i]) for i in range(2000)]
