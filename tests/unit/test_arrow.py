"""to_arrow and to_pandas, on cells that are written out byte by byte."""

import struct
import subprocess
import sys
from contextlib import ExitStack
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fastcass import Column, Stack, Table
from fastcass._decode import arrays
from fastcass.errors import ConfigError, DataError, SchemaError
from tests.support.encoding import TYPE_IDS, collection, int32
from tests.support.scripted import ScriptedNode, ScriptedTable


@pytest.fixture
def table_of(monkeypatch):
    """A table of `id` and one column `v` of the given type and cells."""
    for name, number in {"decimal": 0x06, "varint": 0x0E, "date": 0x11, "time": 0x12}.items():
        monkeypatch.setitem(TYPE_IDS, name, number)
    with ExitStack() as nodes:

        def make(cql, cells, columns="v", **options):
            rows = [[int32(key), cell] for key, cell in enumerate(cells)]
            node = nodes.enter_context(ScriptedNode(ScriptedTable({"id": "int", "v": cql}, rows)))
            return Table("ks.t", columns, cluster=node.address, **options)

        yield make


def ints(*numbers):
    return collection([*map(int32, numbers)])


def int64(number):
    return number.to_bytes(8, signed=True)


def decimal(unscaled, scale):
    return int32(scale) + unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)


def test_many_batches_keep_their_order_and_their_nulls(table_of, monkeypatch):
    monkeypatch.setattr("fastcass._ops.arrow._MAX_BATCH_ROWS", 13)
    texts = [None if i % 7 == 0 else "é" * (i % 3) for i in range(200)]
    table = table_of("text", [None if t is None else t.encode() for t in texts], None)
    found = table.to_arrow(page_bytes=100)
    found.validate(full=True)
    assert found["v"].num_chunks == 16
    assert found.to_pydict() == {"id": list(range(200)), "v": texts}
    assert [field.nullable for field in found.schema] == [False, True]


def test_no_rows_give_the_same_schema(table_of):
    empty, full = (table_of("list<int>", cells, None) for cells in ([], [ints(1)]))
    assert (empty.to_arrow().num_rows, empty.to_arrow().schema) == (0, full.to_arrow().schema)
    assert empty.to_pandas().dtypes.equals(full.to_pandas().dtypes)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[1, 2], None, [3, 4]]),
        ({"ragged": True}, [[1, 2], [], [3, 4]]),
        ({"ragged": True, "shape": 2}, [[[1, 2]], [], [[3, 4]]]),
        ({"shape": 2}, [[1, 2], None, [3, 4]]),
        ({"fill": []}, [[1, 2], [], [3, 4]]),
        ({"fill": [9]}, [[1, 2], [9], [3, 4]]),
        ({"fill": 9}, [[1, 2], [9, 9], [3, 4]]),
        ({"pad_to": 3, "pad_value": -1}, [[1, 2, -1], [-1, -1, -1], [3, 4, -1]]),
    ],
)
def test_a_columns_options_shape_its_lists(table_of, options, expected):
    table = table_of("list<int>", [ints(1, 2), None, ints(3, 4)], Column("v", **options))
    assert table.to_arrow()["v"].to_pylist() == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, pa.large_list(pa.int16())),
        ({"ragged": True, "shape": 2}, pa.large_list(pa.list_(pa.int16(), 2))),
        ({"pad_to": 3}, pa.list_(pa.int16(), 3)),
    ],
)
def test_the_types_of_rows_that_differ_in_length(table_of, options, expected):
    table = table_of("blob", [bytes(4), b""], Column("v", dtype="int16", **options))
    assert table.to_arrow()["v"].type == expected


def test_only_the_rarer_types_pass_through_python(table_of, monkeypatch):
    calls, values = [], arrays.python_values
    monkeypatch.setattr(arrays, "python_values", lambda *given: calls.append(1) or values(*given))
    direct = ["boolean", "double", "timestamp", "date", "time", "uuid", "text", "blob"]
    for cql in [*direct, "list<int>", "vector<float, 2>", "inet", "list<text>"]:
        table_of(cql, [None]).to_arrow()
        assert bool(calls) == (cql in ("inet", "list<text>")), cql
        calls.clear()


