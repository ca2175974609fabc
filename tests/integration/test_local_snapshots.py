"""Snapshots, flushes and compactions of a local server, on a real JVM."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fastcass.errors import ConfigError, LocalServerError
from fastcass.local._operations import compact, flush, snapshot_tables
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SNAPSHOT_FROM_ELSEWHERE = """
import sys
from fastcass.local import LocalCassandra
print(LocalCassandra(directory=sys.argv[1]).snapshot("kept.numbers"))
"""


def create_tables(session, replicas):
    session.execute(
        "CREATE KEYSPACE kept "
        f"WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': {replicas}}}"
    )
    for table in ("numbers", '"Numbers"'):
        session.execute(f"CREATE TABLE kept.{table} (n int PRIMARY KEY)")


def data_files(folder):
    """Return the names of a snapshot's data files, which must be those of its manifest."""
    names = sorted(path.name for path in Path(folder).glob("*-Data.db"))
    assert names == sorted(json.loads(Path(folder, "manifest.json").read_text())["files"])
    return names


def ports(server):
    sockets = psutil.Process(server.pid).net_connections("inet")
    return {each.laddr for each in sockets if each.status == "LISTEN"}


def test_a_snapshot_holds_the_files_of_its_moment_and_opens_no_port(cassandra):
    with cassandra() as server, server.connect() as session:
        create_tables(session, replicas=1)
        before = ports(server)
        session.execute("INSERT INTO kept.numbers (n) VALUES (1)")
        first = server.snapshot("Kept.numbers")
        assert isinstance(first, str)
        assert len(data_files(first)) == 1
        assert "kept.numbers" in Path(first, "schema.cql").read_text()

        session.execute("INSERT INTO kept.numbers (n) VALUES (2)")
        flush(server, "kept")
        session.execute("INSERT INTO kept.numbers (n) VALUES (3)")
        command = [sys.executable, "-c", SNAPSHOT_FROM_ELSEWHERE, server.directory]
        assert len(data_files(subprocess.check_output(command, text=True).strip())) == 3

        compact(server, "kept")
        taken = snapshot_tables(server, ["kept.numbers", 'kept."Numbers"'])
        counts = {name: [len(data_files(each)) for each in taken[name]] for name in taken}
        assert counts == {"kept.numbers": [1], 'kept."Numbers"': [0]}
        assert data_files(first) != data_files(taken["kept.numbers"][0])
        assert ports(server) == before

        with pytest.raises(LocalServerError, match=r"snapshot of kept\.absent on node .*absent"):
            server.snapshot("kept.absent")
        with pytest.raises(LocalServerError, match=r"flush absent on node .*absent"):
            flush(server, "absent")
        with pytest.raises(ConfigError, match="with its keyspace"):
            server.snapshot("kept")
        with pytest.raises(ConfigError, match="only letters"):
            server.snapshot('kept."two words"')
    with pytest.raises(LocalServerError, match="not running"):
        server.snapshot("kept.numbers")


def test_each_running_node_gives_a_folder(cassandra):
    with cassandra(2, heap="512M") as server:
        with server.connect() as session:
            create_tables(session, replicas=1)
            for n in range(50):
                session.execute("INSERT INTO kept.numbers (n) VALUES (%s)", [n])
        folders = server.snapshot("kept.numbers")
        owners = [Path(folder).parents[5] for folder in folders]
        assert owners == [node.directory for node in server.nodes]
        assert [len(data_files(folder)) for folder in folders] == [1, 1]

        second = psutil.Process(server.nodes[1].pid)
        second.suspend()
        eventually(lambda: second.status() == psutil.STATUS_STOPPED)  # A signal takes a moment.
        with pytest.raises(LocalServerError, match=r"127\.0\.0\.2 is frozen"):
            server.snapshot("kept.numbers")
        server.nodes[1].stop()
        (remaining,) = server.snapshot("kept.numbers")
        assert Path(remaining).parents[5] == server.directory
