"""Mode `server`: every client reads the same tables from a real node, turn by turn."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any

from cassandra.cython_deps import HAVE_CYTHON

import fastcass
from bench import observe
from bench.ceiling import open_ceiling
from bench.driver import open_driver
from bench.load import HEAP, loaded_server
from bench.options import Options
from bench.per_sample import WORKERS, open_per_sample
from bench.report import Section, Spread, Target
from bench.timing import Client, Job, Pass, check_rows, count_rows, time_rounds
from bench.workloads import SEED, Workload

SHARE_OF_CEILING = {"fastcass": 0.95, "fastcass, shuffled": 0.9}
ROUNDS_FOR_SHARE = 5
TIMES_LESS_CPU = {
    "tabular": 10,
    "series": 8,
    "list": 15,
    "vector": 80,
    "blob3k": 2.5,
    "blob110k": 2,
}

_log = logging.getLogger(__name__)


@contextmanager
def open_fastcass(job: Job, warm: bool = True, **options: Any) -> Iterator[Client]:
    table = job.workload.table(f"{job.host}:{job.port}")
    with fastcass.Loader(table, job.workload.batch_size, **options) as loader:
        # It connects with its first batch, and fills its pools in its first epoch.
        count_rows(loader if warm else islice(loader, 1))
        yield Client(lambda: count_rows(loader), job.workload.rows)


# To add a client, name its opener here.
CLIENTS: dict[str, Callable[[Job], AbstractContextManager[Client]]] = {
    "fastcass": open_fastcass,
    "fastcass, shuffled": partial(open_fastcass, shuffle=True),
    "ceiling": open_ceiling,
    "cassandra-driver": open_driver,
    "query per sample": open_per_sample,
}


def run(options: Options) -> Section:
    workloads = options.workloads()
    section = Section(
        "One node on loopback: medians, with the lowest and the highest",
        {"heap": HEAP, "seed": SEED, "workers": WORKERS, "driver_uses_cython": HAVE_CYTHON},
    )
    with loaded_server(workloads) as server:
        with server.connect() as session:
            (version,) = session.execute("SELECT release_version FROM system.local").one()
        section.method |= {"cassandra": version, "tables": {}}
        for workload in workloads:
            _log.info("server: %s", workload.name)
            # Recording also warms the server: its compiled code, and the system's file cache.
            recording = observe.record(workload.table(server.address), workload.batch_size)
            check_rows(f"The first scan of {workload.name}", recording.rows, workload.rows)
            job = Job(workload, server.host, server.port, recording)
            with ExitStack() as stack:
                clients = {name: stack.enter_context(open_(job)) for name, open_ in CLIENTS.items()}
                passes = time_rounds(clients, options.rounds)
            section.method["tables"][workload.name] = _method(job)
            section.rows += [_row(workload, name, timed) for name, timed in passes.items()]
            section.targets += targets(workload.name, passes)
    return section


def targets(table: str, passes: Mapping[str, list[Pass]]) -> list[Target]:
    """Ratios are taken within a round, so that a machine that drifts affects both sides alike."""
    ours = passes["fastcass"]
    shares = {
        client: Spread.of(
            own.rows_per_s / ceiling.rows_per_s
            for own, ceiling in zip(passes[client], passes["ceiling"], strict=True)
        )
        for client in SHARE_OF_CEILING
        if client in passes
    }
    saving = Spread.of(
        driver.cpu_us_per_row / own.cpu_us_per_row
        for own, driver in zip(ours, passes["cassandra-driver"], strict=False)
    )
    too_few = f"needs {ROUNDS_FOR_SHARE} rounds" if len(ours) < ROUNDS_FOR_SHARE else None
    return [
        *(
            Target(
                table,
                f"{client}: share of the ceiling",
                share,
                SHARE_OF_CEILING[client],
                False,
                too_few,
            )
            for client, share in shares.items()
        ),
        Target(table, "times less CPU than cassandra-driver", saving, TIMES_LESS_CPU[table]),
    ]


def _row(workload: Workload, client: str, passes: list[Pass]) -> dict[str, Any]:
    return {
        "Table": workload.name,
        "Client": client,
        "Rows": passes[0].rows,
        "Rounds": len(passes),
        "Rows/s": Spread.of(each.rows_per_s for each in passes),
        "MB/s": Spread.of(each.rows_per_s * workload.row_bytes / 1e6 for each in passes),
        "CPU µs/row": Spread.of(each.cpu_us_per_row for each in passes),
    }


def _method(job: Job) -> dict[str, int]:
    workload, recording = job.workload, job.recording
    return {
        "rows": workload.rows,
        "row_bytes": workload.row_bytes,
        "batch_size": workload.batch_size,
        "slices": len(recording.slices),
        "pages": recording.pages,
        "most_page_rows": max(max(piece.page_rows) for piece in recording.slices),
        "concurrency": recording.concurrency,
    }
