"""Encoded columns, stages and samples on a real node, against what the driver reads."""

import datetime as dt
import uuid

import duckdb
import numpy as np
import polars
import pytest
import xxhash
from torch.utils.data import DataLoader

import fastcass
from fastcass import Column, Loader, RangeShards, WriteTime
from fastcass.errors import ConfigError, DataError, SchemaError
from fastcass.torch import CassandraDataset
from tests.support import events
from tests.support.application import enumerate_sequences, partitions_of
from tests.support.commands import run_json
from tests.support.epochs import interrupted, listed, resumed

STEPS = "sensor int, day date, hour int, step int, id int, PRIMARY KEY ((sensor, day), hour, step)"
ORDERS = {
    "asc": "",
    "desc": "WITH CLUSTERING ORDER BY (hour DESC, step DESC)",
    "mixed": "WITH CLUSTERING ORDER BY (hour DESC, step ASC)",
}
# The rows of each sensor's days: a day is missing, some are short, and one is wide.
DAYS = [[30, 30, 0, 30, 2, 1, 30], [3], [5, 3000, 9]]
ROWS = [
    (sensor, day, *divmod(row, 4))
    for sensor, sizes in enumerate(DAYS)
    for day, size in enumerate(sizes)
    for row in range(size)
]
ROWS = [(*key, number) for number, key in enumerate(ROWS)]


def as_date(day):
    return dt.date(2026, 2, 26) + dt.timedelta(day)


def ids(samples):
    return sorted([row[-1] for row in sample] for sample in samples)


@pytest.fixture(scope="module", params=ORDERS)
def steps(db, request):
    rows = [(sensor, as_date(day), *rest) for sensor, day, *rest in ROWS]
    return db.create(STEPS, "sensor, day, hour, step, id", rows, ORDERS[request.param])


@pytest.fixture(scope="module")
def payments(db):
    return db.create(events.PAYMENTS, events.PAYMENT_COLUMNS, events.payment_rows(1500))


