"""`Writer`, rows given as dicts, and the checks of `types=` and `ttl=`, on scripted nodes."""

import datetime as dt
import gc
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import fastcass
from fastcass._ops.write.batches import batches_of, length_of
from fastcass._ops.write.type_names import parse_type
from fastcass.errors import AuthenticationError, ConfigError, DataError, SchemaError, StoppedError
from tests.support.scripted import error
from tests.unit.test_write import Sink, rows, upsert
from tests.unit.test_write_servers import Creating, create


@pytest.fixture
def node():
    with Sink() as node:
        yield node


def writer_of(node, **options):
    return fastcass.Writer("ks.t", if_exists="upsert", cluster=node.address, **options)


def hold_back(node):
    """The node stores nothing until the returned timer, which is not started, has run out."""
    released = threading.Event()
    node.script = lambda insert: released.wait(30) and None
    return threading.Timer(0.2, released.set)


@pytest.mark.parametrize("wait", ["flush", "close"])
def test_write_returns_before_the_rows_are_stored_and_a_flush_after(node, wait):
    release = hold_back(node)
    with writer_of(node) as writer:
        writer.write(rows(0, 10))
        assert not node.stored
        release.start()
        getattr(writer, wait)()
        assert sorted(node.stored) == list(range(10))


@pytest.mark.parametrize("leaving", [SystemExit, GeneratorExit])
def test_leaving_the_block_early_stores_the_last_rows(node, leaving):
    release, writer = hold_back(node), writer_of(node)
    writer.write(rows(0, 10))
    release.start()
    with pytest.raises(leaving), writer:
        raise leaving
    assert len(node.stored) == 10


def test_a_forgotten_writer_stores_its_last_rows(node):
    release, writer = hold_back(node), writer_of(node)
    writer.write(rows(0, 10))
    release.start()
    del writer
    gc.collect()
    assert len(node.stored) == 10


def test_a_batch_may_reuse_its_arrays(node):
    batch = rows(0, 100)
    with writer_of(node) as writer:
        for _ in range(5):
            writer.write(batch)
            batch["id"] += 100
    assert sorted(node.stored) == list(range(500))


def test_no_flush_succeeds_after_a_failure(node):
    node.script = lambda insert: error(0x2100) if insert.key == 15 else None
    writer = writer_of(node)
    writer.write(rows(0, 10))
    writer.write(rows(10, 20))
    with pytest.raises(AuthenticationError, match="no gap in the first 10"):
        writer.flush()
    for later in (writer.flush, lambda: writer.write(rows(20, 30))):
        with pytest.raises(StoppedError, match="has failed"):
            later()
    writer.close()


def test_a_failure_is_raised_at_the_end_of_the_block(node):
    node.script = lambda insert: error(0x2100)
    with pytest.raises(AuthenticationError), writer_of(node) as writer:
        writer.write(rows(0, 1))


def test_the_loops_own_exception_says_what_was_stored(node):
    def loop():
        with writer_of(node) as writer:
            writer.write(rows(0, 10))
            raise KeyError

    with pytest.raises(KeyError) as caught:
        loop()
    assert caught.value.__notes__[0].startswith("10 rows were written to ks.t")


def test_threads_can_share_a_writer(node):
    writer, together = writer_of(node), threading.Barrier(3)

    def work(first):
        together.wait()
        for start in range(first, first + 200, 10):
            writer.write(rows(start, start + 10))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [0, 200, 400]))
    with pytest.raises(DataError, match="600 rows were written"):  # They share one count.
        writer.write({"id": [None], "value": [b""]})
    assert sorted(node.stored) == list(range(600))


def test_a_table_that_exists_is_refused_before_any_batch(node):
    with pytest.raises(SchemaError, match="exists"):
        fastcass.Writer("ks.t", cluster=node.address)


def test_a_writer_without_batches_creates_nothing_and_one_with_an_empty_batch_a_table():
    with Creating(value_type="bigint") as node:
        options = {"key": "id", "replication": 1, "cluster": node.address, "password": "s3cret"}
        with fastcass.Writer("ks.t", username="ann", **options) as writer:
            assert repr(writer) == "<Writer of ks.t, open>"
        assert not node.created
        with fastcass.Writer("ks.t", username="ann", **options) as writer:
            writer.write({"id": np.arange(0), "value": np.arange(0)})
        assert "tables" in node.created


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"packed": True}, "as a generator"),
        ({"type": {}}, "Did you mean 'types'"),
        ({"add_columns": True}, "needs if_exists='upsert'"),
        ({"types": "uuid"}, "as in {'id': 'uuid'}"),
        ({"types": {"x": "float32"}}, "perhaps 'float'"),
        ({"types": {"x": "uid"}}, "perhaps 'uuid'"),
        *(({"ttl": ttl}, "whole seconds") for ttl in (-1, 0.5, True, "soon", "1100 weeks")),
    ],
)
def test_bad_arguments_are_refused_before_connecting(node, options, words):
    with pytest.raises(ConfigError, match=words):
        fastcass.Writer("ks.t", cluster=node.address, **options)
    assert not node.accepted


