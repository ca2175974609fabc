"""A column keeps every value, or is refused."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from fastcass import Column
from fastcass._cql.types import CqlType
from fastcass._ops.write.casts import cast
from fastcass._ops.write.cells import TableColumn, encode
from fastcass._ops.write.design import design
from fastcass._ops.write.frames import any_series
from fastcass._ops.write.series import UnfitError, series_of
from fastcass._spec.recorded import Recorded, with_defaults


def chosen(rows):
    column = design("x", series_of(rows)).column
    return column.dtype, column.ragged


def written(column):
    """The type that is chosen, and each row's bytes."""
    series = any_series(column)
    target = design("x", series)
    parts = encode(series.take(0, series.length), target, b"").parts
    return str(target.type), [b"".join(row)[4:] for row in zip(*parts, strict=True)]


@pytest.mark.parametrize(
    ("cql", "columns"),
    [
        ("boolean", ["bool", [True]]),
        ("tinyint", ["int8"]),
        ("smallint", ["int16", "uint8"]),
        ("int", ["int32", "uint16"]),
        ("bigint", ["int64", "uint32", [1]]),
        ("float", ["float32", "float16", torch.ones(1, dtype=torch.bfloat16)]),
        ("double", ["float64", [0.5]]),
        ("timestamp", ["M8[ms]"]),
        ("date", ["M8[D]"]),
        ("text", [["a"]]),
        ("blob", [[b"a"], np.ones((1, 2)), [[1], [1, 2]], pa.array([[1]])]),
        ("list<text>", [[["a"]]]),
        ("uuid", [[uuid.UUID(int=1)]]),
        ("decimal", [[Decimal(1)]]),
        ("time", [[dt.time(1)]]),
        ("varint", [[2**64]]),
    ],
)
def test_the_type_of_a_new_column(cql, columns):
    for column in columns:
        assert written(np.ones(1, column) if isinstance(column, str) else column)[0] == cql


@pytest.mark.parametrize(
    "column",
    [
        *(np.array([258], dtype) for dtype in ("uint64", "M8[s]", "M8[ns]", "m8[ms]")),
        [dt.datetime(1970, 1, 1, microsecond=258)],
        [dt.datetime(1970, 1, 1, 2, microsecond=258, tzinfo=dt.timezone(dt.timedelta(hours=2)))],
    ],
)
def test_a_number_without_a_cql_type_is_eight_big_endian_bytes(column):
    assert written(column) == ("blob", [(258).to_bytes(8)])


def test_floats_round_to_the_nearest_and_never_to_infinity():
    assert cast(np.array([1 + 2**-25, 1 + 3 * 2**-25]), "float32").tolist() == [1, 1 + 2**-23]
    assert cast(np.array([1 + 2**-9, 1 + 3 * 2**-9]), "bfloat16").tolist() == [0x3F80, 0x3F81]
    with pytest.raises(UnfitError, match="does not fit"):
        cast(np.array([1e39]), "float32")


def test_nan_is_a_value_in_a_pandas_column_of_numpy_floats():
    assert written(pd.Series([np.nan])) == ("double", [np.array(np.nan, ">f8").tobytes()])


def test_integers_past_int64_stay_integers():
    assert chosen([[2**63 + 1, 5]]) == ("uint64", False)
    with pytest.raises(UnfitError):
        chosen([[2**63 + 1, -5]])


def test_empty_lists_do_not_choose_the_dtype():
    assert chosen([[2**53 + 1, 2]] * 8192 + [[]]) == ("int64", True)


