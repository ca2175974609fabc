"""What files become: the types of their columns, and the values that would be stored."""

import datetime as dt
import gzip
import json
import subprocess
import sys
from contextlib import ExitStack
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastcass
from fastcass._cql.values import decode_value
from fastcass._cql.wire import Reader
from fastcass._cql.writes import NULL
from fastcass._ops.write.batches import blaming
from fastcass._ops.write.cells import encode
from fastcass._ops.write.creation import designed
from fastcass._ops.write.files import (
    FileOptions,
    delimited,
    file_feed,
    json_lines,
    parquet,
    tabular,
)
from fastcass._ops.write.keys import joined
from fastcass._ops.write.request import _types
from fastcass.errors import ConfigError, DataError
from tests.support.commands import run
from tests.unit.test_write import Sink

CLEAN = 'id,name,price,day\n1,Zoë,1234.5,2024-01-02\n2,"A, B",0.25,2024-03-14\n3,,7,2024-12-01\n'
TABLE = {
    "id": ("bigint", [1, 2, 3]),
    "name": ("text", ["Zoë", "A, B", None]),
    "price": ("double", [1234.5, 0.25, 7]),
    "day": ("date", [dt.date(2024, 1, 2), dt.date(2024, 3, 14), dt.date(2024, 12, 1)]),
}
NOON = dt.datetime(2024, 1, 2, 12)


def imported(path, types=None, **options):
    """For each column, its type in a new table and its values, decoded from their cells."""
    given, targets, found = _types(types or {}), None, {}
    with ExitStack() as stack:
        feed = file_feed(path, FileOptions(**options))({n: c.type for n, c in given.items()}, stack)
        for batch in feed.batches:
            targets = targets or designed(batch, given)
            for name, series in batch.items():
                values = found.setdefault(name, (targets[name].declared, []))[1]
                with blaming(name, advice=series.advice):
                    cells = joined([encode(series.take(0, series.length), targets[name], NULL)])
                values += (value_of(Reader(cell).value(), targets[name]) for cell in cells)
    return found


def value_of(cell, target):
    column = target.column
    if cell is None:
        return None
    if target.type.kind == "blob" and column.dtype:
        shape = (-1, *column.shape) if column.ragged else column.shape
        array = np.frombuffer(cell, column.dtype).reshape(shape)
        return ("ragged", array.tolist()) if column.ragged else array.tolist()
    value = decode_value(target.type, cell)
    return value.date() if target.type.kind == "date" and hasattr(value, "date") else value


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        elif isinstance(content, list):
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 16)


