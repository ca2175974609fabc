"""Packed tables through their parsers: the manifest, and the columns of a pack.

Checksums would stop nearly every input, so they are made to fit. The input's first byte chooses the
parser.
"""

import json
import struct
import sys
from contextlib import suppress
from random import Random

import numpy as np

from fastcass._native.decoder import ColumnError, Rows, to_columns, to_rows
from fastcass._sources.packed import manifest
from fastcass._sources.packed.cells import DamagedError
from fastcass._sources.packed.layout import Layout
from tests.support.encoding import cell

_COLUMN = struct.Struct(">bH")  # A width, and the size of the data.
_MAX_PACKS = 1 << 16  # More only take longer.

manifest.MAX_PACKS = _MAX_PACKS


def seeds():
    random = Random(0)
    for _ in range(200):
        count, parts = random.choice([0, 1, 5, 33, 70]), []
        for _ in range(random.randint(1, 4)):
            width = random.choice([-1, -1, 0, 1, 4, 8, 11])
            values = [random.randbytes(width if width >= 0 else random.randrange(10))] * count
            data = b"".join(values if width >= 0 else map(cell, [None, *values][:count]))
            parts += _COLUMN.pack(width, len(data)), data
        yield bytes([1, count, random.randrange(4)]) + b"".join(parts)
    members = [{"kind": "int"}, {"kind": "vector", "members": [{"kind": "float"}], "dimension": 3}]
    cql_type = {"kind": "udt", "members": members, "name": "u", "fields": ["a", "b"]}
    column = {"name": "c", "type": cql_type, "declared": "u", "can_be_null": True, "bytes": 9}
    stripes = [[100, 7, 3], [5, 1, 1]]
    content = {"columns": [column], "comment": "", "clustered": False, "stripes": stripes}
    yield b"\0" + json.dumps(content).encode()


def run(data: bytes) -> None:
    if len(data) >= 3:
        (_run_columns if data[0] % 2 else _run_manifest)(data[1:])


def _run_manifest(text):
    with suppress(ValueError, RecursionError):
        content = json.loads(text)
        stored = {"fastcass": 2, "table": content, "checksum": manifest.checksum(content)}
        text = json.dumps(stored).encode()
    try:
        layout = Layout(manifest.Manifest.load(text).stripes)
    except (DamagedError, manifest.NewerError):
        return
    for position in {0, layout.samples // 2, layout.samples - 1} if layout.samples else ():
        pack = layout.pack_at(position)
        assert pack.position <= position < pack.position + pack.samples
        last = pack.first_ordinal + pack.step * (pack.samples - 1)
        assert [part[0] for part in layout.locate(np.array([last]))] == [
            pack.number,
            pack.samples - 1,
        ]


def _run_columns(data):
    """Each column is a heap block of its exact size, so that ASan sees an overrun of one byte."""
    count, step, data, columns = data[0], data[1], data[2:], []
    while len(data) >= _COLUMN.size:
        width, size = _COLUMN.unpack_from(data)
        columns.append((width, np.frombuffer(data[_COLUMN.size :][:size], "uint8").copy()))
        data = data[_COLUMN.size + size :]
    keep = (np.arange(count) % step == 0).view("uint8") if step else None
    try:
        kept, page = to_rows(columns, count, keep, lambda size: np.full(size, 0xEE, "uint8"))
    except ColumnError:
        return
    if not (columns and kept):
        return
    rows = Rows(len(columns))
    assert rows.extend(page, kept, sys.maxsize, None) == (kept, len(page))
    again = to_rows(to_columns(rows, 0, 1, len(columns)), kept, None, bytearray)
    assert again == (kept, page)
