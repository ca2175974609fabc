"""`filter`, `sample` and a split by row."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from fastcass import Column, Loader, Table
from fastcass._spec.recorded import Recorded, make_comment
from fastcass.errors import ConfigError, DataError, SchemaError, StateError
from tests.support.application import AppTable, cql, served
from tests.support.epochs import flat, interrupted, resumed

TYPES = {"user": "text", "at": "int", "id": "int", "label": "int", "amount": "double"}
ROWS = [(f"u{n % 5}", n // 5, n, int(n % 10 == 0), n / 2 if n % 7 else None) for n in range(4000)]


# The ids that the first release with these stages kept.
SAMPLED = [475, 1324, 2021, 2168, 2383, 2505, 2743, 2946, 3693, 3745, 3892]
SPLIT = [362, 1139, 1647, 2024, 2505]


@pytest.fixture(scope="module")
def source():
    return AppTable(TYPES, ROWS, 1, 1)


@pytest.fixture
def make(source):
    with served(source, page_rows=333) as make:
        yield make


def is_even(ids):
    return ids % 2 == 0


def test_a_filter_keeps_batches_full_and_counts_what_it_drops(make):
    loader = Loader(make("id").filter(is_even), 300, shuffle=True)
    batches = list(loader)
    assert [len(batch) for batch in batches] == [300] * 6 + [200]
    assert sorted(flat(batches)) == list(range(0, 4000, 2))
    assert loader.stats.skipped_rows == 2000
    assert make("id").filter(is_even).count() == 2000
    assert "stable" in loader.state_dict()["reads"]


def test_a_predicate_gets_its_own_columns_under_the_tables_rule_for_nulls(make):
    def large(batch):
        return batch["a"] > 1990

    wanted = [n for n in range(3981, 4000) if n % 7]
    assert sorted(make("id", nulls="skip").filter(large, {"a": "amount"}).read()) == wanted
    assert sorted(make("id").filter(large, {"a": Column("amount", fill=0)}).read()) == wanted
    assert make("id", nulls="mask").filter(lambda amount: ~amount.valid, "amount").count() == 572
    assert make("id").filter(lambda users: [u == "u1" for u in users], "user").count() == 800
    with pytest.raises(DataError, match=r"'amount' is null.*fill=0"):
        make("id").filter(large, {"a": "amount"}).read()


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (lambda ids: ids[:, None] > 0, r"returned bool of shape \(\d+, 1\) for a batch"),
        (lambda ids: ids % 2, "returned int32 of shape"),
        (lambda ids: True, "returned True"),
        (lambda ids: None, "returned None"),
        (lambda ids: ids > 0 and ids < 9, "raised ValueError.* for a batch that begins with"),
    ],
)
def test_a_predicate_that_is_not_one_for_batches_is_explained(make, predicate, message):
    with pytest.raises(DataError, match=rf"columns 'id' {message}.* id=\d+.*one boolean for each"):
        make("label").filter(predicate, "id").read()


def test_a_predicate_that_raises_is_traced_to_its_row(make):
    def picky(ids):
        return [{1234: None}.get(n, 1) > 0 for n in ids.tolist()]

    message = r"'id' raised TypeError.* for the row with user='u4', at=246, id=1234 .*Correct"
    with pytest.raises(DataError, match=message) as raised:
        list(Loader(make("id").filter(picky), 10, shuffle=True))
    assert isinstance(raised.value.__cause__, TypeError)


def test_samples_nest_by_rate_and_are_independent_by_seed_and_by_call(make):
    def kept(table):
        return set(table.read().tolist())

    tenth, fifth = kept(make("id").sample(0.1)), kept(make("id").sample(0.2))
    assert tenth < fifth
    assert (len(tenth), len(fifth)) == pytest.approx((400, 800), rel=0.12)
    assert len(fifth & kept(make("id").sample(0.2, seed=1))) == pytest.approx(160, rel=0.25)
    assert len(kept(make("id").sample(0.5).sample(0.5))) == pytest.approx(1000, rel=0.1)
    assert kept(make("id").filter(is_even).sample(0.2)) == set(filter(is_even, fifth))
    assert (make("id").sample(0).count(), make("id").sample(1).count()) == (0, 4000)


def test_the_rows_of_a_sample_and_of_a_split_by_row_never_change(make):
    assert sorted(make("id").sample(0.002, seed=3).read().tolist()) == SAMPLED
    assert sorted(make("id").split([0.002, 0.998], 3, by="row")[0].read().tolist()) == SPLIT


def test_a_rate_for_each_value_of_a_column_that_is_not_selected(make):
    ids = make("id").sample({0: 0.1, 1: 1.0}, by="label").read()
    assert np.count_nonzero(ids % 10 == 0) == 400
    assert np.count_nonzero(ids % 10) == pytest.approx(360, rel=0.15)
    with pytest.raises(DataError, match=r"no rate for the row with user=.*label=1 .*Add that"):
        make("id").sample({0: 0.1}, by="label").read()
    rates = dict.fromkeys(np.arange(4000) / 2, 0)
    assert make("id").sample(rates | {None: 1}, by="amount").count() == 572
    with pytest.raises(DataError, match="amount=None"):
        make("id").sample(rates, by="amount").count()


def test_resampling_draws_and_counts_anew_in_each_epoch(make):
    def loader():
        return Loader(make("id").sample(0.3, resample=True), 1, shuffle=True, length="count")

    first, epochs = loader(), []
    for _ in range(3):
        length, rows = len(first), flat(first)
        assert length == len(rows) == len(set(rows))
        epochs.append(rows)
    assert len({len(rows) for rows in epochs}) > 1
    assert len(set(epochs[0]) & set(epochs[1])) == pytest.approx(360, rel=0.2)
    first.set_epoch(1)
    _, state = interrupted(first, 100)
    second = resumed(loader(), state)
    assert (len(second), flat(second)) == (len(epochs[1]), epochs[1][100:])


def test_a_split_by_row_divides_few_partitions_evenly(make):
    train, test = make("id").split([0.8, 0.2], by="row")
    inner = [part.read().tolist() for part in train.split([0.5, 0.5], by="row")]
    parts = [*inner, test.read().tolist()]
    assert sorted(n for part in parts for n in part) == list(range(4000))
    assert [*map(len, parts)] == pytest.approx([1600, 1600, 800], rel=0.1)
    assert train.sample(0.5).count() == pytest.approx(1600, rel=0.1)


def test_a_state_of_other_stages_is_refused_and_holds_no_value(make):
    state = Loader(make("id").sample({"secret": 0.5}, by="user"), 10).state_dict()
    assert "secret" not in str(state)
    for other in (make("id"), make("id").sample({"secret": 0.4}, by="user")):
        with pytest.raises(StateError, match="stages is"):
            Loader(other, 10).load_state_dict(state)


def test_a_state_of_swapped_rates_is_refused(make):
    state = Loader(make("id").sample({0: 0.1, 1: 1}, by="label"), 10).state_dict()
    Loader(make("id").sample({1: 1.0, 0: 0.1}, by="label"), 10).load_state_dict(state)
    with pytest.raises(StateError, match="stages is"):
        Loader(make("id").sample({0: 1, 1: 0.1}, by="label"), 10).load_state_dict(state)


def test_a_predicate_that_has_changed_resumes_by_key(make):
    first, state = interrupted(Loader(make("id").filter(is_even), 10), 5)
    order = make("id").read().tolist()
    rest = flat(resumed(Loader(make("id").filter(lambda ids: ids >= 0), 10), state))
    assert rest == order[order.index(first[-1][-1]) + 1 :]


def test_one_cache_serves_every_stage_encoding_and_order_of_the_same_columns(
    make, source, tmp_path
):
    tables = [
        make(["id", "label", "user", "at"]),
        make(["at", "user", Column("label", categories=[1, 0]), "id"], nulls="skip"),
        make(["id", Column("user", hash_buckets=9)]).sample({0: 0.5, 1: 1}, by="label"),
        make("id").filter(is_even, "label").split([0.5, 0.5], by="row")[0],
        make(["label", "id"]).sequences(3),
    ]
    for number, table in enumerate(tables):
        expected, source.scans = table.read(), 0
        (batch,) = Loader(table, 10_000, cache=tmp_path)
        np.testing.assert_equal(batch, expected)
        assert bool(source.scans) == (number == 0)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.filter("label = 1"), "where="),
        (lambda t: t.filter(None), "a function"),
        (lambda t: t.sample(10), "from 0 to 1"),
        (lambda t: t.sample({0: 0.1}), "by='label'"),
        (lambda t: t.sample(0.1, by="label"), "by='label'"),
        (lambda t: t.sample({}, by="label"), "by='label'"),
        (lambda t: t.split([1], by="key"), "partition, row"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, message):
    with pytest.raises(ConfigError, match=message):
        call(Table("ks.t"))


def test_a_table_with_stages_pickles_and_shows_them_without_connecting():
    table = Table("ks.t", {"x": Column("x", keys=["<a>"])}).filter(is_even, "id").sample(0.5)
    assert pickle.loads(pickle.dumps(table.sequences(3))) == table.sequences(3) != table
    assert repr(table.partitions(last=2)) == (
        "Table('ks.t', {'x': Column('x', keys=('<a>',))}).filter(is_even, 'id')"
        ".sample(0.5, seed=0).partitions(last=2)"
    )
    assert "&lt;a&gt;" in table._repr_html_()
    assert "sample(0.5" in table._repr_html_()


@pytest.mark.parametrize("columns", [None, {"x": "x"}, {"x": Column("x", dtype="bfloat16")}])
def test_a_predicate_gets_a_recorded_bfloat16_as_float32(columns):
    def is_large(batch):
        assert batch["x"].dtype == np.float32
        return batch["x"][:, 0] > 1

    source = AppTable({"id": "int", "x": "blob"}, [(1, b"\x80\x3f"), (2, b"\x00\x40")])
    comment = make_comment({"x": Recorded("blob", Column("x", dtype="bfloat16", shape=1))})
    source.schema = replace(source.schema, comment=comment)
    with served(source) as make:
        assert make(columns).filter(is_large).count() == 1


@pytest.mark.parametrize(
    "kind", [cql("list", "text"), cql("set", "text"), cql("map", "text", "int")]
)
def test_rates_by_a_collection_are_refused(kind):
    with (
        served(AppTable({"id": "int", "tags": kind}, [])) as make,
        pytest.raises(SchemaError, match=r"'tags'.*one value in each row.*filter\(\)"),
    ):
        make("id").sample({"a": 0.5}, by="tags").read()
