"""Serializes a Python value to the bytes of a scalar CQL type.

Each serializer accepts what cassandra-driver accepts, and also every form in which fastcass reads
the type. It raises for a null, and for a value that it would have to change. There are two
exceptions: floats round to the nearest, and without `exact` a time is truncated to the type's unit,
so that a filter can compare a `timestamp` with `datetime.now()`.
"""

import datetime
import ipaddress
import struct
import uuid
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

import numpy as np
from cassandra import cqltypes, util

from fastcass._cql.foreign import is_null, plain
from fastcass._cql.wire import PROTOCOL_VERSION

Serializer = Callable[[Any], bytes]

_DATE_OFFSET = 1 << 31  # The stored number of 1970-01-01.
_SECOND = 10**9
# For each field of a pandas DateOffset: the part of a duration that it adds to, and its unit.
_OFFSET_FIELDS = {
    "years": ("months", 12),
    "months": ("months", 1),
    "weeks": ("days", 7),
    "days": ("days", 1),
    "hours": ("nanoseconds", 3600 * _SECOND),
    "minutes": ("nanoseconds", 60 * _SECOND),
    "seconds": ("nanoseconds", _SECOND),
    "milliseconds": ("nanoseconds", 10**6),
    "microseconds": ("nanoseconds", 10**3),
    "nanoseconds": ("nanoseconds", 1),
}


def scalar_serializer(kind: str, *, exact: bool) -> Serializer:
    convert = partial(_ROUNDING[kind], exact=exact) if kind in _ROUNDING else _EXACT[kind]

    def serialize(value: Any) -> bytes:
        try:
            return convert(value)
        except TypeError:  # Convert only after a failure, so that plain values stay fast.
            return convert(plain(value))

    return serialize


def _wrong_class(value: object) -> TypeError:
    return TypeError(f"it is a {type(value).__name__}")


def _whole(value: Any) -> int:
    if isinstance(value, int):
        return value
    if not isinstance(value, float | np.floating | Decimal):
        raise _wrong_class(value)
    if int(value) != value:
        raise ValueError("it has a fraction")
    return int(value)


def _integer(width: int) -> Serializer:
    def serialize(value: Any) -> bytes:
        return (value if type(value) is int else _whole(value)).to_bytes(width, signed=True)

    return serialize


def _varint(value: Any) -> bytes:
    number = _whole(_as_decimal(value) if isinstance(value, str) else value)
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True)


def _as_decimal(value: Any) -> Decimal:
    """Convert to a Decimal. A float gives the digits it prints as: 19.99, not 19.989999999..."""
    if isinstance(value, float | np.floating):
        printed, held = Decimal(str(value)), Decimal(float(value))
        return held if held == printed else printed  # 5.0 is 5, with no digit after the point.
    if not isinstance(value, Decimal | int | str):
        raise _wrong_class(value)
    try:
        return Decimal(value)
    except InvalidOperation:
        raise ValueError("it is not a number") from None


def _decimal(value: Any) -> bytes:
    sign, digits, exponent = _as_decimal(value).as_tuple()
    if not isinstance(exponent, int):
        raise ValueError("it is not finite")
    return (-exponent).to_bytes(4, signed=True) + _varint(int(Decimal((sign, digits, 0))))


def _float(layout: struct.Struct, value: Any, *, exact: bool) -> bytes:
    if not isinstance(value, float | int | np.floating) and not hasattr(value, "as_integer_ratio"):
        raise _wrong_class(value)
    data = layout.pack(value)
    if exact and isinstance(value, int) and layout.unpack(data)[0] != value:
        raise ValueError("the integer has too many digits")
    return data


def _boolean(value: Any) -> bytes:
    if not isinstance(value, bool):
        raise _wrong_class(value)
    return bytes([value])


def _text(value: Any) -> bytes:
    if not isinstance(value, str):
        raise _wrong_class(value)
    return value.encode()


def _ascii(value: Any) -> bytes:
    if not (data := _text(value)).isascii():
        raise ValueError("it has characters outside ASCII")
    return data


def _blob(value: Any) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise _wrong_class(value)
    return bytes(value)


def _uuid(value: Any) -> bytes:
    if isinstance(value, uuid.UUID):
        return value.int.to_bytes(16)
    if isinstance(value, str):
        data = bytes.fromhex(value.replace("-", "")) if len(value) == 36 else uuid.UUID(value).bytes
    elif isinstance(value, np.ndarray) and value.ndim and value.dtype != object:
        data = value.tobytes()
    else:
        data = _blob(getattr(value, "bytes", value))
    if len(data) != 16:
        raise ValueError(f"it has {len(data)} bytes, and not 16")
    return data


