"""The arguments of a local server, and the settings that it was launched with."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from fastcass.errors import ConfigError
from fastcass.local._ports import node_host
from fastcass.local._tls import ServerTLS
from fastcass.local._tokens import initial_tokens
from fastcass.local._versions import LINES

_MAX_NODES = 16

# Plain names only. Cassandra reads a dotted name as a path and `<<` as a YAML merge, and either
# would get past _RESERVED.
_OPTION_NAME = re.compile(r"[a-z][a-z0-9_]*")
_RESERVED = {
    r"(listen|broadcast)_.*|rpc_(address|interface).*|jmx_.*|seed_provider": (
        "the local server stays on loopback"
    ),
    r"native_transport_port.*|(ssl_)?storage_port|start_native_transport": "use `port`",
    r"client_encryption_options": "use `tls`",
    r"authenticator": "use `password`",
}


@dataclass(frozen=True)
class ServerSpec:
    """The arguments of `LocalCassandra`. An instance has passed every check that needs no I/O."""

    nodes: int
    port: int
    password: str | None = field(repr=False)
    heap: str
    release: str
    options: dict[str, object]
    tls: ServerTLS | None

    def __post_init__(self) -> None:
        nodes, port, password, heap = self.nodes, self.port, self.password, self.heap
        if type(nodes) is not int or not 1 <= nodes <= _MAX_NODES:
            raise ConfigError(
                f"nodes must be a whole number from 1 to {_MAX_NODES}, not {nodes!r}."
            )
        if not isinstance(port, int) or not 0 <= port <= 65535:
            raise ConfigError(f"port must be a whole number from 0 to 65535, not {port!r}.")
        if password is not None and (
            not isinstance(password, str) or not password or "\0" in password
        ):
            raise ConfigError(
                "password must be a string that is not empty and has no NUL character."
            )
        if not isinstance(heap, str) or not re.fullmatch(r"[1-9][0-9]*[MmGg]", heap):
            raise ConfigError(f"heap must be a size such as '512M' or '4G', not {heap!r}.")
        if self.tls is not None and not isinstance(self.tls, ServerTLS):
            raise ConfigError(f"tls must be a fastcass.local.ServerTLS, not {self.tls!r}.")
        if nodes > 1:
            initial_tokens(0, nodes, self.options)  # Refuses options that it cannot serve.


@dataclass(frozen=True)
class LaunchSettings:
    """The settings that all nodes of a server were launched with.

    They are stored on disk as JSON, so they must hold no secret. A field that is missing from a
    stored record gets its default.
    """

    cql_port: int
    storage_port: int
    heap: str
    needs_login: bool
    nodes: int = 1
    release: str = LINES["5.0"].default_release
    options: dict[str, object] = field(default_factory=dict)
    tls_digest: str | None = None
    needs_client_certificate: bool = False
    run_id: str = ""  # New for each start with all nodes down. A node's restart keeps it.

    @property
    def hosts(self) -> list[str]:
        return [node_host(index) for index in range(self.nodes)]


def checked_options(options: object) -> dict[str, object]:
    """Return a deep copy of the user's cassandra.yaml options, as plain JSON values."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise ConfigError(f"options must map cassandra.yaml's names to values, not {options!r}.")
    copy = {}
    for name, value in options.items():
        if not isinstance(name, str) or not _OPTION_NAME.fullmatch(name):
            raise ConfigError(
                f"options takes top-level names of cassandra.yaml such as 'num_tokens', "
                f"not {name!r}."
            )
        for pattern, reason in _RESERVED.items():
            if re.fullmatch(pattern, name):
                raise ConfigError(f"options cannot set {name!r}: {reason}.")
        try:
            copy[name] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"options[{name!r}] must be made of strings, numbers, booleans, lists and "
                f"dicts, not {value!r}."
            ) from error
    return copy
