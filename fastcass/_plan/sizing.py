"""Chooses a shard's number of slices and the size of its shuffle windows, from a probe."""

import math
from fractions import Fraction
from typing import NamedTuple

_SLICE_BYTES = 4 << 20  # About one page: small slices keep the ordered queue short.
_MIN_ROWS = 16  # Below this, the server spends more on the query than on its rows.
_MAX_PARTITIONS = 16384  # The server reads whole rows, however little of them is selected.

# As long as each slice keeps _CHEAP_ROWS rows, make enough slices to read concurrently or, for a
# shuffle, to make one epoch's order unlike the next.
_CHEAP_ROWS = 256
_SLICES_TO_READ, _SLICES_TO_SHUFFLE = 16, 256

# A batch of 256 rows from a window of this many partitions holds over 90% as many different
# partitions as a batch from the whole table.
_WINDOW_PARTITIONS = 1536
_WINDOW_SLICES, _WINDOW_BYTES = 32, 4 << 20
INDEX_BYTES = 16  # For each row of a window, as csrc/rows.pxi counts them.


class Density(NamedTuple):
    """A table's size, as the probe estimated it.

    The figures are rounded to powers of two, so that a few writes rarely change a plan.
    """

    partitions: int
    rows_per_partition: int
    row_bytes: int
    # The figures without one outlier that has inflated them: a very wide partition or a very large
    # row. Released shuffle orders depend on the inflated figures, so use this only for a plan whose
    # order it cannot change.
    without_outlier: "Density | None" = None

    @classmethod
    def rounded(
        cls, partitions: Fraction | int, rows_per_partition: Fraction | int, row_bytes: Fraction
    ) -> "Density":
        power = nearest_power_of_two
        return cls(power(partitions), power(rows_per_partition), power(row_bytes))

    @property
    def typical(self) -> "Density":
        return self.without_outlier or self

    @property
    def size(self) -> int:
        return self.rows * self.row_bytes

    @property
    def rows(self) -> int:
        return self.partitions * self.rows_per_partition


class Extent(NamedTuple):
    """The expected content of a shard."""

    partitions: Fraction
    rows: Fraction
    row_bytes: int

    def times(self, count: int) -> "Extent":
        return Extent(self.partitions * count, self.rows * count, self.row_bytes)


def nearest_power_of_two(number: Fraction | int) -> int:
    """Round to a power of two, at least 1.

    It rounds up from 1.4 times a power of two: 11 gives 8, and 12 gives 16.
    """
    return 1 << max(int(number * 10 // 7).bit_length() - 1, 0)


def slice_count(extent: Extent, shuffle: bool, together: int = 1) -> int:
    """Return how many slices to cut a shard into. It is a power of two.

    A shard of 1 GiB in rows of 4 KiB gets 256 slices of 4 MiB, or 512 if it is shuffled. Shards
    that are read `together` share the slices that one would need for concurrency and variety.
    """
    partitions, rows, row_bytes = extent
    slice_bytes = _SLICE_BYTES // 2 if shuffle else _SLICE_BYTES
    wanted = max(
        min(rows * row_bytes / slice_bytes, rows / _MIN_ROWS),
        partitions / _MAX_PARTITIONS,
        min(
            Fraction(_SLICES_TO_SHUFFLE if shuffle else _SLICES_TO_READ, together),
            rows / _CHEAP_ROWS,
        ),
    )
    return nearest_power_of_two(min(wanted, partitions))


def slices_in_window(extent: Extent, slices: int, shuffle_bytes: int) -> int:
    """Return how many of a shard's `slices` are shuffled together in one window.

    Windows are made equal, because a short last one would be poorly mixed.
    """
    partitions, rows, row_bytes = extent
    size = rows * (row_bytes + INDEX_BYTES)
    windows = min(slices // _WINDOW_SLICES, size // _WINDOW_BYTES)
    if rows > partitions:  # Otherwise token order has already mixed the rows.
        windows = min(windows, partitions // _WINDOW_PARTITIONS)
    # The probe is rough, so leave room below the cap, at which a window is cut short.
    windows = max(windows, math.ceil(size * 3 / (2 * shuffle_bytes)), 1)
    return math.ceil(Fraction(slices, windows))
