"""TensorFlow, Keras and JAX against a real node. What imports them is in jobs/."""

import json
import re
import sys

import numpy as np
import pytest

from fastcass.errors import MissingExtraError
from tests.support.database import Database
from tests.support.isolated import run_python, run_workers
from tests.support.ranks import free_port

PASSWORD = "s3cret!"
ROWS = 1200
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest"]

pytestmark = pytest.mark.timeout(600)


def readings(db):
    """Three classes that a small model can tell apart, in 100 partitions of 12 days."""
    random = np.random.default_rng(0)
    labels = random.integers(3, size=ROWS)
    features = 3 * np.eye(8)[labels] + random.normal(size=(ROWS, 8)) / 2
    rows = [(i // 12, i % 12, i, features[i].tolist(), int(labels[i])) for i in range(ROWS)]
    columns = "sensor int, day int, id int, features list<float>, label int"
    names = "sensor, day, id, features, label"
    return db.create(f"{columns}, PRIMARY KEY (sensor, day)", names, rows)


@pytest.fixture(scope="module")
def guarded(cassandra):
    with cassandra(password=PASSWORD) as server, server.connect() as session:
        yield server, readings(Database(server.address, session))


@pytest.fixture(scope="module")
def table(db):
    return readings(db)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(MissingExtraError, match=r"pip install '\.\[tensorflow\]'"):
        import fastcass.tensorflow  # noqa: F401


def test_datasets(db, table):
    run_python(
        [*PYTEST, "tests/integration/jobs/tensorflow_datasets.py"], db.address, READINGS=table
    )


@pytest.mark.slow
def test_mirrored_devices_the_example_and_the_manual(db, table, guarded):
    server, name = guarded
    run_python(
        [*PYTEST, "tests/integration/jobs/tensorflow_mirrored.py"],
        db.address,
        READINGS=table,
        EXAMPLE=f"{name} --host {server.host} --port {server.port}",
        CASSANDRA_PASSWORD=PASSWORD,
    )


@pytest.mark.slow
def test_two_workers_cover_every_row_in_equal_steps(db, table, tmp_path):
    job = "tests.integration.jobs.tensorflow_workers"
    workers = run_workers(job, [free_port(), free_port()], db.address, tmp_path, table)
    for sharding in ("hash", "range", "composite"):
        seen = [worker[sharding] for worker in workers]
        for epoch in range(2):
            epochs = [worker["epochs"][epoch] for worker in seen]
            shards = [{row for batch in batches for row in batch} for batches in epochs]
            assert sorted(row for shard in shards for row in shard) == list(range(ROWS))
            steps = -(-max(map(len, shards)) // 32)
            for worker, batches, shard in zip(seen, epochs, shards, strict=True):
                assert list(map(len, batches)) == [32] * steps
                assert worker["padded_rows"] == 32 * steps - len(shard)
        assert seen[0]["epochs"][0] != seen[0]["epochs"][1]
    assert {row % 12 for batch in workers[0]["range"]["epochs"][0] for row in batch} == {*range(5)}
    assert sorted(row for worker in workers for row in worker["own shard"]) == [*range(ROWS)]
    assert workers[0]["weights"] == workers[1]["weights"]
    assert workers[0]["accuracy"] > 0.95
    assert re.match("RankError: The worker of replica 1 could not count", workers[0]["failure"])
    assert re.match("SchemaError: .* no column 'absent'", workers[1]["failure"])


@pytest.mark.slow
def test_keras_fits_on_its_torch_back_end(db, table):
    job = ["-m", "tests.integration.jobs.keras_on_torch", table]
    seen = json.loads(run_python(job, db.address, KERAS_BACKEND="torch").splitlines()[-1])
    assert seen["rows"] == [ROWS] * 3
    assert len(set(seen["epochs"])) == 3
    assert seen["accuracy"] > 0.95