def separated(mark):
    return CLEAN.replace(",", mark).replace(f"A{mark} B", "A, B")


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        (CLEAN, "a.csv", {}),
        (CLEAN, "A.CSV", {}),
        (CLEAN.replace("\n", "\r\n"), "a.csv", {}),
        (CLEAN.replace("\n", "\r"), "a.csv", {}),
        (CLEAN.rstrip(), "a.csv", {}),
        ("\ufeff" + CLEAN, "a.csv", {}),
        ("\n" + CLEAN.replace("\n", "\n\n") + " \n\x1a", "a.csv", {}),
        (CLEAN.replace("\n2", "\n,,,\n2") + ",,,\n", "a.csv", {}),
        (CLEAN.replace("\n", ",,\n"), "a.csv", {}),
        (CLEAN.replace("id,name", " id ,name").replace("1,Z", " 1 ,Z"), "a.csv", {}),
        (gzip.compress(CLEAN.encode(), mtime=0), "a.csv.GZ", {}),
        (separated("\t"), "a.tsv", {}),
        (separated("\t"), "a.txt", {"delimiter": "tab"}),
        (separated(";").replace(".", ","), "a.csv", {"delimiter": ";", "decimal": ","}),
        (CLEAN.encode("cp1252"), "a.csv", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "a.csv", {"encoding": "UTF-16"}),
        ("Sales,,,\n\n" + CLEAN, "a.csv", {"skip_rows": 2}),
        ("," + CLEAN.replace("\n", "\n0,")[:-2], "a.csv", {"columns": list(TABLE)}),
    ],
)
def test_a_csv_file_as_people_save_it_gives_the_same_table(saved, content, name, options):
    assert imported(saved(content, name), **options) == TABLE


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (separated(";"), "Pass delimiter=';'"),
        (separated(";").replace(".", ","), "Pass delimiter=';'"),
        (separated("\t"), r"Pass delimiter='\\t'"),
        (separated("|"), r"Pass delimiter='\|'"),
        ("Sales of 2024\n" + CLEAN, "its header has 1, .*skip_rows=1"),
        ("Sales,,,\n" + CLEAN, "no name in the header.*skip_rows=1"),
        (",,,\n" + CLEAN, "empty rows above its header.*skip_rows=1"),
        (CLEAN.partition("\n")[2], "looks like values"),
        (CLEAN.encode("cp1252"), "not UTF-8 text.*encoding="),
        (separated(";").replace("4.5", "4,5").encode("cp1252"), "not UTF-8 text.*encoding="),
        (CLEAN.encode("utf-16"), "not UTF-8 text.*encoding="),
        (CLEAN.encode("utf-16-le"), "not UTF-8 text.*encoding="),
        (CLEAN + "4,Cut", r"a row of 2 cell\(s\), '4,Cut'"),
        (CLEAN + "Total,,1241.75,\n", "but also 'Total'"),
        (CLEAN.replace("name", "id"), "give each its own name"),
        (CLEAN.replace("1234.5", '"1,234.5"'), "such as '1,234.5'.*decimal=','"),
        ("cost\n$5.50\n$-7\n", r"such as '\$5.50'"),
        ("day\n01/02/2024\n", "times such as '01/02/2024'.*types={'day': 'text'}"),
        ("day\n2 Jan 2024\n", "times such as '2 Jan 2024'"),
        ("at\n2024-01-02 10:00\n2024-01-02 10:00Z\n", "all with a zone or all without"),
        ('id,note\n1,"open\n2,lost\n', "never closed"),
        ('id,note\n1,"open\n2,"shut"\n3,"last"\n', "near line 3.*quote='none'"),
        ('id,note\n1,"Yes" she said\n', "near line 2.*quote='none'"),
        ("", "no header line"),
        ("id,name\n", "has no rows"),
    ],
)
def test_any_other_csv_file_gets_a_message_with_the_cause(saved, content, words):
    with pytest.raises(DataError, match=words):
        imported(saved(content))


@pytest.mark.parametrize(
    ("cells", "cql_type", "values"),
    [
        (["007", "12"], "text", ["007", "12"]),
        (["+4930123456", "0x1F"], "text", ["+4930123456", "0x1F"]),
        (["003.0", "250.10"], "text", ["003.0", "250.10"]),
        (["12345", "12E34"], "text", ["12345", "12E34"]),
        (["0.5", "1e5", "1.0E10"], "double", [0.5, 1e5, 1e10]),
        (["+5", "NA", "nan", ""], "bigint", [5, None, None, None]),
        (["NA", "DE", "None"], "text", ["NA", "DE", "None"]),
        (["18446744073709551615", "1"], "varint", [2**64 - 1, 1]),
        (["9007199254740993", "0.5"], None, None),
        (["TRUE", "false"], "boolean", [True, False]),
        (["10.0.0.1", "10.0.0.2"], "text", ["10.0.0.1", "10.0.0.2"]),
        (['"two\nlines\n"'], "text", ["two\nlines\n"]),
        (["2024-01-02T14:00:00+02:00"], "timestamp", [NOON]),
        (["9999-12-31 00:00:00"], "timestamp", [dt.datetime(9999, 12, 31)]),
        (["2024-01-02 12:00:00.000001"], "blob", [NOON.replace(microsecond=1)]),
    ],
)
def test_text_gets_a_type_only_if_that_keeps_every_value(saved, cells, cql_type, values):
    path = saved("id,x\n" + "".join(f"1,{cell}\n" for cell in cells))
    if cql_type:
        assert imported(path)["x"] == (cql_type, values)
    else:
        with pytest.raises(DataError, match="9007199254740993"):
            imported(path)


def test_types_decide_how_text_is_read(saved):
    types = {"zip": "text", "n": "int", "cost": "decimal", "emb": "vector<float, 2>", "b": "blob"}
    path = saved('zip,n,cost,emb,b\n12345,007.0,0.10,"[1, 2.5]",é\n')
    values = ["12345", 7, Decimal("0.10"), [1, 2.5], "é".encode()]
    found = imported(path, types)
    assert [(kind, value) for kind, (value,) in found.values()] == [*zip(types.values(), values)]  # noqa: B905


