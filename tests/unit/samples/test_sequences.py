"""`sequences` and `partitions`, against an enumeration in plain Python."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcass
from fastcass import Column, Loader, Masked, Padded, Ragged
from fastcass._decode.samples import SampleFormat
from fastcass._sources.samples import ascending, grouper
from fastcass.errors import ConfigError, DataError, SchemaError
from tests.support.application import AppTable, cql, enumerate_sequences, partitions_of, served
from tests.support.epochs import flat

TYPES = {"sensor": "text", "day": "int", "hour": "int", "step": "int", "id": "int", "ok": "int"}
ORDERS = [(), ("hour", "step"), ("hour",), ("step",)]


def readings(keys, bad=()):
    return [(f"s{s}", d, h, t, n, None if n in bad else 1) for n, (s, d, h, t) in enumerate(keys)]


def table_of(rows, descending=(), **options):
    return AppTable(TYPES, rows, 2, 2, descending, **options)


def ids(samples):
    return sorted([row[4] for row in sample] for sample in samples)


def grid(sensors=3, days=3, hours=4):
    return readings(np.ndindex(sensors, days, hours, 2))


keys = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 5), st.integers(0, 3), st.integers(0, 3)),
    unique=True,
    max_size=120,
)


@settings(max_examples=400)
@given(keys, st.sets(st.integers(0, 120), max_size=6), st.sampled_from(ORDERS), st.data())
def test_sequences_equal_the_enumeration(keys, bad, descending, data):
    length, stride = data.draw(st.integers(1, 7)), data.draw(st.sampled_from([1, 1, 2, 3, 9]))
    across, rows = data.draw(st.booleans()), readings(keys, bad)
    source = table_of(rows, descending, has_heads=data.draw(st.booleans()))
    with (
        served(source, page_rows=data.draw(st.integers(1, 30))) as make,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(grouper, "_STEP_BYTES", data.draw(st.sampled_from([1, 300, 1 << 20])))
        patch.setattr(ascending, "_HELD_BYTES", data.draw(st.sampled_from([1, 1 << 20])))
        table = make(["id", "ok"], nulls="skip")
        table = table.sequences(length, stride=stride, across="day" if across else None)
        found, _ = table.read()
        count = table.count()
    expected = enumerate_sequences(
        partitions_of(rows, 2, 2), length, stride, 1 if across else None, lambda row: row[5]
    )
    assert found.shape == (count, length)
    assert sorted(found.tolist()) == ids(expected)


@settings(max_examples=150)
@given(keys, st.sets(st.integers(0, 120)), st.sampled_from(ORDERS), st.data())
def test_partitions_equal_the_enumeration(keys, bad, descending, data):
    rows, last = readings(keys, bad), data.draw(st.sampled_from([None, 1, 3]))
    with (
        served(table_of(rows, descending), page_rows=data.draw(st.integers(1, 30))) as make,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(grouper, "_STEP_BYTES", data.draw(st.sampled_from([1, 1 << 20])))
        table = make("id").filter(lambda ok: ok > 0, Column("ok", fill=0)).partitions(last=last)
        found, arrow = table.read(), table.to_arrow()
    kept = partitions_of([row for row in rows if row[5]], 2, 2).values()
    assert type(found) is (Padded if last else Ragged)
    assert sorted(row.tolist() for row in found.rows()) == ids(own[-(last or 0) :] for own in kept)
    assert arrow["id"].to_pylist() == [row.tolist() for row in found.rows()]
    if last:
        assert found.values.shape[1] == last
        assert not found.values[~found.mask].any()


@pytest.mark.parametrize("stride", [1, 3])
def test_every_array_and_list_gains_an_axis(stride):
    types = {"k": "int", "c": "int", "x": "float", "name": "text", "tags": cql("list", "int")}
    rows = [(0, c, None if c == 1 else c, f"n{c}", [c] * c) for c in range(4)]
    columns = {"x": "x", "name": "name", "tags": Column("tags", pad_to="longest", fill=[])}
    with served(AppTable(types, rows, 1, 1)) as make:
        table = make(columns, nulls="mask").sequences(3, stride=stride)
        batch, (sample, *_) = table.head(1), Loader(table, None)
        fixed = make(["x", fastcass.Stack(["k", "c"])], nulls="mask").sequences(3, stride=stride)
        (x, pairs), ((one_x, one_pair), *_) = fixed.head(1), Loader(fixed, None)
        arrow = table.to_arrow()
    assert type(batch["x"]) is Masked
    assert batch["x"].values.tolist() == x.values.tolist() == [[0, 0, 2]]
    assert batch["x"].valid.tolist() == x.valid.tolist() == [[True, False, True]]
    assert batch["name"] == [sample["name"]] == [["n0", "n1", "n2"]]
    assert batch["tags"].values.tolist() == [[[0, 0], [1, 0], [2, 2]]]
    assert batch["tags"].lengths.tolist() == [[0, 1, 2]]
    assert pairs.tolist() == [one_pair.tolist()] == [[[0, 0], [0, 1], [0, 2]]]
    assert one_x.values.shape == sample["x"].values.shape == (3,)
    assert arrow.schema.field("x").type == pa.list_(pa.float32(), 3)
    assert arrow["x"].to_pylist()[0] == [0, None, 2]


def test_a_partition_as_one_sample_and_under_a_transform():
    with served(table_of(grid(1, 2, 2))) as make:
        whole = make(["id", "sensor"]).partitions()
        assert sorted((a.tolist(), b) for a, b in Loader(whole, None)) == [
            ([0, 1, 2, 3], ["s0"] * 4),
            ([4, 5, 6, 7], ["s0"] * 4),
        ]
        assert sorted(flat(Loader(make("id").partitions(), 2, transform=np.sum))) == [6, 22]
        padded = next(iter(Loader(make("id").partitions(last=6), None)))
    assert (padded.values.shape, int(padded.lengths)) == ((6,), 4)


def test_stages_after_a_grouping_act_on_samples():
    rows = grid()
    every = enumerate_sequences(partitions_of(rows, 2, 2), 3)
    with served(table_of(rows)) as make:
        table = make("id").sequences(3)
        rising = table.filter(lambda hour: hour[:, 0] < hour[:, 1], "hour")
        assert sorted(rising.read().tolist()) == ids(s for s in every if s[0][2] < s[1][2])
        assert rising.count() == len(rising.read()) == rising.estimate().rows
        chosen = table.sample({"s0": 1, "s1": 0, "s2": 0}, by="sensor")
        assert sorted(chosen.read().tolist()) == ids(s for s in every if s[0][0] == "s0")
        half = table.sample(0.5).read().tolist()
        assert 10 < len(half) < 44
        assert all(each in ids(every) for each in half)
        with pytest.raises(ConfigError, match=r"several values of 'ok'.*sensor, day.*filter"):
            table.sample({1: 0.5}, by="ok").read()


def test_no_row_is_in_the_sequences_of_two_splits():
    with served(table_of(grid(sensors=24))) as make:
        whole = make("id").sequences(5, across="day")
        after = [part.read() for part in whole.split([0.5, 0.5])]
        before = [part.sequences(5, across="day").read() for part in make("id").split([0.5, 0.5])]
        by_row = [part.sequences(2).read() for part in make("id").split([0.5, 0.5], by="row")]
        assert sorted(np.concatenate(after).tolist()) == sorted(whole.read().tolist())
        seen = whole.split([0.5, 0.5])[0].describe()["id"]
        assert seen.mean == pytest.approx(np.unique(after[0]).mean())
    for one, other in (after, before, by_row):
        assert one.size
        assert other.size
        assert not set(one.flat) & set(other.flat)


def test_a_null_is_an_error_only_in_a_sample_that_is_delivered():
    rows = readings(np.ndindex(1, 1, 10, 1), bad={8})
    with served(table_of(rows)) as make:
        table = make("ok").sequences(3)
        assert table.filter(lambda hour: hour[:, -1] < 8, "hour").read().shape == (6, 3)
        batches = iter(Loader(table, 3))
        assert [next(batches).shape, next(batches).shape] == [(3, 3)] * 2
        with pytest.raises(
            DataError, match="'ok' is null in the row with sensor='s0', day=0, hour=8"
        ):
            next(batches)


def test_a_wide_partition_is_cut_into_shuffle_buffers_by_the_size_of_its_rows():
    types = {"k": "int", "c": "int", "payload": "blob"}
    source = AppTable(types, [(0, c, bytes(1000)) for c in range(600)], 1, 1)
    with served(source) as make:
        table = make(["c", Column("payload", dtype="uint8")]).sequences(4)
        loader = Loader(table, 10, shuffle=True, shuffle_bytes=200_000)
        firsts = [int(first) for steps, _ in loader for first in steps[:, 0]]
    assert sorted(firsts) == list(range(597)) != firsts
    assert 80 < max(firsts[:80]) < 110  # Each sample adds its row, and that row's decoded copy.


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            lambda t: t.sequences(2, across="sensor"),
            SchemaError,
            "'sensor'.*type text.*one of: day",
        ),
        (lambda t: t.sequences(2, across="hour"), SchemaError, "'hour'.*not in its partition key"),
        (lambda t: t.sequences(2, across="dya"), SchemaError, "no column 'dya'.*day"),
        (lambda t: t.sequences(0), ConfigError, "length=0"),
        (lambda t: t.partitions(last=0), ConfigError, "last=0"),
        (lambda t: t.sequences(2).partitions(), ConfigError, "already gives sequences"),
        (lambda t: t.sequences(2).split([1], by="row")[0], ConfigError, "two splits"),
    ],
)
def test_what_cannot_work_is_refused(change, error, message):
    with served(table_of(grid())) as make, pytest.raises(error, match=message):
        change(make("id")).read()


def test_unsuitable_tables_and_columns_are_refused():
    types = {"day": "int", "tags": cql("list", "int")}
    with served(AppTable(types, [(day, [day]) for day in range(9)])) as make:
        with pytest.raises(SchemaError, match=r"one row.*across="):
            make("day").sequences(3).read()
        table = make("day").sequences(3, across="day")
        assert sorted(table.read().tolist()) == [[n, n + 1, n + 2] for n in range(7)]
        with pytest.raises(ConfigError, match=r"only 'day'.*before sequences"):
            table.split([0.5, 0.5])[0].read()
        with pytest.raises(SchemaError, match=r"'tags'.*pad_to="):
            make(Column("tags", ragged=True)).partitions().read()


def test_a_partition_that_is_too_large_for_one_sample_is_refused():
    types = {"k": "int", "c": "int", "payload": "blob"}
    with served(AppTable(types, [(7, c, bytes(1 << 20)) for c in range(12)], 1, 1)) as make:
        with pytest.raises(DataError, match=r"k=7.*queue_bytes.*last="):
            make("payload").partitions().read(queue_bytes="4MiB")
        assert len(make("payload").partitions(last=2).read(queue_bytes="4MiB")[0]) == 2


def token_lists(count):
    types = {"k": "int", "c": "int", "tokens": cql("list", "int")}
    return AppTable(types, [(0, c, [c] * (c % 3)) for c in range(count)], 1, 1)


def test_a_window_is_decoded_as_a_whole_only_if_its_rows_stay_small(monkeypatch):
    with served(token_lists(2000), page_rows=2000) as make:
        wide = make(Column("tokens", dtype="int64", pad_to=4096)).sequences(8)
        tracemalloc.start()
        try:
            batch = next(iter(Loader(wide, 2, shuffle=True)))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert batch.values.shape == (2, 8, 4096)
        assert peak < 16 << 20  # All rows would take 62 MiB.
        monkeypatch.setattr("fastcass._decode.samples._SMALL_WINDOW_BYTES", 0)
        monkeypatch.setattr(SampleFormat, "_sequences", None)
        batches = Loader(make(Column("c", dtype="int64")).sequences(8), 500)
        assert sum(map(len, batches)) == 1993


@pytest.mark.parametrize(
    "group", [lambda t: t.sequences(3), lambda t: t.partitions(), lambda t: t.partitions(last=4)]
)
def test_a_row_of_a_padded_column_under_a_grouping_is_one_samples_padded(group):
    with served(token_lists(3)) as make:
        batch = group(make(Column("tokens", pad_to=2, pad_value=-1, fill=[]))).read()
    assert batch.row_count == 1
    for sample in (batch.row(-1), *batch.rows()):
        assert [row.tolist() for row in sample.rows()] == [[], [1], [2, 2]]
    mask = batch.mask[0] if isinstance(batch.mask, np.ndarray) else batch.mask.row(0)
    assert mask.tolist() == [[False, False], [True, False], [True, True]]


def test_sequences_that_are_longer_than_the_partitions_are_warned_of():
    with (
        served(table_of(readings([(0, 0, 0, step) for step in range(3)]))) as make,
        pytest.warns(UserWarning, match="fewer than 3,000 gives no sequence"),
    ):
        assert make("id").sequences(3000).count() == 0
