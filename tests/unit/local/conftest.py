import sys

import pytest

from fastcass.local import LocalCassandra

LISTEN = """
import json, socket
options = json.load(open("generated/cassandra.yaml"))
listener = socket.create_server((options["rpc_address"], options["native_transport_port"]))
time.sleep(300)
"""


@pytest.fixture(autouse=True)
def _private_folders(tmp_path, monkeypatch):
    """Keep every test away from the user's data, cache and temporary folder, and the network."""
    monkeypatch.setattr("fastcass.local._server.user_data_path", lambda _: tmp_path / "data")
    monkeypatch.setattr("fastcass.local._jars.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr("fastcass.local._openjdk.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.delattr("rattler.solve")
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))


@pytest.fixture
def fake_java(tmp_path):
    """Make a Java home whose `java` reports `version`, and otherwise runs the Python in `body`."""

    def make(version, body=""):
        java = tmp_path / f"java-{version}" / "bin" / "java"
        java.parent.mkdir(parents=True)
        java.write_text(
            f"#!{sys.executable}\n"
            "import os, signal, sys, time\n"
            "if sys.argv[1] == '-version':\n"
            f"    print('openjdk version \"{version}\"', file=sys.stderr)\n"
            "    sys.exit()\n"
            f"{body}\n"
        )
        java.chmod(0o755)
        return java.parent.parent

    return make


@pytest.fixture
def fake_cassandra(fake_java, tmp_path, monkeypatch):
    """Have `start()` run the Python in `body` as its server, with nothing to download."""

    def install(body):
        (tmp_path / "cache" / "cassandra-5.0.9").mkdir(parents=True)
        monkeypatch.setenv("JAVA_HOME", str(fake_java("17.0.1", body)))

    return install


@pytest.fixture
def listening(fake_cassandra, monkeypatch):
    """Nodes that open their CQL port, and count as ready once they have."""
    fake_cassandra(LISTEN)
    monkeypatch.setattr("fastcass.local._startup.answers", lambda *_: True)
    monkeypatch.setattr("fastcass.local._startup.all_see_each_other", lambda *_: True)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "server"
    LocalCassandra(directory=tmp_path / "server", port=0).stop()
