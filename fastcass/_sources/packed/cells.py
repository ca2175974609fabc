"""The cell that holds one column of one pack: a width, a checksum, and the column's data.

`csrc/packs.pxi` describes the width and the data. The checksum's seed says where the cell belongs,
so one that was moved to another pack or column fails it too.
"""

import struct

import xxhash

from fastcass._plan.order import mix

ColumnData = tuple[int, bytes | memoryview]  # A width, and the data.
VARYING = -1  # The width of a column whose cells each have their length before them.

_HEAD = struct.Struct(">iQ")


class DamagedError(Exception):
    """Part of a packed table is not as it was written."""


def pack_seed(pack: int, samples: int) -> int:
    return mix(pack, samples)


def sealed(column: ColumnData, seed: int, place: int) -> list[bytes | memoryview]:
    """Return the parts of the cell for the column at `place`, in the pack that has `seed`."""
    width, data = column
    return [_HEAD.pack(width, _checksum(column, seed, place)), data]


def opened(cell: memoryview | None, seed: int, place: int) -> ColumnData:
    if cell is None or len(cell) < _HEAD.size:
        raise DamagedError("is missing" if cell is None else "is cut short")
    width, checksum = _HEAD.unpack_from(cell)
    column = width, cell[_HEAD.size :]
    if _checksum(column, seed, place) != checksum:
        raise DamagedError("fails its checksum")
    return column


def _checksum(column: ColumnData, seed: int, place: int) -> int:
    width, data = column
    return xxhash.xxh3_64_intdigest(data, seed ^ (place << 32 | width & 0xFFFF_FFFF))
