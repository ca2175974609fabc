"""The confidence interval of a median, which assumes nothing about the samples' distribution."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

CONFIDENCE = 0.95
PRECISION = 0.05  # An interval is precise if both of its ends are within this share of the median.
MIN_SAMPLES = 6  # With fewer, even the lowest and the highest miss the median too often.


class Interval(NamedTuple):
    low: float
    median: float
    high: float

    @property
    def relative_error(self) -> float:
        """The distance from the median to the farther end, as a share of the median."""
        distance = max(self.median - self.low, self.high - self.median)
        if not distance:
            return 0.0
        return distance / abs(self.median) if self.median else math.inf

    @property
    def is_precise(self) -> bool:
        return self.relative_error <= PRECISION


def median_interval(samples: Iterable[float]) -> Interval | None:
    """Return the interval between two of the sorted samples, or None if there are too few.

    Each sample falls below the true median with a chance of a half, so their count is binomial.
    Of 20 samples, for example, the 6th and the 15th enclose the median with a chance of 95.9%.
    """
    ordered = sorted(samples)
    count = len(ordered)
    if count < MIN_SAMPLES:
        return None
    dropped = 0  # At each end.
    misses = 1 + count  # Of the 2**count outcomes, those that miss at one end if one more goes.
    while 2 * misses / 2**count <= 1 - CONFIDENCE:
        dropped += 1
        misses += math.comb(count, dropped + 1)
    return Interval(ordered[dropped], statistics.median(ordered), ordered[-1 - dropped])
