"""The local server on a real JVM. Each start takes seconds, so each test tells a whole story."""

import logging
import os
import signal
import socket
import ssl
import subprocess
import sys

import psutil
import pytest
from cassandra import ConsistencyLevel
from cassandra.query import SimpleStatement

from fastcass.errors import AuthenticationError, ClusterError, LocalServerError
from fastcass.local import LocalCassandra
from fastcass.local._jars import cassandra_jars
from tests.support.certificates import SERVER_NAME, write_certificates

PASSWORD = "it's 100% sécret"
# Read on import, because each test starts without the shell's FASTCASS_ variables.
CHOSEN_JAVA_HOME = os.environ.get("FASTCASS_JAVA_HOME", "")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "a server"
    yield folder
    LocalCassandra(directory=folder, port=0).stop()


def server_command(command, folder, *options):
    arguments = ["server", command, "--directory", folder, "--port", "0", *options]
    return subprocess.run(
        [sys.executable, "-m", "fastcass", *arguments], capture_output=True, text=True
    )


@pytest.mark.slow
def test_server_outlives_the_command_and_data_outlives_the_server(folder, caplog):
    started = server_command("start", folder)
    assert started.returncode == 0, started.stderr
    server = LocalCassandra(directory=folder, port=0)
    status = server_command("status", folder)
    assert status.returncode == 0
    assert f"{server.address} (pid {server.pid})" in status.stdout

    sockets = psutil.Process(server.pid).net_connections("inet")
    assert server.port in {each.laddr.port for each in sockets}
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert sum(each.status == "LISTEN" for each in sockets) == 2  # For clients and for peers.
    assert round(sum(jar.stat().st_size for jar in cassandra_jars("5.0.9")) / 1e6) == 69

    with caplog.at_level(logging.WARNING), server.connect() as session:
        session.execute(
            "CREATE KEYSPACE kept "
            "WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
        )
        session.execute("CREATE TABLE kept.numbers (n int PRIMARY KEY)")
        session.execute("INSERT INTO kept.numbers (n) VALUES (7)")
    assert session.is_shutdown
    assert not caplog.records

    assert server_command("stop", folder).returncode == 0
    assert server_command("status", folder).returncode == 3
    assert {path.name.split("-")[-2] for path in folder.glob("storage/**/*-Data.db")} == {"big"}
    levels = {line.split(" ")[0] for line in (folder / "cassandra.log").read_text().splitlines()}
    assert levels & {"INFO", "DEBUG"} == {"INFO"}

    with server, server.connect() as session:
        assert session.execute("SELECT n FROM kept.numbers").one().n == 7
    assert not server.running


@pytest.mark.slow
def test_password_is_required_kept_secret_and_remembered(folder, monkeypatch):
    monkeypatch.setenv("FASTCASS_PASSWORD", PASSWORD)
    started = server_command("start", folder, "--auth")
    assert started.returncode == 0, started.stderr
    server = LocalCassandra(directory=folder, port=0, password=PASSWORD)
    with server.connect() as session:
        assert session.execute("LIST ALL PERMISSIONS").all() == []  # Needs the authorizer.
    factory_login = LocalCassandra(directory=folder, port=0, password="cassandra")
    with pytest.raises(AuthenticationError), factory_login.connect():
        pass

    jvm = psutil.Process(server.pid)
    shown = [started.stdout, started.stderr, *jvm.cmdline(), *jvm.environ().values()]
    assert not [text for text in shown if "100% s" in text]
    server.stop()
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if b"100% s" in path.read_bytes()]

    with pytest.raises(LocalServerError, match="Wrong password"):
        factory_login.start()
    assert not server.running

    with server, server.connect() as session:
        assert session.execute("LIST ROLES").one().role == server.username

    with LocalCassandra(directory=folder, port=0) as unguarded, unguarded.connect() as session:
        (role,) = session.execute("SELECT role, salted_hash FROM system_auth.roles")
    assert role.salted_hash.startswith("$2a$")  # bcrypt


