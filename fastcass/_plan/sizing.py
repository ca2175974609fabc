"""How finely to cut a shard, and how much of it to shuffle at once, from a probe of the table."""

import math
from fractions import Fraction
from typing import NamedTuple

_SLICE_BYTES = 4 << 20  # About one page: small slices keep the ordered queue short.
_MIN_ROWS = 16  # Below this, the server spends more on the query than on its rows.
_MAX_PARTITIONS = 16384  # The server reads whole rows, however little of them is selected.

# Where slices would still have this many rows, there are enough of them to read concurrently, or
# to make one epoch's order unlike the next.
_CHEAP_ROWS = 256
_SLICES_TO_READ, _SLICES_TO_SHUFFLE = 16, 256

# A batch of 256 from a window of this many partitions holds over 90% as many different ones as a
# batch from the whole table.
_WINDOW_PARTITIONS = 1536
_WINDOW_SLICES, _WINDOW_BYTES = 32, 4 << 20
INDEX_BYTES = 16  # For each row of a window, as csrc/rows.pxi counts them.


class Density(NamedTuple):
    """What the probe found. Powers of two, so that a few writes rarely change a plan."""

    partitions: int
    rows_per_partition: int
    row_bytes: int
    # Set where one outlier, a very wide partition or a very large row, has inflated the figures.
    # Shuffled orders were released with those, so only plans that keep their order may use this.
    without_outlier: "Density | None" = None

    @classmethod
    def rounded(
        cls, partitions: Fraction | int, rows_per_partition: Fraction | int, row_bytes: Fraction
    ) -> "Density":
        return cls(
            partitions=nearest_power_of_two(partitions),
            rows_per_partition=nearest_power_of_two(rows_per_partition),
            row_bytes=nearest_power_of_two(row_bytes),
        )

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


def nearest_power_of_two(number: Fraction | int) -> int:
    return 1 << max(int(number * 10 // 7).bit_length() - 1, 0)


def slice_count(extent: Extent, shuffle: bool) -> int:
    partitions, rows, row_bytes = extent
    slice_bytes = _SLICE_BYTES // 2 if shuffle else _SLICE_BYTES
    wanted = max(
        min(rows * row_bytes / slice_bytes, rows / _MIN_ROWS),
        partitions / _MAX_PARTITIONS,
        min(Fraction(_SLICES_TO_SHUFFLE if shuffle else _SLICES_TO_READ), rows / _CHEAP_ROWS),
    )
    return nearest_power_of_two(min(wanted, partitions))


def slices_in_window(extent: Extent, slices: int, shuffle_bytes: int) -> int:
    """Windows are made equal, because a short last one would be poorly mixed."""
    partitions, rows, row_bytes = extent
    size = rows * (row_bytes + INDEX_BYTES)
    windows = min(slices // _WINDOW_SLICES, size // _WINDOW_BYTES)
    if rows > partitions:  # Otherwise token order has already mixed the rows.
        windows = min(windows, partitions // _WINDOW_PARTITIONS)
    # The probe is rough, so leave room below the cap, at which a window is cut short.
    windows = max(windows, math.ceil(size * 3 / (2 * shuffle_bytes)), 1)
    return math.ceil(Fraction(slices, windows))
