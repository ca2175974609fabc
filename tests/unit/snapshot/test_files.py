"""The stored snapshot: whole, as people copy it, and damaged in every component."""

import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
import threading
import zlib
from contextlib import suppress
from random import Random

import fsspec
import pytest
from cassandra.metadata import Murmur3Token

import fastcass
from fastcass import Loader, RangeShards, Table
from fastcass._native import sstable
from fastcass._sources.snapshot import query
from fastcass.errors import ConfigError, DataError, SchemaError, StateError, StoppedError
from tests.support import snapshots
from tests.support.commands import run_json
from tests.support.epochs import flat, interrupted, resumed
from tests.support.histories import raw_rows
from tests.support.snapshots import NAME, SAMPLE

EXPECTED = json.loads((SAMPLE / "rows.json").read_text())
FILES = sorted(path.name for path in (SAMPLE / "files").iterdir())
UNUSED = ("Filter.db", "Digest.crc32", "TOC.txt")


@pytest.fixture
def folder(tmp_path):
    return snapshots.copy_to(tmp_path)


def is_whole(snapshot, shards=1):
    rows = raw_rows(Table(NAME, snapshot=snapshot), shards)
    return {"count": len(rows), "digest": snapshots.digest_of(rows)} == EXPECTED


def one(folder, pattern):
    (found,) = folder.glob(pattern)
    return found


@pytest.mark.parametrize("shards", [1, 2, 1000])
def test_files_of_all_three_formats_give_the_servers_rows(folder, shards):
    assert {name[:2] for name in FILES if "Data" in name} == {"nb", "oa", "da"}
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]}
    assert is_whole(folder, shards)
    assert {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]} == before


def test_pages_and_blocks_may_end_anywhere(folder, monkeypatch):
    monkeypatch.setattr(query, "PAGE_BYTES", 3)
    monkeypatch.setattr(query, "_BLOCKS_BYTES", 1)
    assert is_whole(folder)


def test_the_hashes_equal_those_of_libraries():
    data = Random(0).randbytes(5000)
    for size in [*range(1, 200), 4096, 5000]:
        assert sstable.token_of(data[:size]) == Murmur3Token.hash_fn(data[:size])
        crc = zlib.crc32(data[:size])
        sstable.check_chunks(data[:size], size, crc.to_bytes(4))
        with pytest.raises(sstable.FormatError):
            sstable.check_chunks(data[:size], size, (crc ^ 1).to_bytes(4))


def test_a_snapshot_is_found_as_people_gather_it(folder, tmp_path):
    nested = tmp_path / "all/node1/data/shop/mixed-0123456789abcdef0123456789abcdef"
    shutil.copytree(folder, nested / "snapshots/monday")
    shutil.copytree(folder, tmp_path / "all/node2/snapshots/monday")
    (nested / "nb-9-big-Data.db").write_text("A live file, which is no part of it.")
    (nested / "snapshots/monday/.index").mkdir()
    (nested / "snapshots/monday/.index/nb-1-big-Data.db").write_text("That of an index.")
    assert is_whole(tmp_path / "all")
    assert is_whole([f"{folder}/", f"file://{folder}"])
    shutil.copytree(folder, nested / "snapshots/tuesday")
    with pytest.raises(ConfigError, match=r"several snapshots.*monday, tuesday"):
        is_whole(tmp_path / "all")

    second = tmp_path / "second data directory"
    second.mkdir()
    for path in folder.glob("oa-*"):
        path.rename(second / path.name)
    one(folder, "nb-*Summary.db").unlink()
    for name in ("schema.cql", "manifest.json"):
        (folder / name).write_text((folder / name).read_text(), "utf-8-sig", newline="\r\n")
    assert is_whole([folder, second], shards=7)


def test_no_nodes_folder_is_passed_over(folder, tmp_path):
    gathered = tmp_path / "gathered"
    gathered.mkdir()
    shutil.copy(folder / "schema.cql", gathered)
    with pytest.raises(DataError, match="neither SSTables nor a manifest"):
        is_whole(gathered)
    (gathered / "linked").symlink_to(folder)
    (gathered / "loop").symlink_to(gathered)
    assert is_whole(gathered)
    (gathered / "cut short").mkdir()
    for name in ("manifest.json", "schema.cql"):
        shutil.copy(folder / name, gathered / "cut short")
        with pytest.raises(fastcass.Error, match="cut short"):
            is_whole(gathered)


