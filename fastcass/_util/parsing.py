"""Parsers for values as people pass or type them.

A parser returns the clean value, or raises a `ValueError` whose message describes a valid one, such
as "a path". `argument` puts that description into a full error.
"""

import math
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from fractions import Fraction
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fastcass.errors import ConfigError

T = TypeVar("T")

_SECONDS = {"": 1} | {
    unit: length
    for length, units in (
        (1e-3, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (7 * 86400, "w week weeks"),
    )
    for unit in units.split()
}
_BYTES = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


class Address(NamedTuple):
    host: str
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


def argument(name: str, value: object, parse: Callable[[Any], T]) -> T:
    """Return `parse(value)`, or raise a `ConfigError` that names the keyword or variable."""
    try:
        return parse(value)
    except ValueError as wanted:
        # Hide a value that may hold a password, as user:password@host does.
        shown = "" if parse is secret or "@" in repr(value) else f"={value!r}"
        raise ConfigError(f"{name}{shown} is not valid: give {wanted}.") from None


def normalize(frozen: object, **parsers: Callable[[Any], object]) -> None:
    """Replace these fields of a frozen dataclass with their parsed values."""
    for name, parse in parsers.items():
        object.__setattr__(frozen, name, argument(name, getattr(frozen, name), parse))


def unquoted(typed: str) -> str:
    """Strip spaces and one pair of quotes. Some readers of env files, such as Docker, keep them."""
    bare = typed.strip()
    is_quoted = len(bare) >= 2 and bare[0] == bare[-1] and bare[0] in "'\""
    return bare[1:-1].strip() if is_quoted else bare


def optional(parse: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else parse(value)


def integer(low: int, high: float = math.inf) -> Callable[[Any], int]:
    """Return a parser of whole numbers from `low` to `high`, both included."""

    def parse(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            number = None
        if number is None or isinstance(value, bool) or not low <= number <= high:
            span = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
            raise ValueError(f"a whole number {span}")
        return number

    return parse


port = integer(1, 65535)
seed = integer(0, 2**64 - 1)


def size(value: object) -> int:
    """Parse a number of bytes: "4MB" is 4,000,000, and "4M" and "4 MiB" are 4 * 2**20."""
    number, unit = _quantity(value)
    if unit not in _BYTES or number * _BYTES[unit] < 1:
        raise ValueError("a size in bytes, such as 4000000, '4MB' or '4 MiB'")
    return int(number * _BYTES[unit])


def seconds(value: object) -> float:
    number, unit = _quantity(value)
    if unit not in _SECONDS or not 0 < number * _SECONDS[unit] < 1e9:
        raise ValueError("a time above zero, such as 30, '30s', '500ms' or '12h'")
    return float(number * _SECONDS[unit])


def flag(value: object) -> bool:
    """Parse a Python boolean. None is False."""
    if value not in (True, False, None):
        raise ValueError("True or False")
    return bool(value)


def switch(value: object) -> bool:
    """Parse a boolean as it is typed, such as "yes", "off" or "1"."""
    typed = str(value).strip().lower()
    if typed not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("true or false")
    return typed in ("1", "true", "yes", "on")


def rate(value: object) -> float:
    number, unit = _quantity(_without_per_second(value))
    if unit not in ("", "k") or not number:
        raise ValueError("a number above zero, such as 50000 or '50k'")
    return float(number * (1000 if unit else 1))


def byte_rate(value: object) -> int:
    return size(_without_per_second(value))


def path(value: object) -> str:
    """Parse a path. It is made absolute, so that it holds in a worker or after a `chdir`."""
    typed = os.fspath(value).strip() if isinstance(value, str | os.PathLike) else ""
    if not typed:
        raise ValueError("a path")
    return str(Path(typed).expanduser().absolute())


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a name")
    return value.strip()


def function(value: object) -> Callable[[Any], Any]:
    if not callable(value):
        raise ValueError("a function of one argument")
    return value


def secret(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def one_of(choices: Collection[str]) -> Callable[[Any], str]:
    by_folded = {choice.lower(): choice for choice in choices}

    def parse(value: Any) -> str:
        folded = re.sub(r"[\s-]+", "_", str(value).strip().lower())
        if folded not in by_folded:
            raise ValueError(f"one of {', '.join(choices)}")
        return by_folded[folded]

    return parse


def addresses(value: object) -> tuple[Address, ...]:
    """Parse a string such as `"a:9042, b"`, or a list of such strings and (host, port) pairs."""
    parsed: list[Address] = []
    for entry in value if isinstance(value, Iterable) and not isinstance(value, str) else [value]:
        if isinstance(entry, tuple) and len(entry) == 2:
            parsed.append(Address(text(entry[0]), None if entry[1] is None else port(entry[1])))
        else:
            parsed += map(_address, re.findall(r"[^\s,;'\"]+", str(entry)))
    if not parsed:
        raise ValueError("at least one host")
    return tuple(dict.fromkeys(parsed))


def _address(entry: str) -> Address:
    with suppress(ValueError):
        # `ipaddress` takes any text for a zone, even the port in "fe80::1%eth0:9042".
        if re.fullmatch(r"\w*", IPv6Address(entry).scope_id or ""):
            return Address(entry, None)
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|(?!\d+$)([\w.-]+))(?::(\d+))?", entry)
    if not match:
        raise ValueError("hosts such as 'db1,db2:9142' or '[::1]:9042'")
    return Address(match[1] or match[2], None if match[3] is None else port(match[3]))


def _without_per_second(value: object) -> str:
    return re.sub(r"(?i)/\s*s(ec)?\s*$", "", str(value))


def _quantity(value: object) -> tuple[Fraction, str]:
    """Split `"1.5 GiB"` into its number and its unit. Text of any other form gives zero."""
    typed = str(value).strip().lower().replace("_", "")
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*([a-z]*)", typed)
    return (Fraction(match[1]), match[2]) if match else (Fraction(0), "")
