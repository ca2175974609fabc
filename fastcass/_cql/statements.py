"""The CQL text that fastcass sends. Names are always quoted, and values always bound."""

import re
from collections.abc import Iterable, Sequence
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
    allow_filtering: bool = False,
    bypass_cache: bool = False,
) -> str:
    """`selectors` and `conditions` are CQL already. Only ScyllaDB knows `bypass_cache`."""
    return (
        f"SELECT {'DISTINCT ' if distinct else ''}{', '.join(selectors)} "
        f"FROM {quote(table.keyspace)}.{quote(table.table)} WHERE {' AND '.join(conditions)}"
        f"{' ALLOW FILTERING' if allow_filtering else ''}"
        f"{' BYPASS CACHE' if bypass_cache else ''}"
    )


def token_range(partition_key: Iterable[str]) -> str:
    token = token_of(partition_key)
    return f"{token} > ? AND {token} <= ?"


def unquote(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name.lower()
