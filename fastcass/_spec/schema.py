"""The columns and keys of a table, as its store describes them."""

from collections.abc import Mapping
from dataclasses import dataclass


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
