"""Mode `packed`: a packed copy of a table against the plain one, in reading and in writing.

That compares two layouts of the same rows, and not two clients on one table.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from cassandra.cluster import Session

import fastcass
from bench.harness import observe
from bench.harness.load import HEAP, comment, loaded_server, seal, wait_for_compaction
from bench.harness.options import Options
from bench.harness.processes import remote_client
from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import Client, Job, count_rows
from bench.harness.workloads import KEYSPACE, Workload
from bench.modes.writing import random_arrays
from bench.reports.report import Section, Target, rate_row, ratio
from fastcass.local import LocalCassandra

TIMES_THE_CEILING = {"tabular": 50, "blob3k": 1.5}
TIMES_PLAIN_WRITING = {"tabular": 10}

CEILING, PACKED, NEW_LOADER = "plain: ceiling", "packed: shuffled", "packed: with connecting"
WRITE_PLAIN, WRITE_PACKED = "plain: write", "packed: write"

_WRITTEN = f"{KEYSPACE}.written"
_MAX_WRITTEN_BYTES = 200 << 20

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    workloads = options.workloads(TIMES_THE_CEILING)
    section = Section(
        "Packed copies, which are another layout: medians, with the lowest and the highest",
        {"heap": HEAP},
    )
    with loaded_server(workloads) as server:
        _write_missing_copies(server, workloads)
        for workload in workloads:
            _log.info("packed: reading %s", workload.name)
            _compare_reading(section, workload, server, options)
        with server.connect() as session:
            for workload in workloads:
                _log.info("packed: writing %s", workload.name)
                _compare_writing(section, workload, server.address, session, options)
    return section


def copy_of(workload: Workload) -> Workload:
    return replace(workload, prefix="packed_")


@contextmanager
def open_new_loaders(job: Job) -> Iterator[Client]:
    """Each pass is the very first epoch of a loader, with its connecting and its fresh memory."""

    def read() -> int:
        table = job.workload.table(f"{job.host}:{job.port}")
        with fastcass.Loader(table, job.workload.batch_size, shuffle=True) as loader:
            return count_rows(loader)

    yield Client(read, job.workload.rows)


def _write_missing_copies(server: LocalCassandra, workloads: Sequence[Workload]) -> None:
    """They are flushed, as the plain tables are, and sealed in the same way."""
    with server.connect() as session:
        missing = [each for each in workloads if comment(session, copy_of(each)) != seal(each)]
        for workload in missing:
            name = copy_of(workload).table_name
            session.execute(f"DROP TABLE IF EXISTS {name}", timeout=60)
            fastcass.write(name, workload.table(server.address), packed=True)
    if missing:
        server.stop()
        server.start()
        with server.connect() as session:
            for each in missing:
                session.execute(
                    f"ALTER TABLE {copy_of(each).table_name} WITH comment='{seal(each)}'"
                )
            wait_for_compaction(session)


def _compare_reading(
    section: Section, workload: Workload, server: LocalCassandra, options: Options
) -> None:
    recording = observe.record(workload.table(server.address), workload.batch_size)
    plain = Job(workload, server.host, server.port, recording)
    packed = plain._replace(workload=copy_of(workload))
    openers = {
        CEILING: ("bench.peers.ceiling:open_ceiling", plain),
        PACKED: ("bench.harness.ours:open_shuffled", packed),
        NEW_LOADER: (f"{__name__}:open_new_loaders", packed),
    }
    with ExitStack() as stack:
        clients = {
            name: stack.enter_context(remote_client(*each)) for name, each in openers.items()
        }
        wanted = [(PACKED, CEILING), (NEW_LOADER, CEILING)]
        passes = time_until_precise(clients, wanted, rounds=options.rounds, seconds=options.seconds)
    section.rows += [rate_row(workload.name, *each) for each in passes.items()]
    if bound := TIMES_THE_CEILING.get(workload.name):
        for name in (PACKED, NEW_LOADER):
            times = ratio(passes[name], passes[CEILING])
            section.targets.append(Target(workload.name, f"{name}, over {CEILING}", times, bound))


def _compare_writing(
    section: Section, workload: Workload, address: str, session: Session, options: Options
) -> None:
    """Each pass is one whole call of `write`, which connects and creates its table."""
    rows = min(workload.rows, _MAX_WRITTEN_BYTES // workload.row_bytes)
    arrays = random_arrays(workload, rows)
    drop = partial(session.execute, f"DROP TABLE IF EXISTS {_WRITTEN}", timeout=60)

    def write(packed: bool) -> int:
        return fastcass.write(_WRITTEN, arrays, packed=packed, cluster=address).rows

    clients = {
        name: Client(partial(write, name == WRITE_PACKED), rows, prepare=drop)
        for name in (WRITE_PLAIN, WRITE_PACKED)
    }
    try:
        wanted = [(WRITE_PACKED, WRITE_PLAIN)]
        passes = time_until_precise(clients, wanted, rounds=options.rounds, seconds=0)
    finally:
        drop()
    section.rows += [rate_row(workload.name, *each) for each in passes.items()]
    if bound := TIMES_PLAIN_WRITING.get(workload.name):
        times = ratio(passes[WRITE_PACKED], passes[WRITE_PLAIN])
        section.targets.append(Target(workload.name, "writing packed, over plain", times, bound))
