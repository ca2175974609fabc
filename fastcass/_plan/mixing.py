"""The order in which a mix draws from its tables. It must stay the same in every release.

Draw j from table i falls at the time (j + phase) / weight, and draws are made in the order of their
times. With weights 2 and 1 and phases of a half, the times are 0.25, 0.75, 1.25... and 0.5, 1.5...,
so the tables come as A, B, A, A, B, A. Any stretch of draws then has the weights' proportions to
within a row or two, and a number of draws is all that a checkpoint needs.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from fastcass._plan.order import spread

_PHASES = 1 << 16
_RESOLUTION = 1 << 32


class Schedule:
    """`weights` are whole numbers, of which some may be 0. Each `shard` has phases of its own.

    Otherwise all ranks would draw from a rare table at the same steps.
    """

    def __init__(self, weights: Sequence[int], shard: int) -> None:
        self.weights = weights
        self._total = sum(weights)
        self._drawn = [table for table, weight in enumerate(weights) if weight]
        self._phases = [
            (_PHASES // 2 + spread(shard * (table + 1), _PHASES)) % _PHASES
            for table in range(len(weights))
        ]
        common = math.lcm(*filter(None, weights))
        self._periods = [weight and common // weight for weight in weights]

    def given(self, draws: int) -> list[int]:
        """Return how many of the first `draws` are from each table."""
        # All draws before this time are among them. A few more are then added one by one.
        early, total = (draws - len(self._drawn)) * _PHASES, self._total
        counts = [
            max(-((phase * total - early * weight) // (_PHASES * total)), 0)
            for weight, phase in zip(self.weights, self._phases, strict=True)
        ]
        for _ in range(draws - sum(counts)):
            _, table = min([(self._time(each, counts[each]), each) for each in self._drawn])
            counts[table] += 1
        return counts

    def between(self, start: int, stop: int) -> list[int]:
        """Return how many of the draws from `start` up to `stop` are from each table."""
        return [b - a for a, b in zip(self.given(start), self.given(stop), strict=True)]

    def draws_through(self, table: int, count: int) -> int:
        """Return the number of draws up to and including the `count`th from `table`."""
        if not count:
            return 0
        time, draws = self._time(table, count - 1), 0
        for other in self._drawn:
            latest = (time - (other > table)) // self._periods[other]  # Ties go to the first table.
            draws += max((latest - self._phases[other]) // _PHASES + 1, 0)
        return draws

    def _time(self, table: int, draw: int) -> int:
        return (draw * _PHASES + self._phases[table]) * self._periods[table]


def whole_weights(shares: Sequence[Fraction]) -> list[int]:
    """Return shares of 1 as whole numbers. Simple ones, such as thirds, keep their exact ratio."""
    common = min(math.lcm(*(share.denominator for share in shares)), _RESOLUTION)
    return [max(round(share * common), 1) for share in shares]
