"""Splits of a table: shares of the ring, from a starting token that the seed chooses.

Which partitions a split holds must stay the same in every release.
"""

from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from fastcass._plan.order import mix
from fastcass._plan.ring import Arc


class Split(NamedTuple):
    seed: int
    low: Fraction
    high: Fraction

    def of(self, arc: Arc) -> Arc:
        """Return this split's share of `arc`, after rotating the arc by the seed."""
        size = arc.size
        start = mix(self.seed) * size >> 64
        turned = Arc(arc.between(start, size).ranges + arc.between(0, start).ranges)
        return turned.between(int(size * self.low), int(size * self.high))

    def __repr__(self) -> str:
        return f"{self.low} to {self.high} with seed {self.seed}"


def shares(fractions: Iterable[Any]) -> list[tuple[Fraction, Fraction]]:
    """Return each fraction's start and end: [0.9, 0.1] gives (0, 9/10) and (9/10, 1).

    Fractions are taken as they are written, so 0.1 is exactly a tenth.
    """
    try:
        parts = [Fraction(str(fraction)) for fraction in fractions]
    except (TypeError, ValueError):
        parts = []
    if not parts or min(parts) < 0 or abs(float(sum(parts)) - 1) > 1e-6:
        raise ValueError("fractions that add up to 1, such as [0.9, 0.1]")
    return list(pairwise(end / sum(parts) for end in accumulate(parts, initial=Fraction(0))))
