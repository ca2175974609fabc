"""Fetching OpenJDK, with a stand-in for conda-forge."""

import asyncio
import shutil

import pytest

from fastcass.errors import ConfigError, LocalServerError
from fastcass.local._java import find_java
from fastcass.local._versions import LINES


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch, fake_java, _private_folders):
    """The packages that were installed. The machine has no Java."""
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = []

    async def solve(channels, specs, **_):
        return [f"{channels[0]}::{specs[0]}"]

    async def install(packages, folder, cache_dir, **_):
        cache_dir.mkdir(parents=True)
        version = packages[0].split()[1].replace("*", f"0.{len(found)}")
        shutil.copytree(fake_java(version), folder)
        found.extend(packages)

    monkeypatch.setattr("rattler.solve", solve, raising=False)
    monkeypatch.setattr("rattler.install", install)
    return found


def test_each_line_fetches_its_java_once_and_says_so(installed, capsys, tmp_path):
    first = find_java(LINES["5.0"])
    said = capsys.readouterr().err
    assert "no `java` on PATH" in said
    assert f"OpenJDK 17 from conda-forge into {tmp_path}/cache/openjdk-17" in said
    assert "FASTCASS_FETCH_JAVA=0" in said
    assert find_java(LINES["5.0"]) == first
    assert not capsys.readouterr().err
    assert (first.version, find_java(LINES["4.1"]).version) == (17, 11)
    assert installed == ["conda-forge::openjdk 17.*", "conda-forge::openjdk 11.*"]
    assert not list(tmp_path.glob("cache/*.partial"))


def test_only_a_java_that_does_not_suit_leads_to_a_fetch(installed, fake_java, monkeypatch, capsys):
    monkeypatch.setenv("JAVA_HOME", str(fake_java("11.0.9")))
    assert (find_java(LINES["5.0"]).version, installed) == (11, [])
    monkeypatch.setenv("JAVA_HOME", str(fake_java("21.0.1")))
    assert find_java(LINES["5.0"]).version == 17
    assert "is Java 21" in capsys.readouterr().err


def test_it_can_be_forbidden_and_what_was_fetched_still_serves(installed, monkeypatch):
    find_java(LINES["5.0"])
    monkeypatch.setenv("FASTCASS_FETCH_JAVA", "0")
    assert find_java(LINES["5.0"]).version == 17
    with pytest.raises(LocalServerError, match=r"Install Java 11.*unset FASTCASS_FETCH_JAVA"):
        find_java(LINES["4.1"])
    monkeypatch.setenv("FASTCASS_FETCH_JAVA", "perhaps")
    with pytest.raises(ConfigError, match="FASTCASS_FETCH_JAVA"):
        find_java(LINES["4.1"])
    assert len(installed) == 1


def test_a_failed_download_names_the_remedy_and_leaves_nothing(monkeypatch, tmp_path):
    async def install(packages, folder, **_):
        folder.mkdir()
        raise OSError("no route")

    monkeypatch.setattr("rattler.install", install)
    with pytest.raises(LocalServerError, match=r"(?s)OpenJDK 17 .*no route.*FASTCASS_JAVA_HOME"):
        find_java(LINES["5.0"])
    assert not [path for path in tmp_path.glob("cache/*") if path.is_dir()]


def test_what_a_killed_fetch_left_is_replaced(installed, tmp_path):
    (tmp_path / "cache/openjdk-17/bin").mkdir(parents=True)
    (tmp_path / "cache/openjdk-17/bin/java").touch()
    assert (find_java(LINES["5.0"]).version, len(installed)) == (17, 1)


def test_a_fetched_java_that_does_not_run_is_named():
    find_java(LINES["5.0"]).executable.write_text("")
    with pytest.raises(LocalServerError, match=r"does not run.*Delete .*openjdk-17"):
        find_java(LINES["5.0"])


def test_it_works_inside_an_event_loop_as_in_a_notebook():
    async def cell():
        return find_java(LINES["5.0"])

    assert asyncio.run(cell()).version == 17
