"""The command line's choices, as each mode receives them."""

from collections.abc import Iterable
from dataclasses import dataclass

from bench.workloads import WORKLOADS, Workload


@dataclass(frozen=True)
class Options:
    tables: tuple[str, ...]
    rounds: int
    device: str | None
    pin_memory: bool

    def workloads(self, default: Iterable[str] = WORKLOADS) -> list[Workload]:
        return [WORKLOADS[name] for name in self.tables or default]
