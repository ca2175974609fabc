"""The values of a filter, from whatever holds them to the bytes that are bound."""

import datetime as dt
import pickle
import sys
import uuid
import warnings
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from fastcass import Table
from fastcass._cql.codecs import codec_of
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._cql.values import encode_params
from fastcass._ops.keys import given_keys
from fastcass._sources.cassandra.queries import encode_bounds
from fastcass.errors import ConfigError
from tests.support.encoding import collection, int32

NOON = dt.datetime(2024, 5, 1, 12)
SECONDS = NOON.replace(tzinfo=dt.UTC).timestamp()
IDS = [uuid.UUID(int=1), uuid.UUID(int=2**127)]


def marker(kind):
    return ColumnSpec("x", CqlType(kind))


def in_marker(kind):
    return ColumnSpec("in(x)", CqlType("list", (CqlType(kind),)))


def bound(spec, value):
    """The bytes that a worker binds, which gets its table by pickle and opens it twice."""
    params = pickle.loads(pickle.dumps(Table("a.b", where="x = ?", params=[value]))).params
    (first,) = encode_params([spec], params)
    assert encode_params([spec], params) == (first,)
    return first


@pytest.mark.parametrize(
    "holder",
    [
        pd.Series,
        pd.Index,
        pd.Categorical,
        pd.array,
        pa.array,
        iter,
        lambda values: pa.chunked_array([values[:1], values[1:]]),
        lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
        lambda values: dict.fromkeys(values).keys(),
        lambda values: (value for value in values),
    ],
)
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("bigint", [2**62 + 1, -1]),
        ("text", ["é", "b"]),
        ("timestamp", [NOON, dt.datetime(1969, 1, 1)]),
        ("date", [NOON.date(), dt.date(1969, 1, 1)]),
        ("decimal", [Decimal("1.50"), Decimal("0.25")]),
    ],
)
def test_any_collection_gives_the_values_for_in(holder, kind, values):
    expected = codec_of(in_marker(kind).type).serialize(values, 4)
    assert bound(in_marker(kind), holder(values)) == expected


def test_the_tensors_of_a_batch_give_the_values_for_in():
    assert bound(in_marker("int"), torch.tensor([7, 8])) == collection([int32(7), int32(8)])
    assert bound(marker("int"), torch.tensor(7)) == int32(7)
    ids = torch.tensor([list(each.bytes) for each in IDS], dtype=torch.uint8)
    assert bound(in_marker("uuid"), ids) == collection([each.bytes for each in IDS])


@pytest.mark.parametrize("holder", [pd.Series, pa.array, torch.tensor])
def test_params_itself_can_be_an_array_with_a_value_for_each_marker(holder):
    table = Table("a.b", where="x = ? AND y = ?", params=holder([7.0, 0.5]))
    assert encode_params([marker("int"), marker("float")], table.params) == (int32(7), b"?\0\0\0")


@pytest.mark.parametrize("values", [["a"], ["a", "b"]])
def test_values_for_in_that_are_given_as_params_itself_get_the_remedy(values):
    table = Table("a.b", where="x IN ?", params=pd.Series(values))
    with pytest.raises(ConfigError, match=r"params=\[values\]"):
        encode_params([in_marker("text")], table.params)


def test_a_frame_is_not_taken_for_the_names_of_its_columns():
    frame = pd.DataFrame({"sku": ["a"]})
    with pytest.raises(ConfigError, match="params is a DataFrame"):
        Table("a.b", where="x = ?", params=frame)
    with pytest.raises(ConfigError, match="it is a DataFrame"):
        bound(in_marker("text"), frame)


@pytest.mark.parametrize("values", [["a", None], pd.Series(["a", None]), pa.array(["a", None])])
def test_a_null_among_the_values_for_in_is_not_taken_for_empty_text(values):
    with pytest.raises(ConfigError, match=r"at index 1.*dropna"):
        bound(in_marker("text"), values)


def test_an_error_names_the_wrong_value_and_not_all_the_others():
    with pytest.raises(ConfigError, match="'seven' is no int") as caught:
        bound(in_marker("int"), [*range(10_000), "seven"])
    assert len(str(caught.value)) < 300


def test_a_set_of_text_is_bound_alike_in_every_process():
    letters = [bytes([letter]) for letter in b"abcdefghijklmnop"]
    assert bound(in_marker("text"), set("abcdefghijklmnop")) == collection(letters)


@pytest.mark.parametrize(
    ("value", "digits"), [(19.99, "19.99"), (np.float32(19.99), "19.99"), (5.0, "5")]
)
def test_a_float_against_a_decimal_means_the_digits_that_it_prints_as(value, digits):
    expected = codec_of(CqlType("decimal")).serialize(Decimal(digits), 4)
    assert bound(marker("decimal"), value) == expected


@pytest.mark.parametrize(
    "encode",
    [
        lambda: bound(marker("timestamp"), SECONDS),
        lambda: bound(marker("timestamp"), np.int64(SECONDS)),
        lambda: bound(in_marker("timestamp"), [NOON, int(SECONDS), int(SECONDS) + 1]),
        lambda: bound(ColumnSpec("x", CqlType("tuple", (CqlType("timestamp"),))), (SECONDS,)),
        lambda: encode_bounds(marker("timestamp"), [SECONDS]),
        lambda: given_keys(np.arange(50) + int(SECONDS), [marker("timestamp")]),
    ],
    ids=["float", "numpy", "in", "tuple", "bounds", "keys"],
)
def test_seconds_for_a_timestamp_are_warned_of_with_the_time_that_they_mean(encode):
    with pytest.warns(UserWarning, match="seconds.*milliseconds.*1970-01-20T20:16:04") as caught:
        encode()
    assert len({str(warning.message) for warning in caught}) == 1


@pytest.mark.parametrize(
    ("kind", "number", "words"),
    [
        ("timestamp", int(SECONDS) * 10**6, "like microseconds"),
        ("timestamp", int(SECONDS) * 10**9, "like nanoseconds"),
        ("date", int(SECONDS), "like seconds.*days"),
        ("date", 20240501, "like YYYYMMDD"),
    ],
)
def test_other_units_are_warned_of(kind, number, words):
    with pytest.warns(UserWarning, match=words):
        bound(marker(kind), number)


def test_numbers_in_the_right_unit_and_the_usual_extremes_give_no_warning():
    times = [0, -1, int(SECONDS) * 1000, 253402300799999, 2**63 - 1, dt.datetime(1970, 1, 20)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bound(in_marker("timestamp"), times)
        bound(in_marker("date"), [0, 19_844, 2**31 - 1])
    assert not caught


@pytest.mark.parametrize("value", [NOON, pd.Timestamp(NOON), np.datetime64(NOON, "ns")])
def test_a_time_against_a_blob_says_how_to_store_a_timestamp(value):
    for spec, param in [(marker("blob"), value), (in_marker("blob"), [value])]:
        with pytest.raises(ConfigError, match=r"datetime64\[ms\].*timestamp.*as_unit"):
            bound(spec, param)


@pytest.mark.parametrize(
    ("kind", "make"), [("bigint", int), ("text", str), ("uuid", lambda n: uuid.UUID(int=n))]
)
def test_a_long_list_for_in_takes_two_python_calls_for_each_value(kind, make):
    spec, values, events = in_marker(kind), list(map(make, range(10_000))), Counter()
    sys.setprofile(lambda frame, event, argument: events.update([event]))
    try:
        encode_params([spec], [values])
    finally:
        sys.setprofile(None)
    assert events["call"] < 2.1 * len(values)
