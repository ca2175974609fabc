"""`fastcass.tensorflow.dataset`. test_tensorflow.py runs these tests in a process of their own."""

import datetime
import os
import uuid
import warnings
from decimal import Decimal

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from cassandra.cluster import Cluster
from keras.src.trainers.data_adapters import get_data_adapter
from tensorflow.python.distribute.input_ops import auto_shard_dataset

from fastcass import Column, Loader, Masked, Padded, Table
from fastcass.errors import AuthenticationError, ConfigError, SchemaError
from fastcass.tensorflow import _chunks, dataset, distribute
from tests.support import encoding
from tests.support.application import AppTable, cql, served
from tests.support.composites import composite_node, pair
from tests.support.database import Database
from tests.support.scripted import Answer, ScriptedNode, ScriptedTable
from tests.support.together import on_threads
from tests.support.waiting import eventually, settled

NAME, ROWS = os.environ["READINGS"], 1200
IDS, SAMPLES = Table(NAME, "id"), Table(NAME, ["features", "label"])
START = datetime.datetime(1970, 1, 1)


def listed(batches):
    return [np.asarray(batch).tolist() for batch in batches]


@pytest.fixture(scope="module")
def forms():
    """The ids 0 to 49, with a column of each form. `score` and `note` are null in row 7."""
    host, port = os.environ["FASTCASS_HOSTS"].split(":")
    columns = (
        "id int, name text, data blob, at timestamp, key uuid, tokens frozen<list<int>>, "
        "score float, note text, price decimal, day date, clock time, tags map<text,int>"
    )
    names = ", ".join(column.split()[0] for column in columns.split(", "))
    rows = []
    for i in range(50):
        at, nullable = (
            START + datetime.timedelta(seconds=i),
            (None, None) if i == 7 else (i / 2, "x"),
        )
        row = i, f"é{i}", bytes(i), at, uuid.UUID(int=i), [i] * (i % 4), *nullable, Decimal(i)
        rows.append((*row, START.date() + datetime.timedelta(i), at.time(), {"a": i}))
    with Cluster([host], int(port)) as cluster:
        db, name = Database(None, cluster.connect()), "test.tensorflow_forms"
        db.session.execute(f"CREATE TABLE {name} ({columns}, PRIMARY KEY (id))")
        db.insert(name, names, rows)
    return name


@pytest.fixture
def node():
    with ScriptedNode(ScriptedTable.counting(5000)) as scripted:
        yield scripted


@pytest.fixture
def counting(node):
    return Table("ks.t", "id", cluster=node.address)


@pytest.mark.parametrize("most_bytes", [1, 1000, 8 << 20])
def test_held_batches_are_the_loaders_in_every_epoch(monkeypatch, most_bytes):
    monkeypatch.setattr(_chunks, "_MAX_BYTES", most_bytes)
    with dataset(IDS, 32, shuffle=True) as ours, Loader(IDS, 32, shuffle=True) as loader:
        held = [list(ours), list(ours.map(lambda ids: ids).prefetch(50)), list(ours)]
        assert list(map(listed, held)) == [listed(loader) for _ in held]
        assert listed(held[0]) != listed(held[1])
        assert (ours.stats.epoch, ours.stats.rows, ours.stats.batches) == (2, ROWS, 38)
        ours.set_epoch(1)
        assert listed(ours.skip(5)) == listed(held[1])[5:]


def test_it_iterates_inside_a_function_and_from_an_iterator_handed_to_one():
    @tf.function
    def total(batches):
        result = 0
        for ids in batches:
            result += tf.reduce_sum(ids)
        return result

    with dataset(IDS, 100) as ours:
        assert total(ours) == sum(range(ROWS))
        iterator = iter(ours)
        assert isinstance(iterator, tf.data.Iterator)
        assert tf.reduce_sum(next(iterator)) + total(iterator) == sum(range(ROWS))


