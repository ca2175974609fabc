"""`fastcass import` and paths in `write`, on a real node."""

import datetime as dt
import json
import uuid
from decimal import Decimal
from itertools import count

import numpy as np
import pandas as pd
import pytest

import fastcass
from fastcass._ops.write.files import delimited
from fastcass.errors import DataError
from tests.integration.test_writer import types_of
from tests.support.commands import run, run_json

_numbers = count()


@pytest.fixture
def name(db, monkeypatch, tmp_path):
    monkeypatch.setenv("FASTCASS_HOSTS", db.address)
    monkeypatch.chdir(tmp_path)
    return f"test.imported{next(_numbers)}"


FRAME = pd.DataFrame(
    {
        "id": range(300),
        "at": pd.date_range("2024-01-01", periods=300, freq="90min"),
        "score": np.arange(300) / 4,
        "note": [None if n % 7 == 0 else f'say "{n}",\nZoë' for n in range(300)],
    }
)
SAVERS = {
    "a.parquet": FRAME.to_parquet,
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "a.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("options", [["--key", "id"], [], ["--packed"]])
@pytest.mark.parametrize("file", SAVERS)
def test_each_format_gives_the_same_rows(db, name, file, options):
    SAVERS[file](file)
    assert run_json("import", file, name, *options)["rows"] == 300
    found = db.table(name, list(FRAME)).to_pandas().sort_values("id", ignore_index=True)
    found["at"] = found["at"].dt.tz_localize(None)
    pd.testing.assert_frame_equal(found, FRAME, check_dtype=False)
    if "--packed" not in options:
        assert types_of(db, name)["at"] == "timestamp"


def test_the_command_takes_the_options_of_write(db, name, tmp_path):
    key = uuid.uuid4()
    text = f"Export\nSite;day;id;cost;junk\nKöln;2024-01-02;{key};1,50;x\n"
    (tmp_path / "a.csv").write_text(text, "cp1252")
    result = run(
        *("import", "a.csv", name, "--key", "(site, day), id", "--columns", "site,day,id,cost"),
        *("--type", "id=uuid", "--type", "COST=decimal", "--ttl", "1d", "--skip-rows", "1"),
        *("--delimiter", ";", "--decimal", ",", "--encoding", "cp1252"),
    )
    assert result.output.split()[:5] == ["Stored", "1", "row", "in", f"{name}."]
    assert ["id", "uuid", "yes"] in [line.split() for line in result.output.splitlines()]
    ((*values, ttl, _),) = db.select(name, '"Site", id, cost, TTL(cost), token("Site", day)')
    assert values == ["Köln", key, Decimal("1.50")]
    assert 80_000 < ttl <= 86_400


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("a;b\n1;2\n", [], "Pass --delimiter ';'"),
        ("a\tb\n1\t2\n", [], "Pass --delimiter tab,"),
        ("Title\na,b\n1,2\n", [], "as in --skip-rows 1."),
        ("a\n1/2/2024\n", [], "as in --type a=text."),
        (
            "a\n1\n",
            ["--add-columns"],
            "--add-columns changes a table that exists, so it needs --if",
        ),
        ("a\n1\n", ["--type", "a=uuid"], "'1' is not a valid uuid"),
    ],
)
def test_messages_name_the_commands_own_options(db, name, tmp_path, text, options, words):
    (tmp_path / "a.csv").write_text(text)
    result = run("import", "a.csv", name, *options)
    assert (result.exit_code, words in result.output) == (1, True), result.output
    assert not types_of(db, name)


def test_a_missing_file_is_not_taken_for_a_table(name):
    assert "no file or folder 'sales.csv'" in run("import", "sales.csv", name).output


def test_a_failed_import_says_what_is_stored_and_its_advice_completes_it(
    db, name, tmp_path, monkeypatch
):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1024)
    text = "id,x\n" + "".join(f"{n},{n}\n" for n in range(1000))
    (tmp_path / "a.csv").write_text(text.replace("900,900", "900,9OO"))
    failed = run("import", "a.csv", name, "--key", "id").output
    stored = len(db.select(name, "id"))
    assert 0 < stored <= 900
    for words in (
        "'9OO'",
        "--type x=double",
        f" {stored} rows were",
        "again with --if-exists upsert",
    ):
        assert words in failed
    (tmp_path / "a.csv").write_text(text)
    assert run_json("import", "a.csv", name, "--if-exists", "upsert")["created"] is False
    assert sorted(db.select(name, "id, x")) == [(n, n) for n in range(1000)]


