"""Writing results back to a real node: `Writer`, `types=`, `ttl=` and `add_columns=`."""

import datetime as dt
import random
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import fastcass
from fastcass.errors import SchemaError
from tests.support.examples import EXAMPLES
from tests.support.ranks import job_environment

_numbers = count()


@pytest.fixture
def name():
    return f"test.scores{next(_numbers)}"


def types_of(db, name):
    query = "SELECT column_name, type FROM system_schema.columns WHERE keyspace_name = %s"
    return dict(map(tuple, db.session.execute(f"{query} AND table_name = %s", name.split("."))))


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_keys_from_a_loader_keep_their_types(db, name, framework):
    types = {"id": "uuid", "tag": "timeuuid", "at": "timestamp", "day": "date", "who": "text"}
    start = dt.datetime(1969, 12, 20, 1, 2, 3, 4000)
    rows = [
        (uuid.uuid4(), uuid.uuid1(), start + dt.timedelta(n), dt.date(1969, 12, 1 + n), f"é{n}")
        for n in range(30)
    ]
    names, definition = ", ".join(types), ", ".join(map(" ".join, types.items()))
    source = db.create(f"{definition}, PRIMARY KEY ({names})", names, rows)
    loader = fastcass.Loader
    if framework == "torch":
        loader = pytest.importorskip("fastcass.torch").DataLoader
    with fastcass.Writer(name, key=list(types), types=types, cluster=db.address) as writer:
        for batch in loader(db.table(source), batch_size=8):
            writer.write(batch)
    assert types_of(db, name) == types
    assert db.select(name, names) == db.select(source, names)


def test_a_row_may_lack_a_key_that_an_earlier_call_had(db, name):
    with fastcass.Writer(name, key="id", cluster=db.address) as writer:
        writer.write([{"id": 1, "note": "new"}])
        writer.write([{"id": 2}])
    assert sorted(db.select(name, "id, note")) == [(1, "new"), (2, None)]


def test_writers_that_add_columns_keep_the_records_of_each_other(db, name):
    fastcass.write(name, {"id": [1]}, key="id", cluster=db.address)
    adding = {"if_exists": "upsert", "add_columns": True, "cluster": db.address}
    with fastcass.Writer(name, **adding) as first, fastcass.Writer(name, **adding) as second:
        first.write({"id": [1], "a": np.ones((1, 2))})
        second.write({"id": [1], "b": np.ones((1, 3))})
    assert [each.shape for each in db.table(name, ["a", "b"]).read()] == [(1, 2), (1, 3)]


def test_a_uuid_key_does_not_become_a_blob_in_silence(db, name):
    with pytest.warns(UserWarning, match="types={'id': 'uuid'}"):
        fastcass.write(name, {"id": np.ones((1, 16), "uint8")}, key="id", cluster=db.address)


@pytest.mark.vectors
def test_embeddings_are_stored_as_vectors_that_the_server_can_search(db, name):
    data = {"id": np.arange(8), "emb": np.eye(8)}
    fastcass.write(name, data, key="id", types={"emb": "vector<float, 8>"}, cluster=db.address)
    similar = "similarity_dot_product(emb, [0, 0, 0, 1, 0, 0, 0, 0])"
    assert max(db.select(name, f"{similar}, id")) == (1, 3)
    ids, embeddings = db.table(name, ["id", "emb"]).read()
    assert np.array_equal(embeddings, np.eye(8, dtype="float32")[ids])


def test_rows_as_dicts_become_one_row_each(db, name):
    rows = [{"id": n, "tokens": [n] * n, "counts": {"a": n}} for n in range(1, 4)]
    fastcass.write(name, rows, key="id", types={"counts": "map<text, int>"}, cluster=db.address)
    ids, tokens, counts = db.table(name, ["id", "tokens", "counts"]).read()
    found = zip(ids, map(list, tokens.rows()), counts, strict=True)
    assert sorted(found) == [tuple(row.values()) for row in rows]


@pytest.mark.parametrize(("ttl", "left"), [("1h", range(3000, 3601)), (0, [None]), (None, [99999])])
def test_a_ttl_overrides_that_of_the_table(db, ttl, left):
    name = db.create(
        "id int, n int, x int, PRIMARY KEY (id, n)", options="WITH default_time_to_live = 99999"
    )
    data = {"id": [1, 1, 2], "n": [1, 2, 1], "x": [7, 8, 9]}  # A batch, and a single row.
    fastcass.write(name, data, if_exists="upsert", ttl=ttl, cluster=db.address)
    found = [seconds for (seconds,) in db.select(name, "TTL(x)")]
    assert len(found) == 3
    assert all(seconds in left or (ttl is None and seconds > 99000) for seconds in found)


