"""Facts learned by sampling a table: its size, and the values from which shapes are inferred.

The cache stores them, so a loader with a warm cache opens without a row query.
"""

from dataclasses import dataclass, field
from typing import Any, Self

from fastcass._plan.sizing import Density


@dataclass
class Findings:
    density: Density | None = None
    # By column, and whether nulls were passed over. Only a cell's size and its count matter.
    first_values: dict[tuple[str, bool], bytes | None] = field(default_factory=dict)

    def dump(self) -> dict[str, Any]:
        cells = [
            [*which, None if cell is None else [cell[:4].hex(), len(cell)]]
            for which, cell in self.first_values.items()
        ]
        stored: dict[str, Any] = {"density": [], "first_values": cells}
        if density := self.density:
            stored["density"] = _dump_density(density)
            if density.without_outlier:
                stored["density_without_outlier"] = _dump_density(density.without_outlier)
        return stored

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        cells = {
            (name, skips): cell and bytes.fromhex(cell[0]).ljust(cell[1], b"\0")
            for name, skips, cell in stored["first_values"]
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
