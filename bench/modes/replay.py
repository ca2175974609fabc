"""Mode `replay`: times the client alone on one core, with stored pages served from another."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

import fastcass
import fastcass.torch
from bench.harness import observe
from bench.harness.cores import pinned, two_cores
from bench.harness.options import Options
from bench.harness.replayer import replayer
from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import BenchError, Client, Job, Pass, count_rows, time_pass
from bench.harness.workloads import Workload
from bench.peers.ceiling import open_ceiling
from bench.reports.report import Section, Spread, Target, ratio

GB_PER_S = {"tabular": 1, "blob3k": 2, "blob110k": 2}
SHARE_OF_RECEIVER = {"vector": 0.6, "blob3k": 0.6, "blob110k": 0.6}
OURS, RECEIVER = "fastcass", "receiver"

_MOST_BYTES, _MOST_ROWS = 2_000_000_000, 10_000_000  # An epoch ends at whichever comes first.
_RECEIVER_CONCURRENCIES = (2, 4)  # Tried beside that of fastcass.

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
    name = "fastcass.torch.DataLoader" if _uses_torch(options) else "fastcass.Loader"
    cores = two_cores()
    section = Section(
        f"Replayed pages into {name}, {'on one core' if cores else 'not pinned to a core'}: "
        "medians, with the lowest and the highest",
        {
            "cores": cores,
            "device": options.device,
            "pin_memory": options.pin_memory,
            "budget_seconds": options.seconds,
            "receivers": {},
        },
    )
    if options.device == "cuda":
        section.method["gpu"] = torch.cuda.get_device_name()
    for workload in options.workloads():
        _log.info("replay: %s", workload.name)
        size = min(_MOST_BYTES, _MOST_ROWS * workload.row_bytes)
        sized = replace(workload, partitions=workload.partitions_for(size))
        with (
            replayer(sized, sized.partitions) as node,
            pinned(cores, node.pid),
            open_clients(sized, node.address, options) as clients,
        ):
            ratios = [(OURS, RECEIVER)] if RECEIVER in clients else []
            passes = time_until_precise(
                clients, ratios, rounds=options.rounds, seconds=options.seconds
            )
        if RECEIVER in clients:
            section.method["receivers"][workload.name] = clients[RECEIVER].details
        section.rows.append(_row(sized, passes))
        section.targets += targets(sized, passes, is_pinned=bool(cores))
    return section


def targets(workload: Workload, passes: Mapping[str, list[Pass]], is_pinned: bool) -> list[Target]:
    table, found = workload.name, []
    if bound := GB_PER_S.get(table):
        found.append(Target(table, "GB/s", _gb_per_s(workload, passes[OURS]), bound))
    if bound := SHARE_OF_RECEIVER.get(table):
        figure = "share of the rate of a client that only receives"
        share = ratio(passes[OURS], passes[RECEIVER])
        why = None if is_pinned else "the clients are not pinned to one core"
        found.append(Target(table, figure, share, bound, unjudged_because=why))
    return found


@contextmanager
def open_clients(workload: Workload, address: str, options: Options) -> Iterator[dict[str, Client]]:
    """Open fastcass and, if the table has that target, a receiver that repeats its requests.

    Both run in this process, so one pin and one CPU clock cover all of their threads.
    """
    table, size = workload.table(address), workload.batch_size
    loader: Any = (
        fastcass.torch.DataLoader(table, size, device=options.device, pin_memory=options.pin_memory)
        if _uses_torch(options)
        else fastcass.Loader(table, size)
    )

    def read() -> int:
        rows = count_rows(loader)
        if options.device == "cuda":
            torch.cuda.synchronize()
        return rows

    with loader, ExitStack() as stack:
        read()  # Connects, and has the replayer encode its answers.
        clients = {OURS: Client(read, workload.rows)}
        if workload.name in SHARE_OF_RECEIVER:
            host, _, port = address.rpartition(":")
            job = Job(workload, host, int(port), observe.record_epoch(loader))
            clients[RECEIVER] = stack.enter_context(_open_receiver(job))
        yield clients


@contextmanager
def _open_receiver(job: Job) -> Iterator[Client]:
    """The ceiling at the concurrency that wins a trial, since on one core threads can cost time."""
    jobs = {
        concurrency: job._replace(recording=replace(job.recording, concurrency=concurrency))
        for concurrency in (*_RECEIVER_CONCURRENCIES, job.recording.concurrency)
    }
    rates = {}
    for concurrency, candidate in jobs.items():
        with open_ceiling(candidate) as client:
            rates[concurrency] = time_pass(RECEIVER, client).rows_per_s
    best = max(rates, key=rates.__getitem__)
    details = {"pages": job.recording.pages, "concurrency": best, "trial_rows_per_s": rates}
    with open_ceiling(jobs[best]) as client:
        yield replace(client, details=details)


def _uses_torch(options: Options) -> bool:
    return options.device is not None or options.pin_memory


def _row(workload: Workload, passes: Mapping[str, list[Pass]]) -> dict[str, Any]:
    ours = passes[OURS]
    return {
        "Table": workload.name,
        "Rows": workload.rows,
        "Batch": workload.batch_size,
        "Rounds": len(ours),
        "GB/s": _gb_per_s(workload, ours),
        "Rows/s": Spread.of(each.rows_per_s for each in ours),
        "CPU µs/row": Spread.of(each.cpu_us_per_row for each in ours),
        "Receiver's GB/s": _gb_per_s(workload, passes[RECEIVER]) if RECEIVER in passes else None,
    }


def _gb_per_s(workload: Workload, passes: list[Pass]) -> Spread:
    return Spread.of(each.rows_per_s * workload.row_bytes / 1e9 for each in passes)
