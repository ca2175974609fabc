"""A minimal parser of the user's `where`, to check that it is safe and find the keys it names."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cassandra.metadata import is_valid_name

from fastcass._cql.statements import NAME, unquote
from fastcass.errors import ConfigError

# Strings, quoted names and comments: text whose content is not CQL syntax.
_OPAQUE = re.compile(
    r"""'(?:[^']|'')*'|\$\$.*?\$\$|"(?:[^"]|"")*"|/\*.*?\*/|(?:--|//)[^\n\r]*""", re.DOTALL
)
_NOT_IN_WHERE = {
    r"\btoken\s*\(": "token(): fastcass cuts the ring itself",
    r"\bper\s+partition\s+limit\b": (
        "PER PARTITION LIMIT: it is no condition on a row. Restrict a clustering column instead, "
        "as in 'at >= ?'"
    ),
    r"\blimit\s+[\d?:]": "LIMIT: it would apply to each slice. Stop iterating instead",
    r"\bor\b": "OR: it would reach past a slice's tokens. Use IN, or one table for each case",
    r"\border\s+by\b": "ORDER BY: rows come in token order",
    r"\bgroup\s+by\b": "GROUP BY: a scan gives plain rows",
    r"\ballow\s+filtering\b": "ALLOW FILTERING: pass allow_filtering=True instead",
    r"%s|%\(|[=<>(,]\s*:\w": "that kind of marker: write ? for each value",
    r";": "a semicolon: give one condition, or several joined by AND",
    r"['\"]|/\*|\$\$": "an unclosed quote or comment",
}


class Choice(NamedTuple):
    """A relation of the form `column = term` or `column IN (terms)`."""

    column: str
    terms: tuple[str, ...]
    is_bound_list: bool  # `IN ?`: its one term is a list.


def clean_where(where: str) -> str:
    """Return `where` without comments. Raise if it could change which rows a slice covers."""
    text = _OPAQUE.sub(lambda match: " " if match[0][0] in "-/" else match[0], where)
    text = re.sub(r"^\s*where\b|;\s*$", "", text, flags=re.IGNORECASE).strip()
    for pattern, reason in _NOT_IN_WHERE.items():
        if re.search(pattern, _masked(text), re.IGNORECASE):
            raise ConfigError(f"where={where!r} cannot hold {reason}.")
    return text


def relations(where: str) -> list[str]:
    """Split `where` at each AND that is outside brackets and quotes."""
    return list(_split(where, r"\band\b"))


def marker_count(text: str) -> int:
    return _masked(text).count("?")


def quoted_with_spaces(where: str) -> list[str]:
    """The strings and quoted names in `where` that hold white space."""
    return [text for text in _OPAQUE.findall(where) if re.search(r"\s", text)]


def wrongly_bare(where: str, columns: Iterable[str]) -> list[str]:
    """Return the columns that need double quotes, and that `where` seems to name without them."""
    words = set(re.findall(r"\w+", _masked(where).lower()))
    return [name for name in columns if name.lower() in words and not is_valid_name(name)]


def choice_in(relation: str) -> Choice | None:
    """Parse `relation`, or return None if its operator is neither = nor IN."""
    match = re.fullmatch(rf"{NAME}(=|\bin\b)\s*(.*)", relation, re.IGNORECASE | re.DOTALL)
    if not match:
        return None
    column, operator, right = unquote(match[1]), match[2], match[3]
    if operator == "=" or right == "?":
        return Choice(column, (right,), is_bound_list=operator != "=")
    return Choice(column, tuple(filter(None, _split(right[1:-1], ","))), is_bound_list=False)


def _masked(text: str) -> str:
    """Return `text` with each character of its strings, quoted names and comments as "#"."""
    return _OPAQUE.sub(lambda match: "#" * len(match[0]), text)


def _split(text: str, separator: str) -> Iterator[str]:
    """Split `text` at the pattern `separator`, wherever that is outside brackets and quotes."""
    start = depth = 0
    for mark in re.finditer(rf"([(\[{{])|([)\]}}])|{separator}", _masked(text), re.IGNORECASE):
        depth += bool(mark[1]) - bool(mark[2])
        if not depth and not mark[2]:
            yield text[start : mark.start()].strip()
            start = mark.end()
    yield text[start:].strip()