@pytest.mark.parametrize(("quote", "first"), [("none", ["'a'", '"b']), ("'", ["a", '"b'])])
def test_a_file_can_have_other_quotes_or_none(saved, quote, first):
    path = saved("id\tnote\n1\t'a'\n2\t\"b\n3\tc\" d\n", "a.tsv")
    assert imported(path, quote=quote)["note"] == ("text", [*first, 'c" d'])


def test_a_long_quoted_cell_is_read(saved):
    assert imported(saved(f'id,note\n1,"{"a" * 500_000}"\n'))["note"] == ("text", ["a" * 500_000])


def test_blobs_are_read_as_cqlsh_exports_them(saved):
    path = saved("id,b\n1,0xCAFE\n2,\n3,0x\n")
    assert imported(path, {"b": "blob"})["b"] == ("blob", [b"\xca\xfe", None, b""])


def test_a_list_of_decimals_keeps_every_digit(saved):
    found = imported(saved("id,x\n1,[0.12345678901234567890]\n"), {"x": "list<decimal>"})
    assert found["x"][1] == [[Decimal("0.12345678901234567890")]]


@pytest.mark.parametrize(
    ("name", "content", "options", "words"),
    [
        ("a.csv", "x\n" + "1.5\n" * 200 + "003.0\n", {}, "'003.0' does not fit"),
        ("a.csv", "x\n0xFFFFFFFFFFFFFFFF\n", {"types": {"x": "bigint"}}, "'0xF+' does not fit"),
        ("a.csv", "x\n" + "0xFF\n" * 200 + "hi\n", {"types": {"x": "blob"}}, "'hi' is not hex"),
        ("a.jsonl", '{"x": 1234567890.123456789012}', {"types": {"x": "decimal"}}, "in quotes"),
        ("a.jsonl", '{"x": "2024-01-02 10:00"}\n' * 10 + '{"x": 17}', {}, "now holds int64"),
        ("a.jsonl", '{"x": null}\n' * 22 + '{"x": {"y": 5}}', {"columns": ["x"]}, "'x' cannot"),
        ("a.jsonl", '{"x": 1}\n{"X": 2}', {"columns": ["x"]}, "both 'x' and 'X'"),
    ],
)
def test_a_value_that_would_change_is_refused(saved, small_batches, name, content, options, words):
    with pytest.raises(DataError, match=words):
        imported(saved(content, name), **options)


def test_a_pattern_has_the_guards_of_a_folder(saved, tmp_path):
    saved(CLEAN, "plain/a.csv"), saved(CLEAN, "plain/_b.csv")
    with pytest.warns(UserWarning, match=r"Left out 1 file.*_b\.csv"):
        assert imported(tmp_path / "plain" / "*.csv") == TABLE
    saved({"id": [1]}, "delta/day=1/a.parquet"), saved("", "delta/_delta_log/0.json")
    with pytest.raises(ConfigError, match="is a Delta table"):
        imported(tmp_path / "delta" / "day=1" / "*.parquet")


def test_json_lines_keep_their_types_and_missing_keys_are_nulls(saved, small_batches):
    full = {"id": 1, "at": "2024-01-02T12:00:00", "day": "2024-01-02", "zip": "12", "v": [1, 2.5]}
    full |= {"tags": ["2024-01-02"], "meta": {"lang": "de"}}
    found = imported(saved([full] + [{"id": 2}] * 100, "a.jsonl"))
    assert {name: (kind, values[0]) for name, (kind, values) in found.items()} == {
        "id": ("bigint", 1),
        "at": ("timestamp", NOON),
        "day": ("date", NOON.date()),
        "zip": ("text", "12"),
        "v": ("blob", [1, 2.5]),
        "tags": ("frozen<list<text>>", ["2024-01-02"]),
        "meta_lang": ("text", "de"),
    }
    assert [values[1:] for _, values in found.values()] == [[2] * 100] + [[None] * 100] * 6


def test_objects_with_any_keys_can_be_a_map(saved):
    counts = [{"a": 1}, {"b": 2}, None]
    path = saved([{"counts": each} for each in counts], "a.jsonl")
    assert imported(path, {"counts": "map<text, int>"}) == {"counts": ("map<text, int>", counts)}


