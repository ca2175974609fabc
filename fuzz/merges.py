"""The bytes of Data.db through the merger. The input's first bytes choose the table and the files.

Each block is a heap block of its exact size, so that ASan sees an overrun of one byte.
"""

import sys
from contextlib import suppress
from functools import cache, partial
from random import Random

import numpy as np

from fastcass._cql.statements import TableName
from fastcass._native.decoder import Rows
from fastcass._native.sstable import (
    KINDS,
    ORDERS,
    FileLayout,
    FormatError,
    Merger,
    TableLayout,
    token_of,
)
from fastcass._sources.snapshot.layouts import table_layout
from fastcass._sources.snapshot.listing import list_snapshot
from fastcass._sources.snapshot.sstable import SSTable
from tests.support.snapshots import NAME, SAMPLE

_LISTING = list_snapshot([str(SAMPLE / "files")], TableName.parse(NAME))
_FILES = [SSTable(each, _LISTING.definition, 3) for each in _LISTING.sstables]
_NAMES = (*_LISTING.definition.schema.columns, "writetime(m)", "writetime(id)")
_TABLE = table_layout(_LISTING.definition, _NAMES, 0)
_RING = -(2**63), 2**63 - 1


def seeds():
    """Real partitions, and rows of counters and of many columns that the stored files lack."""
    for number, file in enumerate(_FILES):
        for key in (4, 7, 10, 11, 12, 23, 29):
            token = token_of(key.to_bytes(4))
            for start, stop in file.extents(token - 1, token):
                yield bytes([0, number, 255]) + bytes(file.data.read(start, stop)[: stop - start])
    shard = b"\0\1\x80\0" + bytes(range(32))
    for seed in range(1, 256):
        random = Random(seed)
        cells = [b"\x08" + bytes([len(shard)]) + shard, b"\x01\x08\x02\0\1\x01a"]
        body = b"\0\5" + random.choice(cells) * random.randint(1, 2)
        row = b"\x24" + b"\0\4abcd" * random.randrange(2) + bytes([len(body)]) + body
        yield bytes([seed, 0, 255]) + b"\0\4\0\1a\0\x80" + row * 2 + b"\1"


@cache
def _generated(seed):
    """A table with any kinds of columns and orders, and a file of it."""
    random = Random(seed)
    order = lambda: (random.choice(ORDERS), random.random() < 0.5, len)  # noqa: E731
    kinds = random.choices(KINDS, k=random.choice([1, 1, 2, 70]))
    clustering = [order() for _ in range(random.choice([0, 1, 1, 34]))]
    outputs = [("key", 0), *(("cell", n) for n in range(len(kinds))), ("write time", 0)]
    outputs += [("clustering", n) for n in range(len(clustering))]
    table = TableLayout(1, clustering, [(kind, False, order(), 3) for kind in kinds], outputs, 5)
    stored = [(n, 0, kind not in KINDS[:2], -1) for n, kind in enumerate(kinds)]
    return table, FileLayout(False, (0, 0, 0), [0] * len(clustering), stored, []), len(outputs)


def _block(data, extra, position, needed, stop):
    return np.frombuffer(data[position : min(position + needed + extra, stop)], "uint8").copy()


def run(data: bytes) -> None:
    if len(data) < 4:
        return
    (choice, number, cut), data = data[:3], data[3:]
    if choice:
        table, file, columns = _generated(choice)
    else:
        table, columns = _TABLE, len(_NAMES)
        file = _FILES[number % 3].layout
    # The second file differs from the first in one byte, so their rows and cells collide.
    other = bytearray(data)
    other[cut * len(data) // 256] ^= number >> 2
    found = []
    for extra, size in ((30, 256), (9999, 9999)):
        files = [(file, partial(_block, own, extra), 0, len(own)) for own in (data, bytes(other))]
        with suppress(FormatError):
            found.append(_rows(Merger(table, files, *_RING), columns, size))
    assert len(found) != 1, "blocks and pages have decided whether it is an error"
    assert found[:1] == found[1:]


def _rows(merger, columns, size):
    pages = []
    while not merger.is_done:
        page = np.empty(size, "uint8")
        count, used, _, is_full = merger.fill(page)
        size *= 2 if is_full and not count else 1
        assert not count or Rows(columns).extend(page[:used].data, count, sys.maxsize, None) == (
            count,
            used,
        )
        pages.append(page[:used].tobytes())
    return b"".join(pages)
