"""Measures the figures that every compared client gets, and formats its row in a report."""

import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import BenchError, Client, Pass, Training, wait_until_idle
from bench.reports.report import Spread, rate_row


@dataclass(frozen=True)
class Figures:
    passes: list[Pass]
    training: Training | None
    peak_bytes: int | None

    def row(self, table: str, client: str, row_bytes: int) -> dict[str, Any]:
        """With None for a figure that the client cannot have."""
        row, training = rate_row(table, client, self.passes), self.training
        cpu = row.pop("CPU µs/row")
        waiting = training and training.waiting_share
        return row | {
            "MB/s": Spread.of(each.rows_per_s * row_bytes / 1e6 for each in self.passes),
            "CPU µs/row": cpu,
            "Peak MiB": self.peak_bytes and self.peak_bytes / 2**20,
            "First batch ms": training and 1e3 * training.first_batch_seconds,
            "Waiting %": None if waiting is None else 100 * waiting,
        }


def measure(
    clients: Mapping[str, Client],
    rounds: int,
    may_fail: Collection[str] = (),
    *,
    ratios: Collection[tuple[str, str]] = (),
    seconds: float = 0,
    on_failure: Callable[[str, BenchError], None] | None = None,
) -> tuple[dict[str, Figures], dict[str, str]]:
    """Each client's figures, and the reasons for those of `may_fail` that failed.

    `rounds`, `ratios` and `seconds` are as in `time_until_precise`. `on_failure` is told of each
    such failure before the next client is timed.

    Memory is known only of clients with processes of their own, as from `remote_client`.
    """
    failures: dict[str, str] = {}

    def failed(name: str, error: BenchError) -> None:
        if name not in may_fail:
            raise error
        failures[name] = str(error)
        if on_failure:
            on_failure(name, error)

    for client in clients.values():
        wait_until_idle(client)
        for worker in client.workers:
            _forget_peak(worker)
    figures = {}
    timed = time_until_precise(clients, ratios, rounds=rounds, seconds=seconds, failed=failed)
    for name, passes in timed.items():
        client = clients[name]
        if client.prepare:
            client.prepare()
        try:
            training = client.train() if client.train else None
        except BenchError as error:
            failed(name, error)
        else:
            figures[name] = Figures(passes, training, _peak_bytes(client))
            wait_until_idle(client)
    return figures, failures


def passes_of(figures: Mapping[str, Figures]) -> dict[str, list[Pass]]:
    return {name: each.passes for name, each in figures.items()}


def _forget_peak(process: psutil.Process) -> None:
    """So that a trial of other settings does not count."""
    with suppress(OSError):
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def _peak_bytes(client: Client) -> int | None:
    """Resident memory, summed over the client's processes. Only Linux tells another's peak."""
    if sys.platform != "linux" or not client.workers:
        return None
    statuses = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in client.workers)
    return sum(int(kibibytes) << 10 for kibibytes in re.findall(r"VmHWM:\s*(\d+)", statuses))
