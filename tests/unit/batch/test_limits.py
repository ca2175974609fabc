import sys

import numpy as np
import pytest

from fastcass import Column
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import parse_class
from fastcass._cql.wire import MAX_CELL_BYTES
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.fields import Selected, plan_output
from fastcass._decode.outputs import Field
from fastcass._decode.slabs import NumpySlabs
from fastcass._native.decoder import CellError, Decoder, Rows
from fastcass.errors import DataError, SchemaError
from tests.support.encoding import cell, int32


def format_of(java, entry):
    return ArrayFormat(
        [plan_output(entry, [Selected(0, ColumnSpec("c", parse_class(java)))])], list
    )


def rows_of(page, count=1):
    rows = Rows(1)
    assert rows.extend(memoryview(page), count, sys.maxsize, None)
    return rows


def untouched_cell(size, start=b""):
    """Its zeros take no memory until they are read."""
    page = np.zeros(4 + size, "uint8")
    page[: 4 + len(start)] = list(int32(size) + start)
    return page


@pytest.mark.parametrize(
    ("java", "entry"),
    [
        ("VectorType(FloatType,2000000000)", Column("c", fill=0)),
        ("VectorType(ByteType,40000000)", Column("c", dtype="int64")),
        ("ListType(FloatType)", Column("c", pad_to=2**40)),
        ("ListType(FloatType)", Column("c", shape=(0, 2**62))),
        ("BytesType", Column("c", ragged=True, shape=2**28 + 1)),
    ],
)
def test_a_row_of_an_array_over_the_limit(java, entry):
    with pytest.raises(SchemaError, match=r"'c'.*256 MiB"):
        format_of(java, entry)


def test_a_cell_over_the_limit():
    assert len(rows_of(untouched_cell(MAX_CELL_BYTES))) == 1
    with pytest.raises(OverflowError):
        rows_of(untouched_cell(MAX_CELL_BYTES + 1))


@pytest.mark.parametrize(
    ("size", "count", "problem"), [(4, 2**31 - 1, "malformed"), (200 << 20, 40 << 20, "size")]
)
def test_a_ragged_row_is_refused_before_a_slab_is_taken(size, count, problem):
    arrays = format_of("ListType(ByteType)", Column("c", ragged=True, dtype="int64"))
    with pytest.raises(CellError, match=problem):
        arrays.decode([(rows_of(untouched_cell(size, int32(count))), 0, 1)], 1, pytest.fail)


def test_a_batch_that_no_memory_holds():
    arrays = format_of("VectorType(FloatType,60000000)", Column("c"))
    with pytest.raises(DataError, match="no memory for a batch"):
        arrays.decode([], 2**30, NumpySlabs().take)


def test_ragged_values_and_offsets_stay_inside_their_slab():
    field = Field(0, "raw", "uint8", "uint8", 0, None, extent="ragged")
    spans, memory = [(rows_of(cell(b"1234") * 2, 2), 0, 2)], np.zeros(32, "uint8")
    with pytest.raises(ValueError, match="2 rows do not fit"):
        Decoder([field._replace(role="offsets")], [8]).decode([(spans, memory[:23], (0,))])
    with pytest.raises(CellError, match="size"):
        Decoder([field], [0]).decode([(spans, memory[:7], (0,))])
    assert not memory[4:].any()
