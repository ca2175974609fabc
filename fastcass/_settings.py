"""Every setting, defined once. Its keyword, variable and row in the manual come from here."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from fastcass import _parse
from fastcass._cql.messages import CONSISTENCY_LEVELS
from fastcass._parse import Address
from fastcass._suggest import suggest
from fastcass.errors import ConfigError


class Definition(NamedTuple):
    parse: Callable[[Any], Any]
    default: str | None  # As it would be typed.
    help: str


def _setting(parse: Callable[[Any], Any], default: str | None, help: str) -> Any:
    definition = Definition(parse, default, help)
    return field(repr=parse is not _parse.secret, metadata={"definition": definition})


@dataclass(frozen=True)
class Settings:
    hosts: tuple[Address, ...] = _setting(
        _parse.addresses, "127.0.0.1", "Nodes to contact first, as `host` or `host:port`."
    )
    port: int = _setting(_parse.port, "9042", "The port of hosts that name none.")
    username: str | None = _setting(_parse.text, None, "The role to log in as.")
    password: str | None = _setting(_parse.secret, None, "That role's password.")
    local_dc: str | None = _setting(
        _parse.text, None, "The data centre to read from. Unset, it is that of the first host."
    )
    consistency: str = _setting(
        _parse.one_of(CONSISTENCY_LEVELS), "LOCAL_ONE", "The consistency level of reads."
    )
    concurrency: int | None = _setting(
        _parse.integer(1, 4096),
        None,
        "Pages in flight at once. Unset, it is 4 for each node, and 32 at most.",
    )
    page_bytes: int = _setting(_parse.size, "4MiB", "The size to aim for in one page.")
    queue_bytes: int = _setting(
        _parse.size, "256MiB", "The memory for pages that are in flight or not yet decoded."
    )
    prefetch_batches: int = _setting(
        _parse.integer(0), "2", "Batches copied to the GPU ahead of the one in use."
    )
    shuffle_bytes: int = _setting(
        _parse.size, "256MiB", "The most rows, by size, that are shuffled together."
    )
    request_timeout: float = _setting(
        _parse.seconds,
        "20s",
        "How long one page may take. Keep it above the server's own limit of 12 s.",
    )
    auth_provider: Any = field(default=None, repr=False)  # An object, so it has no variable.

    @classmethod
    def resolve(cls, keywords: Mapping[str, object]) -> "Settings":
        """A keyword beats a variable, which beats the default. `None` and "" mean unset."""
        values = parse_keywords(keywords)
        for name, definition in DEFINITIONS.items():
            if name not in values:
                typed = os.environ.get(variable(name), "")
                given = typed if typed.strip() else definition.default
                values[name] = given and _parse.argument(variable(name), given, definition.parse)
        settings = cls(**values)
        if settings.auth_provider is None and bool(settings.username) != bool(settings.password):
            missing = "password" if settings.username else "username"
            raise ConfigError(f"The login lacks a {missing}: set {spellings(missing)}.")
        return settings

    @property
    def contact_points(self) -> list[Address]:
        return [Address(host, port or self.port) for host, port in self.hosts]


DEFINITIONS: dict[str, Definition] = {
    setting.name: setting.metadata["definition"] for setting in fields(Settings) if setting.metadata
}


def variable(name: str) -> str:
    return f"FASTCASS_{name.upper()}"


def spellings(name: str) -> str:
    """Both ways to set `name`, for messages."""
    return f"{name}= or {variable(name)}"


def parse_keywords(keywords: Mapping[str, object]) -> dict[str, Any]:
    """Those of `keywords` that are set, checked and in their final form."""
    known = [setting.name for setting in fields(Settings)]
    values = {}
    for name, value in keywords.items():
        if name not in known:
            raise ConfigError(f"{name!r} is no argument or setting. {suggest(name, known)}")
        if value is not None:
            parse = DEFINITIONS[name].parse if name in DEFINITIONS else None
            values[name] = _parse.argument(name, value, parse) if parse else value
    provider = values.get("auth_provider")
    if provider is not None and not hasattr(provider, "new_authenticator"):
        raise ConfigError(
            f"auth_provider is a {type(provider).__name__}: give one of cassandra-driver's "
            "AuthProvider objects, or username= and password=."
        )
    return values
