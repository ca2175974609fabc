"""A snapshot's rows equal the server's, byte for byte, after random histories.

`--histories` sets their number for each format of SSTables.
"""

import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from unittest import mock

import pytest

import fastcass
from tests.support.histories import FORMATS, WITHOUT_SYNCING, compared_columns, play, raw_rows
from tests.support.manual import ROOT

AT_ONCE = 24


@contextmanager
def server_of(cassandra, version):
    """A flush uses the table's own compressor only if it is told to."""
    options = FORMATS[version] | {"flush_compression": "table", "auto_snapshot": False}
    with (
        mock.patch.dict(os.environ, JAVA_TOOL_OPTIONS=WITHOUT_SYNCING),
        cassandra(options=options | {"write_request_timeout": "20s"}) as server,
        server.connect() as session,
    ):
        yield server, session


def histories(server, session, seeds, is_5):
    """Yield a table of each snapshot, and the rows that the server gives for it."""
    for start in range(0, len(seeds), AT_ONCE):
        keyspace = f"history{seeds[start]}"
        for name, folders in play(
            server, session, keyspace, seeds[start : start + AT_ONCE], is_5
        ).items():
            for columns in compared_columns(name, folders, is_5):
                expected = raw_rows(fastcass.Table(name, columns, cluster=server.address))
                yield fastcass.Table(name, columns, snapshot=folders), expected


@pytest.mark.timeout(3000)
@pytest.mark.parametrize(
    "version",
    [
        "nb",
        pytest.param("oa", marks=[pytest.mark.vectors, pytest.mark.slow]),
        pytest.param("da", marks=[pytest.mark.vectors, pytest.mark.slow]),
    ],
)
def test_a_snapshot_has_the_rows_of_its_server(cassandra, version, request):
    count, is_5 = (
        request.config.getoption("--histories"),
        request.config.getoption("--cassandra") >= "5",
    )
    first, rows = 10_000 * list(FORMATS).index(version), 0
    with server_of(cassandra, version) as (server, session):
        for table, expected in histories(server, session, range(first, first + count), is_5):
            assert raw_rows(table) == raw_rows(table, shards=5) == expected, table.name
            rows += len(expected)
        assert {path.name[:2] for path in server.directory.rglob("history*/*/*-Data.db")} == {
            version
        }
    assert rows > 4 * count


# Each rule of the merge, as a change to csrc/sstable that breaks it.
BREAKS = {
    "the higher timestamp wins": (
        "cells",
        "return one.stamp.written > other.stamp.written",
        "return True",
    ),
    "a cell that ends beats a plain one": (
        "cells",
        "return other.stamp.ends == NEVER",
        "return one.stamp.ends == NEVER",
    ),
    "a tombstone beats an expiring cell": (
        "cells",
        "return one.is_tombstone",
        "return other.is_tombstone",
    ),
    "the later end wins": (
        "cells",
        "return one.stamp.ends > other.stamp.ends",
        "return one.stamp.ends < other.stamp.ends",
    ),
    "the greater value wins": (
        "cells",
        "one.value, other.value) > 0",
        "one.value, other.value) < 0",
    ),
    "the later liveness wins": ("cells", "return one.written > other.written", "return True"),
    "an expiring liveness beats a plain one": (
        "cells",
        "return other.ends == NEVER",
        "return one.ends == NEVER",
    ),
    "cells expire": ("cells", " and table.now < cell.stamp.ends", ""),
    "a liveness expires": ("merger", " and self.table.now < self.row.liveness.ends", ""),
    "a deletion wins a tie with a cell": (
        "cells",
        "cell.stamp.written <= max(",
        "cell.stamp.written < max(",
    ),
    "a deletion wins a tie with an element": (
        "cells",
        "written > slot.deleted_at",
        "written >= slot.deleted_at",
    ),
    "a deletion wins a tie with a liveness": (
        "cells",
        "liveness.written > deleted_at",
        "liveness.written >= deleted_at",
    ),
    "partition deletions": (
        "merger",
        "max(self.partition.deleted_at, first.deleted_at)",
        "NO_TIME",
    ),
    "range tombstones": ("merger", "self.has_ranges = True", "pass"),
    "a range ends": ("items", "if kind in (0, 6):", "if False:"),
    "a bound is inclusive or not": ("items", "-1 if reader.marker_kind < 3 else 1", "-1"),
    "row deletions": ("items", "max(deleted_at[0], own)", "deleted_at[0]"),
    "complex deletions": ("cells", "max(slot.deleted_at, own, ", "max(slot.deleted_at, "),
    "dropped cells": ("cells", "max(deleted_at, stored.dropped_at)", "deleted_at"),
    "deleted usual cells": ("cells", "and written > deleted_at and", "and"),
    "dropped usual cells": ("cells", " and written > stored.dropped_at", ""),
    "dropped elements": ("cells", ", own, stored.dropped_at)", ", own)"),
    "a row lives by any cell": (
        "merger",
        "return has_live_cell(self.table, &self.row, is_static)",
        "return is_static and has_live_cell(self.table, &self.row, True)",
    ),
    "a row lives by its liveness": (
        "merger",
        "if self.row.liveness.written != NO_TIME and",
        "if False and",
    ),
    "a partition of only static values": (
        "merger",
        "if self.has_statics and not self.has_rows",
        "if False",
    ),
    "descending order": ("order", "if order.descends:", "if False:"),
    "a tombstone beats a counter": (
        "cells",
        "elif not slot.cell.is_tombstone and (cell.is_tombstone or cell_wins(&cell, &slot.cell)):",
        "elif cell_wins(&cell, &slot.cell):",
    ),
    "the latest shard counts": (
        "cells",
        "clock, count = <int64_t>load_be64(shard.at + 16), INT64_MIN",
        "clock = <int64_t>load_be64(shard.at + 16)",
    ),
}

COMPARE = """
import importlib.util, pickle, sys
spec = importlib.util.spec_from_file_location("fastcass._native.sstable", sys.argv[1])
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
from tests.support.histories import raw_rows
with open(sys.argv[2], "rb") as file:
    print(all(raw_rows(table) == expected for table, expected in pickle.load(file)))
"""


def agrees_when_built_with(folder, file="cells", old="\n", new="\n"):
    sources = shutil.copytree(ROOT / "csrc", folder / "csrc", dirs_exist_ok=True)
    text = (path := sources / f"sstable/{file}.pxi").read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    code, library = folder / "sstable.c", folder / "sstable.so"
    cython = [sys.executable, "-m", "cython", "--module-name", "fastcass._native.sstable"]
    subprocess.run([*cython, sources / "sstable.pyx", "-o", code], check=True)
    includes = ["-I", sources, "-I", sysconfig.get_path("include")]
    subprocess.run(["cc", "-shared", "-fPIC", "-w", *includes, code, "-o", library], check=True)
    command = [sys.executable, "-c", COMPARE, library, folder / "cases"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout == "True\n"


@pytest.mark.slow
@pytest.mark.vectors
@pytest.mark.timeout(3000)
def test_breaking_any_rule_of_the_merge_makes_the_histories_fail(cassandra, tmp_path):
    with server_of(cassandra, "nb") as (server, session):
        (tmp_path / "cases").write_bytes(
            pickle.dumps([*histories(server, session, range(96), True)])
        )
        assert agrees_when_built_with(tmp_path)
        assert [
            rule for rule, edit in BREAKS.items() if agrees_when_built_with(tmp_path, *edit)
        ] == []
