"""The CQL text that fastcass sends. Names are always quoted, and values always bound."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fastcass.errors import ConfigError

_NAME = r'\s*(\w+|"(?:[^"]|"")+")\s*'
_STRING_OR_COMMENT = r"'(?:[^']|'')*'|\$\$.*?\$\$|/\*.*?\*/|(?:--|//)[^\n]*"
_QUOTED_NAME = r'"(?:[^"]|"")*"'
_NOT_IN_WHERE = {
    r"\btoken\s*\(": "token(): fastcass cuts the ring itself",
    r"\blimit\s+[\d?:]": "LIMIT: it would apply to each slice. Stop iterating instead",
    r"\border\s+by\b": "ORDER BY: rows come in token order",
    r"\bgroup\s+by\b": "GROUP BY: a scan gives plain rows",
    r"\ballow\s+filtering\b": "ALLOW FILTERING: pass allow_filtering=True instead",
    r";": "a semicolon: give one condition, or several joined by AND",
    r"['\"]|/\*|\$\$": "an unclosed quote or comment",
}


class TableName(NamedTuple):
    keyspace: str
    table: str

    @classmethod
    def parse(cls, text: object) -> "TableName":
        """Read `keyspace.table` as CQL does: lower case, unless in double quotes."""
        match = re.fullmatch(rf"{_NAME}\.{_NAME}", text) if isinstance(text, str) else None
        if not match:
            raise ConfigError(
                f"{text!r} is not a table's name. Write it with its keyspace, as in 'shop.samples' "
                "or 'shop.\"MixedCase\"'."
            )
        return cls(*map(_unquote, match.groups()))

    def __str__(self) -> str:
        return ".".join(part if part == part.lower() else quote(part) for part in self)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def token_of(partition_key: Iterable[str]) -> str:
    return f"token({', '.join(map(quote, partition_key))})"


def clean_where(where: str) -> str:
    """The user's condition without comments, refused if it could change what a slice holds."""
    pieces = f"{_STRING_OR_COMMENT}|{_QUOTED_NAME}"
    text = re.sub(pieces, lambda m: " " if m[0][0] in "-/" else m[0], where, flags=re.DOTALL)
    text = re.sub(r"^\s*where\b|;\s*$", "", text, flags=re.IGNORECASE).strip()
    bare = re.sub(pieces, " ", text, flags=re.DOTALL)
    for pattern, reason in _NOT_IN_WHERE.items():
        if re.search(pattern, bare, re.IGNORECASE):
            raise ConfigError(f"where={where!r} cannot hold {reason}.")
    return text


def select(
    table: TableName,
    selectors: Iterable[str],
    conditions: Sequence[str],
    *,
    distinct: bool = False,
    allow_filtering: bool = False,
) -> str:
    """`selectors` and `conditions` are CQL already."""
    return (
        f"SELECT {'DISTINCT ' if distinct else ''}{', '.join(selectors)} "
        f"FROM {quote(table.keyspace)}.{quote(table.table)} WHERE {' AND '.join(conditions)}"
        f"{' ALLOW FILTERING' if allow_filtering else ''}"
    )


def token_range(partition_key: Iterable[str]) -> str:
    token = token_of(partition_key)
    return f"{token} > ? AND {token} <= ?"


def _unquote(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name.lower()
