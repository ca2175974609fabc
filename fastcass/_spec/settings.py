"""Every setting, defined once. Its keyword, variable and row in the manual come from here."""

import os
import ssl
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, TypedDict

from fastcass._cql.messages import CONSISTENCY_LEVELS
from fastcass._util import parsing
from fastcass._util.parsing import Address
from fastcass._util.suggest import keywords_of, nearest, refuse_unknown
from fastcass.errors import ConfigError

_PREFIX = "FASTCASS_"
_OTHER_VARIABLES = ["java_home", "fetch_java"]  # Of the local server.
_MAX_READ_AHEAD_BYTES = 32 << 20
_warned_of: set[str] = set()

Consistency = Literal[
    "ONE", "TWO", "THREE", "QUORUM", "ALL", "LOCAL_QUORUM", "EACH_QUORUM", "LOCAL_ONE"
]


class Definition(NamedTuple):
    parse: Callable[[Any], Any]
    default: str | None  # As it would be typed.
    help: str


def _setting(parse: Callable[[Any], Any], default: str | None, help: str) -> Any:
    definition = Definition(parse, default, help)
    return field(repr=parse is not parsing.secret, metadata={"definition": definition})


@dataclass(frozen=True)
class Settings:
    hosts: tuple[Address, ...] = _setting(
        parsing.addresses, "127.0.0.1", "Nodes to contact first, as `host` or `host:port`."
    )
    port: int = _setting(parsing.port, "9042", "The port of hosts that name none.")
    username: str | None = _setting(parsing.text, None, "The role to log in as.")
    password: str | None = _setting(parsing.secret, None, "The password of that role.")
    local_dc: str | None = _setting(
        parsing.text, None, "The data centre to read from. Unset, it is that of the first host."
    )
    tls: bool | None = _setting(
        parsing.switch,
        None,
        "Use TLS, and verify the nodes. Unset, any other TLS setting turns it on.",
    )
    tls_ca_file: str | None = _setting(
        parsing.path, None, "The authorities to trust, as PEM. Unset, they are the system's."
    )
    tls_cert_file: str | None = _setting(parsing.path, None, "A client certificate, as PEM.")
    tls_key_file: str | None = _setting(
        parsing.path, None, "The key of that certificate, unless it is in the same file."
    )
    tls_server_name: str | None = _setting(
        parsing.text, None, "The name that certificates must have. Unset, it is each node's host."
    )
    secure_connect_bundle: str | None = _setting(
        parsing.path, None, "A secure connect bundle, in place of hosts and TLS settings."
    )
    compression: str = _setting(
        parsing.one_of(["none", "lz4"]),
        "none",
        "`lz4` saves bandwidth, and costs CPU on both sides.",
    )
    consistency: str = _setting(
        parsing.one_of(CONSISTENCY_LEVELS),
        "LOCAL_ONE",
        "The consistency level. Unset, writes use LOCAL_QUORUM.",
    )
    concurrency: int | None = _setting(
        parsing.integer(1, 4096),
        None,
        "Requests in flight at once. Unset, it follows the latency and any overload.",
    )
    page_bytes: int | None = _setting(
        parsing.size,
        None,
        "The size to aim for in a page. Unset, it is 4 MiB, or less if pages are slow.",
    )
    queue_bytes: int = _setting(
        parsing.size, "256MiB", "The memory for pages and batches that are ahead of the loop."
    )
    decode_threads: int = _setting(
        parsing.integer(1, 64), "2", "The threads that decode batches ahead of the loop."
    )
    prefetch_batches: int = _setting(
        parsing.integer(0), "2", "Batches copied to the GPU ahead of the one in use."
    )
    shuffle_bytes: int = _setting(
        parsing.size, "256MiB", "The largest shuffle buffer: the rows that are mixed in memory."
    )
    max_rows_per_s: float | None = _setting(
        parsing.rate, None, "The most rows to fetch or write in a second."
    )
    max_bytes_per_s: int | None = _setting(
        parsing.byte_rate, None, "The most bytes to fetch or write in a second, uncompressed."
    )
    request_timeout: float = _setting(
        parsing.seconds,
        "20s",
        "How long one page may take. Keep it above the server's own limit of 12 s.",
    )
    cache_max_age: float | None = _setting(
        parsing.seconds, None, "The age at which a cache is filled again, such as `12h` or `7d`."
    )
    cache_max_bytes: int | None = _setting(
        parsing.size, None, "The most that a cache folder may hold. Further rows are not kept."
    )
    # These are objects, so they have no variable.
    auth_provider: Any = field(default=None, repr=False)
    ssl_context: ssl.SSLContext | None = None
    address_translator: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return picklable(vars(self))

    @classmethod
    def resolve(cls, keywords: Mapping[str, object], **defaults: str) -> "Settings":
        """A keyword beats a variable, which beats the default. None and "" mean unset."""
        warn_of_unknown_variables()
        values = parse_keywords(keywords)
        if "hosts" in values:  # Otherwise a bundle from the environment would override them.
            values.setdefault("secure_connect_bundle", None)
        for name, definition in DEFINITIONS.items():
            if name not in values:
                given = read_variable(name) or defaults.get(name, definition.default)
                values[name] = given and parsing.argument(variable(name), given, definition.parse)
        settings = cls(**values)
        if settings.auth_provider is None and bool(settings.username) != bool(settings.password):
            missing = "password" if settings.username else "username"
            raise ConfigError(f"The login lacks a {missing}: set {spellings(missing)}.")
        if settings.tls_key_file and not settings.tls_cert_file:
            raise ConfigError(
                f"The TLS key lacks its certificate: set {spellings('tls_cert_file')}."
            )
        return settings

    def shared_by(self, processes: int) -> "Settings":
        """Return one process's share of the limits, which apply to a loader as a whole."""
        return replace(
            self,
            queue_bytes=max(self.queue_bytes // processes, 1),
            decode_threads=max(self.decode_threads // processes, 1),
            concurrency=self.concurrency and max(self.concurrency // processes, 1),
            max_rows_per_s=self.max_rows_per_s and self.max_rows_per_s / processes,
            max_bytes_per_s=self.max_bytes_per_s and max(self.max_bytes_per_s // processes, 1),
        )

    def for_one_of(self, tables: int) -> "Settings":
        """Return one table's share of the limits, in a mix of several."""
        return replace(self.shared_by(tables), shuffle_bytes=max(self.shuffle_bytes // tables, 1))

    @property
    def read_ahead_bytes(self) -> int:
        """The part of `queue_bytes` that is for decoded batches."""
        return max(min(self.queue_bytes // 8, _MAX_READ_AHEAD_BYTES), 1)

    @property
    def uses_tls(self) -> bool:
        implied = self.tls_ca_file or self.tls_cert_file or self.tls_server_name
        return bool(implied) if self.tls is None else self.tls

    @property
    def contact_points(self) -> list[Address]:
        return [Address(host, port or self.port) for host, port in self.hosts]


DEFINITIONS: dict[str, Definition] = {
    setting.name: setting.metadata["definition"] for setting in fields(Settings) if setting.metadata
}


_Path = str | os.PathLike[str] | None


class SettingKeywords(TypedDict, total=False):
    """The settings as keywords, for type checkers and editors. A test keeps it like `Settings`."""

    hosts: str | Iterable[str] | None
    port: int | None
    username: str | None
    password: str | None
    local_dc: str | None
    tls: bool | None
    tls_ca_file: _Path
    tls_cert_file: _Path
    tls_key_file: _Path
    tls_server_name: str | None
    secure_connect_bundle: _Path
    compression: Literal["none", "lz4"] | None
    consistency: Consistency | None
    concurrency: int | None
    page_bytes: int | str | None
    queue_bytes: int | str | None
    decode_threads: int | None
    prefetch_batches: int | None
    shuffle_bytes: int | str | None
    max_rows_per_s: float | str | None
    max_bytes_per_s: float | str | None
    request_timeout: float | str | None
    cache_max_age: float | str | None
    cache_max_bytes: int | str | None
    auth_provider: object
    ssl_context: ssl.SSLContext | None
    address_translator: object


OBJECT_SETTINGS = {  # A method that each must have, and what to give.
    "auth_provider": ("new_authenticator", "one of cassandra-driver's AuthProvider objects"),
    "ssl_context": ("wrap_bio", "an ssl.SSLContext"),
    "address_translator": ("translate", "one of cassandra-driver's AddressTranslator objects"),
}


def picklable(values: dict[str, Any]) -> dict[str, Any]:
    if values["ssl_context"] is not None:
        raise ConfigError(
            "An SSLContext cannot be pickled, so it cannot reach another process. Give TLS as "
            "files instead: tls_ca_file=, tls_cert_file= and tls_key_file=."
        )
    return values


def variable(name: str) -> str:
    return _PREFIX + name.upper()


def read_variable(name: str) -> str | None:
    """Return a setting's variable, or None if empty. Only a password keeps quotes and spaces."""
    typed = os.environ.get(variable(name), "")
    bare = parsing.unquoted(typed)
    return (typed if name == "password" else bare) if bare else None


def warn_of_unknown_variables() -> None:
    """Warn once about each unknown `FASTCASS_*` variable. Values are hidden: one may be secret."""
    known = [*DEFINITIONS, *_OTHER_VARIABLES]
    ours = {name for name in os.environ if name.upper().startswith(_PREFIX)}
    for name in sorted(ours - set(map(variable, known)) - _warned_of):
        _warned_of.add(name)
        match = nearest(name[len(_PREFIX) :], known)  # The prefix would make all of them alike.
        hint = f"Did you mean {variable(match)}?" if match else "`fastcass settings` lists them."
        warnings.warn(f"{name} is no setting, and is ignored. {hint}", stacklevel=1)


def spellings(name: str) -> str:
    """Return both ways to set `name`, for messages."""
    return f"{name}= or {variable(name)}"


def check_keywords(given: Iterable[str], *takers: Callable[..., Any]) -> None:
    """Raise unless each name is a setting, or a parameter of one of `takers`."""
    known = [name for taker in (Settings, *takers) for name in keywords_of(taker)]
    refuse_unknown(given, known, "argument or setting")


def parse_keywords(keywords: Mapping[str, object]) -> dict[str, Any]:
    """Return those of `keywords` that are set, checked and in their final form."""
    check_keywords(keywords)
    values = {}
    for name, value in keywords.items():
        if value is None:
            continue
        if name in DEFINITIONS:
            value = parsing.argument(name, value, DEFINITIONS[name].parse)
        elif not hasattr(value, OBJECT_SETTINGS[name][0]):
            raise ConfigError(
                f"{name} is a {type(value).__name__}: give {OBJECT_SETTINGS[name][1]}."
            )
        values[name] = value
    return values
