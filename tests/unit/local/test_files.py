"""What a server's folder holds, and how its node is configured."""

import json
import re
import sys

import platformdirs
import psutil
import pytest

from fastcass.errors import ConfigError
from fastcass.local import LocalCassandra
from fastcass.local._node import Launch
from tests.support.manual import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_default_folder_follows_xdg_data_home_and_the_port(tmp_path, monkeypatch):
    monkeypatch.setattr("fastcass.local._server.user_data_path", platformdirs.user_data_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert LocalCassandra().directory == tmp_path / "fastcass/server-9042"


def test_sixteen_nodes_are_the_most():
    LocalCassandra(16, port=0)
    with pytest.raises(ConfigError, match="from 1 to 16"):
        LocalCassandra(17, port=0)


def test_the_defaults_of_a_node_and_the_log_of_the_run_before(listening, folder):
    with LocalCassandra(directory=folder, port=0):
        (folder / "cassandra.log").write_text("first run")
        (folder / "generated/cassandra.yaml").write_text("{}")
    with LocalCassandra(directory=folder, port=0) as server:
        command = psutil.Process(server.pid).cmdline()
    assert (folder / "cassandra.previous.log").read_text() == "first run"
    assert {"-ea", "-XX:+UseG1GC", "-Xmx1G"} <= set(command)
    assert not [word for word in command if re.search("PreTouch|jmx.local|Tiered|Xint", word)]
    waits = ("shutdown_announce_in_ms", "skip_wait_for_gossip_to_settle")
    assert {f"-Dcassandra.{wait}=0" for wait in waits} <= set(command)
    expected = {
        "listen_address": "127.0.0.1",
        "rpc_address": "127.0.0.1",
        "num_tokens": 16,
        "commitlog_sync_period": "10s",
        "materialized_views_enabled": True,
        "auto_snapshot": False,
    }
    assert expected.items() <= json.loads((folder / "generated/cassandra.yaml").read_text()).items()


def test_the_stored_record_of_a_launch_is_read_and_written_as_it_was():
    record = json.loads((ROOT / "tests/samples/launch-1.json").read_text())
    launch = Launch.load(record)
    assert (launch.process.pid, launch.settings.cql_port) == (7532, 39605)
    assert launch.dump() == record