def test_the_types_of_a_table_that_exists_decide_how_text_is_read(db, name, tmp_path):
    table = db.create("id int PRIMARY KEY, zip text, at timestamp, tags set<text>")
    (tmp_path / "a.csv").write_text('ID,Zip,at,tags,new\n1,12345,2024-01-02,"[""a""]",0.5\n')
    fastcass.write(table, "a.csv", if_exists="upsert", add_columns=True)
    assert db.select(table, "id, zip, at, tags, new") == [
        (1, "12345", dt.datetime(2024, 1, 2), {"a"}, 0.5)
    ]


def test_lists_of_one_length_are_read_as_a_matrix(db, name, tmp_path):
    rows = [{"same": [n, 0.5], "any": [n] * n} for n in range(1, 4)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    fastcass.write(name, tmp_path / "a.jsonl")
    same, other = db.table(name, ["same", "any"]).read()
    assert same.tolist() == [row["same"] for row in rows]
    assert [each.tolist() for each in other.rows()] == [row["any"] for row in rows]


def test_a_folder_of_images(db, name, tmp_path):
    for path in ("cat/1.png", "dog/2.jpg"):
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_bytes(path.encode())
    run_json("import", tmp_path, name, "--key", "path")
    assert sorted(db.select(name, "label, class_name, image")) == [
        (0, "cat", b"cat/1.png"),
        (1, "dog", b"dog/2.jpg"),
    ]


def test_a_copy_of_a_table_has_its_key_order_statics_and_types(db, name):
    db.session.execute("CREATE TYPE IF NOT EXISTS test.spot (x int, y text)")
    names = "a, b, s, m, p, d"
    rows = [(n % 3, n, "s", {"k": n} if n % 2 else None, (n, None), Decimal(n)) for n in range(50)]
    source = db.create(
        "a int, b int, s text STATIC, m map<text, int>, p frozen<spot>, d decimal, "
        "PRIMARY KEY (a, b)",
        *(names, rows, "WITH CLUSTERING ORDER BY (b DESC)"),
    )
    assert run_json("import", source, name)["key"] == ["a", "b"]
    assert types_of(db, name) == types_of(db, source)
    assert db.select(name, names) == db.select(source, names)
    assert len(db.select(name, "DISTINCT a, s")) == 3  # Only a static column can be selected so.


@pytest.mark.vectors
@pytest.mark.parametrize("packed", [False, True])
def test_a_copy_takes_some_rows_of_a_packed_table_with_another_type(db, name, packed):
    emb = np.arange(60, dtype="float32").reshape(20, 3)
    fastcass.write(f"{name}_all", {"n": np.arange(20), "emb": emb, "same": emb}, packed=True)
    even = db.table(f"{name}_all", ["emb", "same"]).filter(lambda n: n % 2 == 0, "n")
    fastcass.write(name, even, types={"emb": "vector<float, 3>"}, packed=packed)
    for found in db.table(name, ["emb", "same"]).read():
        assert sorted(found.tolist()) == emb[::2].tolist()
    assert packed or types_of(db, name)["emb"] == "vector<float, 3>"


@pytest.mark.parametrize("packed", [False, True])
def test_a_copy_records_what_is_stored_and_not_how_it_was_read(db, name, packed):
    data = {"ids": np.arange(8, dtype="int32")[None], "score": np.array([0.1])}
    fastcass.write(f"{name}_all", data)
    columns = [fastcass.Column("ids", truncate=2), fastcass.Column("score", dtype="float16")]
    fastcass.write(name, db.table(f"{name}_all", columns), packed=packed)
    np.testing.assert_equal(db.table(name, {each: each for each in data}).read(), data)


def test_a_copy_is_not_upserted_into_arrays_of_another_shape(db, name):
    fastcass.write(name, {"id": [1], "x": np.ones((1, 2), "int32")}, key="id")
    fastcass.write(f"{name}_b", {"id": [1], "x": np.ones((1, 1), "int64")}, key="id")
    with pytest.raises(DataError, match=r"shape \(1,\)"):
        fastcass.write(name, db.table(f"{name}_b"), if_exists="upsert")


def test_empty_tables_and_counters_are_copied_too(db, name):
    source = db.create("id int PRIMARY KEY, hits counter")
    assert fastcass.write(name, db.table(source)).rows == 0
    db.session.execute(f"UPDATE {source} SET hits = hits + 5 WHERE id = 1")
    fastcass.write(name, db.table(source), if_exists="upsert")
    assert (types_of(db, name)["hits"], db.select(name, "id, hits")) == ("bigint", [(1, 5)])