def test_shapes_cardinality_and_auto_sharding():
    policies = tf.data.experimental.AutoShardPolicy
    for options, rows, cardinality, policy in [
        ({}, None, tf.data.UNKNOWN_CARDINALITY, policies.AUTO),
        ({"drop_last": True, "world_size": 2}, 64, tf.data.UNKNOWN_CARDINALITY, policies.OFF),
        ({"steps_per_epoch": 25}, 64, 25, policies.AUTO),
    ]:
        with dataset(SAMPLES, 64, **options) as ours:
            specs = tf.TensorSpec([rows, 8], tf.float32), tf.TensorSpec([rows], tf.int32)
            assert isinstance(ours, tf.data.Dataset)
            assert (ours.element_spec, ours.cardinality()) == (specs, cardinality)
            assert ours.options().experimental_distribute.auto_shard_policy == policy
            assert len(list(ours)) == len(list(Loader(SAMPLES, 64, **options)))


@pytest.mark.parametrize("ragged", [False, True])
def test_every_form(forms, ragged):
    columns = {name: name for name in ("name", "id", "data", "at", "key")} | {
        "padded": Column("tokens", pad_to=3),
        "half": Column("score", dtype="bfloat16"),
        "note": Column("note", fill=""),
    }
    columns |= {"ragged": Column("tokens", ragged=True)} if ragged else {}
    seen = []
    for batch in list(dataset(Table(forms, columns, nulls="mask"), 4)):
        ids = batch["id"].numpy().tolist()
        seen += ids
        assert batch["name"].numpy().tolist() == [f"é{i}".encode() for i in ids]
        assert batch["data"].numpy().tolist() == [bytes(i) for i in ids]
        assert batch["note"].numpy().tolist() == [b"" if i == 7 else b"x" for i in ids]
        assert batch["at"].values.numpy().tolist() == [1000 * i for i in ids]
        assert batch["key"].values.numpy()[:, 15].tolist() == ids
        assert (type(batch["padded"]), type(batch["padded"].values)) == (Masked, Padded)
        assert batch["padded"].values.lengths.numpy().tolist() == [i % 4 for i in ids]
        half, valid = batch["half"]
        assert (half.dtype, valid.numpy().tolist()) == (tf.bfloat16, [i != 7 for i in ids])
        assert half.numpy().astype(float).tolist() == [i / 2 * (i != 7) for i in ids]
        if ragged:
            assert batch["ragged"].values.to_list() == [[i] * (i % 4) for i in ids]
    assert sorted(seen) == list(range(50))


def test_times_are_int64_in_milliseconds_days_and_nanoseconds(forms):
    ((ids, *times),) = dataset(Table(forms, ["id", "at", "day", "clock"]), 50)
    assert {tensor.dtype for tensor in times} == {tf.int64}
    assert listed(times) == [[unit * i for i in ids.numpy().tolist()] for unit in (1000, 1, 10**9)]


def test_single_samples(forms):
    samples = dataset(Table(forms, ["id", "data", Column("tokens", ragged=True)]), None)
    seen = {int(i): (data.numpy(), tokens.numpy().tolist()) for i, data, tokens in samples}
    assert seen == {i: (bytes(i), [i] * (i % 4)) for i in range(50)}


def test_an_empty_selection_has_no_batches():
    assert list(dataset(Table(NAME, "id", where="sensor = -1"), 8)) == []


def test_mistakes_are_raised_when_it_is_made(forms):
    with pytest.raises(SchemaError, match="'price' has the type decimal: no tensor can hold it"):
        dataset(Table(forms, ["id", "price"]), 8)
    with pytest.raises(SchemaError, match=r"'tags' has the type map.*no tensor can hold it"):
        dataset(Table(forms, "tags"), 8)
    with pytest.raises(ConfigError, match="shuffle"):
        dataset(IDS, 8, shufle=True)
    with pytest.raises(ConfigError, match=r"resample=True.*steps_per_epoch="):
        dataset(IDS.sample(0.5, resample=True), 8, length="count")
    with pytest.raises(ConfigError, match="collate_fn"):
        dataset(IDS, 8, collate_fn=tuple)
    with pytest.raises(SchemaError, match="no column 'nmae'"):
        dataset(Table(forms, "nmae"), 8)
    with pytest.raises(ConfigError, match=r"output_signature has tf.int32 for batch\[0\]"):
        dataset(SAMPLES, 8, output_signature=(tf.int32, tf.int32))


