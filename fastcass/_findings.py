"""What opening a table learns from its rows. With these at hand, it reads none."""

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
        density = _dump_density(self.density) if self.density else []
        return {"density": density, "first_values": cells}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        cells = {
            (name, skips): cell and bytes.fromhex(cell[0]).ljust(cell[1], b"\0")
            for name, skips, cell in stored["first_values"]
        }
        return cls(_load_density(stored["density"]), cells)


def _dump_density(density: Density) -> list[int]:
    return [density.partitions, density.rows_per_partition, density.row_bytes]


def _load_density(stored: list[int]) -> Density:
    partitions, rows_per_partition, row_bytes = stored
    return Density(
        partitions=partitions, rows_per_partition=rows_per_partition, row_bytes=row_bytes
    )
