"""Finds the place of a key among the rows of a scan, whether or not its own row still exists."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from fastcass._native.decoder import Rows
from fastcass._plan.runs import Key
from fastcass._plan.shards import Region

_CHECKED_ROWS = 16


class UnorderedError(Exception):
    """The rows do not come in the order that their keys imply, as when those are masked."""


def key_at(rows: Rows, row: int, columns: Sequence[int]) -> Key:
    cells = tuple(rows.values(row, row + 1, column, False)[0] for column in columns)
    return Key(rows.origin(row).region, cells)


class KeyOrder:
    """Compares the keys of one slice.

    Args:
        regions: The whole of each region of the slice's shard.
        columns: Where the key's columns are in a row.
        sort_key: The source's order of keys. Each result begins with the key's token.
    """

    def __init__(
        self,
        regions: Sequence[Region],
        columns: Sequence[int],
        sort_key: Callable[[Sequence[bytes | None]], tuple[Any, ...]],
    ) -> None:
        self._regions, self._columns, self._sort_key = regions, columns, sort_key

    def count_through(self, rows: Rows, key: Key) -> int:
        """Return how many of `rows`, which must not have been shuffled, are `key` or before it."""

        def rank(row: int) -> tuple[Any, ...]:
            return self._rank(key_at(rows, row, self._columns))

        count = len(rows)
        some = sorted({(count - 1) * n // _CHECKED_ROWS for n in range(_CHECKED_ROWS + 1)})
        if count and not all(a < b for a, b in pairwise(map(rank, some))):
            raise UnorderedError
        return bisect_right(range(count), self._rank(key), key=rank)

    def _rank(self, key: Key) -> tuple[Any, ...]:
        try:
            token, *rest = self._sort_key(key.cells)
            ranges = self._regions[key.region].arc.ranges  # Those of a split may wrap around.
            (place,) = (n for n, (start, end) in enumerate(ranges) if start < token <= end)
        except (LookupError, ValueError):
            raise UnorderedError from None
        return key.region, place, token, *rest
