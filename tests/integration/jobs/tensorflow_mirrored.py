"""Two logical devices, Keras, the example and the manual. test_tensorflow.py runs these tests."""

import os
import re
import runpy
import sys

import keras
import pytest
import tensorflow as tf
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster

import fastcass
from fastcass.errors import ConfigError, DataError
from fastcass.tensorflow import dataset, distribute
from tests.support.manual import python_blocks
from tests.support.ranks import ROOT
from tests.support.scripted import ScriptedNode, ScriptedTable

(CPU,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(CPU, [tf.config.LogicalDeviceConfiguration()] * 2)

NAME, ROWS = os.environ["READINGS"], 1200
IDS, SAMPLES = fastcass.Table(NAME, "id"), fastcass.Table(NAME, ["features", "label"])


@pytest.fixture(scope="module")
def strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(autouse=True)
def one_strategy(strategy, monkeypatch):
    """The collectives of several strategies in one process take each other's keys."""
    monkeypatch.setattr(tf.distribute, "MirroredStrategy", lambda *_: strategy)


def by_replica(strategy, batches):
    steps = [strategy.experimental_local_results(step) for step in batches]
    return [[batch.numpy().tolist() for batch in own] for own in zip(*steps, strict=True)]


@pytest.mark.filterwarnings("ignore:The shards")
@pytest.mark.parametrize(
    "sharding", ["hash", fastcass.RangeShards("day", [5]), fastcass.CompositeShards("day", [3, 8])]
)
def test_replicas_cover_every_row_in_full_batches(strategy, sharding):
    with distribute(strategy, IDS, 64, shuffle=True, sharding=sharding) as batches:
        epochs = [by_replica(strategy, batches) for _ in range(2)]
        padded = batches.stats.padded_rows
    assert epochs[0] != epochs[1]
    for replicas in epochs:
        assert [list(map(len, own)) for own in replicas] == [[32] * batches.cardinality] * 2
        rows = [row for step in zip(*replicas, strict=True) for batch in step for row in batch]
        assert (set(rows), len(rows) - ROWS) == (set(range(ROWS)), padded)
        first, second = ({row for batch in own for row in batch} for own in replicas)
        if sharding == "hash":
            assert (len(set(rows[:ROWS])), padded) == (ROWS, -ROWS % 64)
        else:
            assert not first & second
        if isinstance(sharding, fastcass.RangeShards):
            assert {row % 12 for row in first} == set(range(5))


def test_an_empty_shard_borrows_rows_with_a_warning(strategy):
    with pytest.warns(UserWarning, match="far from equal: one repeats 1,200 rows"):
        batches = distribute(strategy, IDS, 200, sharding=fastcass.RangeShards("day", [99]))
    assert list(map(len, by_replica(strategy, batches))) == [12, 12]
    assert batches.stats.padded_rows == ROWS


def test_a_shard_that_has_outgrown_its_count_warns(strategy, monkeypatch):
    monkeypatch.setattr("fastcass.tensorflow._distribute._own_counts", lambda *_: [100, 100])
    with pytest.warns(UserWarning, match="counted at 100 rows. An epoch gives 128"):
        list(distribute(strategy, IDS, 64))


def test_given_steps_are_those_of_each_replica(strategy):
    with distribute(strategy, IDS, 64, steps_per_epoch=3) as batches:
        assert list(map(len, by_replica(strategy, batches))) == [3, 3]


def test_a_result_has_no_skip_and_resumes_at_the_start_of_an_epoch(strategy):
    through, again = (distribute(strategy, IDS, 400, shuffle=True) for _ in range(2))
    first, second = by_replica(strategy, through), by_replica(strategy, through)
    again.set_epoch(1)
    assert by_replica(strategy, again) == second != first
    assert not hasattr(again, "skip")


def test_mistakes_are_refused(strategy):
    for arguments, options, words in [
        ((strategy, IDS, 63), {}, "2 replicas. Use a multiple, such as 64"),
        ((strategy, IDS, 64), {"rank": 1}, "takes no rank="),
        ((IDS, IDS, 64), {}, "A Table is not a strategy"),
        ((strategy, NAME, 64), {}, "is not a table"),
    ]:
        with pytest.raises(ConfigError, match=words):
            distribute(*arguments, **options)
    with pytest.raises(DataError, match="no rows to distribute"):
        distribute(strategy, fastcass.Table(NAME, "id", where="sensor = -1"), 64)


@pytest.mark.filterwarnings("error:Your input ran out of data", "error:A shard of")
@pytest.mark.parametrize("way", ["alone", "mirrored dataset", "distribute"])
def test_keras_takes_every_step_of_every_epoch(strategy, way):
    keras.utils.set_random_seed(0)
    with (tf.distribute.get_strategy() if way == "alone" else strategy).scope():
        model = keras.Sequential([keras.layers.Dense(3, activation="softmax")])
        model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    if way == "distribute":
        batches = distribute(strategy, SAMPLES, 64, shuffle=True)
    else:
        batches = dataset(SAMPLES, 64, shuffle=True)
    model.fit(batches, epochs=3, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 3 * -(-ROWS // 64)
    assert batches.stats.epoch == (2 if way == "alone" else 3)  # Keras looked at a batch first.
    features, labels = SAMPLES.read()
    assert (model(features).numpy().argmax(axis=1) == labels).mean() > 0.95


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
def test_keras_sees_a_table_grow_only_in_a_new_fit():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with ScriptedNode(ScriptedTable.counting(30)) as node:
        table = fastcass.Table("ks.t", "id", cluster=node.address)
        batches = dataset(table, 10).map(lambda ids: (tf.zeros_like(ids, float)[:, None],) * 2)
        grow = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: setattr(node, "table", ScriptedTable.counting(50))
        )
        model.fit(batches, epochs=2, shuffle=False, verbose=0, callbacks=[grow])
        assert (steps := int(model.optimizer.iterations.numpy())) < 3 + 5
        model.fit(batches, shuffle=False, verbose=0)
        assert int(model.optimizer.iterations.numpy()) == steps + 5


@pytest.mark.filterwarnings("ignore:Your input ran out of data", "ignore:`shuffle=True`")
@pytest.mark.parametrize("place", [0, 1], ids=["before", "after"])
def test_the_manuals_programs_before_and_after_take_the_same_steps(strategy, place, monkeypatch):
    monkeypatch.delenv("FASTCASS_HOSTS")
    name, _, host, _, port = os.environ["EXAMPLE"].split()
    block = re.findall(r"```py\n(.*?)```", (ROOT / "docs/tensorflow.md").read_text(), re.S)[place]
    own = {'["db1"]': f"[{host!r}], {port}", "trainer": "cassandra", "shop.readings": name}
    for theirs, ours in (own | {"[64]": "[8]"}).items():
        block = block.replace(theirs, ours)
    with strategy.scope():
        model = keras.Sequential([keras.layers.Dense(3, activation="softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
    names = {"fastcass": fastcass, "tf": tf, "strategy": strategy, "model": model}
    names |= {"Cluster": Cluster, "PlainTextAuthProvider": PlainTextAuthProvider}
    exec(block, names := names | {"password": os.environ["CASSANDRA_PASSWORD"]})
    names["cluster"].shutdown()
    assert int(model.optimizer.iterations.numpy()) == 3 * -(-ROWS // 256)


@pytest.mark.parametrize("sharding", ["hash", "range", "composite"])
def test_the_example_learns(sharding, monkeypatch, capsys):
    monkeypatch.delenv("FASTCASS_HOSTS")  # Its node, which needs a login, is another.
    arguments = f"{os.environ['EXAMPLE']} --classes 3 --batch-size 64 --bounds 6"
    monkeypatch.setattr(sys, "argv", ["", *arguments.split(), "--sharding", sharding])
    keras.utils.set_random_seed(0)
    runpy.run_path(str(ROOT / "examples/keras_mirrored.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "2 replicas" in output
    assert float(re.search(r"test accuracy: (\S+)", output)[1]) > 0.95


def test_the_manual_runs():
    blocks = python_blocks("docs/tensorflow.md")
    names, last_batch = {"fastcass": fastcass, "table": SAMPLES}, SAMPLES.read()[0][1024:]
    kinds = []
    for block in blocks:
        exec(block, names)
        kinds.append(type(names["features"]).__name__)
    assert kinds == ["EagerTensor", "PerReplica", "EagerTensor", "ArrayImpl", "ArrayImpl"]
    assert (names["features"] == last_batch).all()
