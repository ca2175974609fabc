"""The extension against a slow reference, on whole, split, truncated and damaged pages."""

import sys
import threading
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcass import Column
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.fields import Selected, plan_output
from fastcass._decode.outputs import Field
from fastcass._decode.slabs import NumpySlabs
from fastcass._native.decoder import CellError, Decoder, Rows
from fastcass.torch._slabs import PageableSlabs
from tests.support.encoding import cell
from tests.support.reference import WIRE, Case, reference, require, rows_of

TARGETS = ["bool", "float16", "float32", "float64"]
TARGETS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def format_of(columns, nulls="raise"):
    """`columns` are each an entry, its type, and `Selected.empty_is_null`."""
    outputs = [
        plan_output(entry, [Selected(i, ColumnSpec("c", cql_type), empty_is_null=thawed)], nulls)
        for i, (entry, cql_type, thawed) in enumerate(columns)
    ]
    return ArrayFormat(outputs, list, nulls)


def index(pages, column_count):
    rows = Rows(column_count)
    for page, row_count in pages:
        require(rows.extend(memoryview(page), row_count, sys.maxsize, None))
    return rows


def decode(cases, nulls, pages, cuts=()):
    rows, slabs = index(pages, len(cases)), NumpySlabs()
    arrays = format_of([(case.entry, case.type, case.thawed) for case in cases], nulls)
    if nulls == "skip":
        rows.drop_nulls(list(arrays.refuses_nulls.items()))
    borders = [0, *sorted(min(cut, len(rows)) for cut in cuts), len(rows)]
    spans = [(rows, start, stop) for start, stop in pairwise(borders)]
    try:
        batch = arrays.decode(spans, len(rows), slabs.take).batch(slabs.view)
    except CellError as error:
        raise ValueError("refused") from error
    return list(map(rows_of, batch))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ValueError:
        return "refused"


forms = st.sampled_from(["scalar", "scalar", "list", "list", "vector", "blob", "text", "date"])
elements, extents = st.sampled_from(list(WIRE)), st.sampled_from(["fixed", "padded", "ragged"])
columns = st.builds(
    Case, forms, elements, st.integers(1, 40), extents, st.booleans(), st.booleans()
)
schemas = st.lists(columns, min_size=1, max_size=5)


@st.composite
def tables(draw, most_rows=80):
    cases, random = draw(schemas), draw(st.randoms(use_true_random=True))
    nulls, rows = draw(st.sampled_from(["raise", "mask", "skip"])), []
    for _ in range(random.randint(0, most_rows)):
        repeat = rows and random.random() < 0.3  # Equal lengths take the indexer's quick path.
        cells = (cell(case.write(random, nulls)) for case in cases)
        rows.append(rows[-1] if repeat else b"".join(cells))
    return cases, nulls, rows, random


@settings(max_examples=250)
@given(tables())
def test_whole_pages_equal_the_reference(table):
    cases, nulls, rows, _ = table
    page = b"".join(rows)
    assert decode(cases, nulls, [(page, len(rows))]) == reference(cases, nulls, page, len(rows))


@given(tables())
def test_no_split_into_pages_or_spans_changes_the_batch(table):
    cases, nulls, rows, random = table
    borders, cuts = ([random.randint(0, len(rows)) for _ in range(3)] for _ in range(2))
    parts = [rows[a:b] for a, b in pairwise([0, *sorted(borders), len(rows)])]
    pages = [(b"".join(part), len(part)) for part in parts]
    assert decode(cases, nulls, pages, cuts) == reference(cases, nulls, b"".join(rows), len(rows))


@given(tables(most_rows=4))
def test_a_page_cut_short_at_any_byte_is_refused(table):
    cases, _, rows, _ = table
    page = b"".join(rows)
    for size in range(len(page)):
        assert (
            Rows(len(cases)).extend(memoryview(page[:size]), len(rows), sys.maxsize, None) is None
        )


@settings(max_examples=400)
@given(tables(most_rows=6))
def test_a_damaged_page_is_refused_or_read_as_the_reference_reads_it(table):
    cases, nulls, rows, random = table
    page = bytearray(b"".join(rows))
    if page:
        page[random.randrange(len(page))] = random.choice([0, 1, 3, 4, 8, 0x7F, 0x80, 0xFF])
    expected = outcome(reference, cases, nulls, bytes(page), len(rows))
    assert outcome(decode, cases, nulls, [(bytes(page), len(rows))]) == expected


def cast(source, target, values, slabs):
    page = b"".join(cell(np.array(value, WIRE[source]).tobytes()) for value in values)
    arrays = format_of([(Column("c", dtype=target), CqlType(source), False)])
    rows = index([(page, len(values))], 1)
    return arrays.decode([(rows, 0, len(rows))], len(rows), slabs.take).batch(slabs.view)[0]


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
    decoder = Decoder([Field(0, "dense", "int32", "int32", 1, None)], [4])
    rows, slab = index([(cell(b"1234") * 3, 3)], 1), np.zeros(11, "uint8")
    for offsets in [(0,), (-4,), (12,), ()]:
        with pytest.raises(ValueError, match="do not fit"):
            decoder.decode([([(rows, 0, 3)], slab, offsets)])
    with pytest.raises(IndexError):
        decoder.decode([([(rows, 2, 4)], slab, (0,))])
    assert not slab.any()


def test_other_threads_run_during_decoding():
    count = 4_000_000
    rows = index([(cell(b"\0\0\0\1") * count, count)], 1)
    decoder = Decoder([Field(0, "dense", "int32", "int64", 1, None)], [8])
    slab = np.zeros(count, "int64")
    seen_half_done = False
    for _ in range(50):
        slab[:] = 0
        worker = threading.Thread(target=decoder.decode, args=[[([(rows, 0, count)], slab, (0,))]])
        worker.start()
        while worker.is_alive():
            seen_half_done |= bool(slab[0] and not slab[-1])
        if seen_half_done:
            break
    assert seen_half_done


@pytest.mark.parametrize("dtype", ["uint8", ">i2", ">f4", ">i8"])
def test_long_rows_of_a_large_batch_are_whole_at_any_alignment(dtype):
    values = np.random.default_rng(0).integers(100, size=(2200, 1101)).astype(dtype)
    rows = index([(b"".join(cell(row.tobytes()) for row in values), len(values))], 1)
    column = Selected(0, ColumnSpec("c", CqlType("blob")))
    arrays = ArrayFormat([plan_output(Column("c", dtype=dtype, shape=1101), [column])], list)
    slabs = NumpySlabs()
    (found,) = arrays.decode([(rows, 0, len(rows))], len(rows), slabs.take).batch(slabs.view)
    assert np.array_equal(found, values)


def test_rows_of_a_known_size_are_indexed_as_if_they_had_been_walked():
    data = memoryview(b"".join(cell(bytes([i]) * 3) for i in range(50)))
    for max_bytes in (0, 1, 23, 24, 500, 10**6):
        walked, known = Rows(1), Rows(1)
        assert known.extend(data, 50, max_bytes, None, 7) == walked.extend(
            data, 50, max_bytes, None
        )
        assert known.values(0, len(known), 0, False) == walked.values(0, len(walked), 0, False)
        assert known.nbytes == walked.nbytes
    assert (walked.common_size(), Rows(1).extend(data, 50, 10**6, None, 8)) == (7, None)
