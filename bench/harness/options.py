"""The command-line options, in the form that each mode receives."""

from collections.abc import Iterable
from dataclasses import dataclass

from bench.harness.workloads import PLAIN_WORKLOADS, WORKLOADS, Workload


@dataclass(frozen=True)
class Options:
    tables: tuple[str, ...]
    rounds: int
    device: str | None
    pin_memory: bool
    quick: bool = False  # A mode may then leave out some of its tables.
    hosts: str | None = None  # A user's cluster, and the keyspace that may be written there.
    keyspace: str | None = None
    seconds: float = 0  # For each table: the time in which rounds are added to make ratios precise.
    peers: bool = True

    def workloads(self, default: Iterable[str] = PLAIN_WORKLOADS) -> list[Workload]:
        return [WORKLOADS[name] for name in self.tables or default]