@pytest.mark.parametrize(
    ("typed", "spelling"),
    [
        (" VARCHAR ", "text"),
        ("Vector<float,384>", "vector<float, 384>"),
        ("list<text>", "list<text>"),
        ("frozen < set<int> >", "frozen<set<int>>"),
        ("map<text,list<int>>", "map<text, frozen<list<int>>>"),
        ("tuple<int, text, uuid>", "tuple<int, text, uuid>"),
    ],
)
def test_a_type_is_spelled_anew_from_its_parsed_form(typed, spelling):
    assert parse_type(typed)[1] == spelling


@pytest.mark.parametrize(
    "typed",
    [
        *("", "list", "list<>", "list<int", "map<int>", "list<int, int>", "counter", "address"),
        *("vector<float>", "vector<float, 0>", "vector<float, 3, int>", "list<" * 99, float),
        *("int, other int", "int static", "int PRIMARY KEY", "int; --", "'my.Class'"),
    ],
)
def test_anything_but_a_type_is_refused(typed):
    with pytest.raises(ValueError, match="a CQL type"):
        parse_type(typed)


def test_types_must_agree_with_a_table_that_exists(node):
    assert upsert(node, rows(0, 1), types={"ID": "bigint"}).rows == 1
    with pytest.raises(SchemaError, match=r"has the type bigint, and types= cannot change it"):
        upsert(node, rows(0, 1), types={"id": "uuid"})
    with pytest.raises(ConfigError, match="Did you mean 'value'"):
        upsert(node, rows(0, 1), types={"valeu": "blob"})


def test_a_type_that_the_data_does_not_fit_creates_no_table():
    with Creating() as node:
        with pytest.raises(DataError, match=r"has 2 value\(s\), and vector<float, 3> holds 3"):
            create(node, rows(0, 1), types={"value": "vector<float, 3>"})
        assert not node.created


def test_a_ttl_is_bound_after_the_columns():
    with Creating(value_type="bigint") as node:
        create(node, {"id": [1], "value": [2]}, ttl=dt.timedelta(minutes=1))
    assert node.inserts[0][-16:-8] == (4).to_bytes(4) + (60).to_bytes(4)


def columns_of(data, **options):
    batches = list(batches_of(data, **options))
    return {n: [v for b in batches for v in b[n].take(0, length_of(b))] for n in batches[0]}


def test_rows_are_gathered_with_copies_of_their_arrays_and_nulls_for_what_they_lack():
    def reusing():
        vector = np.zeros(2)
        for number in range(5000):
            vector[:] = number
            yield {"id": number, "vector": vector} | ({} if number % 2 else {"note": "even"})

    found = columns_of(reusing())
    assert found["id"] == [vector[0] for vector in found["vector"]] == list(range(5000))
    assert found["note"] == ["even", None] * 2500


def test_dicts_of_arrow_arrays_are_batches():
    assert columns_of([{"name": pa.array(["a", "b"])}]) == {"name": ["a", "b"]}


TOKENS = [{"ids": [5, 6], "mask": [1, 1]}, {"ids": [7], "mask": [1]}]
ARRAYS = [{"x": np.zeros(2), "y": np.ones(2)}] * 2


@pytest.mark.parametrize("data", [TOKENS, iter(TOKENS), ARRAYS])
def test_dicts_that_may_be_rows_are_not_flattened_in_silence(data):
    with pytest.warns(UserWarning, match=r"If each dict is one row, pass \{name:") as caught:
        list(batches_of(data, has_keys=False))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("data", "has_keys"), [(iter(ARRAYS), False), (TOKENS, True)])
def test_dicts_that_are_surely_batches_give_no_warning(data, has_keys):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(list(batches_of(data, has_keys=has_keys))) == 2


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"id": 1, "value": b""}, "put it into a list"),
        ([{"id": [1], "value": [1, 2]}], "If each dict is one row"),
        ([{"id": 1, "value": b""}, (2, b"")], "item 1 is a tuple"),
    ],
)
def test_other_forms_of_rows_are_refused_with_the_remedy(node, data, words):
    with pytest.raises(fastcass.Error, match=words):
        upsert(node, data)
    assert not node.requests
