"""Serializes a Python value to the bytes of any CQL type.

The driver's codecs iterate whatever they are given, so they would store the keys of a dict as a
tuple. Here each container checks the form of its value, and hands the parts to its members.
"""

import reprlib
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from cassandra import util
from cassandra.marshal import uvint_pack

from fastcass._cql import wire
from fastcass._cql.codecs import pairs_of
from fastcass._cql.foreign import elements_of, is_null, plain
from fastcass._cql.ordering import has_equal_spellings, sort_key
from fastcass._cql.scalars import Serializer, scalar_serializer
from fastcass._cql.types import CqlType

_UNORDERED = (set, frozenset, util.SortedSet)
_STRINGS = ("text", "ascii", "blob")
_pack_length = struct.Struct(">i").pack


@lru_cache(maxsize=1024)
def serializer(cql_type: CqlType, *, exact: bool) -> Serializer:
    """Return the function that turns a value into a cell. It may raise any exception.

    `exact` is for a value that will be stored. Without it, a time is truncated to the type's unit.
    """
    if not cql_type.members:
        return scalar_serializer(cql_type.kind, exact=exact)
    container = {"list": _list, "set": _list, "map": _map, "vector": _vector}
    return partial(container.get(cql_type.kind, _record), cql_type, exact)


def fields_of(record: CqlType, value: Any) -> list[Any]:
    """Return the fields of a tuple or a user type, given in order, by name or as attributes."""
    names = record.member_names
    value = plain(value)
    if isinstance(value, Mapping):
        if unknown := [name for name in value if name not in names]:
            raise ValueError(f"{record} has no field {unknown[0]!r}, only {', '.join(names)}")
        return [value.get(name) for name in names]
    if isinstance(value, _UNORDERED):
        raise TypeError("a set has no order")
    if record.field_names and set(getattr(value, "_fields", ())) == set(names):
        return [getattr(value, name) for name in names]
    is_object = not isinstance(value, Iterable) and not is_null(value)
    if is_object and any(hasattr(value, name) for name in record.field_names):
        return [getattr(value, name, None) for name in names]
    fields = elements_of(value)
    if len(fields) > len(names) or (record.field_names and len(fields) < len(names)):
        raise ValueError(f"it has {len(fields)} field(s), and {record} has {len(names)}")
    return fields


def _record(record: CqlType, exact: bool, value: Any) -> bytes:
    fields = zip(record.members, fields_of(record, value), strict=False)
    return b"".join(wire.value(_or_null(member, exact, field)) for member, field in fields)


def _list(collection: CqlType, exact: bool, value: Any) -> bytes:
    (member,) = collection.members
    cells = _cells(member, exact, elements_of(value))
    # Sort a Python set, for two reasons. The server does not sort a set inside a tuple, so another
    # order would be another key. And Python orders a set of strings differently in each process,
    # which would change a filter's digest.
    if isinstance(value, _UNORDERED) and (collection.kind == "set" or member.kind in _STRINGS):
        cells.sort(key=None if member.kind in _STRINGS else partial(sort_key, member))
    return _pack_length(len(cells)) + _framed(cells)


def _map(mapping: CqlType, exact: bool, value: Any) -> bytes:
    if hasattr(value, "items"):
        pairs = pairs_of(value)
    else:
        pairs = elements_of(value)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise TypeError("a dict, or a list of (key, value) pairs, is needed")
    key_type, value_type = mapping.members
    cells = [b""] * (2 * len(pairs))
    cells[0::2] = keys = _cells(key_type, exact, [key for key, _ in pairs])
    cells[1::2] = _cells(value_type, exact, [item for _, item in pairs])
    compared = map(partial(sort_key, key_type), keys) if has_equal_spellings(key_type) else keys
    if len(set(compared)) < len(pairs):
        raise ValueError("a map repeats a key, so a value would be lost")
    return _pack_length(len(pairs)) + _framed(cells)


def _vector(vector: CqlType, exact: bool, value: Any) -> bytes:
    (member,) = vector.members
    cells = _cells(member, exact, elements_of(value))
    if len(cells) != vector.dimension:
        raise ValueError(f"it has {len(cells)} value(s), and {vector} holds {vector.dimension}")
    return b"".join(cells if member.fixed_width else (uvint_pack(len(c)) + c for c in cells))


def _cells(member: CqlType, exact: bool, elements: Sequence[Any]) -> list[bytes]:
    """Serialize the elements of a collection or vector, and raise if one is null.

    Only a tuple or a user type can hold a null. The driver sends a null element as an empty cell.
    That is "" in a list of text, and in a list of numbers it makes the server fail, or store a
    value that the driver cannot read.
    """
    try:
        return list(map(serializer(member, exact=exact), elements))
    except Exception:
        for index, element in enumerate(elements):  # This names the element that is at fault.
            if _or_null(member, exact, element) is None:
                raise ValueError(f"it has a null inside it, at index {index}") from None
        raise


def _or_null(member: CqlType, exact: bool, value: Any) -> bytes | None:
    """Serialize `value`, or return None for a null. NaN is a null only if the type refuses it."""
    try:
        return None if value is None else serializer(member, exact=exact)(value)
    except Exception as error:
        if is_null(plain(value)):
            return None
        if member.members:
            raise
        raise ValueError(f"{reprlib.repr(value)} is no {member}: {error}") from None


def _framed(cells: list[bytes]) -> bytes:
    """Join `cells`, with a four-byte length before each."""
    parts = [b""] * (2 * len(cells))
    parts[0::2] = map(_pack_length, map(len, cells))
    parts[1::2] = cells
    return b"".join(parts)
