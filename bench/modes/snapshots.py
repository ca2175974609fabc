"""Mode `snapshots`: shuffled epochs from a table's SSTables, against the same table's ceiling."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil

import fastcass
from bench.harness import observe, snapshots
from bench.harness.environments import environment, versions
from bench.harness.footprint import peak_rss
from bench.harness.load import HEAP, loaded_server
from bench.harness.options import Options
from bench.harness.processes import remote_client
from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import BenchError, Client, Job, abandoning, count_rows
from bench.harness.workloads import WORKLOADS, Workload
from bench.reports.report import Section, Target, rate_row, ratio
from fastcass.local import LocalCassandra

TIMES_THE_CEILING = {"tabular": 30, "series": 20, "blob3k": 5, "events": 15}
TIMES_WHEN_MERGING = 10
CEILING, OURS, REPLICAS, CQLITE = "ceiling", "snapshot", "snapshots of three replicas", "cqlite"

_CQLITE_NEEDS = "cqlite-py==0.17.0", "numpy==2.4.6"
_A_TENTH = replace(WORKLOADS["blob3k"], name="blob3k_tenth", partitions=25_000)

_log = logging.getLogger(__name__)


class Reading(NamedTuple):
    workload: Workload
    folders: Sequence[Path]
    rows: int
    shuffle: bool = True


def run(options: Options) -> Section:
    workloads = options.workloads(TIMES_THE_CEILING)
    section = Section("Snapshots: medians, with the lowest and the highest", {"heap": HEAP})
    python = environment("cqlite", _CQLITE_NEEDS) if options.peers else None
    section.versions = {CQLITE: versions(python)} if python else {}
    has_blobs = WORKLOADS["blob3k"] in workloads
    with loaded_server([*workloads, *[_A_TENTH] * has_blobs]) as server:
        folders = {each: snapshots.compacted(server, each) for each in workloads}
        if WORKLOADS["tabular"] in workloads:
            folders[snapshots.OVERLAPPING] = snapshots.overlapping(server)
        for workload, folder in folders.items():
            _log.info("snapshots: %s", workload.name)
            _compare(section, workload, folder, server, python, options)
        if has_blobs:
            sizes = {
                each: snapshots.compacted(server, each) for each in (_A_TENTH, WORKLOADS["blob3k"])
            }
            section.targets.append(_memory(sizes))
    return section


@contextmanager
def open_snapshot(job: Reading) -> Iterator[Client]:
    """The first batch is timed from a new loader in a new process, so it includes the opening."""
    table = replace(job.workload.table("127.0.0.1"), snapshot=job.folders)
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    with fastcass.Loader(table, job.workload.batch_size, shuffle=job.shuffle) as loader:
        with abandoning(loader) as batches:
            next(batches)
            details = {"first_batch_seconds": time.perf_counter() - started}
            count_rows(batches)
        details |= {
            "first_epoch_seconds": time.perf_counter() - started,
            "growth": peak_rss() - before,
        }
        yield Client(lambda: count_rows(loader), job.rows, details=details)


def _compare(
    section: Section,
    workload: Workload,
    folder: Path,
    server: LocalCassandra,
    python: str | None,
    options: Options,
) -> None:
    recording = observe.record(workload.table(server.address), workload.batch_size)
    name, rows = workload.name, recording.rows
    ours = {OURS: [folder]} | (
        {REPLICAS: snapshots.as_replicas(folder)} if name == "tabular" else {}
    )

    def absent(client: str, error: BenchError) -> None:
        if client != CQLITE:
            raise error
        section.absent.append({"Table": name, "Client": client, "Reason": str(error)[:200]})

    with ExitStack() as stack:
        job = Job(
            replace(workload, partitions=rows // workload.rows_per_partition),
            server.host,
            server.port,
            recording,
        )
        clients = {
            CEILING: stack.enter_context(remote_client("bench.peers.ceiling:open_ceiling", job))
        }
        for own, folders in ours.items():
            opening = remote_client(f"{__name__}:open_snapshot", Reading(workload, folders, rows))
            clients[own] = stack.enter_context(opening)
        try:
            if python and workload != snapshots.OVERLAPPING:
                opening = remote_client(
                    "bench.peers.cqlite_reader:open_cqlite", (workload, folder), python
                )
                clients[CQLITE] = stack.enter_context(opening)
        except BenchError as error:
            absent(CQLITE, error)
        passes = time_until_precise(
            clients,
            [(own, CEILING) for own in ours],
            rounds=options.rounds,
            seconds=options.seconds,
            failed=absent,
        )
    for client, own in passes.items():
        first = clients[client].details.get("first_epoch_seconds")
        section.rows.append(
            rate_row(name, client, own) | {"First epoch, rows/s": first and rows / first}
        )
    for own in ours:
        bound = (
            TIMES_THE_CEILING.get(name, TIMES_WHEN_MERGING) if own == OURS else TIMES_WHEN_MERGING
        )
        section.targets += [
            Target(name, f"{own}, over the ceiling", ratio(passes[own], passes[CEILING]), bound),
            Target(
                name,
                f"{own}: seconds to the first batch",
                clients[own].details["first_batch_seconds"],
                1,
                at_most=True,
            ),
        ]


def _memory(folders: dict[Workload, Path]) -> Target:
    """Without a shuffle, whose buffer is as large as a small table."""
    growths = []
    for workload, folder in folders.items():
        job = Reading(workload, [folder], workload.rows, shuffle=False)
        with remote_client(f"{__name__}:open_snapshot", job) as client:
            growths.append(client.details["growth"])
    return Target(
        "blob3k", "memory at ten times the table", growths[1] / growths[0], 1.25, at_most=True
    )