@pytest.mark.parametrize("method", ["to_arrow", "to_pandas", "count", "estimate"])
def test_settings_are_taken_as_keywords(node, ids, method):
    getattr(ids, method)(consistency="ALL")
    assert {request.consistency for request in node.requests} == {5}


def test_names_stacks_and_fills(table_of):
    cells = [int32(5), None]
    columns = {"x": Stack(["id", "v"]), "y": Column("V", dtype="uint8", fill=7)}
    found = table_of("int", cells, columns).to_arrow()
    assert found.schema.types == [pa.list_(pa.float32(), 2), pa.uint8()]
    assert found.to_pydict() == {"x": [[0, 5], [1, None]], "y": [5, 7]}
    listed = table_of("int", cells, ["V", Stack(["id", "v"])])
    assert listed.to_arrow().column_names == ["v", "id_v"]
    with pytest.raises(ConfigError, match=r"named 'v'.*dict"):
        table_of("int", cells, ["v", Column("v", fill=0)]).to_arrow()


@pytest.mark.parametrize(
    ("cql", "fill"), [("text", "?"), ("text", ""), ("blob", b"\0"), ("inet", "::1"), ("varint", 3)]
)
def test_a_fill_has_the_columns_type(table_of, cql, fill):
    assert table_of(cql, [None], Column("v", fill=fill)).to_arrow()["v"].to_pylist() == [fill]
    with pytest.raises(SchemaError, match=r"fill=1\.5 is not of that type"):
        table_of(cql, [None], Column("v", fill=1.5)).to_arrow()


@pytest.mark.parametrize("shape", [(), (6,), (2, 3)])
@pytest.mark.parametrize("dtype", ["bool", "uint64", "float16", ">f8", "M8[us]", "m8[s]"])
def test_arrays_in_blobs_keep_their_dtype_and_shape(table_of, dtype, shape):
    written = np.random.default_rng(0).integers(0, 2, (3, *shape)).astype(dtype)
    cells = [written[row : row + 1].tobytes() for row in range(3)]
    table = table_of("blob", [*cells, None], Column("v", dtype=dtype, shape=shape))
    element = pa.from_numpy_dtype(written.dtype.newbyteorder("="))
    types = [element, pa.list_(element, 6), pa.fixed_shape_tensor(element, (2, 3))]
    assert table.to_arrow()["v"].type == types[len(shape)]
    series = table.to_pandas()["v"]
    assert series.isna().tolist() == [False, False, False, True]
    np.testing.assert_array_equal(np.array(series[:3].tolist(), dtype), written)


def test_dtypes_that_arrow_lacks_are_widened_or_refused(table_of):
    halves = table_of("float", [struct.pack(">f", -1.5)], Column("v", dtype="bfloat16"))
    assert halves.to_arrow()["v"] == pa.chunked_array([[-1.5]], pa.float32())
    cells = [np.array(value, "M8[h]").tobytes() for value in (2, "NaT", 2**62)]
    hours = Column("v", dtype="M8[h]", shape=())
    assert table_of("blob", cells[:2], hours).to_arrow()["v"].cast("int64").to_pylist() == [
        7200,
        None,
    ]
    with pytest.raises(DataError, match=r"id=2 .*out of range"):
        table_of("blob", cells, hours).to_arrow()
    with pytest.raises(SchemaError, match="Arrow has no type for"):
        table_of("blob", cells, Column("v", dtype="M8[ps]")).to_arrow()


