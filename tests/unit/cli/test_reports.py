import json
import os
import subprocess
import sys

import pytest

from fastcass._sources.cache import entry
from fastcass._sources.cache.entry import CacheEntry
from fastcass._spec.settings import DEFINITIONS
from fastcass.cli._options import with_password
from tests.support.commands import run, run_json


def test_settings_gives_each_value_and_its_source_but_no_password(monkeypatch):
    monkeypatch.setenv("FASTCASS_PAGE_BYTES", "'2 MB'")
    monkeypatch.setenv("FASTCASS_PASSWORD", "hunter2")
    options = "--username", "me", "--hosts", "a, [::1]:2,", "--no-tls"
    shown = run_json("settings", *options)
    assert list(shown) == list(DEFINITIONS)
    found = {name: (state["value"], state["source"]) for name, state in shown.items()}
    assert found["page_bytes"] == (2_000_000, "variable")
    assert found["hosts"] == (["a", "[::1]:2"], "option")
    assert found["tls"] == (False, "option")
    assert found["port"] == (9042, "default")
    assert "hunter2" not in f"{shown} {run('settings', *options).output}"


def test_settings_says_what_unset_means():
    rows = dict(line.split(maxsplit=1) for line in run("settings").stdout.splitlines())
    assert rows["FASTCASS_PAGE_BYTES"].endswith("unset: it is 4 MiB, or less if pages are slow")
    assert rows["FASTCASS_USERNAME"].endswith("unset")


def test_settings_marks_bad_values_and_fails(monkeypatch):
    monkeypatch.setattr("fastcass._spec.settings._warned_of", set())
    monkeypatch.setenv("FASTCASS_PORT", "many")
    monkeypatch.setenv("FASTCASS_HOSTS", "me:hunter2@db")
    monkeypatch.setenv("FASTCASS_CONCURENCY", "2")
    result = run("settings")
    assert result.exit_code == 1
    assert "many (NOT VALID)" in result.stdout
    assert "FASTCASS_PORT='many' is not valid" in result.stderr
    assert result.stderr.count("Did you mean FASTCASS_CONCURRENCY?") == 1
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["inspect", "samples"], 1, "with its keyspace"),
        (["inspect", "a.b", "--port", "x"], 2, "--port='x' is not valid"),
        (["inspect", "a.b", "--username", "me"], 1, "set FASTCASS_PASSWORD"),
        (["inspect", "a.b", "--password", "x"], 2, "No such option"),
        (["tune", "a.b", "--seconds", "0"], 2, "a time above zero"),
        (["cache", "list", "no/such/folder"], 2, "does not exist"),
    ],
)
def test_a_mistake_is_one_message(arguments, status, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


def test_a_terminal_is_asked_for_the_password(monkeypatch):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("click.prompt", lambda text, hide_input, err: hide_input and "hunter2")
    assert with_password({"username": "me", "port": None}) == {
        "username": "me",
        "password": "hunter2",
    }


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fastcass", "settings"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_server_status_as_json(tmp_path):
    result = run("server", "status", "--port", 0, "--directory", tmp_path, "--json")
    status = json.loads(result.stdout)
    assert (result.exit_code, status["running"], status["nodes"][0]["pid"]) == (3, False, None)


@pytest.fixture
def copies(tmp_path, monkeypatch):
    def make(table, version=entry.FORMAT):
        copy = CacheEntry.of(tmp_path, table, version)
        with copy.locked():
            copy.begin_generation({"table": table, "columns": ["x", "y"], "where": None}, {})
        return copy

    make("ks.fresh")
    with monkeypatch.context() as patch:
        now = entry.time.time()
        patch.setattr(entry.time, "time", lambda: now - 2 * 86400)
        (make("ks.old").path / "notes.txt").write_text("mine")
    make("ks.newer", 3)
    (make("ks.damaged").path / "copy.json").write_text("{")
    return tmp_path


def listed(path):
    return sorted(copy["table"] or copy["state"] for copy in run_json("cache", "list", path))


def test_cache_lists_every_copy_with_its_state(copies):
    assert listed(copies) == ["damaged", "ks.fresh", "ks.old", "newer format"]
    text = run("cache", "list", copies).stdout
    assert all(part in text for part in ["x, y", "2 days", "(damaged)", "4 copies"])


@pytest.mark.parametrize(
    ("options", "removed"),
    [
        (["--table", " KS.Fresh"], ["ks.fresh"]),
        (["--older-than", "1 day"], ["ks.old"]),
        (["--older-than", "1d", "--table", "ks.fresh"], []),
    ],
)
def test_cache_clears_only_what_the_filters_choose(copies, options, removed):
    before = set(listed(copies))
    assert [copy["table"] for copy in run_json("cache", "clear", copies, *options)] == removed
    assert sorted(before - set(listed(copies))) == removed


def test_a_mistaken_filter_clears_nothing(copies):
    assert "Did you mean 'ks.fresh'" in run("cache", "clear", copies, "--table", "ks.fres").stderr
    for option in ("--table", "--older-than"):
        assert run("cache", "clear", copies, option, "").exit_code == 1
    assert len(listed(copies)) == 4


def test_clearing_everything_spares_the_files_of_the_user(copies):
    assert "Removed 4 copies" in run("cache", "clear", copies).stdout
    assert [path.name for path in copies.rglob("*") if path.is_file()] == ["notes.txt"]