def test_one_file_does_not_stand_in_for_those_of_two_nodes(folder, tmp_path):
    second = tmp_path / "second data directory"
    second.mkdir()
    for path in folder.glob("oa-*"):
        path.rename(second / path.name)
    with pytest.raises(DataError, match=r"lists oa-.* the folder lacks it"):
        is_whole([folder, second, shutil.copytree(folder, tmp_path / "other node")])


def test_listed_folders_of_different_tags_are_refused(folder, tmp_path):
    days = [shutil.copytree(folder, tmp_path / "snapshots" / day) for day in ("sunday", "monday")]
    with pytest.raises(ConfigError, match=r"several snapshots.*monday, sunday"):
        is_whole(days)


def test_a_url_is_read_by_ranges_and_its_secrets_are_never_shown(folder, monkeypatch):
    memory = fsspec.filesystem("memory")
    memory.put(str(folder), "/bucket/monday", recursive=True)
    assert is_whole("memory://bucket/monday", shards=3)
    memory.mv("/bucket/monday", "/ann:s3cret@bucket/monday", recursive=True)
    memory.pipe("/ann:s3cret@bucket/monday/manifest.json", b"damaged")
    with pytest.raises(DataError, match=r"^memory://bucket/monday/manifest\.json is damaged"):
        is_whole("memory://ann:s3cret@bucket/monday")
    memory.rm("/ann:s3cret@bucket", recursive=True)
    table = Table(NAME, snapshot="unknown://ann:s3cret@host/path?signature=s3cret")
    with pytest.raises(ConfigError, match="unknown://host/path") as raised:
        table.count()
    assert "s3cret" not in f"{raised.value} {table!r} {table._repr_html_()}"


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(UNUSED)])
def test_a_component_that_is_missing_or_cut_short_is_named(folder, name):
    data = (folder / name).read_bytes()
    # Rows.db has no end that could be checked, and only the start of each of its entries is read.
    for size in {0} if "Rows" in name else {0, len(data) // 2, len(data) - 3}:
        (folder / name).write_bytes(data[:size])
        with pytest.raises(fastcass.Error, match=name.replace("CRC", "(CRC|Data)")):
            is_whole(folder, shards=300)
    (folder / name).unlink()
    if name.endswith("Summary.db"):
        assert is_whole(folder, shards=3)
    else:
        with pytest.raises(fastcass.Error, match=name):
            is_whole(folder)


@pytest.mark.filterwarnings("ignore:This snapshot holds only")
@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".db")])
def test_a_flipped_bit_is_an_error_or_harmless(folder, name):
    data, random = (folder / name).read_bytes(), Random(name)
    for place in random.sample(range(len(data)), min(len(data), 12)):
        flipped = bytearray(data)
        flipped[place] ^= 1 << random.randrange(8)
        (folder / name).write_bytes(flipped)
        if name.endswith(("Data.db", "Statistics.db")):
            with pytest.raises(DataError, match=name):
                is_whole(folder)
        with suppress(DataError):
            assert is_whole(folder, shards=5)


def replace_in(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))


def test_what_cannot_be_read_exactly_is_refused_by_name(folder, tmp_path):
    def refused(change, error, message):
        copy = shutil.copytree(folder, tmp_path / str(len([*tmp_path.iterdir()])))
        change(copy)
        with pytest.raises(error, match=message):
            Table(NAME, snapshot=copy).count()

    def as_version(copy):
        (copy / "manifest.json").unlink()
        for path in copy.glob("nb-*"):
            path.rename(copy / path.name.replace("nb", "me"))

    def in_schema(old, new):
        return lambda copy: replace_in(copy / "schema.cql", old, new)

    refused(as_version, DataError, r"me-.*Data.db has another format.*upgradesstables")
    refused(lambda c: (c / "manifest.json").unlink(), DataError, r"Data.db holds values with a TTL")
    refused(lambda c: (c / "nb-77-big-Data.db").touch(), DataError, "nb-77.* not in the manifest")
    refused(
        lambda c: replace_in(one(c, "nb-*Info.db"), b"LZ4", b"LZO"), DataError, "Info.db.*'LZOCom"
    )
    refused(
        in_schema(b"id int", b"id text"), SchemaError, "Statistics.db is of another table.*'id'"
    )
    refused(in_schema(b"c DESC", b"c ASC"), SchemaError, "another table.*primary key")
    refused(in_schema(b"id int", b"id money"), SchemaError, "schema.cql has the unknown type money")
    refused(in_schema(b".mixed", b".other"), SchemaError, "of shop.other, and not of shop.mixed")
    refused(shutil.rmtree, ConfigError, "There is no snapshot in")
    other = shutil.copytree(folder, tmp_path / "other")
    replace_in(other / "schema.cql", b"ID = ", b"ID = 0")
    with pytest.raises(SchemaError, match="two different tables"):
        Table(NAME, snapshot=[folder, other]).count()
    with pytest.raises(ConfigError, match=r"table\.filter"):
        Table(NAME, where="k = 1", snapshot=folder)
    with pytest.raises(ConfigError, match="Leave sharding= out"):
        list(Loader(Table(NAME, "k", snapshot=folder), 9, sharding=RangeShards("c", ["b"])))


