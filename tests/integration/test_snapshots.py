"""Snapshots of real nodes, through loaders, from several replicas and from an object store."""

import asyncio
import socket
import subprocess
import sys
from contextlib import contextmanager
from itertools import islice

import fsspec
import numpy as np
import pytest
import torch
from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT
from platformdirs import user_cache_path

import fastcass
from fastcass import Column, Loader, Table
from fastcass.local._operations import flush
from fastcass.torch import CassandraDataset, DataLoader
from tests.support import events
from tests.support.database import Database
from tests.support.epochs import saved
from tests.support.histories import FORMATS, WITHOUT_SYNCING, raw_rows
from tests.support.waiting import eventually

NO_COMPACTION = "compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"


@pytest.fixture(scope="module")
def payments(db):
    name = db.create(
        events.PAYMENTS, events.PAYMENT_COLUMNS, events.payment_rows(3000), events.NEWEST_FIRST
    )
    return name, db.server.snapshot(name)


COLUMNS = ["at", Column("amount", dtype="float32"), Column("signals", keys=["age"], fill=0)]


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.split([0.3, 0.7], seed=4)[1].sample(0.5),
        lambda table: table.filter(
            lambda at: at > np.datetime64(0, "us"), fastcass.WriteTime("amount")
        ),
        lambda table: table.sequences(3),
        lambda table: table.partitions(last=2),
    ],
)
def test_every_way_to_read_gives_what_the_server_does(db, payments, change, tmp_path):
    name, snapshot = payments
    live, stored = change(db.table(name, COLUMNS)), change(Table(name, COLUMNS, snapshot=snapshot))
    np.testing.assert_equal(stored.read(), live.read())
    assert stored.to_arrow() == live.to_arrow()
    assert stored.count() == live.count() == pytest.approx(stored.estimate().rows, rel=0.05)
    options = {"shuffle": "stable", "world_size": 3, "virtual_ranks": 6, "cache": tmp_path}
    loaders = [Loader(stored, 64, rank=rank, length="count", **options) for rank in range(3)]
    assert all(len(loader) == len(list(loader)) for loader in loaders)
    assert sum(loader.stats.rows for loader in loaders) == live.count()


def test_a_map_style_dataset_and_a_description(db, payments, tmp_path):
    name, snapshot = payments
    table = Table(name, COLUMNS[1], snapshot=snapshot)
    amounts, indices = table.read(), [2999, 5, 5, 1200]
    for cache in (None, tmp_path):
        dataset = CassandraDataset(table, cache=cache)
        assert [float(dataset[index]) for index in indices] == amounts[indices].tolist()
    assert (
        Table(name, snapshot=snapshot).describe()["country"] == db.table(name).describe()["country"]
    )


def test_sequences_across_days_and_a_packed_table(db):
    rows = events.reading_rows(sensors=3, days=4)
    name = db.create(events.READINGS, "sensor, day, at, level", rows, events.NEWEST_FIRST)
    tables = db.table(name, "level"), Table(name, "level", snapshot=db.server.snapshot(name))
    np.testing.assert_equal(*(table.sequences(30, across="day").read() for table in tables))
    fastcass.write("test.packed_levels", tables[1], packed=True, cluster=db.address)
    packed = Table("test.packed_levels", "level", snapshot=db.server.snapshot("test.packed_levels"))
    assert sorted(packed.read()) == sorted(tables[0].read())


@pytest.mark.slow
@pytest.mark.parametrize("version", ["nb", pytest.param("da", marks=pytest.mark.vectors)])
def test_seeks_in_a_large_index_with_wide_partitions(cassandra, version):
    keys = np.concatenate([np.arange(60_000), np.repeat(np.arange(100, 130), 900)])
    data = {"k": keys, "c": np.arange(len(keys)), "x": np.zeros((len(keys), 24), "float32")}
    with cassandra(options=FORMATS[version]) as server:
        fastcass.write("big.t", data, key=("k", "c"), replication=1, cluster=server.address)
        table = Table("big.t", ["k", "c"], snapshot=server.snapshot("big.t"))
        expected = raw_rows(Table("big.t", ["k", "c"], cluster=server.address))
        assert raw_rows(table, shards=1500) == expected
        assert table.estimate().rows == pytest.approx(len(keys), rel=0.5)


def train(table, state=None, stop=None):
    """One epoch, or a part of one. Returns the weights and the loader's state."""
    torch.manual_seed(0)
    model, loader = torch.nn.Linear(1, 1), DataLoader(table, batch_size=50, shuffle=True)
    if state:
        model.load_state_dict(state[0])
        loader.load_state_dict(state[1])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in islice(batches := iter(loader), stop):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x[:, None])[:, 0], y).backward()
        optimizer.step()
    state = model.state_dict(), saved(loader)
    del batches
    return state


