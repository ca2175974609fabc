"""The slow way to write and read pages, against which the extension is tested."""

import struct
from itertools import pairwise

import numpy as np

from fastcass import Column, Masked, Padded, Ragged
from fastcass._cql.types import CqlType
from fastcass._spec.columns import UNSET
from tests.support.encoding import collection

WIRE = {
    "boolean": "u1",
    "tinyint": "i1",
    "smallint": ">i2",
    "int": ">i4",
    "bigint": ">i8",
    "float": ">f4",
    "double": ">f8",
}
FILL = 1


class Case:
    """One column: its type, how to write a cell of it, and the slow way to read one."""

    def __init__(self, form, element, length, extent, has_fill, thawed):
        self.form, self.element, self.wire = form, element, np.dtype(WIRE[element])
        if form in ("blob", "date"):
            self.element, self.wire = form, np.dtype(">u4" if form == "date" else self.wire.name)
        self.length = 1 if form in ("scalar", "date") else length
        self.extent = extent if form in ("list", "blob") else "fixed"
        self.has_fill, self.thawed = has_fill, thawed and form == "list"
        self.null_is_empty = self.thawed and self.extent != "fixed"
        self.spaced = form == "vector" and element in ("tinyint", "smallint")
        members = (CqlType(element),)
        self.type = {
            "scalar": members[0],
            "list": CqlType("list", members),
            "vector": CqlType("vector", members, length),
        }.get(form, CqlType(form))
        options = {
            "fixed": {"shape": length} if form in ("list", "blob") else {},
            "padded": {"pad_to": length, "pad_value": FILL},
            "ragged": {"ragged": True},
        }[self.extent]
        dtype = self.wire if form == "blob" else None
        fill = FILL if has_fill and form != "text" else UNSET
        self.entry = Column("c", fill=fill, dtype=dtype, **options)

    def write(self, random, nulls):
        may_be_null = self.has_fill or nulls != "raise" or self.null_is_empty
        if may_be_null and random.random() < 0.1:
            return None if self.form == "blob" else random.choice([None, b""])
        if self.form == "text":
            return "".join(random.choices("aé€😀\0", k=random.randrange(4))).encode()
        length = self.length if self.extent == "fixed" else random.randint(0, self.length)
        numbers = [random.randbytes(self.wire.itemsize) for _ in range(length)]
        if self.form == "list":
            gaps = 0.02 if self.has_fill and self.extent == "fixed" else 0
            return collection([None if random.random() < gaps else n for n in numbers])
        prefix = bytes([self.wire.itemsize]) if self.spaced else b""
        return b"".join(prefix + number for number in numbers)

    def lacks_value(self, data):
        """Whether the table's policy for nulls has to deal with this cell."""
        spared = self.form == "text" or self.has_fill or self.null_is_empty
        return not spared and self._is_null(data)

    def read(self, data, nulls):
        """The row's string, or its bytes with None if masked. `ValueError` for a bad cell."""
        if self.form == "text":
            return None if data is None else data.decode()
        if self.lacks_value(data):
            require(nulls == "mask")
            return None
        if self._is_null(data):
            count = self.length if self.extent == "fixed" else self.has_fill
            return self._fill() * count
        numbers = self._split(data)
        require(all(len(number) == self.wire.itemsize for number in numbers if number))
        require(all(numbers) or (self.has_fill and self.extent == "fixed"))
        require(len(numbers) == self.length or self.extent != "fixed")
        require(len(numbers) <= self.length or self.extent != "padded")
        return b"".join(self._native(number) if number else self._fill() for number in numbers)

    def _is_null(self, data):
        return data is None or (not data and self.form != "blob")

    def _split(self, data):
        if self.form == "list":
            require(len(data) >= 4 and data[0] < 0x80)
            numbers, used = read_cells(data[4:], int.from_bytes(data[:4]))
            require(used == len(data) - 4)
            return numbers
        if not self.spaced:
            width = self.wire.itemsize
            return [data[start : start + width] for start in range(0, len(data), width)]
        numbers = []
        while data:
            require(data[0] < len(data))
            numbers, data = [*numbers, data[1 : 1 + data[0]]], data[1 + data[0] :]
        return numbers

    def _native(self, number):
        if self.form == "date":
            return struct.pack("<q", int.from_bytes(number) - 2**31)
        if self.element == "boolean":
            return bytes([number != b"\0"])
        return number if self.form == "blob" else number[::-1]

    def _fill(self):
        return np.array(FILL, "int64" if self.form == "date" else self.wire.name).tobytes()


def require(condition):
    if not condition:
        raise ValueError("malformed")


def read_cells(data, count):
    cells, position = [], 0
    for _ in range(count):
        require(position + 4 <= len(data))
        (size,) = struct.unpack_from(">i", data, position)
        position += 4 + max(size, 0)
        require(position <= len(data))
        cells.append(None if size < 0 else data[position - size : position])
    return cells, position


def reference(cases, nulls, page, row_count):
    cells, _ = read_cells(page, row_count * len(cases))
    rows = [cells[start : start + len(cases)] for start in range(0, len(cells), len(cases))]
    if nulls == "skip":
        rows = [row for row in rows if not any(map(Case.lacks_value, cases, row))]
    return [[case.read(row[i], nulls) for row in rows] for i, case in enumerate(cases)]


def rows_of(part):
    """One part of a batch, as `Case.read` gives its rows."""
    if isinstance(part, Masked):
        rows = list(zip(rows_of(part.values), part.valid, strict=True))
        assert not any(any(row) for row, valid in rows if not valid)
        return [row if valid else None for row, valid in rows]
    if isinstance(part, Ragged):
        assert (part.offsets[0], part.offsets[-1]) == (0, len(part.values))
        return [part.values[start:stop].tobytes() for start, stop in pairwise(part.offsets)]
    if isinstance(part, Padded):
        assert all((row[length:] == FILL).all() for row, length in zip(*part, strict=True))
        return [row[:length].tobytes() for row, length in zip(*part, strict=True)]
    return part if isinstance(part, list) else [row.tobytes() for row in part[:, None]]