@pytest.mark.parametrize(
    ("column", "words"),
    [("score", "DataError: .*'score'.*id=7"), ("note", r"DataError: batch\[1\] holds a null")],
)
def test_an_error_comes_after_the_batches_before_it_and_stays(forms, column, words):
    order, iterator = (
        Table(forms, "id").read().tolist(),
        iter(dataset(Table(forms, ["id", column]), 1)),
    )
    for expected in order[: order.index(7)]:
        assert next(iterator)[0] == expected
    with pytest.raises(tf.errors.OpError, match=words):
        next(iterator)
    with pytest.raises(tf.errors.OpError, match="cut short by DataError"):
        next(iterator)


def test_a_dropped_iterator_ends_its_epoch():
    with dataset(IDS, 1) as ours:
        next(iter(ours))
        assert 0 < ours.stats.rows < ROWS
        assert ours.stats.seconds == ours.stats.seconds  # Its clock has stopped.


def test_a_transform_gives_the_signature_and_uses_up_no_epoch(forms):
    reused = np.zeros((10, 2))

    def doubled(batch):
        reused[:] = np.array(batch[1], float)[:, None]
        return {"price": reused, "text": [str(i) for i in batch[0]]}

    table = Table(forms, ["id", "price"])
    ours = dataset(table, 10, shuffle=True, batch_transform=doubled)
    specs = {
        "price": tf.TensorSpec([None, 2], tf.float64),
        "text": tf.TensorSpec([None], tf.string),
    }
    assert (ours.element_spec, ours.stats.rows) == (specs, 0)
    expected = [ids.tolist() for ids, _ in Loader(table, 10, shuffle=True)]
    assert listed(batch["price"][:, 1] for batch in list(ours)) == expected
    assert dataset(IDS, 4, transform=lambda i: np.full(3, i)).element_spec.shape == [None, 3]
    with pytest.raises(SchemaError, match=r"batch\[1\] holds a Decimal"):
        dataset(table, 10, batch_transform=lambda batch: batch)


def test_sizes_that_vary_need_an_output_signature():
    def widened(ids):
        return np.repeat(ids[:, None], 1 + ids[0] % 3, axis=1)

    with pytest.raises(tf.errors.OpError, match=r"has the shape .* Pass output_signature="):
        list(dataset(IDS, 50, batch_transform=widened))
    spec = tf.TensorSpec([None, None], tf.int64)
    ours = dataset(IDS, 50, batch_transform=widened, output_signature=spec)
    assert listed(ours) == listed(map(widened, Loader(IDS, 50)))
    for wrong, words in [
        (tf.TensorSpec([None, None], tf.int8), "is int32, and the dataset's is int8"),
        ((spec, spec), "does not have the structure"),
    ]:
        with pytest.raises(tf.errors.OpError, match=words):
            list(dataset(IDS, 50, batch_transform=widened, output_signature=wrong))


@pytest.mark.parametrize(
    "options",
    [{"shuffle": True, "seed": 5, "drop_last": True}, {"rank": 2, "world_size": 3}],
)
def test_it_takes_the_arguments_of_a_loader(counting, options):
    assert listed(dataset(counting, 300, **options)) == listed(Loader(counting, 300, **options))


def test_a_login_is_refused_at_once_unless_the_signature_is_given(node, counting):
    node.handshake = lambda *_: Answer(encoding.AUTHENTICATE, encoding.string("Scheme"))
    with pytest.raises(AuthenticationError):
        dataset(counting, 8)
    ours = dataset(counting, 8, output_signature=tf.TensorSpec([None], tf.int32))
    with pytest.raises(tf.errors.OpError, match="AuthenticationError"):
        list(ours)


def test_only_the_first_dataset_has_the_controls(node, counting):
    ours = dataset(counting, 1000)
    derived = ours.map(lambda ids: ids)
    assert not any(hasattr(derived, name) for name in ("stats", "set_epoch", "close"))
    assert (len(list(derived)), ours.stats.rows) == (5, 5000)
    assert node.connections
    ours.close()
    eventually(lambda: not node.connections)


@pytest.mark.parametrize(("batch_bytes", "most"), [(4, 256), (1 << 20, 8)])
def test_a_chunk_has_up_to_256_batches_or_8_mib(monkeypatch, batch_bytes, most):
    monkeypatch.setattr(_chunks, "_MAX_SECONDS", 600)
    chunks = _chunks.Chunks(tf.TensorSpec([None], tf.uint8), is_plain=True)
    batches = [np.zeros(batch_bytes, np.uint8)] * 5 * most
    assert max(count for count, _ in chunks.pack(iter(batches))) == most


