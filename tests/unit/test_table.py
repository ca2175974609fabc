import dataclasses
import pickle

import numpy as np
import pytest
import torch
from cassandra.auth import PlainTextAuthProvider

import fastcass
from fastcass import Column, Stack, Table
from fastcass.errors import ConfigError, DataError
from tests.support.encoding import AUTH_SUCCESS, AUTHENTICATE, cell, int32, string
from tests.support.scripted import Answer, ScriptedNode, ScriptedTable


def test_a_table_is_frozen_hashable_and_pickles():
    columns = {"x": Stack(["a", "b"], fill=np.array([1, 2])), "y": Column("c", dtype=torch.int64)}
    table = Table("ks.t", columns, where="a = ?", params=[1], cluster="db:1")
    columns.clear()
    assert {pickle.loads(pickle.dumps(table))} == {table}
    assert list(table.columns) == ["x", "y"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        table.name = "ks.u"


@pytest.mark.parametrize(
    ("typed", "name"), [(" Shop . Samples ", "shop.samples"), ('"Shop"."A"', '"Shop"."A"')]
)
def test_names_are_read_as_cql_reads_them(typed, name):
    assert Table(typed).name == name


def test_a_columns_exact_name_wins_over_others_that_differ_in_case():
    columns = dict.fromkeys(["id", "ab", "Ab", "AB"], "int")
    with ScriptedNode(ScriptedTable(columns, [[*map(int32, range(4))]])) as node:
        batch = Table("ks.t", ["ID", "ab", "Ab", "AB"], cluster=node.address).read()
    assert np.concatenate(batch).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("WHERE a = ?;", "a = ?"),
        ("a = 'token(x) -- limit 1;'", "a = 'token(x) -- limit 1;'"),
        ("credit_limit > 5 -- why", "credit_limit > 5"),
        ('"order by" = ?', '"order by" = ?'),
        ("  ", None),
    ],
)
def test_where_keeps_strings_and_loses_comments(where, kept):
    assert Table("ks.t", where=where).where == kept


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Table("samples"), "keyspace"),
        (lambda: Table("ks.t; DROP TABLE ks.t"), "keyspace"),
        (lambda: Table("ks.t", []), "empty"),
        (lambda: Table("ks.t", {"a", "b"}), "list or dict"),
        (lambda: Table("ks.t", [["a", "b"], "c"]), "Stack"),
        (lambda: Table("ks.t", where="TOKEN (id) > 0"), r"token\(\)"),
        (lambda: Table("ks.t", where="a = 1 LIMIT/**/5"), "LIMIT"),
        (lambda: Table("ks.t", where="a = 1 order  by b"), "ORDER BY"),
        (lambda: Table("ks.t", where="a = 1 or b = 2"), "OR"),
        (lambda: Table("ks.t", where="a = 1 ALLOW FILTERING"), "allow_filtering=True"),
        (lambda: Table("ks.t", where="a = ?", params="x"), "list"),
        (lambda: Table("ks.t", nulls="zero"), "nulls='zero'"),
        (lambda: Table("ks.t", cluster=9042), "ClusterConfig"),
        (lambda: Column("a", dtype="flaot32"), "flaot32.*'a'"),
        (lambda: Column("a", dtype=str), "'a'"),
        (lambda: Column("a", shape=(3, -1)), "'a'.*shape"),
        (lambda: Stack("abc"), "list"),
    ],
)
def test_mistakes_are_refused_before_connecting(make, words):
    with pytest.raises(ConfigError, match=words):
        make()


@pytest.mark.parametrize("shuffle", [False, True])
def test_torchs_own_loader_is_told_what_takes_a_table(shuffle):
    table = Table("ks.t")
    assert table
    with pytest.raises(TypeError, match=r"fastcass\.torch\.DataLoader.*count\(\)"):
        list(torch.utils.data.DataLoader(table, 4, shuffle=shuffle))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("marker", ["--", "//"])
def test_a_comment_ends_with_its_line(marker, line_end):
    where = fastcass.Table("ks.t", where=f"a = 1 {marker} why{line_end}AND b = 2").where
    assert where.split() == ["a", "=", "1", "AND", "b", "=", "2"]


def test_per_partition_limit_gets_advice_of_its_own():
    with pytest.raises(ConfigError, match=r"PER PARTITION LIMIT.*clustering column"):
        fastcass.Table("ks.t", where="day = 1 per partition limit 5")


def test_a_blob_that_is_longer_than_its_padding_is_measured_in_items(node):
    column = fastcass.Column("payload", dtype="int16", pad_to=3)
    with pytest.raises(DataError, match=r"has 4 items.*pad_to=3.*pad_to= of 4 or more"):
        fastcass.Table("ks.t", column, cluster=node.address).read()


def test_a_login_in_keywords_beats_the_tables_auth_provider(node):
    tokens, greeting = [], Answer(AUTHENTICATE, string("Password"))
    node.handshake = lambda opcode, body: (
        tokens.append(body[4:]) or Answer(AUTH_SUCCESS, cell(None)) if opcode == 0x0F else greeting
    )
    cluster = fastcass.ClusterConfig(node.address, auth_provider=PlainTextAuthProvider("ann", "a"))
    fastcass.Table("ks.t", "id", cluster=cluster).read(username="bob", password="b")
    assert set(tokens) == {b"\0bob\0b"}
