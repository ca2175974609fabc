"""The real resolver, against a small Maven repository served on loopback."""

import functools
import http.server
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import platformdirs
import pytest

from fastcass.errors import LocalServerError
from fastcass.local._jars import cassandra_jars

GROUP = "org.apache.cassandra"
CLASS_PATH = ["cassandra-all-1.jar", "direct-1.jar", "indirect-1.jar"]


def publish(folder, name, **scopes):
    dependencies = "".join(
        f"<dependency><groupId>{GROUP}</groupId><artifactId>{other}</artifactId>"
        f"<version>1</version><scope>{scope}</scope></dependency>"
        for other, scope in scopes.items()
    )
    folder = folder / name / "1"
    folder.mkdir(parents=True)
    (folder / f"{name}-1.pom").write_text(
        f"<project><groupId>{GROUP}</groupId><artifactId>{name}</artifactId>"
        f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
    )
    with zipfile.ZipFile(folder / f"{name}-1.jar", "w") as jar:
        jar.writestr("name", name)


@pytest.fixture(autouse=True)
def remote(tmp_path, monkeypatch):
    group = tmp_path.joinpath("remote", *GROUP.split("."))
    publish(group, "cassandra-all", direct="compile", tool="provided")
    publish(group, "direct", indirect="runtime")
    publish(group, "indirect")
    publish(group, "tool")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "remote")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("jgo.maven._core.DEFAULT_REMOTE_REPOS", {"test": url})
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield group
        server.shutdown()


def class_path():
    return [jar.name for jar in cassandra_jars("1")]


def test_later_calls_need_no_repository(remote):
    assert class_path() == CLASS_PATH
    remote.rename(remote.with_name("gone"))
    assert class_path() == CLASS_PATH


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_folder_follows_xdg_cache_home_and_the_release(tmp_path, monkeypatch):
    monkeypatch.setattr("fastcass.local._jars.user_cache_path", platformdirs.user_cache_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert {jar.parent for jar in cassandra_jars("1")} == {tmp_path / "fastcass/cassandra-1"}


def test_simultaneous_calls_download_once(capsys):
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(class_path) for _ in range(2)]
    assert [call.result() for call in calls] == [CLASS_PATH] * 2
    assert capsys.readouterr().err.count("Fetching Apache Cassandra") == 1


@pytest.mark.parametrize("lost", ["cassandra-all-1.pom", "direct-1.pom", "indirect-1.jar"])
def test_failed_download_is_reported_and_not_cached(remote, lost):
    file = next(remote.rglob(lost))
    hidden = file.rename(file.with_name("hidden"))
    with pytest.raises(LocalServerError, match="Could not download Apache Cassandra 1"):
        class_path()
    hidden.rename(file)
    assert class_path() == CLASS_PATH


def test_damaged_jar_is_refused(remote):
    jar = next(remote.rglob("direct-1.jar"))
    jar.write_bytes(jar.read_bytes()[:40])
    with pytest.raises(LocalServerError, match=r"direct-1\.jar arrived damaged"):
        class_path()


def test_remains_of_a_killed_download_are_not_used(tmp_path):
    repository = tmp_path / "cache" / "cassandra-1.partial" / "repository"
    folder = repository.joinpath(*GROUP.split("."), "direct", "1")
    folder.mkdir(parents=True)
    (folder / "direct-1.jar").write_bytes(b"PK")
    assert class_path() == CLASS_PATH
