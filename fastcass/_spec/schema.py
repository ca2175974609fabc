"""The columns and keys of a table, as its store describes them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fastcass._cql.statements import quote
from fastcass._cql.types import SCALARS


def write_time_of(column: str) -> str:
    """Return the name under which a column's write time is selected, as if it were a column."""
    return f"writetime({column})"


@dataclass(frozen=True)
class Schema:
    partition_key: tuple[str, ...]
    clustering_key: tuple[str, ...]
    static_columns: tuple[str, ...]
    regular_columns: tuple[str, ...]
    # The types as written in CQL, since replies do not say whether a column is frozen. The hidden
    # columns of COMPACT STORAGE are here too, because caches have them in their keys.
    types: Mapping[str, str]
    id: str  # A table that is dropped and made again has another.
    comment: str
    descending: tuple[str, ...] = ()  # The clustering columns that are stored in that order.
    implicit: tuple[str, ...] = ()  # Columns that are given only to those who name them.
    never_null: tuple[str, ...] = ()  # Columns outside the key that cannot hold a null either.

    @property
    def primary_key(self) -> tuple[str, ...]:
        return self.partition_key + self.clustering_key

    @property
    def columns(self) -> tuple[str, ...]:
        return self.primary_key + self.static_columns + self.regular_columns

    def timed_column(self, name: str) -> str | None:
        """Return the column whose write time `name` stands for, or None if it is a real column."""
        match = None if name in self.types else re.fullmatch(r"writetime\((.+)\)", name, re.DOTALL)
        return match[1] if match else None

    def declared_type(self, name: str) -> str:
        return "bigint" if self.timed_column(name) else self.types[name]

    def is_multi_cell(self, name: str) -> bool:
        """Return whether it is a collection or a user type that is not frozen."""
        kind = self.declared_type(name).partition("<")[0]
        return kind not in (*SCALARS, "frozen", "tuple", "vector") and not kind.startswith("'")

    def selector(self, name: str) -> str:
        """Return the CQL that selects a column, or its write time."""
        if (timed := self.timed_column(name)) is None:
            return quote(name)
        return f"{'MAXWRITETIME' if self.is_multi_cell(timed) else 'WRITETIME'}({quote(timed)})"