def add(db, name, data, **options):
    return fastcass.write(
        name, data, if_exists="upsert", add_columns=True, cluster=db.address, **options
    )


def test_added_columns_are_read_back_with_their_shapes_beside_the_old_ones(db, name):
    fastcass.write(name, {"id": [1], "old": np.ones((1, 2), "int8")}, key="id", cluster=db.address)
    new = {"New": np.ones((1, 3, 2), "float16"), "score": [0.5]}
    add(db, name, {"id": [1]} | new, types={"score": "float"})
    found = {key: (each.dtype.name, each.shape) for key, each in db.table(name).read().items()}
    assert found == {
        "id": ("int64", (1,)),
        "old": ("int8", (1, 2)),
        "New": ("float16", (1, 3, 2)),
        "score": ("float32", (1,)),
    }


def test_adding_columns_keeps_a_comment_of_the_users_and_needs_the_key(db):
    name = db.create("id int PRIMARY KEY", options="WITH comment = 'Ours'")
    with pytest.raises(SchemaError, match="data lacks 'id'"):
        add(db, name, {"idd": [1]})
    with pytest.warns(UserWarning, match=r"comment of its own.*Column\('x', dtype='float64'"):
        add(db, name, {"id": [1], "x": np.ones((1, 2))})
    assert types_of(db, name) == {"id": "int", "x": "blob"}
    query = "SELECT comment FROM system_schema.tables WHERE keyspace_name = %s AND table_name = %s"
    assert db.session.execute(query, name.split(".")).one().comment == "Ours"


def test_writers_that_add_the_same_column_all_succeed(db):
    name = db.create("id int PRIMARY KEY")
    options = {"if_exists": "upsert", "add_columns": True, "cluster": db.address}
    writers = [fastcass.Writer(name, **options) for _ in range(3)]  # None has seen the column.

    def work(number):
        with writers[number] as writer:
            writer.write({"id": [number], "score": [number / 2]})

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(3)))
    assert sorted(db.select(name, "id, score")) == [(0, 0), (1, 0.5), (2, 1)]


def test_a_key_that_repeats_in_a_later_batch_is_reported_on_closing(db, name):
    writer = fastcass.Writer(name, key="id", cluster=db.address)
    writer.write({"id": [1, 2]})
    writer.write({"id": [2, 3]})
    with pytest.warns(UserWarning, match="1 of the 4 rows"):
        writer.close()


# Runs the example, and kills it after so many calls of `write`, `flush` and `Path.replace`. The
# low rate keeps queued rows from being stored in time by luck.
KILLER = """
import os, pathlib, runpy, signal, sys
import fastcass

left = int(sys.argv.pop(1))

def deadly(function):
    def call(*arguments):
        global left
        function(*arguments)
        if (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
    return call

fastcass.Writer.write = deadly(fastcass.Writer.write)
fastcass.Writer.flush = deadly(fastcass.Writer.flush)
pathlib.Path.replace = deadly(pathlib.Path.replace)
connect = fastcass.Writer.__init__
fastcass.Writer.__init__ = lambda *args, **options: connect(*args, max_rows_per_s=1000, **options)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.slow
def test_the_scoring_example_is_killed_and_every_row_ends_with_its_score(db, name, tmp_path):
    chance = random.Random(0)
    rows = [(uuid.UUID(int=chance.getrandbits(128)), [n / 2000, 0.5]) for n in range(2000)]
    source = db.create("id uuid PRIMARY KEY, features list<float>", "id, features", rows)

    def run(calls):
        command = [sys.executable, "-c", KILLER, str(calls), EXAMPLES / "score.py", source, name]
        command += ["--batch-size=50", "--save-every=3", "--state", tmp_path / "state.json"]
        return subprocess.run(command, env=job_environment(db.address), stdout=subprocess.PIPE)

    # Each five calls are three writes, a flush and a save, so a kill follows each kind.
    for calls in chance.sample(range(1, 11), 10):
        assert run(calls).returncode == -signal.SIGKILL
    last = run(0)
    assert (last.returncode, last.stdout) == (0, b"scored 950 rows\n")  # It has resumed.
    expected = {key: np.tanh(np.mean(features)) for key, features in rows}
    assert dict(db.select(name, "id, score")) == pytest.approx(expected, rel=1e-5)
    assert not list(tmp_path.iterdir())
