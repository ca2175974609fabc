"""Values that go into an existing column keep their meaning, or are refused."""

import datetime as dt
import uuid
from collections import namedtuple
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fastcass import Column
from fastcass._cql.types import parse_class
from fastcass._cql.values import decode_value
from fastcass._ops.write.cells import TableColumn, encode
from fastcass._ops.write.design import design
from fastcass._ops.write.frames import any_series
from fastcass._ops.write.series import UnfitError

POINT = "UserType(ks,706f696e74,78:Int32Type,79:UTF8Type)"  # With the fields x and y.
PAIR = "TupleType(UTF8Type,UTF8Type)"
Swapped = namedtuple("Swapped", "y x")


def stored(java, column):
    """What a read gives after `column` has been written to that type."""
    cql_type, series = parse_class(java), any_series(column)
    cells = encode(series.take(0, series.length), TableColumn(cql_type, Column("c")), b"")
    rows = [b"".join(row) for row in zip(*cells.parts, strict=True)]
    return [decode_value(cql_type, row[4:]) if row else None for row in rows]


@pytest.mark.parametrize(
    ("java", "column", "expected"),
    [
        (PAIR, [{"f1": "gate", "f0": "north"}], [("north", "gate")]),
        (POINT, [{"y": "a"}, Swapped("a", 1)], [(None, "a"), (1, "a")]),
        (POINT, [SimpleNamespace(x=1, y="a"), (np.nan, pd.NA)], [(1, "a"), (None, None)]),
        ("MapType(Int32Type,UTF8Type)", [[(1, "a")]], [{1: "a"}]),
        ("ListType(DecimalType)", np.array([[19.99]], "float32"), [[Decimal("19.99")]]),
        ("DecimalType", pa.array([19.99, None], pa.float32()), [Decimal("19.99"), None]),
        ("LongType", [2**60 + 1, np.nan, pd.NA], [2**60 + 1, None, None]),
        ("ListType(FloatType)", [np.ones(1), np.nan], [[1], None]),
        ("UUIDType", pa.array([np.nan]), [None]),
        ("Int32Type", np.ma.array([1, np.nan, 3], mask=[1, 0, 0]), [None, None, 3]),
        (
            "ListType(TimestampType)",
            [[dt.datetime(9999, 1, 1, 0, 0, 0, 1000)]],
            [[dt.datetime(9999, 1, 1, 0, 0, 0, 1000)]],
        ),
    ],
)
def test_a_value_keeps_its_meaning(java, column, expected):
    assert stored(java, column) == expected


def test_sliced_and_chunked_arrow_columns_give_their_own_rows():
    kind = pa.map_(pa.string(), pa.list_(pa.struct({"x": pa.int32(), "y": pa.string()})))
    rows = [None if n == 2 else [(str(n), [{"x": n, "y": None}] * n)] for n in range(5)]
    column = pa.chunked_array([pa.array(rows, kind)[1:3], pa.array(rows, kind)[3:]])
    expected = [None if n == 2 else {str(n): [(n, None)] * n} for n in range(1, 5)]
    assert stored(f"MapType(UTF8Type,ListType({POINT}))", column) == expected


def test_null_rows_of_an_arrow_column_with_uuids_inside_it_stay_null():
    ids = [uuid.UUID(int=number) for number in range(4)]
    flat = pa.ExtensionArray.from_storage(
        pa.uuid(), pa.array([i.bytes for i in ids], pa.binary(16))
    )
    column = pa.FixedSizeListArray.from_arrays(flat, 2, mask=pa.array([True, False]))
    assert stored("VectorType(UUIDType,2)", column[:1]) == [None]
    assert stored("VectorType(UUIDType,2)", column[1:]) == [ids[2:]]


@pytest.mark.parametrize(
    ("java", "column", "words"),
    [
        (PAIR, ["ab"], "it is a str"),
        (PAIR, [{"a": "north", "b": "gate"}], "no field 'a'"),
        (PAIR, [{"north", "gate"}], "no order"),
        (POINT, [(1, "a", 2)], "3 field"),
        (POINT, [object()], "a collection of values is needed"),
        ("ListType(UTF8Type)", [["a", None]], "null inside"),
        ("ListType(Int32Type)", [[1, None]], "null inside"),
        ("MapType(UTF8Type,UTF8Type)", [{"a": None}], "null inside"),
        ("MapType(UTF8Type,BooleanType)", [{"a": 2}], "no boolean"),
        ("MapType(UTF8Type,BytesType)", [{"a": 5}], "no blob"),
        ("MapType(UTF8Type,FloatType)", [{"a": 2**24 + 1}], "too many digits"),
        ("MapType(DecimalType,Int32Type)", [{"1.0": 1, "1.00": 2}], "repeats a key"),
        ("ListType(SimpleDateType)", [[dt.datetime(2024, 5, 1, 12)]], "finer than the days"),
        ("ListType(TimestampType)", [[1.5]], "fraction"),
        ("InetAddressType", ["10.1"], "not a valid inet"),
        ("DurationType", [pd.DateOffset(months=1, day=31)], "no length of time"),
    ],
)
def test_a_value_that_would_change_is_refused(java, column, words):
    with pytest.raises(UnfitError, match=words):
        stored(java, column)


@pytest.mark.parametrize(
    ("rows", "cql"), [(["a", np.nan], "text"), ([1, pd.NA], "bigint"), ([1, np.nan], "double")]
)
def test_a_missing_value_does_not_choose_the_type_of_a_new_column(rows, cql):
    assert str(design("c", any_series(rows)).type) == cql
