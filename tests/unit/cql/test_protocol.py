import struct

import pytest

from fastcass._cql import frames, messages
from fastcass._cql.types import parse_class, read_type
from fastcass._cql.wire import MalformedReplyError, Reader
from fastcass.errors import SchemaError
from tests.support import encoding
from tests.support.encoding import ERROR, MARSHAL, RESULT, cell, int32, string

COLUMNS = [("id", "int"), ("v", "vector<float,3>"), ("m", "map<text,int>")]
ROW = [int32(7), bytes(12), None]


def reply(body, opcode=RESULT, flags=0):
    header = frames.parse_header(encoding.header(1, opcode, len(body), flags))
    return frames.open_reply(header, memoryview(body))


def prepared():
    return messages.read_prepared(reply(encoding.prepared_body(b"id", [], COLUMNS)))


def test_prefixes_come_as_tracing_then_warnings_then_payload():
    prefixes = bytes(16) + b"\0\1" + string("careful") + b"\0\1" + string("key") + cell(None)
    opened = reply(prefixes + encoding.rows_body(COLUMNS, [ROW], b"next") + b"spare", flags=0x0E)
    page = messages.read_rows(opened, prepared())
    assert opened.warnings == ["careful"]
    assert (list(page.cells()), page.paging_state) == ([ROW], b"next")


def test_an_error_may_have_prefixes_too():
    body = b"\0\1" + string("careful") + encoding.error_body(0x1001, "busy")
    with pytest.raises(messages.ServerError, match="overloaded: busy"):
        messages.read_rows(reply(body, ERROR, flags=0x08), prepared())


def test_a_reply_cut_short_at_any_byte_is_refused():
    body = encoding.rows_body(COLUMNS, [ROW], b"next")
    for size in range(len(body)):
        with pytest.raises(MalformedReplyError):
            list(messages.read_rows(reply(body[:size]), prepared()).cells())


def test_a_page_with_other_columns_is_refused():
    body = encoding.rows_body([("id", "float"), *COLUMNS[1:]], [ROW])
    with pytest.raises(SchemaError, match=r"were \(id int.*now \(id float"):
        messages.read_rows(reply(body), prepared())


@pytest.mark.parametrize(
    ("java", "cql"),
    [
        ("VectorType(@.FloatType , 768)", "vector<float, 768>"),
        ("VectorType(@.VectorType(@.ShortType,2),3)", "vector<vector<smallint, 2>, 3>"),
        (
            "VectorType(@.FrozenType(@.MapType(@.UTF8Type,@.LongType)) , 2)",
            "vector<map<text, bigint>, 2>",
        ),
        ("VectorType(@.UserType(ks,706f696e74,78:@.Int32Type) , 2)", "vector<point, 2>"),
        ("DurationType", "duration"),
    ],
)
def test_class_strings(java, cql):
    assert str(parse_class(f"@.{java}".replace("@", MARSHAL))) == cql


def test_endless_nesting_is_refused():
    with pytest.raises(SchemaError, match="nested more than 32"):
        read_type(Reader(struct.pack(">H", 0x20) * 10_000))
    with pytest.raises(SchemaError, match="nested more than 32"):
        parse_class("ListType(" * 33 + "Int32Type" + ")" * 33)
    with pytest.raises(MalformedReplyError, match="FrozenType"):
        parse_class("FrozenType(" * 5000 + "Int32Type" + ")" * 5000)


def test_frozen_is_no_level_of_nesting():
    parsed = parse_class("FrozenType(ListType(" * 32 + "Int32Type" + "))" * 32)
    assert str(parsed) == "list<" * 32 + "int" + ">" * 32