@pytest.mark.parametrize("encoding", [None, "utf-16"])
def test_json_lines_from_windows(saved, encoding):
    content = '{"name": "Zoë"}\r\n\r\n{"name": "Al"}'.encode(encoding or "utf-8-sig")
    assert imported(saved(content, "a.JSON"), encoding=encoding) == {
        "name": ("text", ["Zoë", "Al"])
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[{"id": 1}]', "no array around them"),
        ('{"id": 1}\n' * 100 + '{"id"', r"from line \d\d+: JSON parse error"),
        ('{"id": 1}\n' * 100 + '{"id": 2, "late": 3}', "'late', which the first rows lacked"),
        ('{"id": 18446744073709551615}', "18446744073709551615 would be rounded"),
        ('{"a": {"b": [0.5, 9007199254740993]}}', "9007199254740993 would be rounded"),
        ('{"tags": []}', "all empty.*types="),
        ('{"name": "Zoë"}'.encode("cp1252"), "not UTF-8 text"),
    ],
)
def test_other_json_gets_a_message_with_the_cause(saved, small_batches, content, words):
    with pytest.raises(DataError, match=words):
        imported(saved(content, "a.jsonl"))


def test_parquet_columns_are_narrowed_where_that_loses_nothing(saved):
    fine = NOON.replace(microsecond=1)
    columns = {
        "at": (pa.array([NOON, None], pa.timestamp("ns", "UTC")), "timestamp", [NOON, None]),
        "fine": (pa.array([NOON, fine]), "blob", [NOON, fine]),
        "same": (pa.array([[1, 2], None]), "blob", [[1, 2], None]),
        "grid": (pa.array([[[1], [2]]] * 2), "blob", [[[1], [2]]] * 2),
        "pairs": (
            pa.array([[[1, 2]], [[3, 4], [5, 6]]]),
            "blob",
            [("ragged", [[1, 2]]), ("ragged", [[3, 4], [5, 6]])],
        ),
        "day": (pa.array(["2024-01-02"] * 2), "text", ["2024-01-02"] * 2),
        "kind": (pa.array(["a", None]).dictionary_encode(), "text", ["a", None]),
        "cost": (pa.nulls(2, pa.decimal128(5, 2)), "decimal", [None, None]),
        "counts": (
            pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int32())),
            "frozen<map<text, int>>",
            [{"a": 1}, None],
        ),
    }
    path = saved({name: array for name, (array, _, _) in columns.items()}, "a.parquet")
    assert imported(path) == {name: (kind, values) for name, (_, kind, values) in columns.items()}


@pytest.mark.parametrize(
    ("usual", "odd", "name", "remedy"),
    [
        ("1", "1.5", "a.csv", "double"),
        ("1", "007", "a.csv", "double"),
        ("2024-01-02", "2024-01-02 12:00", "a.csv", "timestamp"),
        ("2024-01-02 12:00", "2024-01-02 12:00:00.000001", "a.csv", "blob"),
        (1, 1.5, "a.jsonl", "double"),
        (None, 1.5, "a.jsonl", "double"),
        ([1, 2], [3], "a.jsonl", "blob"),
        ([1, 2], [3], "a.parquet", "blob"),
        (NOON, NOON.replace(microsecond=1), "a.parquet", "blob"),
    ],
)
def test_a_later_misfit_names_a_remedy_that_works(saved, small_batches, usual, odd, name, remedy):
    values = [usual] * 200 + [odd]
    content = {
        "a.csv": "x\n" + "\n".join(map(str, values)),
        "a.jsonl": [{"x": value} for value in values],
        "a.parquet": {"x": values},
    }
    path = saved(content[name], name)
    with pytest.raises(DataError, match=rf"{name}.*types=\{{'x': '{remedy}'\}}"):
        imported(path)
    kind, found = imported(path, {"x": remedy})["x"]
    assert (kind, len(found)) == (remedy, 201)
    assert found[-1] != found[0]


def test_a_compressed_file_that_is_cut_short_is_named(saved):
    with pytest.raises(DataError, match=r"a\.csv\.gz cannot be read"):
        imported(saved(gzip.compress(CLEAN.encode())[:-12], "a.csv.gz"))


def test_ctrl_c_in_the_command_says_what_was_stored(saved, monkeypatch):
    def interrupted(*arguments):
        yield from read(*arguments)
        raise KeyboardInterrupt

    read = tabular.batches_in
    monkeypatch.setattr(tabular, "batches_in", interrupted)
    with Sink("bigint") as node:
        path = saved("id,value\n1,2\n")
        result = run("import", path, "ks.t", "--if-exists=upsert", "--hosts", node.address)
    assert result.exit_code == 1
    assert "import it again with --if-exists upsert" in result.output


