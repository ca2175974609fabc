"""Modes `sweep` and `distance`: the default settings against the best that can be chosen.

The best of many noisy passes would be too good. So one pass picks the winner, and it is then timed
again, turn by turn with the defaults.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product

from bench.harness import observe
from bench.harness.load import loaded_server
from bench.harness.options import Options
from bench.harness.ours import open_fastcass
from bench.harness.processes import child
from bench.harness.timing import Client, Job, time_pass, time_rounds
from bench.peers.ceiling import open_ceiling
from bench.reports.report import Section, Spread, Target, ratio

Opener = Callable[[], AbstractContextManager[Client]]

_TABLES = ("tabular", "blob3k")
_CONCURRENCIES, _PAGE_SIZES = (1, 2, 4, 8, 16), ("256KiB", "1MiB", "8MiB")
_ROUND_TRIP, _DISTANT_CONCURRENCIES = 0.1, (8, 16, 32, 64)

_log = logging.getLogger(__name__)


def sweep(options: Options) -> Section:
    method = {"concurrency": _CONCURRENCIES, "page_bytes": _PAGE_SIZES}
    section = Section("Default settings against the best of a sweep", method)
    for job in _jobs(options):
        candidates = {
            f"concurrency={concurrency}, page_bytes={size}": partial(
                open_fastcass, job, warm=False, concurrency=concurrency, page_bytes=size
            )
            for concurrency, size in product(_CONCURRENCIES, _PAGE_SIZES)
        }
        _compare(section, job, candidates, options.rounds, bound=0.9)
    return section


def distance(options: Options) -> Section:
    method = {"round_trip": _ROUND_TRIP, "ceiling_concurrency": _DISTANT_CONCURRENCIES}
    section = Section(f"Through a proxy that adds {_ROUND_TRIP:g} s to each round trip", method)
    for direct in _jobs(options):
        with _distant(direct) as job:
            candidates = {
                f"ceiling, concurrency={concurrency}": partial(
                    open_ceiling,
                    job._replace(recording=replace(job.recording, concurrency=concurrency)),
                )
                for concurrency in _DISTANT_CONCURRENCIES
            }
            _compare(section, job, candidates, options.rounds, bound=0.85)
    return section


def _jobs(options: Options) -> Iterator[Job]:
    workloads = options.workloads(_TABLES)
    with loaded_server(workloads) as server:
        for workload in workloads:
            _log.info("tuning: %s", workload.name)
            recording = observe.record(workload.table(server.address), workload.batch_size)
            yield Job(workload, server.host, server.port, recording)


def _compare(
    section: Section, job: Job, candidates: Mapping[str, Opener], rounds: int, bound: float
) -> None:
    trials = {}
    for name, open_client in candidates.items():
        with open_client() as client:
            trials[name] = time_pass(name, client).rows_per_s
    best, table = max(trials, key=trials.__getitem__), job.workload.name
    section.method[f"{table}: trials"] = trials
    with open_fastcass(job) as default, candidates[best]() as rival:
        passes = time_rounds({"default settings": default, best: rival}, rounds)
    for name, timed in passes.items():
        rate = Spread.of(each.rows_per_s for each in timed)
        section.rows.append({"Table": table, "Client": name, "Rows/s": rate})
    section.targets.append(Target(table, "share of the best", ratio(*passes.values()), bound))


@contextmanager
def _distant(job: Job) -> Iterator[Job]:
    with child("tests.support.proxy", f"{job.host}:{job.port}", _ROUND_TRIP) as proxy:
        yield job._replace(port=int(proxy.line().rpartition(":")[2]))
