"""Facts learned by sampling a table, and the form in which a cache stores them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from fastcass._plan.sizing import Density


@dataclass(frozen=True)
class TableProfile:
    """A table's approximate size, and the first value of each column whose shape is inferred.

    The cache stores them, so a loader with a warm cache opens without a row query.
    """

    density: Density
    # By column, and by whether nulls were passed over. None means that no value was found. Only a
    # cell's size and its first four bytes matter, which for a list are the count of its elements.
    first_values: Mapping[tuple[str, bool], bytes | None]

    def dump(self) -> dict[str, Any]:
        cells = [
            [name, skips_nulls, None if cell is None else [cell[:4].hex(), len(cell)]]
            for (name, skips_nulls), cell in self.first_values.items()
        ]
        stored = {"density": _dump_density(self.density), "first_values": cells}
        if typical := self.density.without_outlier:
            stored["density_without_outlier"] = _dump_density(typical)
        return stored

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        cells = {
            (name, skips_nulls): cell and bytes.fromhex(cell[0]).ljust(cell[1], b"\0")
            for name, skips_nulls, cell in stored["first_values"]
        }
        density = _load_density(stored["density"])
        if typical := stored.get("density_without_outlier"):
            density = density._replace(without_outlier=_load_density(typical))
        return cls(density, cells)


def _dump_density(density: Density) -> list[int]:
    return [density.partitions, density.rows_per_partition, density.row_bytes]


def _load_density(stored: list[int]) -> Density:
    partitions, rows, row_bytes = stored
    return Density(partitions=partitions, rows_per_partition=rows, row_bytes=row_bytes)