def test_ttls_are_judged_at_the_latest_time_of_the_manifests(folder, tmp_path):
    def statics(*folders):
        return Table(NAME, "s", nulls="skip", snapshot=folders).count()

    later = shutil.copytree(folder, tmp_path / "later")
    manifest = json.loads((later / "manifest.json").read_text())
    (later / "manifest.json").write_text(
        json.dumps(manifest | {"created_at": "2037-01-01T00:00:00Z"})
    )
    with pytest.warns(UserWarning, match="hours apart"):
        assert (statics(folder), statics(later), statics(folder, later)) == (1, 0, 0)


def test_states_and_caches_know_the_files_and_not_their_place(folder, tmp_path):
    def loader(place):
        return Loader(Table(NAME, "k", snapshot=place), 10, shuffle=True, cache=tmp_path / "cache")

    whole = flat(loader(folder))
    _, state = interrupted(loader(folder), 3)
    moved = pickle.loads(pickle.dumps(resumed(loader(folder.rename(tmp_path / "moved")), state)))
    assert flat(moved) == whole[30:]
    assert moved.stats.cached_rows
    replace_in(tmp_path / "moved/manifest.json", b'"created_at" : "20', b'"created_at" : "21')
    with pytest.raises(StateError, match="snapshot is"):
        resumed(loader(tmp_path / "moved"), state)
    list(other := loader(tmp_path / "moved"))
    assert not other.stats.cached_rows


def test_closing_stops_a_scan_and_its_threads(folder):
    before = set(threading.enumerate())
    loader = Loader(Table(NAME, "k", snapshot=folder), 1, queue_bytes=1000)
    next(batches := iter(loader))
    loader.close()
    with pytest.raises(StoppedError):
        list(batches)
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()
    assert len(flat(loader)) == EXPECTED["count"]


def test_inspect_writes_a_program_for_a_snapshot(folder):
    report = run_json("inspect", NAME, "--snapshot", folder, "--columns", "k,c,id,m")
    assert report["estimate"]["rows"] == EXPECTED["count"]
    exec(report["snippet"], names := {})
    assert names["loader"].stats.rows == EXPECTED["count"]


LIMITED = """
import resource, sys
import fastcass
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for place in sys.argv[1:]:
    try:
        print(fastcass.Table("shop.mixed", snapshot=place).count())
    except fastcass.Error as error:
        print(error)
"""


def test_many_files_and_absurd_sizes_stay_within_small_limits(folder, tmp_path):
    many = tmp_path / "many"
    for node in range(700):
        shutil.copytree(folder, many / str(node), copy_function=os.link)
    row, chunk = (shutil.copytree(folder, tmp_path / name) for name in ("row", "chunk"))
    data = bytearray(one(row, "oa-*Data.db").read_bytes())
    data[9:18] = b"\xff" + (1 << 40).to_bytes(8)  # The size of the first static row.
    one(row, "oa-*Data.db").write_bytes(data)
    one(row, "oa-*CRC.db").write_bytes(struct.pack(">II", 1 << 16, zlib.crc32(data)))
    replace_in(
        one(chunk, "nb-*Info.db"), struct.pack(">ii", 1024, 2**31 - 1), b"\x7f\xff\xff\xff" * 2
    )
    command = [sys.executable, "-c", LIMITED, many, row, chunk]
    count, long_row, long_chunk = subprocess.check_output(command, text=True).splitlines()
    assert int(count) == EXPECTED["count"]
    assert "over the limit of 512 MiB" in long_row
    assert "the limit is 2 MiB" in long_chunk
