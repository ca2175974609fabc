"""The extension against a slow reference, on whole, split, truncated and damaged pages."""

import struct
import sys
import threading
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcass import Column
from fastcass._batch._native import CellError, Decoder, Rows
from fastcass._batch.fields import Field, Selected, plan_output
from fastcass._batch.layout import Layout
from fastcass._batch.slabs import NumpySlabs
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass.torch._slabs import PageableSlabs
from tests.support.encoding import cell, collection

WIRE = {
    "boolean": "u1",
    "tinyint": "i1",
    "smallint": ">i2",
    "int": ">i4",
    "bigint": ">i8",
    "float": ">f4",
    "double": ">f8",
}
TARGETS = ["bool", "float16", "float32", "float64"]
TARGETS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FILL = 1


class Case:
    """One column: its type, how to write a cell of it, and the slow way to read one."""

    def __init__(self, form, element, length):
        self.form, self.element, self.wire = form, element, np.dtype(WIRE[element])
        self.length = 1 if form == "scalar" else length
        self.spaced = form == "vector" and element in ("tinyint", "smallint")
        members = (CqlType(element),)
        self.type = {
            "scalar": members[0],
            "list": CqlType("list", members),
            "vector": CqlType("vector", members, length),
        }.get(form, CqlType(form))
        shape = None if form in ("scalar", "vector") else length
        self.entry = Column("c", shape=shape, fill=FILL, dtype="uint8" if form == "blob" else None)
        if form == "text":
            self.entry = Column("c")

    def write(self, random):
        if random.random() < 0.1:
            return None
        if self.form == "text":
            return "".join(random.choices("aé€😀\0", k=random.randrange(4))).encode()
        if self.form == "blob":
            return random.randbytes(self.length)
        numbers = [random.randbytes(self.wire.itemsize) for _ in range(self.length)]
        if self.form == "list":
            return collection([None if random.random() < 0.02 else n for n in numbers])
        prefix = bytes([self.wire.itemsize]) if self.spaced else b""
        return b"".join(prefix + number for number in numbers) if random.random() > 0.05 else b""

    def read(self, data):
        """The row's bytes in the array, or its string. Raises `ValueError` for a bad cell."""
        if self.form == "text":
            return None if data is None else data.decode()
        if self.form == "blob":
            require(data is None or len(data) == self.length)
            return bytes([FILL]) * self.length if data is None else data
        width = self.wire.itemsize
        if not data:
            numbers = [None] * self.length
        elif self.form == "list":
            require(data[:4] == struct.pack(">i", self.length))
            numbers, used = read_cells(data[4:], self.length)
            require(used == len(data) - 4)
        elif self.spaced:
            numbers = []
            while data:
                require(data[0] < len(data))
                numbers, data = [*numbers, data[1 : 1 + data[0]]], data[1 + data[0] :]
        else:
            numbers = [data[start : start + width] for start in range(0, len(data), width)]
        require(len(numbers) == self.length and all(len(n) == width for n in numbers if n))
        numbers = [number or np.array(FILL, self.wire).tobytes() for number in numbers]
        if self.element == "boolean":
            return bytes(number != b"\0" for number in numbers)
        return b"".join(number[::-1] for number in numbers)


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


def reference(cases, page, row_count):
    cells, _ = read_cells(page, row_count * len(cases))
    columns = [[case.read(c) for c in cells[i :: len(cases)]] for i, case in enumerate(cases)]
    return [
        c if case.form == "text" else b"".join(c) for case, c in zip(cases, columns, strict=True)
    ]


def layout_of(*columns):
    outputs = [
        plan_output(entry, [Selected(index, ColumnSpec("c", cql_type))])
        for index, (entry, cql_type) in enumerate(columns)
    ]
    return Layout(outputs, list)


def index(pages, column_count):
    rows = Rows(column_count)
    for page, row_count in pages:
        require(rows.extend(memoryview(page), row_count, sys.maxsize, None))
    return rows


def decode(cases, pages, cuts=()):
    rows, slabs = index(pages, len(cases)), NumpySlabs()
    spans = [(rows, start, stop) for start, stop in pairwise([0, *sorted(cuts), len(rows)])]
    layout = layout_of(*((case.entry, case.type) for case in cases))
    try:
        batch = layout.decode(spans, len(rows), slabs.take).batch(slabs.view)
    except CellError as error:
        raise ValueError("refused") from error
    return [part if isinstance(part, list) else part.tobytes() for part in batch]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ValueError:
        return "refused"


forms = st.sampled_from(["scalar", "scalar", "list", "vector", "blob", "text"])
schemas = st.lists(
    st.builds(Case, forms, st.sampled_from(list(WIRE)), st.integers(1, 40)), min_size=1, max_size=5
)


@st.composite
def tables(draw, most_rows=80):
    cases, random = draw(schemas), draw(st.randoms(use_true_random=True))
    rows = []
    for _ in range(random.randint(0, most_rows)):
        repeat = rows and random.random() < 0.3  # Equal lengths take the indexer's quick path.
        rows.append(rows[-1] if repeat else b"".join(cell(case.write(random)) for case in cases))
    return cases, rows, random