@pytest.mark.slow
def test_a_model_trains_with_the_server_stopped_and_again_after_changes(cassandra, tmp_path):
    x = np.random.default_rng(0).normal(size=2000).astype("float32")
    data = {"id": np.arange(2000), "x": x, "y": 3 * x + 1}
    with cassandra(directory=tmp_path) as server:
        fastcass.write("shop.line", data, key="id", replication=1, cluster=server.address)
        table = Table("shop.line", ["x", "y"], snapshot=server.snapshot("shop.line"))
    weights, _ = train(table)
    assert (weights["weight"].item(), weights["bias"].item()) == pytest.approx((3, 1), abs=0.01)
    torch.testing.assert_close(train(table, train(table, stop=7))[0], weights, rtol=0, atol=0)
    with cassandra(directory=tmp_path) as server, server.connect() as session:
        session.execute("TRUNCATE shop.line", timeout=60)
        fastcass.write(
            "shop.line", data | {"y": -x}, key="id", if_exists="upsert", cluster=server.address
        )
        changed = Table("shop.line", ["x", "y"], snapshot=server.snapshot("shop.line"))
    torch.testing.assert_close(train(table)[0], weights, rtol=0, atol=0)
    assert train(changed)[0]["weight"].item() == pytest.approx(-1, abs=0.01)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_snapshots_of_three_nodes_equal_a_read_at_all(cassandra, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", WITHOUT_SYNCING)
    with (
        cassandra(3, options={"hinted_handoff_enabled": False}) as server,
        server.connect() as session,
    ):
        db = Database(server.address, session, replication_factor=3)
        profile = session.get_execution_profile(EXEC_PROFILE_DEFAULT)
        profile.consistency_level = ConsistencyLevel.ALL
        name = db.create(
            "k int PRIMARY KEY, v int",
            "k, v",
            [(k, 0) for k in range(500)],
            f"WITH {NO_COMPACTION}",
        )
        counts = db.create("k int PRIMARY KEY, n counter")
        thin = {"k": np.arange(9000)}
        fastcass.write("thin.t", thin, key="k", replication=1, cluster=server.address)
        flush(server, "test")
        server.nodes[2].stop()
        profile.consistency_level = ConsistencyLevel.ONE
        db.insert(name, "k, v", [(k, 1) for k in range(400, 700)])
        for k in range(40):
            session.execute(f"DELETE FROM {name} WHERE k = {k}")
            session.execute(f"UPDATE {counts} SET n = n + {k} WHERE k = {k % 3}")
        server.nodes[2].start()
        for table in (name, counts):
            folders = server.snapshot(table)  # Before any read, which would repair the third node.
            together = raw_rows(Table(table, snapshot=folders))
            monkeypatch.setenv("FASTCASS_CONSISTENCY", "ALL")
            assert (
                together == raw_rows(db.table(table)) != raw_rows(Table(table, snapshot=folders[2]))
            )
        folders = server.snapshot("thin.t")
        assert Table("thin.t", snapshot=folders).count() == 9000
        with pytest.warns(UserWarning, match=r"only a part of thin.t.* at least \d\d% "):
            assert Table("thin.t", snapshot=folders[:2]).count() < 9000


@contextmanager
def object_store(folder):
    """Run MinIO, an S3 server from conda-forge, and yield the options of a client."""
    import rattler

    home = user_cache_path("fastcass") / "test-minio"
    if not (home / "bin/minio").exists():
        records = asyncio.run(rattler.solve(["conda-forge"], ["minio-server"]))
        asyncio.run(rattler.install(records, home, show_progress=False))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    variables = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "not-a-secret"}
    variables |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder)}
    command = [home / "bin/minio", "server", "--quiet", "--address", address, folder / "data"]
    with subprocess.Popen(command, env=variables) as minio:
        try:
            eventually(lambda: is_listening(address), 60)
            yield {"endpoint_url": f"http://{address}", "key": "tester", "secret": "not-a-secret"}
        finally:
            minio.terminate()


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The server is built for Linux.")
def test_a_snapshot_in_an_object_store(db, payments, tmp_path, monkeypatch):
    name, snapshot = payments
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with object_store(tmp_path) as options:
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        store = fsspec.filesystem("s3")
        store.mkdir("backups")
        for node in ("node1", "node2"):
            store.put(snapshot, f"backups/monday/{node}", recursive=True)
        table = Table(name, snapshot="s3://backups/monday")
        assert raw_rows(table, shards=4) == raw_rows(db.table(name))
        assert (
            sum(
                len(batch["user"])
                for batch in Loader(
                    Table(name, {"user": "user"}, snapshot=table.snapshot), 99, shuffle=True
                )
            )
            == 3000
        )
        store.rm(store.glob("backups/monday/node2/*-Index.db")[0])
        with pytest.raises(
            fastcass.errors.DataError, match=r"s3://backups/monday/node2/.*Index.db is missing"
        ):
            table.count()
