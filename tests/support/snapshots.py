"""The stored snapshot, which has a file of each format. Running this module makes it again."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import xxhash

import fastcass
from fastcass.local import LocalCassandra
from fastcass.local._operations import flush
from tests.support.histories import FORMATS, raw_rows

SAMPLE = Path(__file__).parents[1] / "samples/snapshot"
NAME = "shop.mixed"

_CREATE = [
    "CREATE KEYSPACE shop WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
    "CREATE TYPE shop.place (floor int, name text)",
    f"CREATE TABLE {NAME} (k int, c text, id int, s int STATIC, m map<text, int>, l list<int>, "
    "p place, gone int, PRIMARY KEY (k, c)) WITH CLUSTERING ORDER BY (c DESC) "
    "AND comment = 'it''s' AND "
    "compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}",
]
_COMPRESSIONS = {
    "nb": "{'class': 'LZ4Compressor', 'chunk_length_in_kb': 1}",
    "oa": "{'enabled': false}",
    "da": "{'class': 'ZstdCompressor', 'chunk_length_in_kb': 1}",
}


def digest_of(rows):
    return xxhash.xxh3_64_hexdigest(repr(rows).encode())


def copy_to(folder):
    return Path(shutil.copytree(SAMPLE / "files", folder / "snapshot"))


def _writes(turn):
    for k in range(turn, 300, turn + 1):
        yield f"INSERT INTO {NAME} (k, c, id, gone) VALUES ({k}, 'a', {3 * k + turn}, 1)"
    for c in range(90):  # Enough for an index of the partition's rows.
        yield f"UPDATE {NAME} SET id = {turn}, l += [{c}] WHERE k = 7 AND c = 'c{c}'"
    changes = f"s = {turn}, m['{turn}'] = 1, p.floor = 2"
    yield f"UPDATE {NAME} USING TTL 9999 SET {changes} WHERE k = 4 AND c = 'a'"
    yield f"DELETE FROM {NAME} WHERE k = 7 AND c > 'c{turn}' AND c <= 'c{turn}5'"
    yield f"DELETE FROM {NAME} WHERE k = {10 + turn}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        for turn, (version, options) in enumerate(FORMATS.items()):
            options = options | {"flush_compression": "table", "column_index_size": "1KiB"}
            with (
                LocalCassandra(directory=folder, port=0, options=options) as server,
                server.connect() as session,
            ):
                for text in _CREATE * (turn == 0):
                    session.execute(text)
                session.execute(f"ALTER TABLE {NAME} WITH compression = {_COMPRESSIONS[version]}")
                for text in _writes(turn):
                    session.execute(text)
                flush(server, "shop")
                if version == "da":
                    session.execute(f"ALTER TABLE {NAME} DROP gone")
                    shutil.rmtree(SAMPLE, ignore_errors=True)
                    shutil.copytree(server.snapshot(NAME), SAMPLE / "files")
                    rows = raw_rows(fastcass.Table(NAME, cluster=server.address))
    (SAMPLE / "rows.json").write_text(
        json.dumps({"count": len(rows), "digest": digest_of(rows)}) + "\n"
    )


if __name__ == "__main__":
    sys.exit(main())
