"""LocalCassandra's life cycle, with small scripts in place of the JVM."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from fastcass.errors import ConfigError, LocalServerError
from fastcass.local import LocalCassandra

CRASH = """
print("INFO  routine\\n" * 20 + "ERROR the disk is full\\n" + "\\tat a.Frame\\n" * 20)
sys.exit(1)
"""


@pytest.mark.parametrize(
    "wrong", [{"port": -1}, {"port": "9042"}, {"heap": "1 GB"}, {"heap": 512}, {"password": ""}]
)
def test_wrong_arguments_are_named(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        LocalCassandra(**wrong)


def test_looking_at_a_server_creates_nothing(tmp_path):
    server = LocalCassandra(port=1234, password="hunter2")
    server.stop()
    assert (server.running, server.pid, server.address) == (False, None, "127.0.0.1:1234")
    assert server.directory == tmp_path / "data" / "server-1234"
    assert not server.directory.exists()
    assert (server.username, LocalCassandra(port=1234).username) == ("cassandra", None)
    assert LocalCassandra(port=0).nodes == ()
    assert "hunter2" not in repr(server)
    with pytest.raises(LocalServerError, match="not running"), server.connect():
        pass


def test_taken_port_names_the_remedy(listening, folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = LocalCassandra(directory=folder, port=taken.getsockname()[1])
        with pytest.raises(LocalServerError, match=r"already in use.*choose another port"):
            server.start()


def test_failed_start_quotes_the_log_and_keeps_it(fake_cassandra):
    fake_cassandra(CRASH)
    with pytest.raises(LocalServerError) as failure:
        LocalCassandra(port=0).start()
    _, quoted, pointer = str(failure.value).splitlines()
    assert quoted.strip() == "ERROR the disk is full"
    assert "routine" in Path(pointer.removeprefix("The full log is ")).read_text()


def test_start_that_times_out_leaves_no_process(fake_cassandra, folder, monkeypatch):
    fake_cassandra("time.sleep(300)")
    monkeypatch.setattr("fastcass.local._node._START_SECONDS", 0)
    before = set(psutil.Process().children())
    with pytest.raises(LocalServerError, match="did not answer"):
        LocalCassandra(directory=folder, port=0).start()
    assert not live_processes(set(psutil.Process().children()) - before)


def test_interrupted_start_leaves_no_process(listening, folder, monkeypatch):
    server = LocalCassandra(directory=folder, port=0)
    started = []

    def interrupt(*_):
        started.append(psutil.Process(server.pid))
        raise KeyboardInterrupt

    monkeypatch.setattr("fastcass.local._startup.answers", interrupt)
    with pytest.raises(KeyboardInterrupt):
        server.start()
    assert len(started) == 1
    assert not live_processes(started)


def live_processes(processes):
    _, alive = psutil.wait_procs(processes, timeout=0)
    return alive


def test_simultaneous_starts_share_one_process(listening, folder):
    with ThreadPoolExecutor(4) as pool:
        pids = pool.map(lambda _: LocalCassandra(directory=folder, port=0).start().pid, range(4))
    assert set(pids) == {LocalCassandra(directory=folder, port=0).pid} - {None}


def test_block_stops_only_a_server_that_it_started(listening, folder):
    with LocalCassandra(directory=folder, port=0) as owner:
        with LocalCassandra(directory=folder, port=0) as guest:
            assert (guest.pid, guest.port) == (owner.pid, owner.port)
        assert owner.running
    assert not owner.running
    assert folder.exists()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [(None, "secret", "running without a password"), ("secret", None, "running with a password")],
)
def test_running_server_must_match_on_login(listening, folder, first, second, message):
    with LocalCassandra(directory=folder, port=0, password=first) as owner:
        with pytest.raises(LocalServerError, match=message):
            LocalCassandra(directory=folder, port=0, password=second).start()
        assert owner.running


def test_temporary_folder_goes_with_its_server(listening):
    with LocalCassandra(port=0) as server:
        directory = server.directory
        assert directory.exists()
    assert not directory.exists()


def test_temporary_server_ends_with_python(listening, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    program = (
        "from fastcass.local import LocalCassandra, _startup\n"
        "_startup.answers = lambda *_: True\n"
        "_startup.cassandra_jars = lambda _: []\n"
        "print(LocalCassandra(port=0).start().pid)"
    )
    pid = int(subprocess.check_output([sys.executable, "-c", program]))
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    assert not list((tmp_path / "temporary").iterdir())
