"""Nodes with little memory, under load, or with guardrails and masks. Each test starts its own."""

import numpy as np
import pytest
from cassandra.metadata import Murmur3Token

import fastcass
from fastcass import ClusterConfig, Column, Loader, Table
from fastcass.errors import AuthenticationError
from fastcass.torch import CassandraDataset
from tests.support.database import Database
from tests.support.epochs import flat


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_small_heap_survives_large_rows_that_follow_nulls(cassandra):
    order = sorted(range(500), key=lambda key: Murmur3Token.hash_fn(key.to_bytes(4)))
    with cassandra(heap="768M") as server, server.connect() as session:
        db = Database(server.address, session)
        name = db.create("id int PRIMARY KEY, image blob", "id", [(key,) for key in order])
        for key in order[9:132]:
            db.insert(name, "id, image", [(key, bytes(10_000_000))])
        loader = Loader(db.table(name, ["id", Column("image", ragged=True, fill=[])]), 4)
        for _ in range(2):
            assert flat(keys for keys, _ in loader) == order
        assert db.table(name, "id").read().tolist() == order
        assert db.table(name).count() == db.table(name).estimate().rows == 500
        with CassandraDataset(db.table(name, "id")) as dataset:
            assert dataset.__getitems__(range(200)) == order[:200]
        assert server.running
        assert "java.lang.OutOfMemoryError" not in (server.directory / "cassandra.log").read_text()


@pytest.mark.slow
@pytest.mark.vectors  # Not for its vectors: it runs on this one release, and once is enough.
def test_a_release_that_sheds_load_on_stream_0(cassandra, caplog):
    options = {"native_transport_max_threads": 1, "native_transport_timeout": "100ms"}
    with cassandra(version="5.0.8", options=options) as server, caplog.at_level("INFO", "fastcass"):
        data = {"id": np.arange(60_000), "x": np.zeros((60_000, 16), "float32")}
        settings = {"cluster": server.address, "replication": 1, "concurrency": 32}
        assert fastcass.write("test.shed", data, key="id", **settings).rows == 60_000
        assert "overloaded" in caplog.text
        read = Table("test.shed", "id", cluster=server.address).read(concurrency=32)
        assert sorted(read) == list(range(60_000))


@pytest.mark.vectors  # Masks came with 5.0 too.
@pytest.mark.slow
def test_an_ordinary_role_under_guardrails_and_masks(cassandra):
    options = {
        "authorizer": "CassandraAuthorizer",
        "permissions_validity": "0ms",
        "dynamic_data_masking_enabled": True,
        "page_size_fail_threshold": 3,
        "read_consistency_levels_disallowed": ["ONE"],
        "write_request_timeout": "10s",
    }
    with cassandra(password="pw", options=options) as server, server.connect() as session:
        db, rows = Database(server.address, session), [(key, key) for key in range(100)]
        plain = db.create("id int PRIMARY KEY, v int, a int, b int, c text", "id, v", rows)
        masked = db.create("id int MASKED WITH DEFAULT PRIMARY KEY, v int", "id, v", rows)
        session.execute("CREATE ROLE reader WITH LOGIN = true AND PASSWORD = 'pw'")
        session.execute("GRANT SELECT ON KEYSPACE test TO reader")
        reader = ClusterConfig(server.address, username="reader", password="pw")

        table = Table(plain, "v", cluster=reader)
        assert sorted(table.read()) == list(range(100))
        assert table.count() == table.estimate().rows == 100
        assert CassandraDataset(table, keys=range(9)).__getitems__(range(9)) == list(range(9))
        assert Table(plain, "v", where="id = 7", cluster=reader).read().tolist() == [7]

        table = Table(masked, "v", cluster=reader)
        with pytest.raises(AuthenticationError, match="Grant the role SELECT_MASKED"):
            table.read()
        session.execute("GRANT SELECT_MASKED ON KEYSPACE test TO reader")
        assert sorted(table.read()) == list(range(100))
        with pytest.raises(AuthenticationError, match=r"key .* is masked.*UNMASK"):
            CassandraDataset(table)
        with pytest.raises(AuthenticationError, match=r"key .* is masked.*UNMASK"):
            table.partitions().read()
