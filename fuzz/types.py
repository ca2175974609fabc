"""A type as on the wire or as a class string, and then a cell of that type."""

from contextlib import suppress

from fastcass._cql.types import SCALARS, parse_class, read_type
from fastcass._cql.values import decode_value
from fastcass._cql.wire import Reader
from fastcass.errors import Error
from tests.support.encoding import cell, collection, int32, string, type_option


def seeds():
    for number, java in SCALARS.values():
        yield b"\0\x22" + number.to_bytes(2) + collection([int32(1), bytes(8), bytes(16)])
        yield b"\0\0" + string(f"VectorType({java} , 2)") + b"\3abc\3def"
    yield type_option("map<text,int>") + collection([b"a", int32(1)], 1)
    yield b"\0\x31\0\2\0\x09\0\x0d" + cell(int32(1)) + cell(b"a")
    yield (
        b"\0\x30" + string("ks") + string("point") + b"\0\1" + string("x") + b"\0\x09" + cell(None)
    )
    yield b"FrozenType(MapType(UserType(ks,70,78:LongType),TupleType(SetType(ListType(ByteType)))))"


def run(data: bytes) -> None:
    with suppress(Error):
        str(parse_class(data.decode(errors="replace")))
    with suppress(Error):
        reader = Reader(data)
        cql_type = read_type(reader)
        str(cql_type)
        decode_value(cql_type, bytes(reader.rest()))