def test_stats_run_a_chunk_or_two_ahead_and_no_position_can_be_saved(
    counting, monkeypatch, tmp_path
):
    monkeypatch.setattr(_chunks, "_MAX_BYTES", 1)  # One batch to a chunk.
    with dataset(counting, 10) as ours:
        next(iterator := iter(ours))
        eventually(lambda: ours.stats.batches > 1)
        assert settled(lambda: ours.stats.batches) <= 3
        assert not hasattr(ours, "state_dict")
        with pytest.raises(tf.errors.OpError, match="stateful"):
            tf.train.Checkpoint(iterator=iterator).save(tmp_path / "saved")


def test_distribute_counts_or_fills_the_cache_unless_it_is_given_the_steps(node, tmp_path):
    def counts():
        """Only a count asks for rows without their payload."""
        requests, node.requests = node.requests, []
        return any(
            "payload" not in r.text and "token(" not in r.text.split("FROM")[0].lower()
            for r in requests
        )

    table = Table("ks.t", ["id", "payload"], cluster=node.address)
    strategy = tf.distribute.get_strategy()
    for cache, steps, counted in [(None, None, True), (None, 5, False), (tmp_path, None, False)]:
        with distribute(strategy, table, 1000, cache=cache, steps_per_epoch=steps) as batches:
            assert counts() == counted
            assert (len(list(batches)), counts()) == (5, False)
            assert (batches.stats.rows, batches.stats.pages == 0) == (5000, bool(cache))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("counted", "warns"), [(150, True), (200, False)])
def test_a_shard_that_grows_keeps_its_steps_until_it_is_counted_again(
    node, counting, shuffle, counted, warns
):
    strategy, node.table = tf.distribute.get_strategy(), ScriptedTable.counting(counted)
    batches = distribute(strategy, counting, 100, shuffle=shuffle)
    node.table = ScriptedTable.counting(300)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        epochs = [frozenset(np.concatenate(list(batches)).tolist()) for _ in range(3)]
    assert (list(map(len, epochs)), len(set(epochs))) == ([200] * 3, 3)
    assert any("has grown" in str(warning.message) for warning in caught) == warns
    assert len(list(distribute(strategy, counting, 100))) == 3


def test_tensorflow_cannot_shard_a_dataset_among_workers(counting):
    with pytest.raises(tf.errors.OpError, match="Could not apply FILE based sharding"):
        list(auto_shard_dataset(dataset(counting, 64), 2, 0))


def test_a_parameter_server_strategy_is_refused(counting):
    strategy = object.__new__(tf.distribute.ParameterServerStrategy)  # One without a cluster.
    with pytest.raises(ConfigError, match="Use MultiWorkerMirroredStrategy"):
        distribute(strategy, counting, 64)


def test_jax_adopts_arrays_without_a_copy_and_they_are_never_overwritten(counting):
    kept = []
    for batch in Loader(counting, 500):
        kept.append(jax.numpy.from_dlpack(batch))
        assert kept[-1].unsafe_buffer_pointer() == batch.ctypes.data
    assert np.concatenate(kept).tolist() == list(range(5000))


def test_keras_may_not_shard_a_shard_again(node, monkeypatch):
    def rows(batches, process, auto_shard=True):
        """What `fit` would get in one of two processes."""
        mesh = keras.distribution.DeviceMesh((2,), ["batch"], ["cpu:0", "cpu:1"])
        distribution = keras.distribution.DataParallel(mesh, auto_shard_dataset=auto_shard)
        monkeypatch.setattr(distribution, "_num_processes", 2)
        monkeypatch.setattr(distribution, "_process_id", process)
        with distribution.scope():
            adapter = get_data_adapter(batches)
        return [row for batch in listed(adapter.get_numpy_iterator()) for row in batch]

    def made(**options):
        return dataset(Table("ks.t", "id", cluster=node.address), 100, drop_last=True, **options)

    shards = [made(rank=rank, world_size=2) for rank in range(2)]
    for own in (shards[0], shards[0].map(tf.abs).prefetch(1), made(in_order=False)):
        with pytest.raises(ConfigError, match="auto_shard_dataset = False"):
            rows(own, 0)
    assert rows(shards[0], 0, False) + rows(shards[1], 1, False) == list(range(5000))
    assert sorted(rows(made(), 0) + rows(made(), 1)) == list(range(5000))
    assert len(list(shards[0].shard(5, 0))) == 5