def _inet(value: Any) -> bytes:
    if not isinstance(value, str | ipaddress.IPv4Address | ipaddress.IPv6Address):
        raise _wrong_class(value)
    address = ipaddress.ip_address(value)
    if getattr(address, "scope_id", None):
        raise ValueError("its zone would be lost")
    return address.packed


def _ticks(value: Any, dtype: str, unit: str, *, exact: bool) -> int:
    """Return a NumPy or pandas time as an integer in the unit of `dtype`."""
    if is_null(value):
        raise ValueError("it is null")
    given = value.to_numpy() if hasattr(value, "to_numpy") else value
    converted = given.astype(dtype)
    if converted.astype(given.dtype) != given:
        if np.can_cast(given.dtype, dtype):
            raise ValueError("it is out of range")
        if exact:
            raise ValueError(f"it is finer than the {unit} of the type")
    return int(converted.astype(np.int64))


def _timestamp(value: Any, *, exact: bool) -> bytes:
    if isinstance(value, np.datetime64) or hasattr(value, "to_datetime64"):
        milliseconds = _ticks(value, "M8[ms]", "milliseconds", exact=exact)
    elif isinstance(value, datetime.date):
        if exact and getattr(value, "microsecond", 0) % 1000:
            raise ValueError("it is finer than the milliseconds of the type")
        return bytes(cqltypes.DateType.serialize(value, PROTOCOL_VERSION))
    elif isinstance(value, bool):
        raise _wrong_class(value)
    else:
        is_cut = not exact and isinstance(value, float | np.floating)
        milliseconds = int(value) if is_cut else _whole(value)
    return milliseconds.to_bytes(8, signed=True)


def _date(value: Any, *, exact: bool) -> bytes:
    """Serialize a date.

    A number means days since 1970, as in a tensor. The driver would take it as the stored number,
    in which 1970 is 2**31.
    """
    if isinstance(value, datetime.datetime) and not is_null(value):
        value = value.replace(tzinfo=None)  # It means the day in its own zone.
        value = value if hasattr(value, "to_numpy") else np.datetime64(value)
    if isinstance(value, np.datetime64 | datetime.datetime):
        days = _ticks(value, "M8[D]", "days", exact=exact)
    elif isinstance(value, datetime.date | str):
        days = util.Date(value).days_from_epoch
    else:
        days = _whole(getattr(value, "days_from_epoch", value))
    return int(days + _DATE_OFFSET).to_bytes(4)


def _time(value: Any, *, exact: bool) -> bytes:
    if isinstance(value, datetime.timedelta) and not hasattr(value, "to_numpy"):
        value = value // datetime.timedelta(microseconds=1) * 1000
    elif isinstance(value, np.timedelta64 | datetime.timedelta):
        value = _ticks(value, "m8[ns]", "nanoseconds", exact=exact)
    elif isinstance(value, datetime.time) and value.tzinfo:
        raise ValueError("its zone would be lost")
    elif not isinstance(value, datetime.time | str):
        value = _whole(getattr(value, "nanosecond_time", value))
    return int(util.Time(value).nanosecond_time).to_bytes(8, signed=True)


def _duration(value: Any) -> bytes:
    parts = dict.fromkeys(["months", "days", "nanoseconds"], 0)
    if type(value).__name__ == "DateOffset":
        for field, count in (value.kwds or {"days": 1}).items():
            if field not in _OFFSET_FIELDS:
                raise ValueError(f"its {field}= is no length of time")
            part, unit = _OFFSET_FIELDS[field]
            parts[part] += _whole(plain(count)) * unit * value.n
    elif all(hasattr(value, part) for part in parts):
        parts = {part: _whole(plain(getattr(value, part))) for part in parts}
    else:
        raise _wrong_class(value)
    return bytes(cqltypes.DurationType.serialize(util.Duration(**parts), PROTOCOL_VERSION))


_EXACT: dict[str, Serializer] = {
    "ascii": _ascii,
    "bigint": _integer(8),
    "blob": _blob,
    "boolean": _boolean,
    "counter": _integer(8),
    "custom": _blob,
    "decimal": _decimal,
    "duration": _duration,
    "inet": _inet,
    "int": _integer(4),
    "smallint": _integer(2),
    "text": _text,
    "timeuuid": _uuid,
    "tinyint": _integer(1),
    "uuid": _uuid,
    "varint": _varint,
}
_ROUNDING: dict[str, Callable[..., bytes]] = {
    "date": _date,
    "double": partial(_float, struct.Struct(">d")),
    "float": partial(_float, struct.Struct(">f")),
    "time": _time,
    "timestamp": _timestamp,
}