def test_a_damaged_parquet_file_is_named(saved):
    whole = saved({"x": [1]}, "a.parquet").read_bytes()
    with pytest.raises(DataError, match=r"b\.parquet cannot be read as Parquet"):
        imported(saved(whole[:-9], "b.parquet"))


def test_reading_parquet_holds_no_whole_row_group(saved):
    values = np.random.default_rng(0).random((12_000, 1000), "float32")  # 48 MB in one group.
    path = saved({"x": pa.FixedSizeListArray.from_arrays(values.ravel(), 1000)}, "a.parquet")
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in parquet.read_parquet(path, FileOptions())]
    assert max(held) < values.nbytes / 2


def test_a_folder_gives_its_files_in_order_and_the_columns_in_its_names(saved, tmp_path):
    saved("A,b\n2,y\n", "day=2024-01-03/shop=007/part.csv")
    saved("b,a\nx,1\n", "day=2024-01-02/shop=12/part.csv")
    for clutter in ("_SUCCESS", ".part.csv.crc", "_temporary/part.csv", "__MACOSX/a.csv"):
        saved("junk", clutter)
    saved("About", "README.md")
    with pytest.warns(UserWarning, match=r"Left out 1 file.*README\.md"):
        assert imported(tmp_path) == {
            "b": ("text", ["x", "y"]),
            "a": ("bigint", [1, 2]),
            "day": ("date", [dt.date(2024, 1, 2), dt.date(2024, 1, 3)]),
            "shop": ("text", ["12", "007"]),
        }


def test_files_must_agree_unless_some_are_chosen(saved, tmp_path):
    saved("a,b\n1,2\n", "1.csv")
    saved("a\n3\n", "2.csv")
    saved({"a": [4]}, "3.parquet")
    with pytest.raises(ConfigError, match=r"holds CSV and Parquet.*\*\.csv"):
        imported(tmp_path)
    with pytest.raises(DataError, match=r"2\.csv lacks the column 'b'"):
        imported(tmp_path / "*.csv")
    assert imported(tmp_path / "**/*.csv", columns="A") == {"a": ("bigint", [1, 3])}


def test_images_are_labelled_by_their_sorted_classes(saved, tmp_path):
    for name in ("dog/1.PNG", "cat/more/_2.jpg", "cat/._2.jpg", "cat/Thumbs.db"):
        saved(name, name)
    assert imported(tmp_path) == {
        "path": ("text", ["cat/more/_2.jpg", "dog/1.PNG"]),
        "image": ("blob", [b"cat/more/_2.jpg", b"dog/1.PNG"]),
        "label": ("bigint", [0, 1]),
        "class_name": ("text", ["cat", "dog"]),
    }


@pytest.mark.parametrize(
    ("files", "given", "options", "words"),
    [
        (["1.png", "cat/2.png"], ".", {}, "is in no class"),
        (["train/cat/1.png", "Val/cat/2.png"], ".", {}, "are splits"),
        (["_delta_log/0.json", "a.parquet"], ".", {}, "Delta table"),
        (["a.xlsx"], "a.xlsx", {}, "is not named as Parquet"),
        (["a.xlsx"], ".", {}, "holds no images"),
        ([], "a.csv", {}, "no file or folder"),
        (["a.parquet"], "a.parquet", {"delimiter": ";"}, "does not apply to Parquet"),
        (["a.csv"], "a.csv", {"delimiter": ";;"}, "one character"),
        (["a.csv"], "a.csv", {"encoding": "hex"}, "an encoding such as"),
    ],
)
def test_a_wrong_path_is_refused_before_connecting(
    saved, tmp_path, node, files, given, options, words
):
    for name in files:
        saved("x", name)
    with pytest.raises(ConfigError, match=words):
        fastcass.write("ks.new", tmp_path / given, cluster=node.address, **options)
    assert not node.accepted


def test_pyarrow_is_loaded_only_for_a_file_and_its_absence_is_explained(saved):
    script = (
        "import sys, fastcass, fastcass.cli; assert 'pyarrow' not in sys.modules;"
        "sys.modules['pyarrow'] = None; fastcass.write('ks.t', sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", script, saved(CLEAN)], capture_output=True)
    assert b"its 'pandas' extra" in done.stderr