def test_iterators_on_several_threads_each_give_a_whole_epoch(node):
    def made():
        table = Table("ks.t", "id", cluster=node.address)
        return dataset(table, 100, shuffle=True, batch_transform=lambda b: b + np.random.random())

    shared, alone = made(), made()
    assert sorted(on_threads(listed, [shared] * 3)) == sorted(listed(alone) for _ in range(3))


def test_a_transform_may_hand_on_a_tuple_column_which_comes_field_by_field():
    rows = [[encoding.int32(key), pair(key)] for key in range(3)]
    with composite_node(rows, "tuple") as node:
        (batch,) = dataset(Table("ks.t", cluster=node.address), 3, transform=dict)
    assert listed(batch["value"]) == [[0, 1, 2], [0, -1, -2]]


def test_iterators_on_several_threads_decode_large_batches_side_by_side():
    def is_whole(batches):
        seen = []
        for ids, pixels in batches.as_numpy_iterator():
            assert (pixels == (ids % 251)[:, None]).all()
            seen += ids.tolist()
        return seen == list(range(3000))

    with ScriptedNode(ScriptedTable.counting(3000, payload_bytes=8000)) as node:
        columns = ["id", Column("payload", dtype="uint8")]
        with dataset(Table("ks.t", columns, cluster=node.address), 500) as shared:
            for _ in range(3):
                assert all(on_threads(is_whole, [shared] * 4))


@pytest.fixture
def events():
    """Makes tables of two partitions, with 3 and 4 rows. Each `data` ends in a zero byte."""
    types = {"k": "int", "c": "int", "data": "blob", "tokens": cql("list", "int")}
    rows = [(k, c, bytes([c, 0]), [c] * (k + 1)) for k in range(2) for c in range(3 + k)]
    with served(AppTable(types, rows, 1, 1)) as make:
        yield make


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output_signature": tf.TensorSpec([None, 3], tf.string)},
        {"batch_transform": lambda batch: batch},
        {"transform": lambda sample: sample},
    ],
)
def test_strings_in_sequences_gain_an_axis_and_keep_their_zero_bytes(events, options):
    table = events("data").sequences(3)
    with dataset(table, 2, **options) as ours:
        assert ours.element_spec == tf.TensorSpec([None, 3], tf.string)
        assert [batch.numpy().tolist() for batch in ours] == list(Loader(table, 2))


def test_a_transform_may_return_a_list_of_columns_of_strings(events):
    for table, shape in [(events("data"), [None]), (events("data").sequences(3), [None, 3])]:
        with dataset(table, 2, batch_transform=lambda batch: [batch, batch]) as ours:
            assert ours.element_spec == (tf.TensorSpec(shape, tf.string),) * 2


@pytest.mark.parametrize("last", [None, 4])
def test_strings_in_partitions_are_refused(events, last):
    table = events("data").partitions(last=last)
    with pytest.raises(SchemaError, match=r"'data'.*partitions.*hash_buckets="):
        dataset(table, 2)
    with pytest.raises(SchemaError, match="batch holds a list"):
        dataset(table, 2, batch_transform=lambda batch: batch)
    with pytest.raises(tf.errors.OpError, match=r"different lengths.*hash_buckets="):
        list(dataset(table, 2, output_signature=tf.TensorSpec([None, None], tf.string)))


def test_whole_partitions_need_a_fixed_pad_to(events):
    longest = events(Column("tokens", pad_to="longest"))
    with pytest.raises(SchemaError, match=r"'tokens'.*partitions\(\).*fixed pad_to="):
        dataset(longest.partitions(), 2)
    (fixed,) = dataset(events(Column("tokens", pad_to=2)).partitions(), 2)
    assert sorted(fixed.lengths.to_list()) == [[1] * 3, [2] * 4]
    widths = [batch.values.values.shape[2] for batch in dataset(longest.partitions(last=2), 1)]
    assert sorted(widths) == [1, 2]