@pytest.mark.parametrize(
    ("cql", "good", "bad"),
    [
        ("text", "é".encode(), b"\xc3"),
        ("list<text>", collection([b"a"]), collection([b"\xff"])),
        ("list<text>", collection([b"a"]), collection([b"abc"])[:-1]),
        ("list<date>", ints(1), collection([b"abc"])),
        ("map<int,int>", collection([int32(1)] * 2, 1), collection([b"", int32(1)], 1)),
        ("time", int64(5), int64(86_400 * 10**9)),
    ],
)
def test_a_cell_that_arrow_cannot_hold_names_its_row(table_of, cql, good, bad):
    with pytest.raises(DataError, match=r"'v' cannot be decoded in the row with id=37 .*Arrow"):
        table_of(cql, [good] * 37 + [bad] + [good] * 9).to_arrow()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([(1999, 2), (-5, -3), (0, 0)], pa.decimal128(38, 2)),
        ([(10**37, 0), (1, 1)], pa.decimal256(76, 1)),
        ([(1, -70), (1, 70)], pa.large_string()),
    ],
)
def test_decimals_are_never_rounded(table_of, values, expected):
    column = table_of("decimal", [None, *(decimal(*value) for value in values)]).to_arrow()["v"]
    assert (column.type, column[0].as_py()) == (expected, None)
    assert [*map(Decimal, column[1:].to_pylist())] == [Decimal(f"{n}e{-s}") for n, s in values]


@pytest.mark.parametrize(
    ("cql", "cell", "value", "plain", "nullable"),
    [
        ("bigint", int64(2**62 + 1), 2**62 + 1, "int64", "Int64"),
        ("boolean", b"\1", True, "bool", "boolean"),
        ("float", struct.pack(">f", 1.5), 1.5, "float32", "Float32"),
        ("text", b"", "", str(pd.Series(["a"]).dtype).replace("object", "string"), "string"),
        ("timestamp", int64(1), pd.Timestamp(10**6, tz="UTC"), *["datetime64[ms, UTC]"] * 2),
        ("date", b"\x80\0\0\1", pd.Timestamp("1970-01-02"), *["datetime64[s]"] * 2),
        ("time", int64(1), pd.Timedelta(1), *["timedelta64[ns]"] * 2),
    ],
)
def test_pandas_dtypes(table_of, cql, cell, value, plain, nullable):
    whole, gappy = table_of(cql, [cell]).to_pandas(), table_of(cql, [cell, None]).to_pandas()
    masked = table_of(cql, [cell], None, nulls="mask").to_pandas()
    assert [str(frame["v"].dtype) for frame in (whole, gappy, masked)] == [plain, *[nullable] * 2]
    assert (masked["id"].dtype, gappy["v"].isna().tolist()) == ("int32", [False, True])
    for frame in (whole, gappy):
        assert frame["v"][0] == value
        frame.loc[0, "v"] = value  # Frames are writable.


def test_pandas_takes_no_value_for_a_null(table_of):
    floats = table_of("double", [struct.pack(">d", np.nan), None]).to_pandas()["v"]
    moments = table_of("timestamp", [int64(-(2**63)), None]).to_pandas()["v"]
    assert floats.isna().tolist() == moments.isna().tolist() == [False, True]
    assert moments.dtype == pd.ArrowDtype(pa.timestamp("ms", "UTC"))
    days = table_of("date", [b"\0" * 4, b"\xff" * 4]).to_pandas()["v"].to_numpy()
    assert days.astype("M8[D]").view("int64").tolist() == [-(2**31), 2**31 - 1]


def test_the_frameworks_are_optional():
    script = """if True:
        import sys, fastcass
        assert not {"pandas", "pyarrow", "ray"} & set(sys.modules)
        sys.modules.update(pandas=None, pyarrow=None, ray=None)
        table = fastcass.Table("ks.t")
        for use in (table.to_arrow, table.to_pandas, lambda: __import__("fastcass.ray")):
            try:
                use()
            except fastcass.errors.MissingExtraError as error:
                print(str(error).split("`")[1])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    commands = [f"pip install '.[{extra}]'" for extra in ("pandas", "pandas", "ray")]
    assert done.stdout.splitlines() == commands, done.stderr