@given(tables())
def test_whole_pages_equal_the_reference(table):
    cases, rows, _ = table
    page = b"".join(rows)
    assert decode(cases, [(page, len(rows))]) == reference(cases, page, len(rows))


@given(tables())
def test_no_split_into_pages_or_spans_changes_the_batch(table):
    cases, rows, random = table
    borders, cuts = ([random.randint(0, len(rows)) for _ in range(3)] for _ in range(2))
    parts = [rows[a:b] for a, b in pairwise([0, *sorted(borders), len(rows)])]
    pages = [(b"".join(part), len(part)) for part in parts]
    assert decode(cases, pages, cuts) == reference(cases, b"".join(rows), len(rows))


@given(tables(most_rows=4))
def test_a_page_cut_short_at_any_byte_is_refused(table):
    cases, rows, _ = table
    page = b"".join(rows)
    for size in range(len(page)):
        assert (
            Rows(len(cases)).extend(memoryview(page[:size]), len(rows), sys.maxsize, None) is None
        )


@settings(max_examples=400)
@given(tables(most_rows=6))
def test_a_damaged_page_is_refused_or_read_as_the_reference_reads_it(table):
    cases, rows, random = table
    page = bytearray(b"".join(rows))
    if page:
        page[random.randrange(len(page))] = random.choice([0, 1, 3, 4, 8, 0x7F, 0x80, 0xFF])
    expected = outcome(reference, cases, bytes(page), len(rows))
    assert outcome(decode, cases, [(bytes(page), len(rows))]) == expected


def cast(source, target, values, slabs):
    page = b"".join(cell(np.array(value, WIRE[source]).tobytes()) for value in values)
    layout = layout_of((Column("c", dtype=target), CqlType(source)))
    rows = index([(page, len(values))], 1)
    return layout.decode([(rows, 0, len(rows))], len(rows), slabs.take).batch(slabs.view)[0]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", [name for name in WIRE if name != "boolean"])
def test_a_cast_equals_numpys_or_is_refused(source, target):
    wire = np.dtype(WIRE[source])
    edges = [sign * 2**bits + step for bits in range(65) for sign in (1, -1) for step in (-1, 0, 1)]
    if wire.kind == "i":
        values = [edge for edge in edges if np.iinfo(wire).min <= edge <= np.iinfo(wire).max]
    else:
        values = [*map(float, edges), 0.5, 65519.9, 65520, 3e38, 1e-8, np.inf, -np.inf, np.nan]
        values += [1e300, 1e-320] if source == "double" else []
    for value in np.array(values, wire):
        with np.errstate(all="ignore"):
            expected = value.astype(target)
        if expected.dtype.kind == "f":
            fits = np.isinf(value) or not np.isinf(expected)
        else:
            fits = expected.item() == value.item()
        if fits:
            np.testing.assert_array_equal(cast(source, target, [value], NumpySlabs()), [expected])
        else:
            with pytest.raises(CellError, match="range"):
                cast(source, target, [value], NumpySlabs())


@pytest.mark.parametrize(("target", "most"), [(torch.float16, 65504), (torch.bfloat16, 3.38e38)])
def test_half_floats_round_as_torch_does(target, most):
    random = np.random.default_rng(0)
    bits = random.integers(0, 2**32, 20_000, dtype="uint32")
    values = np.concatenate([bits, bits & 0xFFFF8000, bits & 0xFFFFF000]).view("float32")  # Ties.
    values = values[np.abs(values) <= most]
    decoded = cast("float", target, values, PageableSlabs())
    assert torch.equal(decoded.view(torch.int16), torch.tensor(values).to(target).view(torch.int16))


def test_a_slab_that_is_too_small_is_refused_untouched():
    decoder = Decoder([Field(0, "packed", "int32", "int32", 1, None)], [4])
    rows, slab = index([(cell(b"1234") * 3, 3)], 1), np.zeros(11, "uint8")
    for offsets in [(0,), (-4,), (12,), ()]:
        with pytest.raises(ValueError, match="do not fit"):
            decoder.decode([(rows, 0, 3)], slab, offsets)
    with pytest.raises(IndexError):
        decoder.decode([(rows, 2, 4)], slab, (0,))
    assert not slab.any()


def test_other_threads_run_during_decoding():
    count = 4_000_000
    rows = index([(cell(b"\0\0\0\1") * count, count)], 1)
    decoder = Decoder([Field(0, "packed", "int32", "int64", 1, None)], [8])
    slab = np.zeros(count, "int64")
    seen_half_done = False
    for _ in range(50):
        slab[:] = 0
        worker = threading.Thread(target=decoder.decode, args=([(rows, 0, count)], slab, (0,)))
        worker.start()
        while worker.is_alive():
            seen_half_done |= bool(slab[0] and not slab[-1])
        if seen_half_done:
            break
    assert seen_half_done
