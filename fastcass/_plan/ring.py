"""Token ranges, in exact integers.

A range is `(start, end]` and never empty or wrapping: the server reads a wrapping range as no
rows and `(MIN, MIN]` as all of them, both without an error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple


class TokenRange(NamedTuple):
    start: int
    end: int

    def __str__(self) -> str:
        return f"({self.start}, {self.end}]"


@dataclass(frozen=True)
class Arc:
    """A part of the ring: ranges laid end to end, and measured in tokens from the first."""

    ranges: tuple[TokenRange, ...]

    @property
    def size(self) -> int:
        return sum(end - start for start, end in self.ranges)

    def between(self, low: int, high: int) -> "Arc":
        """Return the part of the arc from `low` to `high` tokens after its start."""
        ranges = []
        for start, end in self.ranges:
            piece = TokenRange(max(start, start + low), min(end, start + high))
            if piece.start < piece.end:
                ranges.append(piece)
            low, high = low - (end - start), high - (end - start)
        return Arc(tuple(ranges))

    def part(self, index: int, count: int) -> "Arc":
        """Return one of `count` equal parts.

        Parts nest: part i of n is parts i*k to i*k+k-1 of n*k. So part 1 of 2 is parts 3 to 5 of 6.
        """
        size = self.size
        return self.between(size * index // count, size * (index + 1) // count)

    def growing_ranges(self) -> Iterator[TokenRange]:
        """Yield the arc in growing pieces, which end at 1/64, 1/8, 1/2 and all of it.

        This is for sampling: a request covers a wide range only if those before it found few rows.
        """
        size = self.size
        for start, end in pairwise([0, size // 64, size // 8, size // 2, size]):
            yield from self.between(start, end).ranges
