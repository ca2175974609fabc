"""How finely to cut an arc, from a probe of the table."""

from fractions import Fraction
from typing import NamedTuple

_SLICE_BYTES = 1 << 20  # About one page: small slices keep the ordered queue short.
_FEWEST_ROWS = 16  # Below this, the server spends more on the query than on its rows.
_MOST_PARTITIONS = 8192  # The server reads whole rows, however little of them is selected.
_SMALL_TABLE_SLICES, _SMALL_TABLE_ROWS = 16, 256  # So that a small table is read concurrently too.


class Density(NamedTuple):
    """What the probe found. Powers of two, so that a few writes rarely change a plan."""

    partitions: int
    rows_per_partition: int
    row_bytes: int

    @classmethod
    def rounded(cls, *estimates: Fraction) -> "Density":
        return cls(*map(nearest_power_of_two, estimates))


def nearest_power_of_two(number: Fraction | int) -> int:
    return 1 << max(int(number * 10 // 7).bit_length() - 1, 0)


def slice_count(density: Density, share: Fraction) -> int:
    """Slices for an arc that is `share` of the ring."""
    partitions = density.partitions * share
    rows = partitions * density.rows_per_partition
    wanted = max(
        min(rows * density.row_bytes / _SLICE_BYTES, rows / _FEWEST_ROWS),
        partitions / _MOST_PARTITIONS,
        min(Fraction(_SMALL_TABLE_SLICES), rows / _SMALL_TABLE_ROWS),
    )
    return nearest_power_of_two(min(wanted, partitions))
