"""The arguments of `write` that say how to read a file."""

import codecs
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fastcass._spec.columns import match_name
from fastcass._util import parsing
from fastcass.errors import ConfigError


class FileOptions(NamedTuple):
    """Each is None unless the user has given it. `fastcass.write` describes them."""

    columns: Sequence[str] | None = None
    delimiter: str | None = None
    quote: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None

    @property
    def quote_mark(self) -> str | None:
        """The character around a quoted cell of CSV, or None if no cell is quoted."""
        return None if self.quote == "none" else self.quote or '"'

    def checked(self) -> "FileOptions":
        return FileOptions(
            parsing.argument("columns", self.columns, parsing.optional(_names)),
            parsing.argument("delimiter", self.delimiter, parsing.optional(_delimiter)),
            parsing.argument("quote", self.quote, parsing.optional(_quote)),
            parsing.argument("decimal", self.decimal, parsing.optional(_decimal)),
            parsing.argument("encoding", self.encoding, parsing.optional(_encoding)),
            parsing.argument("skip_rows", self.skip_rows, parsing.optional(parsing.integer(0))),
        )

    def refuse_all_but(self, usable: Collection[str], source: str) -> None:
        for name, value in self._asdict().items():
            if value is not None and name not in usable:
                raise ConfigError(f"{name}= does not apply to {source}. Leave it out.")

    def chosen(self, names: Sequence[str], source: object) -> list[str]:
        """Return those of the source's columns that are to be stored."""
        if self.columns is None:
            return list(names)
        return list(dict.fromkeys(match_name(name, names, source) for name in self.columns))


def _names(value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, Collection) or not len(names):
        raise ValueError("a list of column names")
    return [parsing.text(name) for name in names]


def _delimiter(value: object) -> str:
    mark = "\t" if value in ("\\t", "tab") else value  # A tab is hard to type in a shell.
    if not isinstance(mark, str) or len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise ValueError("one character, such as ';' or '|', or 'tab'")
    return mark


def _quote(value: object) -> str:
    mark = str(value).lower()
    if mark not in ('"', "'", "none"):
        raise ValueError("a double or a single quote, or 'none'")
    return mark


def _decimal(value: object) -> str:
    if value not in (".", ","):
        raise ValueError("'.' or ','")
    return str(value)


def _encoding(value: object) -> str:
    try:
        "".encode(name := codecs.lookup(parsing.text(value)).name)  # It refuses codecs such as hex.
    except (LookupError, ValueError):
        raise ValueError("an encoding such as 'utf-8', 'utf-16' or 'cp1252'") from None
    return name
