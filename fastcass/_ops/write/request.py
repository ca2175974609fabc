"""The arguments that `write` and `Writer` share, checked."""

import datetime
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from fastcass._cql.statements import TableName
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.keys import PrimaryKey
from fastcass._ops.write.type_names import parse_type
from fastcass._spec.columns import Column, match_name
from fastcass._util import parsing
from fastcass.errors import ConfigError, SchemaError

TimeToLive = int | str | datetime.timedelta | None

_MAX_TTL = 20 * 365 * 86400  # The server's own limit.


class WriteRequest(NamedTuple):
    table: TableName
    key: PrimaryKey | None = None
    upsert: bool = False
    replication: Mapping[str, str] | None = None
    types: Mapping[str, TableColumn] = {}  # By the names as the user has typed them.
    ttl: int | None = None
    add_columns: bool = False

    @classmethod
    def parse(
        cls,
        name: str,
        *,
        key: object,
        if_exists: object,
        replication: object,
        types: object,
        ttl: object,
        add_columns: object,
    ) -> "WriteRequest":
        mode = parsing.argument("if_exists", if_exists, parsing.one_of(["fail", "upsert"]))
        request = cls(
            table=TableName.parse(name),
            key=None if key is None else PrimaryKey.parse(key),
            upsert=mode == "upsert",
            replication=parsing.argument("replication", replication, parsing.optional(_replicas)),
            types=_types({} if types is None else types),
            ttl=parsing.argument("ttl", ttl, parsing.optional(_ttl)),
            add_columns=parsing.argument("add_columns", add_columns, parsing.flag),
        )
        if request.add_columns and not request.upsert:
            raise ConfigError(
                "add_columns=True changes a table that exists, so it needs if_exists='upsert'."
            )
        return request

    def types_of(self, names: Sequence[str]) -> dict[str, TableColumn]:
        """Return the entries of `types=`, under the spellings that `names` has for them."""
        try:
            return {match_name(name, names, "data"): each for name, each in self.types.items()}
        except SchemaError as unknown:
            raise ConfigError(f"types= names a column that is not written: {unknown}") from None


def _types(types: object) -> dict[str, TableColumn]:
    if not isinstance(types, Mapping) or not all(isinstance(name, str) and name for name in types):
        raise ConfigError(
            f"types={types!r} is not valid: give a CQL type for each of some columns, as in "
            "{'id': 'uuid'}."
        )
    parsed = {}
    for name, text in types.items():
        cql_type, spelling = parsing.argument(f"types[{name!r}]", text, parse_type)
        parsed[name] = TableColumn(cql_type, Column(name), spelling)
    return parsed


def _ttl(value: object) -> int:
    with suppress(ValueError):
        if isinstance(value, datetime.timedelta):
            seconds = value.total_seconds()
        else:
            seconds = 0 if str(value) == "0" else parsing.seconds(value)
        if 0 <= seconds <= _MAX_TTL and seconds == int(seconds):
            return int(seconds)
    raise ValueError("whole seconds up to 20 years, such as 3600 or '30d', or 0 for no expiry")


def _replicas(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        with suppress(ValueError):
            value = {"replication_factor": parsing.integer(1)(value)}
    if not isinstance(value, Mapping) or not value:
        raise ValueError("a number of replicas such as 3, or options such as {'dc1': 3, 'dc2': 2}")
    return {"class": "NetworkTopologyStrategy"} | {str(k): str(v) for k, v in value.items()}
