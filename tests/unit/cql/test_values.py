import pickle

import pytest
from cassandra import cqltypes

from fastcass._cql.types import CqlType, parse_class
from fastcass._cql.values import decode_value
from fastcass.errors import DataError
from tests.support.encoding import cell, collection, int32

POINT = "UserType(ks,706f696e74,78:Int32Type,79:UTF8Type)"


@pytest.mark.parametrize(
    ("java", "data"),
    [
        ("ListType(UTF8Type)", collection([b"abc"])[:-1]),
        ("ListType(UTF8Type)", collection([b"abc"]) + b"spare"),
        ("ListType(UTF8Type)", int32(2**31 - 1)),
        ("ListType(UTF8Type)", int32(-1)),
        ("SetType(ListType(BytesType))", collection([collection([b"abc"])[:-1]])),
        ("MapType(UTF8Type,UTF8Type)", collection([b"key"])),
        (POINT, cell(int32(1)) + cell(b"y") + cell(b"z")),
        ("VectorType(UTF8Type,2000000000)", b"\1a"),
        ("VectorType(UTF8Type,1)", b"\xff" * 9),
        ("VectorType(VectorType(FloatType,2000000000),2000000000)", bytes(8)),
        ("DecimalType", int32(2)),
        ("InetAddressType", b"abc"),
        ("DurationType", b"\xf0"),
        ("ListType(TimestampType)", collection([b"\x7f" * 8])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_cell_is_refused_and_never_shortened(java, data):
    with pytest.raises(DataError, match="no Python value"):
        decode_value(parse_class(java), data)


def test_a_small_cell_cannot_ask_for_huge_values():
    wide = CqlType("tuple", (CqlType("int"),) * 60_000)
    with pytest.raises(DataError, match="256 MiB"):
        decode_value(CqlType("list", (wide,)), collection([cell(None)] * 1000))


def test_a_user_type_may_stop_early_and_pickles_as_a_key():
    data = collection([cell(int32(7)), b"value"], 1)
    decoded = decode_value(parse_class(f"MapType({POINT},UTF8Type)"), data)
    ((key, value),) = pickle.loads(pickle.dumps(decoded))._items
    assert (key.x, key.y, value) == (7, None, "value")


def test_the_drivers_registries_are_left_alone():
    before = dict(cqltypes._casstypes), dict(cqltypes._cqltypes), dict(cqltypes.UserType._cache)
    decode_value(parse_class(f"SetType(VectorType({POINT},9))"), int32(0))
    assert (cqltypes._casstypes, cqltypes._cqltypes, cqltypes.UserType._cache) == before


def test_large_sets_are_whole_whether_or_not_python_can_order_them():
    numbers = [int32(number) for number in range(20_000, 0, -1)]
    ordered = decode_value(parse_class("SetType(Int32Type)"), collection(numbers))
    assert list(ordered) == list(range(1, 20_001))
    maps = collection([collection([number, number], 1) for number in numbers])
    assert len(decode_value(parse_class("SetType(MapType(Int32Type,Int32Type))"), maps)) == 20_000
