"""cassandra-driver's codec for each type.

Those of containers are made here, and stay out of the driver's registries: an entry there would
replace the one that the user's own session relies on.
"""

import copyreg
from collections import namedtuple
from functools import lru_cache
from typing import Any

from cassandra import cqltypes

from fastcass._cql.cells import vector_elements
from fastcass._cql.types import CONTAINER_CLASSES, SCALARS, CqlType


class _ContainerCodec(cqltypes.CassandraTypeType):  # type: ignore[misc]
    """A metaclass. The driver's maps hold their key's codec, so a codec has to pickle."""

    cql_type: CqlType


@lru_cache(maxsize=1024)
def codec_of(cql_type: CqlType) -> Any:
    kind = cql_type.kind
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
    return _ContainerCodec("_Codec", (base,), attributes)  # The underscore keeps it unregistered.


def _read_vector(codec: Any, data: bytes, version: int) -> list[Any]:
    """The driver's own copies the rest of the cell for each element."""
    elements = vector_elements(codec.cql_type, data)
    return [codec.subtype.from_binary(bytes(element), version) for element in elements]


@lru_cache(maxsize=1024)
def _record_class(name: str, fields: tuple[str, ...]) -> Any:
    """A named tuple that pickles, or None where Python has no such name."""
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
