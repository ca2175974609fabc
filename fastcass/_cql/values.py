"""Single values to and from their bytes, by cassandra-driver's codecs."""

import uuid
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from cassandra import cqltypes

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CONTAINER_CLASSES, SCALARS, CqlType
from fastcass.errors import ConfigError

_PROTOCOL_VERSION = 4

# The driver would take anything for these: bytes(5) is five zeros, and "no" is a true boolean.
_REQUIRED_CLASSES: dict[str, tuple[type, ...]] = {
    "blob": (bytes, bytearray, memoryview),
    "boolean": (bool,),
}


def encode_params(markers: Sequence[ColumnSpec], params: Sequence[object]) -> tuple[bytes, ...]:
    if len(markers) != len(params):
        raise ConfigError(
            f"`where` has {len(markers)} ? marker(s), but `params` has {len(params)} value(s). "
            "Give one value for each marker."
        )
    return tuple(encode_value(*pair, "params") for pair in zip(markers, params, strict=True))


def decode_value(cql_type: CqlType, data: bytes | None) -> Any:
    return _codec(cql_type).from_binary(data, _PROTOCOL_VERSION)


def encode_value(marker: ColumnSpec, param: object, argument: str) -> bytes:
    try:
        if param is None:
            raise TypeError("CQL cannot compare with null")
        plain = _plain(marker.type, param)
        return bytes(_codec(marker.type).serialize(plain, _PROTOCOL_VERSION))
    except Exception as error:  # The codecs raise whatever the value's own methods do.
        raise ConfigError(
            f"The value {param!r} for {marker.name!r} is not a valid {marker.type} ({error}). "
            f"Pass a value of the column's type in {argument}=."
        ) from None


def _plain(cql_type: CqlType, param: object) -> object:
    """Accept the forms in which batches and people hold a value, beside the driver's own."""
    if isinstance(param, np.datetime64):
        return param.astype("datetime64[D]" if cql_type.kind == "date" else "datetime64[ms]").item()
    if cql_type.kind in ("uuid", "timeuuid") and isinstance(param, str | np.ndarray):
        return uuid.UUID(param) if isinstance(param, str) else uuid.UUID(bytes=param.tobytes())
    if cql_type.kind in ("list", "set", "vector"):
        if not isinstance(param, list | tuple | set | frozenset | range | np.ndarray):
            raise TypeError("a list is needed")
        return [_plain(cql_type.members[0], element) for element in param]
    plain = param.item() if isinstance(param, np.generic) else param
    if not isinstance(plain, _REQUIRED_CLASSES.get(cql_type.kind, object)):
        raise TypeError(f"it is a {type(plain).__name__}")
    return plain


@cache
def _codec(cql_type: CqlType) -> Any:
    members = [_codec(member) for member in cql_type.members]
    if cql_type.kind == "udt":
        return cqltypes.UserType.make_udt_class(
            cql_type.keyspace, cql_type.name, cql_type.field_names, tuple(members)
        )
    if cql_type.kind == "vector":
        return cqltypes.VectorType.apply_parameters([*members, cql_type.dimension], None)
    if cql_type.kind in CONTAINER_CLASSES:
        return getattr(cqltypes, CONTAINER_CLASSES[cql_type.kind]).apply_parameters(members)
    if cql_type.kind in SCALARS:
        return getattr(cqltypes, SCALARS[cql_type.kind][1])
    return cqltypes.BytesType
