"""Mode `replay`: times the client alone on one core, with stored pages served from another."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

import fastcass
import fastcass.torch
from bench.harness.cores import pinned, two_cores
from bench.harness.options import Options
from bench.harness.replayer import Replayer, replayer
from bench.harness.timing import BenchError, Client, count_rows, time_rounds
from bench.harness.workloads import Workload
from bench.reports.report import Section, Spread, Target

GB_PER_S = {"tabular": 1, "blob3k": 2, "blob110k": 2}

_MOST_BYTES, _MOST_ROWS = 2_000_000_000, 10_000_000  # An epoch ends at whichever comes first.

_log = logging.getLogger(__name__)


def check_device(options: Options) -> None:
    """Refuse early what would fail late, or be timed as something else."""
    if (options.device == "cuda" or options.pin_memory) and not torch.cuda.is_available():
        option = "--device cuda" if options.device == "cuda" else "--pin-memory"
        raise BenchError(
            f"{option} needs a CUDA device, and torch finds none. "
            "`--device cpu` alone times the torch loader without one."
        )


def run(options: Options) -> Section:
    uses_torch = options.device is not None or options.pin_memory
    name = "fastcass.torch.DataLoader" if uses_torch else "fastcass.Loader"
    cores = two_cores()
    section = Section(
        f"Replayed pages into {name}, {'on one core' if cores else 'not pinned to a core'}: "
        "medians, with the lowest and the highest",
        {"cores": cores, "device": options.device, "pin_memory": options.pin_memory},
    )
    if options.device == "cuda":
        section.method["gpu"] = torch.cuda.get_device_name()
    for workload in options.workloads():
        _log.info("replay: %s", workload.name)
        size = min(_MOST_BYTES, _MOST_ROWS * workload.row_bytes)
        with (
            replayer(workload, workload.partitions_for(size)) as node,
            pinned(cores, node.pid),
            _open_loader(workload, node, options, uses_torch) as client,
        ):
            passes = time_rounds({name: client}, options.rounds)[name]
        rate = Spread.of(each.rows_per_s * workload.row_bytes / 1e9 for each in passes)
        section.rows.append(
            {
                "Table": workload.name,
                "Rows": node.rows,
                "Batch": workload.batch_size,
                "GB/s": rate,
                "Rows/s": Spread.of(each.rows_per_s for each in passes),
                "CPU µs/row": Spread.of(each.cpu_us_per_row for each in passes),
            }
        )
        if bound := GB_PER_S.get(workload.name):
            section.targets.append(Target(workload.name, "GB/s", rate, bound))
    return section


@contextmanager
def _open_loader(
    workload: Workload, node: Replayer, options: Options, uses_torch: bool
) -> Iterator[Client]:
    table, size = workload.table(node.address), workload.batch_size
    loader: Any = (
        fastcass.torch.DataLoader(table, size, device=options.device, pin_memory=options.pin_memory)
        if uses_torch
        else fastcass.Loader(table, size)
    )

    def read() -> int:
        rows = count_rows(loader)
        if options.device == "cuda":
            torch.cuda.synchronize()
        return rows

    with loader:
        read()  # Connects, and has the replayer encode its answers.
        yield Client(read, node.rows)
