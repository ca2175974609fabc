"""cassandra-driver's codec for each type. The driver's private `_items` is used only here.

The codecs of containers are built here, and kept out of the driver's registries: an entry there
would replace the one that the user's own session relies on.
"""

import copyreg
import datetime
import struct
from collections import namedtuple
from functools import lru_cache
from typing import Any

from cassandra import cqltypes, util

from fastcass._cql.cells import vector_elements
from fastcass._cql.types import CONTAINER_CLASSES, SCALARS, CqlType

_SMALL_SET = 256
_EPOCH = datetime.datetime(1970, 1, 1)


class _Timestamp(cqltypes.DateType):  # type: ignore[misc]
    """An exact timestamp codec. The driver's goes through a float, and is inexact far from 1970."""

    @staticmethod
    def deserialize(data: bytes, version: int) -> datetime.datetime:
        return _EPOCH + datetime.timedelta(milliseconds=struct.unpack(">q", data)[0])


class _ContainerCodec(cqltypes.CassandraTypeType):  # type: ignore[misc]
    """The metaclass of our codecs. They must pickle, because the driver's maps hold one."""

    cql_type: CqlType


@lru_cache(maxsize=1024)
def codec_of(cql_type: CqlType) -> Any:
    kind = cql_type.kind
    if kind == "timestamp":
        return _Timestamp
    if kind in SCALARS:
        return getattr(cqltypes, SCALARS[kind][1])
    if kind == "custom":
        return cqltypes.BytesType
    members = tuple(map(codec_of, cql_type.members))
    attributes: dict[str, Any] = {"cql_type": cql_type, "subtypes": members}
    if kind == "udt":
        base, names = cqltypes.UserType, cql_type.field_names
        attributes |= {"typename": cql_type.name, "fieldnames": names, "mapped_class": None}
        attributes["tuple_type"] = _record_class(cql_type.name, names)
    elif kind == "vector":
        base = cqltypes.VectorType
        attributes |= {"subtype": members[0], "vector_size": cql_type.dimension}
        attributes["deserialize"] = classmethod(_read_vector)
    else:
        base = getattr(cqltypes, CONTAINER_CLASSES[kind])
        if kind == "set":
            attributes["adapter"] = staticmethod(_sorted_set)
    return _ContainerCodec("_Codec", (base,), attributes)  # The underscore keeps it unregistered.


def pairs_of(mapping: Any) -> list[Any]:
    """Return the (key, value) pairs of a mapping.

    The driver's maps are read directly. Their `items()` looks each key up again, and misses a tuple
    or a user type that was stored with fewer fields than its type has.
    """
    is_drivers = isinstance(mapping, util.OrderedMap) and hasattr(mapping, "_items")
    return list(mapping._items if is_drivers else mapping.items())


def _read_vector(codec: Any, data: bytes, version: int) -> list[Any]:
    """Decode a vector in linear time. The driver copies the rest of the cell for each element."""
    elements = vector_elements(codec.cql_type, data)
    return [codec.subtype.from_binary(bytes(element), version) for element in elements]


def _sorted_set(elements: list[Any]) -> Any:
    """Build a `SortedSet` with one sort.

    The driver inserts elements one by one, which is quadratic unless they come in order.
    """
    if len(elements) <= _SMALL_SET:
        return util.SortedSet(elements)
    found = util.SortedSet()
    try:
        found._items = sorted(elements)
    except TypeError:  # Some elements, such as maps, have no order in Python. Keep the server's.
        found._items = elements
    # `_items` is private. If the driver renames it, fall back to the slow way.
    return found if len(found) == len(elements) else util.SortedSet(elements)


@lru_cache(maxsize=1024)
def _record_class(name: str, fields: tuple[str, ...]) -> Any:
    """Return a named tuple class that pickles, or None if `name` is not valid in Python."""
    try:
        made = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    except (ValueError, SyntaxError):
        return None
    record: Any = made
    record.__reduce__ = lambda self: (_record, (name, fields, tuple(self)))
    return record


def _record(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _record_class(name, fields)(*values)


copyreg.pickle(_ContainerCodec, lambda codec: (codec_of, (codec.cql_type,)))