def count_on_every_node(server):
    """Each node in turn coordinates a read that needs all replicas, and may not try another."""
    count = SimpleStatement(
        "SELECT count(*) FROM kept.numbers", consistency_level=ConsistencyLevel.ALL
    )
    with server.connect() as session:
        hosts = session.cluster.metadata.all_hosts()
        return [session.execute(count, host=host).one().count for host in hosts]


@pytest.mark.slow
def test_three_nodes_serve_at_once_and_outlast_kills_and_freezes(folder):
    server = LocalCassandra(3, directory=folder, port=0, heap="512M", password=PASSWORD).start()
    first, second, third = server.nodes
    with server.connect() as session:
        session.execute(
            "CREATE KEYSPACE kept "
            "WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 3}"
        )
        session.execute("CREATE TABLE kept.numbers (n int PRIMARY KEY)")
        insert = "INSERT INTO kept.numbers (n) VALUES (7)"
        session.execute(SimpleStatement(insert, consistency_level=ConsistencyLevel.ALL))
        assert len(session.cluster.metadata.token_map.ring) == 3 * 16
    for node in server.nodes:
        sockets = psutil.Process(node.pid).net_connections("inet")
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {node.host}

    os.kill(first.pid, signal.SIGKILL)
    first.start()
    assert count_on_every_node(server) == [1, 1, 1]

    status = server_command("status", folder)
    assert all(f"{node.address} (pid {node.pid})" in status.stdout for node in server.nodes)
    os.kill(second.pid, signal.SIGSTOP)
    assert server_command("stop", folder).returncode == 0
    assert [node.running for node in (first, second, third)] == [False] * 3

    with server:
        assert count_on_every_node(server) == [1, 1, 1]
        third.stop()
        with server.connect() as session:
            assert session.execute("SELECT n FROM kept.numbers").one().n == 7
        second.stop()
        with pytest.raises(ClusterError, match="QUORUM"), server.connect():
            pass


def answers_over_tls(server, certificates, identity=None):
    context = ssl.create_default_context(cafile=certificates.ca)
    if identity:
        context.load_cert_chain(*identity)
    options_request = bytes([4, 0, 0, 0, 5, 0, 0, 0, 0])
    with socket.create_connection((server.host, server.port)) as plain:
        try:
            with context.wrap_socket(plain, server_hostname=SERVER_NAME) as link:
                link.sendall(options_request)
                return link.recv(1) == b"\x84"
        except (ssl.SSLError, ConnectionError):
            return False


@pytest.mark.slow
def test_cassandra_4_1_with_random_partitioner_and_tls(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTCASS_JAVA_HOME", CHOSEN_JAVA_HOME)
    certificates = write_certificates(tmp_path)
    server = LocalCassandra(
        directory=folder,
        port=0,
        version="4.1",
        options={"partitioner": "RandomPartitioner", "num_tokens": 1},
        tls=certificates.server_tls(),
    )
    with server, server.connect() as session:
        local = session.execute("SELECT * FROM system.local").one()
        assert answers_over_tls(server, certificates)
    assert (local.release_version, len(local.tokens)) == ("4.1.10", 1)
    assert local.partitioner.endswith(".RandomPartitioner")


@pytest.mark.slow
def test_client_certificates_with_byte_ordered_partitioner(folder, tmp_path):
    ours, foreign = write_certificates(tmp_path / "ours"), write_certificates(tmp_path / "foreign")
    started = server_command(
        "start",
        folder,
        f"--tls-cert={ours.server_cert}",
        f"--tls-key={ours.server_key}",
        f"--tls-client-ca={ours.ca}",
        "--option=partitioner=ByteOrderedPartitioner",
    )
    assert started.returncode == 0, started.stderr
    server = LocalCassandra(directory=folder, port=0)
    assert answers_over_tls(server, ours, (ours.client_cert, ours.client_key))
    assert not answers_over_tls(server, ours)
    assert not answers_over_tls(server, ours, (foreign.client_cert, foreign.client_key))
    with server.connect() as session:
        assert session.cluster.metadata.partitioner.endswith(".ByteOrderedPartitioner")
        views = "SELECT value FROM system_views.settings WHERE name = 'materialized_views_enabled'"
        assert session.execute(views).one().value == "true"