def test_an_integer_that_a_float_cannot_hold_is_refused():
    assert cast(np.array([2**24, -3]), "float32").tolist() == [2**24, -3]
    with pytest.raises(UnfitError, match="16777217"):
        cast(np.array([2**24 + 1]), "float32")
    assert cast(np.array([256, -3]), "bfloat16").tolist() == [0x4380, 0xC040]
    with pytest.raises(UnfitError, match="257"):
        cast(np.array([257]), "bfloat16")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([2**53 + 1, 0.5], "9007199254740993"),
        ([[2**53 + 1, 0.5]], "9007199254740993"),
        ([[2**53 + 1], [0.5]], "9007199254740993"),
        ([np.array([2**53 + 1]), np.ones(2)], "9007199254740993"),
        ([dt.datetime(3000, 1, 1), pd.Timestamp(1)], "3000-01-01"),
        ([np.datetime64("3000-01-01"), np.datetime64(1, "ns")], "3000-01-01"),
        ([np.array(["3000-01-01"], "M8[D]"), np.array([1], "M8[ns]")], "3000-01-01"),
        ([dt.date(2020, 1, 1), dt.timedelta(1)], "mixes datetime64"),
        ([dt.timedelta.max], "999999999 days"),
        ([dt.time(1, tzinfo=dt.timezone(dt.timedelta(hours=2)))], "zone"),
        (pa.array([[1001]], pa.list_(pa.time64("ns"))), "chooses no type"),
        (pa.array([[(1, 2)]], pa.map_(pa.int32(), pa.int32())), "chooses no type"),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "chooses no type"),
        (pa.array([[1, None]]), "null inside"),
        ([[1, None]], "null inside"),
        ([pa.array([1, None])], "null inside"),
        ([pd.array([1, None], "Int64")], "null inside"),
    ],
)
def test_a_value_that_would_change_is_refused(rows, words):
    with pytest.raises(UnfitError, match=words):
        written(rows)


@pytest.mark.parametrize(
    ("rows", "same"),
    [
        ([2**60, 0.5, 1e300], np.array([2**60, 0.5, 1e300])),
        ([[2**60, 0.5], [1, 2]], np.array([[2**60, 0.5], [1, 2]])),
        ([pd.NaT, dt.timedelta(microseconds=1)], np.array(["NaT", 1], "m8[us]")),
        ([[], np.zeros(0, "int8")], np.zeros((2, 0), "int8")),
        ([np.datetime64(1, "D"), np.datetime64("NaT")], np.array([1, "NaT"], "M8[D]")),
        (
            [dt.date(1970, 1, 2), dt.datetime(1970, 1, 1)],
            np.array([86400e6, 0], "i8").view("M8[us]"),
        ),
    ],
)
def test_mixed_values_that_fit_one_dtype_take_it(rows, same):
    assert written(rows) == written(same)


def test_a_time_inside_a_map_is_not_cut_to_milliseconds():
    kind = CqlType("map", (CqlType("text"), CqlType("timestamp")))
    target, whole = TableColumn(kind, Column("x")), dt.datetime(1970, 1, 1, microsecond=2000)
    assert encode([{"at": whole}], target, b"").bodies[0].endswith((2).to_bytes(8))
    with pytest.raises(UnfitError, match="finer than the milliseconds"):
        encode([{"at": whole.replace(microsecond=2001)}], target, b"")


@pytest.mark.parametrize(("kind", "unit"), [(pa.time64("ns"), 1), (pa.time32("s"), 10**9)])
def test_arrow_times_keep_their_nanoseconds(kind, unit):
    assert written(pa.array([1001, None], kind)) == ("time", [(1001 * unit).to_bytes(8), b""])


@pytest.mark.parametrize(("value", "dtype"), [(2**53 + 1, "Int64"), (0.5, "Float32")])
def test_a_pandas_array_keeps_its_nulls(value, dtype):
    column = pd.array([value, None], dtype)
    assert written(column) == written(pd.Series(column))
    assert written(column)[1][1] == b""


@pytest.mark.parametrize(("given", "used"), [({}, -100), ({"pad_value": 0}, 0)])
def test_another_pad_to_keeps_the_recorded_pad_value(given, used):
    recorded = Recorded("blob", Column("x", dtype="int64", shape=(), pad_to=8, pad_value=-100))
    assert with_defaults(Column("x", pad_to=16, **given), recorded).pad_value == used
