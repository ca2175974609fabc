"""A snapshot in which one file is the input. Its first byte chooses which.

Checksums would stop nearly every input, so those of Statistics.db and Data.db are made to fit.
"""

import struct
import zlib
from collections import Counter
from contextlib import suppress
from itertools import pairwise

from fastcass._cql.page import Origin
from fastcass._native.pool import Pool
from fastcass._native.sstable import token_of
from fastcass._sources.snapshot import listing
from fastcass._sources.snapshot.layouts import table_layout
from fastcass._sources.snapshot.query import Query, Selection
from fastcass._sources.snapshot.sstable import SSTable
from fastcass._sources.snapshot.storage import File, Storage
from fastcass.errors import Error
from tests.support.snapshots import SAMPLE

_UNUSED = ("Filter.db", "Digest.crc32", "TOC.txt")
_FILES = {p.name: p.read_bytes() for p in sorted((SAMPLE / "files").iterdir())}
_NAMES = [name for name in _FILES if not name.endswith(_UNUSED)]
_TOKENS = [-(2**63), -(2**61), 5, token_of((7).to_bytes(4)) - 1, 2**63 - 1]


class _Memory(dict):
    protocol = ("memory",)

    def unstrip_protocol(self, path):
        return path

    def cat_file(self, path, start, end):
        return self[path][start:end]


def seeds():
    for number, name in enumerate(_NAMES):
        yield bytes([number]) + _FILES[name]


def run(data: bytes) -> None:
    if not data:
        return
    name = _NAMES[data[0] % len(_NAMES)]
    storage = Storage(_Memory(_FILES | {name: _with_checksums(name, bytearray(data[1:]))}))
    files = {each: File(storage, each, len(content)) for each, content in storage.fs.items()}
    with suppress(Error):
        folder = listing.Folder("snapshot", files, listing._definition(files))
        listing._checked_against_manifest(folder, Counter())
        version = name[:2] if name[2] == "-" else "nb"
        (own,) = (c for c in listing.sstables_in(folder) if c["Data.db"].name.startswith(version))
        sstable, columns = SSTable(own, folder.definition, 1), folder.definition.schema.columns
        layout = table_layout(folder.definition, columns, 0)
        for tokens in pairwise(_TOKENS):
            Query(Selection([sstable], layout, len(columns), Pool(0)), Origin(tokens)).pages(
                1 << 20
            )


def _with_checksums(name, data):
    if name.endswith("Statistics.db"):
        starts = [start for _, start in struct.iter_unpack(">ii", _FILES[name][8:40])]
    elif info := name.endswith("Data.db") and _FILES.get(name.replace("Data", "CompressionInfo")):
        count = next(n for n in range(1, 999) if info[-8 * n :].startswith(bytes(8)))
        starts = struct.unpack(f">{count}q", info[-8 * count :])
    else:
        starts = []
    for start, stop in pairwise([*starts, len(data)]):
        if start + 4 <= stop <= len(data):
            data[stop - 4 : stop] = zlib.crc32(data[start : stop - 4]).to_bytes(4)
    return bytes(data)
