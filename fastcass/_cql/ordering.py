"""How the server compares cells. Different bytes can be one value, as 1.0 and 1.00 are."""

import math
import struct
from decimal import Decimal
from itertools import cycle
from typing import Any

from fastcass._cql import wire
from fastcass._cql.cells import member_cells
from fastcass._cql.types import CqlType

SortKey = tuple[Any, ...]

_INTEGERS = ("tinyint", "smallint", "int", "bigint", "counter", "varint", "timestamp")
_NULL, _EMPTY, _VALUE = range(3)
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"


def has_equal_spellings(cql_type: CqlType) -> bool:
    """Return whether fastcass can encode values of the type as different bytes that are equal."""
    return bool(cql_type.members) or cql_type.kind in ("decimal", "float", "double")


def sort_key(cql_type: CqlType, data: bytes | None) -> SortKey:
    """Return a hashable value that compares as the cell does in a clustering column or a set."""
    if not data:
        return (_NULL if data is None else _EMPTY,)
    if not cql_type.members:
        return _VALUE, _scalar_key(cql_type.kind, data)
    keys = list(map(sort_key, cycle(cql_type.members), member_cells(cql_type, data)))
    while keys and keys[-1] == (_NULL,):  # A short tuple equals one with trailing nulls.
        keys.pop()
    return _VALUE, *keys


def as_stored(cql_type: CqlType, data: bytes) -> bytes:
    """Return the bytes that the server keeps of a bound value.

    It rebuilds a collection and the collections in it, so sets and maps come out sorted and without
    repeats. It leaves a tuple or a user type as it is.
    """
    if cql_type.kind not in ("list", "set", "map") or not data:
        return data
    members = cql_type.members
    parts = list(map(_as_element, cycle(members), member_cells(cql_type, data)))
    entries = [parts[start : start + len(members)] for start in range(0, len(parts), len(members))]
    if cql_type.kind != "list":
        by_key = {sort_key(members[0], entry[0]): entry for entry in reversed(entries)}
        entries = [by_key[key] for key in sorted(by_key)]
    cells = (wire.value(part) for entry in entries for part in entry)
    return wire.int32(len(entries)) + b"".join(cells)


def _as_element(cql_type: CqlType, data: bytes | None) -> bytes:
    data = data or b""
    if cql_type.kind == "inet" and len(data) == 16:  # Java reads ::ffff:192.0.2.1 as 192.0.2.1.
        return data.removeprefix(_MAPPED_IPV4)
    return as_stored(cql_type, data)


def _scalar_key(kind: str, data: bytes) -> Any:
    if kind in _INTEGERS:
        return int.from_bytes(data, signed=True)
    if kind in ("float", "double"):  # All NaNs are one value, the largest, and -0.0 is below 0.0.
        (number,) = struct.unpack(">f" if kind == "float" else ">d", data)
        return (math.inf, 2) if math.isnan(number) else (number, math.copysign(1, number))
    if kind == "decimal":
        sign, digits, _ = Decimal(int.from_bytes(data[4:], signed=True)).as_tuple()
        return Decimal((sign, digits, -int.from_bytes(data[:4], signed=True)))
    if kind in ("uuid", "timeuuid"):
        version = data[6] >> 4
        head = data[6:8] + data[4:6] + data[:4] if version == 1 else data[:8]
        return version, head, struct.unpack("8b" if kind == "timeuuid" else "8B", data[8:])
    return data
