"""Servers of other kinds: several nodes, TLS, and other rings."""

import os
import pickle
import signal
import ssl
from functools import partial
from itertools import islice

import pytest
from cassandra.cluster import Cluster

from fastcass import ClusterConfig, Loader, Table
from fastcass._plan import runs
from fastcass.errors import AuthenticationError, ClusterError, ConfigError
from tests.support.certificates import SERVER_NAME, write_certificates
from tests.support.database import Database
from tests.support.epochs import flat, interrupted, listed, resumed
from tests.support.proxy import Proxy


def numbered(db, count):
    name = db.create("id int PRIMARY KEY", "id", [(key,) for key in range(count)])
    return name, [key for (key,) in db.select(name, "id")]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_three_nodes_with_one_killed_and_then_one_frozen(cassandra):
    with cassandra(3) as cluster:
        with cluster.connect() as session:
            db = Database(cluster.address, session, replication_factor=3)
            name, order = numbered(db, 10_000)
        table = db.table(name, "id")
        assert table.read(consistency="ALL").tolist() == order  # This also repairs any replica.
        with Proxy(cluster.address) as proxy:
            assert Table(name, "id", cluster=proxy.address).read().tolist() == order

        loader = Loader(
            table, 50, shuffle=True, shuffle_bytes=8000, page_bytes=800, queue_bytes=40_000
        )
        expected = listed(loader)
        assert sorted(row for batch in expected for row in batch) == sorted(order)

        def epoch_with(fault, node):
            loader.set_epoch(0)
            batches = iter(loader)
            first = listed(islice(batches, 40))
            os.kill(node.pid, fault)
            return first + listed(batches)

        contact, _, other = cluster.nodes
        assert epoch_with(signal.SIGKILL, contact) == expected
        contact.start()
        assert epoch_with(signal.SIGSTOP, other) == expected
        assert loader.stats.retries > 0
        with pytest.raises(ClusterError):
            table.read(consistency="ALL", request_timeout=1)


@pytest.mark.slow
def test_tls_with_a_client_certificate_and_a_password(cassandra, tmp_path):
    files = write_certificates(tmp_path)
    login = {"username": "cassandra", "password": "s3cret!"}
    identity = {"tls_cert_file": files.client_cert, "tls_key_file": files.client_key}
    right = {"tls_ca_file": files.ca, **identity, **login}
    tls = files.server_tls(require_client_cert=True)
    with cassandra(password=login["password"], tls=tls) as server, server.connect() as session:
        name, order = numbered(Database(server.address, session), 3000)

        def table(**changes):
            return Table(name, "id", cluster=ClusterConfig(server.address, **right | changes))

        assert pickle.loads(pickle.dumps(table())).read().tolist() == order
        assert table(tls_server_name=SERVER_NAME).read(compression="lz4").tolist() == order
        assert Table(name, "id", cluster=session).read().tolist() == order
        for changes, error, words in [
            ({"password": "wr0ng!"}, AuthenticationError, "refused the login"),
            ({"tls_ca_file": files.other_ca}, ClusterError, "verify failed.*FASTCASS_TLS_CA_FILE"),
            ({"tls_ca_file": None}, ClusterError, "verify failed"),
            ({"tls_server_name": "other.test"}, ClusterError, "not valid for 'other.test'"),
            (dict.fromkeys(identity), ClusterError, "FASTCASS_TLS_CERT_FILE"),
            ({"tls": False}, ClusterError, "needs TLS.*FASTCASS_TLS"),
            ({"tls_ca_file": tmp_path / "absent.pem"}, ConfigError, "absent.pem"),
        ]:
            with pytest.raises(error, match=words):
                table(**changes).read()

        context = ssl.create_default_context(cafile=files.ca)
        context.load_cert_chain(files.client_cert, files.client_key)
        assert table(ssl_context=context).read().tolist() == order
        with Cluster([server.host], server.port, ssl_context=context) as cluster:
            theirs = Table(name, "id", cluster=cluster)
        assert theirs.read(**login).tolist() == order
        with pytest.raises(ConfigError, match=r"SSLContext cannot be pickled.*tls_ca_file"):
            pickle.dumps(theirs)


@pytest.mark.slow
@pytest.mark.parametrize("partitioner", ["RandomPartitioner", "ByteOrderedPartitioner"])
def test_other_partitioners(cassandra, partitioner):
    with cassandra(options={"partitioner": partitioner}) as server, server.connect() as session:
        db = Database(server.address, session)
        blobs = [bytes([key % 256, key // 256]) + bytes(key % 11) for key in range(1000)]
        blobs += [b"\0", b"\x80" + bytes(7), b"\x80" + bytes(8), b"\xff" * 20]
        name = db.create(
            "k blob PRIMARY KEY, id int", "k, id", zip(blobs, range(1004), strict=True)
        )
        table, order = db.table(name, "id"), [key for (key,) in db.select(name, "id")]
        shards = [flat(Loader(table, 50, rank=rank, world_size=8)) for rank in range(8)]
        assert [row for shard in shards for row in shard] == order
        assert all(shards)
        assert db.table(name, "id", where="k IN ?", params=[blobs]).read().tolist() == order
        shuffled = partial(Loader, table, 50, shuffle=True, shuffle_bytes=2000)
        first, state = interrupted(shuffled(), 7)
        assert first + listed(resumed(shuffled(), state)) == listed(shuffled())
        name, order = numbered(db, 1000)  # Small integers crowd together under ByteOrdered.
        assert db.table(name, "id").read().tolist() == order


def check_ring_ends(db, monkeypatch):
    name, order = numbered(db, 10_000)
    loader = Loader(db.table(name, "id"), 1000)
    for slices in (1, 2, 3, 7, 1000):
        monkeypatch.setattr(runs, "slice_count", lambda *_, count=slices: count)
        assert flat(loader) == order
        assert loader.stats.pages >= slices


def test_no_cut_loses_the_ends_of_a_ring_of_sixteen_tokens(db, monkeypatch):
    check_ring_ends(db, monkeypatch)


@pytest.mark.slow
def test_no_cut_loses_the_ends_of_a_ring_of_one_token(cassandra, monkeypatch):
    with cassandra(options={"num_tokens": 1}) as server, server.connect() as session:
        check_ring_ends(Database(server.address, session), monkeypatch)
