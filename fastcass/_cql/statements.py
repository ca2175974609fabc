"""Builds CQL text. Names are always quoted. Values are bound, except in schema statements."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fastcass.errors import ConfigError

NAME = r'\s*(\w+|"(?:[^"]|"")+")\s*'


class TableName(NamedTuple):
    keyspace: str
    table: str

    @classmethod
    def parse(cls, text: object) -> "TableName":
        """Read `keyspace.table` as CQL does: lower case, unless in double quotes."""
        match = re.fullmatch(rf"{NAME}\.{NAME}", text) if isinstance(text, str) else None
        if not match:
            raise ConfigError(
                f"{text!r} is not a table's name. Write it with its keyspace, as in 'shop.samples' "
                "or 'shop.\"MixedCase\"'."
            )
        return cls(*map(unquote, match.groups()))

    @property
    def quoted(self) -> str:
        return ".".join(map(quote, self))

    def __str__(self) -> str:
        return ".".join(part if part == part.lower() else quote(part) for part in self)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def token_of(partition_key: Iterable[str]) -> str:
    return f"token({', '.join(map(quote, partition_key))})"


def select(
    table: TableName,
    selectors: Iterable[str],
    conditions: Sequence[str],
    *,
    distinct: bool = False,
    suffix: str = "",
    allow_filtering: bool = False,
    bypass_cache: bool = False,
) -> str:
    """Return a SELECT. All of its parts are CQL. Only ScyllaDB has `bypass_cache`."""
    return (
        f"SELECT {'DISTINCT ' if distinct else ''}{', '.join(selectors)} "
        f"FROM {table.quoted} WHERE {' AND '.join(conditions)}{suffix}"
        f"{' ALLOW FILTERING' if allow_filtering else ''}"
        f"{' BYPASS CACHE' if bypass_cache else ''}"
    )


def insert(table: TableName, names: Sequence[str], *, with_ttl: bool = False) -> str:
    """Return an INSERT with a marker for each name, and then one for the time to live."""
    values = f"({', '.join(map(quote, names))}) VALUES ({', '.join('?' * len(names))})"
    return f"INSERT INTO {table.quoted} {values}{' USING TTL ?' if with_ttl else ''}"


def create_keyspace(keyspace: str, replication: Mapping[str, str]) -> str:
    options = ", ".join(f"{_literal(key)}: {_literal(text)}" for key, text in replication.items())
    return f"CREATE KEYSPACE IF NOT EXISTS {quote(keyspace)} WITH replication = {{{options}}}"


def create_table(
    table: TableName,
    types: Mapping[str, str],
    partition_key: Sequence[str],
    clustering_key: Sequence[str],
    comment: str,
    descending: Sequence[str] = (),
) -> str:
    columns = ", ".join(f"{quote(name)} {cql_type}" for name, cql_type in types.items())
    key = ", ".join([f"({', '.join(map(quote, partition_key))})", *map(quote, clustering_key)])
    order = ", ".join(f"{quote(n)} {'DESC' if n in descending else 'ASC'}" for n in clustering_key)
    ordered = f"CLUSTERING ORDER BY ({order}) AND " if descending else ""
    return (
        f"CREATE TABLE {table.quoted} ({columns}, PRIMARY KEY ({key})) "
        f"WITH {ordered}comment = {_literal(comment)}"
    )


def add_column(table: TableName, name: str, cql_type: str) -> str:
    return f"ALTER TABLE {table.quoted} ADD {quote(name)} {cql_type}"


def set_comment(table: TableName, comment: str) -> str:
    return f"ALTER TABLE {table.quoted} WITH comment = {_literal(comment)}"


def _literal(text: str) -> str:
    """Return `text` as a CQL string literal. Schema statements cannot take bound values."""
    return "'" + text.replace("'", "''") + "'"


def token_range(partition_key: Iterable[str]) -> str:
    token = token_of(partition_key)
    return f"{token} > ? AND {token} <= ?"


def unquote(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name.lower()