@pytest.mark.parametrize(("stride", "across"), [(1, None), (1, "day"), (3, "day")])
def test_sequences_equal_the_enumeration_and_resume(db, steps, stride, across, tmp_path):
    table = db.table(steps, "id").sequences(7, stride=stride, across=across)
    expected = ids(enumerate_sequences(partitions_of(ROWS, 2, 2), 7, stride, across and 1))
    assert (sorted(table.read().tolist()), table.count()) == (expected, len(expected))
    assert table.estimate().rows == len(expected)
    options = {"shuffle": True, "shuffle_bytes": "64KiB", "world_size": 2, "cache": tmp_path}
    found = []
    for rank in range(2):
        whole = listed(Loader(table, 50, rank=rank, **options))
        first, state = interrupted(Loader(table, 50, rank=rank, **options), len(whole) // 2)
        uncached = Loader(table, 50, rank=rank, **options | {"cache": None})
        assert first + listed(resumed(uncached, state)) == whole
        found += [sample for batch in whole for sample in batch]
    assert sorted(found) == expected


@pytest.mark.parametrize(
    ("where", "params", "is_kept"),
    [
        ("hour >= ?", [1], lambda row: row[2] >= 1),
        ("day <= ?", [as_date(4)], lambda row: row[1] <= 4),
        (
            "sensor = 0 AND day IN ?",
            [[*map(as_date, (0, 3, 4))]],
            lambda r: r[:2] in [(0, 0), (0, 3), (0, 4)],
        ),
    ],
)
def test_sequences_borrow_only_the_rows_that_where_lets_through(db, steps, where, params, is_kept):
    table = db.table(steps, "id", where=where, params=params, allow_filtering=True)
    expected = enumerate_sequences(partitions_of([*filter(is_kept, ROWS)], 2, 2), 6, 1, 1)
    assert sorted(table.sequences(6, across="day").read().tolist()) == ids(expected)


def test_partitions_and_their_last_rows(db, steps):
    whole = partitions_of(ROWS, 2, 2).values()
    table = db.table(steps, "id")
    assert sorted(row.tolist() for row in table.partitions().read().rows()) == ids(whole)
    (batch,) = loader = Loader(table.partitions(last=4), 100)
    assert sorted(row.tolist() for row in batch.rows()) == ids(own[-4:] for own in whole)
    is_newest_first = db.select(steps, "id")[0][0] - db.select(steps, "id")[1][0] == 1
    assert (loader.stats.bytes < 5000) == is_newest_first
    with pytest.raises(ConfigError, match="cuts partitions apart"):
        list(Loader(table.partitions(), 9, sharding=RangeShards("hour", [3])))


def test_a_partition_of_only_static_values_is_in_no_sample(db):
    name = db.create("k int, c int, s int STATIC, PRIMARY KEY (k, c)", "k, c, s", [(1, 5, 7)])
    db.insert(name, "k, s", [(2, 8)])
    assert db.table(name, ["c", "s"]).sequences(1).to_arrow().to_pylist() == [{"c": [5], "s": [7]}]


def test_a_null_of_a_partition_with_only_static_values_is_explained(db):
    name = db.create("k date, c int, s int STATIC, v int, PRIMARY KEY (k, c)", "k, s", [])
    db.insert(name, "k, s", [(dt.date(2026, 12, 25), 8)])
    with pytest.raises(DataError, match=r"k='2026-12-25', c=None.*only static values"):
        db.table(name, "v").read()


def test_the_time_of_a_timeuuid_is_the_servers(db):
    name = db.create("at timeuuid PRIMARY KEY", "at", [(uuid.uuid1(),) for _ in range(20)])
    times = db.table(name, Column("at", dtype="datetime64[ms]"))
    expected = sorted(time for (time,) in db.select(name, "toTimestamp(at)"))
    assert sorted(times.read().tolist()) == sorted(times.to_arrow()[0].to_pylist()) == expected


def test_encoded_columns_equal_the_drivers_values(db, payments):
    columns = [
        Column("amount", dtype="float64"),
        Column("country", categories=["US", "DE"], unknown=2),
        Column("merchant", hash_buckets=1000),
        Column("signals", keys=["distance", "age"], fill=-1),
        Column("tags", categories=["web", "app", "gift", "new"], pad_to="longest"),
    ]
    amount, country, merchant, signals, tags = db.table(payments, columns).read()
    found = zip(amount, country, merchant, signals.tolist(), map(list, tags.rows()), strict=True)
    assert list(found) == [
        (
            float(amount),
            {"US": 0, "DE": 1}.get(country, 2),
            xxhash.xxh3_64_intdigest(merchant.encode()) % 1000,
            [signals.get("distance", -1), signals["age"]],
            [["web", "app", "gift", "new"].index(tag) for tag in tags or ()],
        )
        for amount, country, merchant, signals, tags in db.select(
            payments, "amount, country, merchant, signals, tags"
        )
    ]
    with pytest.raises(DataError, match=r"'country' holds '(FR|ZZ)'.* row with user='u.*unknown=2"):
        db.table(payments, Column("country", categories=["US", "DE"])).read()


def test_a_filter_on_write_times_gives_the_rows_written_since(db):
    name = db.create("id int PRIMARY KEY, label int, tags set<int>")
    for key in range(6):
        db.session.execute(
            f"INSERT INTO {name} (id, label) VALUES ({key}, 1) USING TIMESTAMP {key}"
        )
    db.insert(name, "id, tags", [(9, {1})])
    since = np.datetime64(4, "us")
    recent = db.table(name, "id", nulls="skip").filter(lambda at: at >= since, WriteTime("label"))
    assert sorted(recent.read()) == [4, 5]
    assert [int(key) for key in CassandraDataset(recent)] == recent.read().tolist()
    frame = db.table(name, {"id": "id", "at": WriteTime("LABEL")}).to_pandas().set_index("id")
    assert str(frame["at"][3]) == "1970-01-01 00:00:00.000003+00:00"
    assert frame["at"].isna().sum() == 1
    with pytest.raises(SchemaError, match=r"'id' is in the primary key.*label, tags"):
        db.table(name, WriteTime("id")).read()


@pytest.mark.vectors  # MAXWRITETIME came with them.
def test_the_write_time_of_a_collection_is_that_of_its_latest_element(db, tmp_path):
    name = db.create("id int PRIMARY KEY, tags set<int>")
    for at in (5, 9, 7):
        db.session.execute(f"UPDATE {name} USING TIMESTAMP {at} SET tags += {{{at}}} WHERE id = 1")
    table = db.table(name, WriteTime("tags", dtype="int64"))
    assert table.read().tolist() == [9]
    for _ in range(2):
        assert [each.tolist() for each in Loader(table, 5, cache=tmp_path)] == [[9]]


def test_fields_of_a_user_type_that_is_not_frozen(db):
    db.session.execute("CREATE TYPE test.address (city text, floor int)")
    name = db.create("id int PRIMARY KEY, home address")
    db.session.execute(f"UPDATE {name} SET home.floor = 3 WHERE id = 1")
    db.session.execute(f"UPDATE {name} SET home.city = 'Oslo' WHERE id = 2")
    table = db.table(name, ["id", Column("home", field="floor")], nulls="skip")
    assert [each.tolist() for each in table.read()] == [[1], [3]]
    assert db.table(name).describe()["home"].fields["city"].counts == {"Oslo": 1}


def test_stages_apply_to_packed_copies_and_map_style_datasets(db, payments, tmp_path):
    columns = [Column("amount", dtype="float32"), Column("country", hash_buckets=5)]
    large = db.table(payments, columns).filter(lambda batch: batch[0] > 50)
    expected = large.read()[0].tolist()
    fastcass.write("test.large_payments", large, packed=True)
    packed = db.table("test.large_payments", columns)
    assert sorted(packed.read()[0]) == sorted(expected)
    assert 0 < packed.sample(0.5).count() < len(expected)
    list(Loader(db.table(payments, ["country", "at", "amount", "user"]), 100, cache=tmp_path))
    (batch,) = DataLoader(CassandraDataset(large, cache=tmp_path), batch_size=10_000)
    assert batch[0].tolist() == expected
    assert len(list(tmp_path.iterdir())) == 1
    for refused, message in [
        (packed.sequences(2).read, "is packed"),
        (db.table("test.large_payments", WriteTime("amount")).read, "no write times"),
        (lambda: CassandraDataset(large.partitions()), "DataLoader"),
        (lambda: fastcass.write("test.no", large.partitions(), packed=True), "single rows"),
    ]:
        with pytest.raises(ConfigError, match=message):
            refused()


def test_describe_agrees_with_numpy_and_suits_the_options(db, payments):
    seen, rows = db.table(payments).describe(), db.select(payments, "amount, signals, tags, at")
    amounts = np.array([float(row[0]) for row in rows])
    amount, signals, tags = seen["amount"], seen["signals"], seen["tags"]
    assert (amount.minimum, amount.maximum) == (amounts.min(), amounts.max())
    assert (amount.mean, amount.deviation) == pytest.approx((amounts.mean(), amounts.std()))
    assert seen["at"].maximum == np.datetime64(max(row[3] for row in rows))
    assert (tags.nulls, tags.lengths.maximum) == (sum(row[2] is None for row in rows), 2)
    assert tags.counts["web"] == sum("web" in (row[2] or ()) for row in rows)
    assert (signals.keys, seen["country"].commonest[0]) == (["age", "velocity", "distance"], "DE")
    filled = db.table(payments, Column("signals", keys=signals.keys, fill=signals.mean)).read()
    assert filled.mean(0).tolist() == pytest.approx(signals.mean)
    assert db.table(payments).describe(rows=100)["user"].rows == 100
    assert "age, velocity, distance" in repr(seen)
    assert "map&lt;text, double&gt;" in seen._repr_html_()


def test_head_and_the_arrow_stream(db, payments):
    table = db.table(payments, ["user", Column("amount", dtype="float64"), "is_fraud"])
    users, amounts, _ = table.read()
    assert (table.head(3)[0], table.head(0)[1].shape) == (users[:3], (0,))
    assert polars.DataFrame(table)["amount"].to_list() == amounts.tolist()
    stream = table  # noqa: F841  DuckDB finds it by its name.
    ((total,),) = duckdb.sql("SELECT sum(amount) FROM stream").fetchall()
    assert total == pytest.approx(amounts.sum())


def test_stats_name_a_column_that_python_decodes(db, payments, tmp_path):
    loader = Loader(db.table(payments, ["signals", "is_fraud"]), 50, cache=tmp_path)
    for _ in range(2):
        list(loader)
    assert "decoded in Python, a value at a time: 'signals'." in loader.stats.verdict


def test_the_program_that_inspect_writes_gives_arrays(db, payments):
    exec(run_json("inspect", payments, "--hosts", db.address)["snippet"], names := {})
    batch = names["batch"]
    assert (batch["amount"].dtype, batch["country"].dtype) == ("float64", "int64")
    assert (batch["signals"].shape[1], type(batch["tags"])) == (3, fastcass.Ragged)
