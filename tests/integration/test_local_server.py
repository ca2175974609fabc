"""The local server on a real JVM. Each start takes seconds, so each test tells a whole story."""

import logging
import subprocess
import sys

import psutil
import pytest

from fastcass.errors import AuthenticationError, LocalServerError
from fastcass.local import LocalCassandra

PASSWORD = "it's 100% sécret"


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

    with server, server.connect() as session:
        assert session.execute("SELECT n FROM kept.numbers").one().n == 7
    assert not server.running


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
