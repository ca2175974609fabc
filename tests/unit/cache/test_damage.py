"""Kills, damage, full disks and races. Each time, the rows must be right."""

import errno
import faulthandler
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import warnings
from types import SimpleNamespace

import pytest

from fastcass import Loader
from fastcass._sources.cache import entry, generation, piece
from fastcass._sources.cache.piece import AtomicFile
from fastcass.errors import ConfigError
from tests.support.caches import pieces
from tests.support.epochs import flat

ALL = list(range(5000))
fork = multiprocessing.get_context("fork")


def loader_on(table, path, **settings):
    return Loader(table, 100, cache=path, page_bytes=900, **settings)


def in_child(work):
    process = fork.Process(target=work)
    process.start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def failing_write(number, fail):
    """In place of `AtomicFile.write`: from that call on, it writes half and then fails."""
    write, calls = AtomicFile.write, iter(range(1 << 30))

    def failing(file, data):
        if next(calls) >= number:
            write(file, data[: len(data) // 2])
            fail()
        write(file, data)

    return failing


def check_whole_then_warm(table, path):
    loader = loader_on(table, path)
    assert flat(loader) == ALL
    kept = loader.stats.cached_rows
    with warnings.catch_warnings(action="error"):
        assert (flat(loader), loader.stats.pages) == (ALL, 0)
    return kept


@pytest.mark.parametrize("write", [0, 1, *random.Random(0).sample(range(12, 70), 6)])
def test_a_filler_that_is_killed_keeps_its_finished_pieces(ids, tmp_path, write, monkeypatch):
    def fill():
        AtomicFile.write = failing_write(write, lambda: os.kill(os.getpid(), signal.SIGKILL))
        list(loader_on(ids, tmp_path))

    assert exit_code(in_child(fill)) == -signal.SIGKILL
    assert list(tmp_path.rglob("*.unfinished"))
    monkeypatch.setattr(entry, "_ABANDONED_SECONDS", -1)
    with warnings.catch_warnings(action="error"):
        assert (check_whole_then_warm(ids, tmp_path) > 0) == (write > 1)
    assert not list(tmp_path.rglob("*.unfinished"))


def test_a_file_that_another_is_writing_is_not_swept(ids, tmp_path, monkeypatch):
    list(loader_on(ids, tmp_path))
    (victim := pieces(tmp_path)[0]).unlink()
    busy = AtomicFile(victim)
    monkeypatch.setattr(entry, "_ABANDONED_SECONDS", -1)
    list(loader_on(ids, tmp_path))
    assert len(list(tmp_path.rglob("*.unfinished"))) == 1
    busy.close()


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "extended": lambda path: path.write_bytes(path.read_bytes() * 2),
    "a value": lambda path: flip(path, 7),
    "a row count": lambda path: flip(path, -32),
    "the checksum": lambda path: flip(path, -1),
    "swapped": lambda path: shutil.copy(pieces(path.parent)[0], path),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("same_loader", [False, True])
def test_a_damaged_piece_is_fetched_again_with_a_warning(ids, tmp_path, damage, same_loader):
    loader = loader_on(ids, tmp_path)
    list(loader), list(loader)
    DAMAGE[damage](victim := pieces(tmp_path)[5])
    os.utime(victim, (1, 1))  # The file system's clock may not have moved yet.
    loader = loader if same_loader else loader_on(ids, tmp_path)
    with pytest.warns(UserWarning, match=f"{victim.name} is damaged"):
        assert flat(loader) == ALL
    assert 4500 < loader.stats.cached_rows < 5000
    assert check_whole_then_warm(ids, tmp_path) == 5000


def test_shortening_a_piece_that_is_being_decoded_ends_the_process(ids, tmp_path):
    def read_on():
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        next(batches := iter(Loader(ids, 1, shuffle=True, cache=tmp_path)))  # One shuffle buffer.
        for path in pieces(tmp_path):
            os.truncate(path, 0)
        list(batches)

    list(loader_on(ids, tmp_path))
    assert exit_code(in_child(read_on)) == -signal.SIGBUS


def test_a_piece_is_verified_once_even_where_it_does_not_stay_mapped(ids, tmp_path, monkeypatch):
    list(loader := loader_on(ids, tmp_path))
    verified, new_checksum = [], piece._new_checksum
    monkeypatch.setattr(generation, "_MAX_KEPT_BYTES", 10_000)
    monkeypatch.setattr(piece, "_new_checksum", lambda p: verified.append(p) or new_checksum(p))
    assert [flat(loader), flat(loader)] == [ALL, ALL]
    assert sorted(verified) == pieces(tmp_path)
    assert 0 < len(loader._runner.handle.kept.pages.generation._kept) < len(verified) / 2


@pytest.mark.parametrize("text", [b"", b"[]", b"\xff", None])
def test_a_damaged_description_begins_a_new_filling(ids, tmp_path, text):
    list(loader_on(ids, tmp_path))
    (manifest,) = tmp_path.rglob("copy.json")
    altered = manifest.read_bytes().replace(b'"density": [\n    ', b'"density": [\n    1')
    manifest.write_bytes(altered if text is None else text)
    with pytest.warns(UserWarning, match="is filled again"):
        assert check_whole_then_warm(ids, tmp_path) == 0


def test_a_newer_format_is_refused_and_left_alone(ids, tmp_path):
    list(loader_on(ids, tmp_path))
    (manifest,) = tmp_path.rglob("copy.json")
    newer = {"fastcass_cache_format": 3, "copy": {}, "checksum": entry._checksum(3, {})}
    manifest.write_text(json.dumps(newer))
    with pytest.raises(ConfigError, match="Upgrade fastcass"):
        list(loader_on(ids, tmp_path))
    assert pieces(tmp_path)


@pytest.mark.parametrize("write", [0, 1, 17, 44])
def test_a_disk_that_fills_up_falls_back_to_the_server(ids, tmp_path, monkeypatch, write):
    def no_space():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(AtomicFile, "write", failing_write(write, no_space))
        loader = loader_on(ids, tmp_path)
        for _ in range(2):
            with pytest.warns(UserWarning, match="No space left"):
                assert flat(loader) == ALL
    assert not list(tmp_path.rglob("*.unfinished"))
    assert (check_whole_then_warm(ids, tmp_path) > 0) == (write > 1)


def test_a_write_that_the_system_cuts_short(ids, tmp_path):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
        with pytest.warns(UserWarning, match="too large"):
            assert flat(loader_on(ids, tmp_path)) == ALL

    assert exit_code(in_child(fill)) == 0
    check_whole_then_warm(ids, tmp_path)


def test_the_last_of_the_disk_is_left_free(ids, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=1e9, free=4e7))
    with pytest.warns(UserWarning, match="nearly full"):
        assert flat(loader_on(ids, tmp_path)) == ALL
    assert not pieces(tmp_path)


def test_the_cap_holds_for_the_whole_folder(ids, tmp_path):
    for table in (ids, ids.split([0.5, 0.5])[0]):
        loader = loader_on(table, tmp_path, cache_max_bytes="20kB")
        for _ in range(2):
            with pytest.warns(UserWarning, match="cache_max_bytes"):
                assert flat(loader) == table.read().tolist()
    assert 15_000 < sum(path.stat().st_size for path in pieces(tmp_path)) <= 20_000


def test_several_fillers_at_once(ids, tmp_path):
    start = fork.Barrier(3)

    def fill():
        loader = loader_on(ids, tmp_path)
        start.wait()
        with warnings.catch_warnings(action="error"):
            assert [flat(loader), flat(loader)] == [ALL, ALL]

    assert [exit_code(each) for each in [in_child(fill) for _ in range(3)]] == [0, 0, 0]
    assert check_whole_then_warm(ids, tmp_path) == 5000


def test_a_large_disk_keeps_only_a_gibibyte_free(ids, tmp_path, monkeypatch):
    disk = SimpleNamespace(total=1 << 40, free=1 << 30)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    with pytest.warns(UserWarning, match="nearly full"):
        list(loader_on(ids, tmp_path))
    disk.free += 1 << 20
    assert check_whole_then_warm(ids, tmp_path) == 0


def test_nothing_is_evicted_to_make_room(ids, tmp_path):
    list(loader_on(ids, tmp_path))
    with pytest.warns(UserWarning, match="cache_max_bytes"):
        list(loader_on(ids.split([0.5, 0.5])[0], tmp_path, cache_max_bytes="45kB"))
    assert check_whole_then_warm(ids, tmp_path) == 5000


def test_a_writer_that_fails_in_any_way_lets_the_epoch_go_on(ids, tmp_path, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr(piece.PieceFile, "add", fail)
    with pytest.warns(UserWarning, match="takes no more rows: MemoryError"):
        assert sum(map(len, loader_on(ids, tmp_path))) == 5000
