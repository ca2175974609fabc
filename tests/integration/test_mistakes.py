"""Each mistake gets an error that names it."""

import logging
import socket

import pytest
from cassandra.auth import PlainTextAuthProvider

from fastcass import ClusterConfig, Column, Stack, Table
from fastcass.errors import (
    AuthenticationError,
    ClusterError,
    ConfigError,
    DataError,
    SchemaError,
)
from tests.support.database import Database


@pytest.fixture(scope="module")
def name(db):
    definition = (
        'id int PRIMARY KEY, label int, "Case" int, "CASE" int, feats list<float>, '
        "tag uuid, raw blob, note text, price decimal"
    )
    rows = [(key, 300, [1.5] * (2 + key // 9), b"12345") for key in range(10)]
    return db.create(definition, "id, label, feats, raw", rows)


@pytest.mark.parametrize(
    ("columns", "error", "words"),
    [
        ("lable", SchemaError, "no column 'lable'. Did you mean 'label'"),
        ("label,tag", SchemaError, "Give several columns as a list"),
        ("case", SchemaError, "'CASE' and 'Case'"),
        (Column("price", dtype="float64"), DataError, "'price' is null.*fill="),
        (Column("note", dtype="int32"), SchemaError, "'note'.*dtype='int32'.*categories="),
        (Column("label", dtype="datetime64[s]"), SchemaError, "'label'.*datetime64"),
        (Column("label", dtype="int8"), DataError, "'label' holds 300, which int8.*id="),
        (Column("feats", dtype="int32"), DataError, r"'feats' holds \[1.5"),
        (Column("label", fill=0.5), SchemaError, "'label'.*fill=0.5"),
        (Column("label", dtype="bfloat16"), ConfigError, "NumPy has no bfloat16"),
        (Column("tag", shape=(3, 2)), SchemaError, r"'tag'.*16 value.*shape=\(3, 2\)"),
        ("feats", DataError, r"'feats' has 3 elements where shape \(2,\).*id=9"),
        (Column("raw", dtype="float32"), SchemaError, "'raw'.*5 bytes.*float32"),
        (
            Column("raw", dtype="uint8", shape=4),
            DataError,
            r"'raw' has 5 elements where shape \(4,\)",
        ),
        (Column("raw", shape=5), SchemaError, "'raw'.*dtype="),
        (Stack(["label", "tag"]), SchemaError, "'tag'.*Stack"),
    ],
    ids=str,
)
def test_columns(db, name, columns, error, words):
    with pytest.raises(error, match=words):
        db.table(name, columns).read()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": "label = ?", "params": [1]}, "allow_filtering=True.*whole table"),
        ({"where": "lable = 1", "allow_filtering": True}, "Undefined column name lable"),
        ({"where": "Case = 1", "allow_filtering": True}, 'double quotes for "CASE", "Case"'),
        ({"where": "label == 1", "allow_filtering": True}, "label == 1"),
        ({"where": "label = ?", "allow_filtering": True}, r"1 \? marker.*0 value"),
        ({"where": "label = ?", "params": ["1"], "allow_filtering": True}, "'1'.*'label'.*int"),
    ],
)
def test_where(db, name, options, words):
    with pytest.raises(ConfigError, match=words):
        db.table(name, "id", **options).read()


def test_table_keyspace_and_data_centre(db, name):
    with pytest.raises(SchemaError, match=f"no table {name}x. Did you mean '{name}'"):
        db.table(f"{name}x").read()
    with pytest.raises(SchemaError, match=r"no keyspace 'tset'. Did you mean 'test'"):
        db.table("tset.t").read()
    with pytest.raises(ConfigError, match=r"'datacentre1'.*'datacenter1'"):
        db.table(name, "id").read(local_dc="datacentre1")


def test_a_port_where_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"{address} .*refused.*FASTCASS_HOSTS"):
            Table("a.b", cluster=address).read()


@pytest.mark.slow
def test_logins(cassandra, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "fastcass")
    with cassandra(password="s3cret!") as server, server.connect() as session:
        name = Database(server.address, session).create("id int PRIMARY KEY", "id", [(1,)])
        session.execute("CREATE ROLE guest WITH LOGIN = true AND PASSWORD = 'guest'")

        def read(**login):
            return Table(name, "id", cluster=ClusterConfig(server.address, **login)).read().tolist()

        with pytest.raises(AuthenticationError, match=r"requires a login.*FASTCASS_USERNAME"):
            read()
        with pytest.raises(AuthenticationError, match=r"refused the login.*password") as refusal:
            read(username="cassandra", password="wr0ng!")
        with pytest.raises(AuthenticationError, match=r"guest has no SELECT permission"):
            read(username="guest", password="guest")
        assert read(auth_provider=PlainTextAuthProvider("cassandra", "s3cret!")) == [1]
        monkeypatch.setenv("FASTCASS_USERNAME", "cassandra")
        monkeypatch.setenv("FASTCASS_PASSWORD", "s3cret!")
        assert read() == [1]
    assert "wr0ng!" not in str(refusal.value)
    assert "s3cret!" not in caplog.text
