"""Generated and unusual schemas, written and read back with cassandra-driver."""

import pickle
from random import Random

import numpy as np
import pytest

from fastcass import Column, Loader, Masked
from fastcass.errors import DataError
from tests.support.generated import KEY_SCALARS, SCALARS, as_driver_values, generate_type, scalar


def assert_comes_back_equal(db, name, types):
    """`types` are by the columns' quoted names. Returns the batch."""
    columns = {key: Column(key, ragged=t.is_numeric_collection) for key, t in types.items()}
    batch = pickle.loads(pickle.dumps(db.table(name, columns, nulls="mask").read(page_bytes=2000)))
    rows = db.select(name, ", ".join(types))
    assert rows
    for (key, generated), expected in zip(types.items(), zip(*rows, strict=True), strict=True):
        if generated.is_numeric_collection:
            null = None if generated.cql.startswith("frozen") else []
            expected = [null if value is None else list(value) for value in expected]
        assert as_driver_values(generated.cql, batch[key]) == list(expected), generated.cql
    return batch


def create(db, random, types, key, static=()):
    """All but the columns in `key` hold some nulls."""
    rows = [
        [t.value(random) if c in key or random.random() < 0.8 else None for c, t in types.items()]
        for _ in range(25)
    ]
    columns = (f"{c} {t.cql}{' STATIC' * (c in static)}" for c, t in types.items())
    return db.create(f"{', '.join(columns)}, PRIMARY KEY ({key})", ", ".join(types), rows)


def test_every_scalar(db):
    types = {"id": scalar("uuid")} | {f"a_{name}": scalar(name) for name in SCALARS}
    assert_comes_back_equal(db, create(db, Random(0), types, "id"), types)


@pytest.mark.parametrize("vectors", [False, pytest.param(True, marks=pytest.mark.vectors)])
@pytest.mark.parametrize("seed", range(4))
def test_generated_schemas(db, seed, vectors):
    random = Random(seed)
    keys = ["p0", '"P 1"', "c0", '"select"']
    types = {key: scalar(random.choice(KEY_SCALARS)) for key in keys}
    for place in range(8):
        types[f'"V""{place}"'] = generate_type(random, db, 1 + place % 3, vectors=vectors)
    static = ["s"] * (seed % 2)
    types |= dict.fromkeys(static, scalar("int"))
    name = create(db, random, types, '(p0, "P 1"), c0, "select"', static)
    if static:
        only_static = [(types["p0"].value(random), types['"P 1"'].value(random), 5)]
        db.insert(name, 'p0, "P 1", s', only_static)
    batch = assert_comes_back_equal(db, name, types)
    assert not any(isinstance(batch[key], Masked) for key in keys[: 2 if static else 4])


def test_a_partition_with_only_static_values_is_a_row_of_nulls(db):
    definition = "id int, seq int, s int STATIC, v int, PRIMARY KEY (id, seq)"
    name = db.create(definition, "id, seq, s, v", [(1, 2, 3, 4)])
    db.insert(name, "id, s", [(2, 30)])
    keys, seq, static, v = db.table(name, ["id", "seq", "s", "v"], nulls="mask").read()
    assert (keys.tolist(), static.values.tolist()) == ([1, 2], [3, 30])
    assert seq.valid.tolist() == v.valid.tolist() == [True, False]
    assert db.table(name, ["id", "seq"], nulls="skip").read()[0].tolist() == [1]
    with pytest.raises(DataError, match="'seq' is null in the row with id=2, seq=None"):
        db.table(name, "seq").read()


def test_a_counter_that_was_never_set_is_null(db):
    name = db.create("id int PRIMARY KEY, hits counter, misses counter")
    db.session.execute(f"UPDATE {name} SET hits = hits - 3 WHERE id = 1")
    hits, misses = db.table(name, ["hits", "misses"], nulls="mask").read()
    assert (hits.values.tolist(), misses.valid.tolist()) == ([-3], [False])


def test_a_user_type_that_has_grown_since_a_value_was_written(db):
    db.session.execute("CREATE TYPE test.growing (a int)")
    name = db.create("id int PRIMARY KEY, v frozen<growing>", "id, v", [(1, (7,))])
    db.session.execute("ALTER TYPE test.growing ADD b text")
    (value,) = db.table(name, "v").read()
    assert value._asdict() == {"a": 7, "b": None}


def test_null_stays_distinct_from_zero_also_on_a_late_page(db):
    names = "id, seq, n, x, flag, words"
    rows = [(0, seq, 0, float("nan"), False, "") for seq in range(400)]
    name = db.create(
        "id int, seq int, n int, x float, flag boolean, words text, PRIMARY KEY (id, seq)",
        names,
        [*rows, (0, 400, None, None, None, None)],
    )
    db.session.execute(f"UPDATE {name} SET n = blobAsInt(0x) WHERE id = 0 AND seq = 399")
    columns = ["n", "x", "flag", "words"]
    batches = list(Loader(db.table(name, columns, nulls="mask"), 100, page_bytes=500))
    assert all(isinstance(part, Masked) for batch in batches for part in batch[:3])
    n, x, flag, words = db.table(name, columns, nulls="mask").read(page_bytes=500)
    assert [np.flatnonzero(~part.valid).tolist() for part in (n, x, flag)] == [
        [399, 400],
        [400],
        [400],
    ]
    assert (n.values.any(), flag.values.any(), np.isnan(x.values).sum()) == (False, False, 400)
    assert words == [""] * 400 + [None]
    loader = Loader(db.table(name, columns, nulls="skip"), 100, page_bytes=500)
    assert [len(batch[0]) for batch in loader] == [100, 100, 100, 99]
    assert loader.stats.skipped_rows == 2
    with pytest.raises(DataError, match="'n' is null in the row with id=0, seq=399"):
        db.table(name, columns).read(page_bytes=500)


@pytest.mark.vectors
def test_vector_elements(db):
    name = db.create(
        "id int PRIMARY KEY, t vector<text, 3>, s vector<smallint, 2>, b vector<tinyint, 2>, "
        "d vector<date, 2>, x vector<double, 2>, c vector<time, 2>"
    )
    texts = ["a", "b" * 127, "c" * 300]
    db.session.execute(
        f"INSERT INTO {name} (id, t, s, b, d, x, c) VALUES (1, {texts}, [1, -300], [-128, 7], "
        "['1969-12-31', '1970-01-03'], [0.1, -1e300], ['00:00:01', '00:00:00.000000002'])"
    )
    db.insert(name, "id", [(2,)])
    t, s, b, d, x, c = db.table(name, list("tsbdxc"), nulls="mask").read()
    assert t == [texts, None]
    assert [as_driver_values("vector", part) for part in (s, b, x)] == [
        [[1, -300], None],
        [[-128, 7], None],
        [[0.1, -1e300], None],
    ]
    assert ([day.days_from_epoch for day in d[0]], d[1]) == ([-1, 2], None)
    assert [moment.nanosecond_time for moment in c[0]] == [10**9, 2]
