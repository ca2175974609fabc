"""Starts the benchmark's own Cassandra server, and writes, flushes and compacts its tables."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from cassandra.cluster import ResponseFuture, Session
from cassandra.query import BatchStatement, BatchType, BoundStatement, PreparedStatement, Statement
from platformdirs import user_cache_path

from bench.harness.workloads import KEYSPACE, SEED, Workload
from fastcass.local import LocalCassandra

PORT = 29042
HEAP = "4G"

# The server refuses a batch over 50 KiB that spans partitions, and counts each cell's bookkeeping.
_BATCH_BYTES, _CELL_OVERHEAD = 40_000, 32
_WRITES_IN_FLIGHT = 16
_QUIET_SECONDS = 3

_log = logging.getLogger(__name__)


@contextmanager
def loaded_server(workloads: Sequence[Workload]) -> Iterator[LocalCassandra]:
    """A server that holds `workloads`. It stays up afterwards only if it was up before."""
    server = LocalCassandra(directory=user_cache_path("fastcass") / "bench", port=PORT, heap=HEAP)
    was_running = server.running
    _log.info("%s the server in %s", "Reusing" if was_running else "Starting", server.directory)
    try:
        server.start()
        _write_missing_tables(server, workloads)
        with server.connect() as session:
            wait_for_compaction(session)
        yield server
    finally:
        if not was_running:
            server.stop()


def _write_missing_tables(server: LocalCassandra, workloads: Sequence[Workload]) -> None:
    """A table gets its seal only once it is on disk, so a load that was cut short is redone."""
    with server.connect() as session:
        missing = [w for w in workloads if comment(session, w) != seal(w)]
        for workload in missing:
            _log.info("Writing %s: %s rows", workload.name, f"{workload.rows:,}")
            _create(session, workload)
            fill(session, workload)
    if not missing:
        return
    _log.info("Restarting the server, which flushes the tables")
    server.stop()
    server.start()
    with server.connect() as session:
        for workload in missing:
            session.execute(f"ALTER TABLE {workload.table_name} WITH comment = '{seal(workload)}'")


def seal(workload: Workload) -> str:
    """Changes with anything that changes the table's content."""
    content = SEED, workload.partitions, workload.rows_per_partition, workload.fields
    return f"complete {hashlib.sha256(repr(content).encode()).hexdigest()[:16]}"


def comment(session: Session, workload: Workload) -> str | None:
    found = session.execute(
        "SELECT comment FROM system_schema.tables WHERE keyspace_name = %s AND table_name = %s",
        [workload.keyspace, workload.prefix + workload.name],
    ).one()
    return found.comment if found else None


def create_table(workload: Workload) -> str:
    columns = [f"{name} {cql_type}" for name, cql_type in workload.stored_columns.items()]
    return (
        f"CREATE TABLE {workload.table_name} "
        f"({', '.join(columns)}, PRIMARY KEY ({', '.join(workload.key)}))"
    )


def _create(session: Session, workload: Workload) -> None:
    session.execute(
        f"CREATE KEYSPACE IF NOT EXISTS {KEYSPACE} WITH durable_writes = false "
        "AND replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    session.execute(f"DROP TABLE IF EXISTS {workload.table_name}")
    session.execute(create_table(workload))


def fill(session: Session, workload: Workload, batched: bool = True) -> None:
    # The server warns of every batch that spans partitions. With one node they do no harm.
    logging.getLogger("cassandra.protocol").setLevel(logging.ERROR)
    names = list(workload.stored_columns)
    insert = session.prepare(
        f"INSERT INTO {workload.table_name} ({', '.join(names)}) "
        f"VALUES ({', '.join('?' * len(names))})"
    )
    writes: deque[ResponseFuture] = deque()
    for statement in _statements(insert, workload, batched):
        if len(writes) == _WRITES_IN_FLIGHT:
            writes.popleft().result()
        writes.append(session.execute_async(statement))
    for write in writes:
        write.result()


def _statements(
    insert: PreparedStatement, workload: Workload, batched: bool
) -> Iterator[Statement]:
    random = np.random.default_rng(SEED)
    cell_count = sum(field.length if field.is_encoded else 1 for field in workload.fields)
    size = max(1, _BATCH_BYTES // (workload.row_bytes + 2 * _CELL_OVERHEAD * cell_count))
    for first in range(0, workload.rows, size):
        batch = BatchStatement(BatchType.UNLOGGED)
        rows = workload.random_rows(min(size, workload.rows - first), random)
        for row, cells in enumerate(rows, first):
            bound = BoundStatement(insert)  # Not bind(), which would serialise the cells again.
            bound.values = workload.stored_cells(row, cells)
            if batched:
                batch.add(bound)
            else:
                yield bound
        if batched:
            yield batch


def wait_for_compaction(session: Session) -> None:
    """One compaction can set off the next, so a single look is not enough."""
    quiet_since, announced = time.monotonic(), False
    while time.monotonic() - quiet_since < _QUIET_SECONDS:
        if session.execute("SELECT kind FROM system_views.sstable_tasks").one():
            if not announced:
                _log.info("Waiting for compaction")
            quiet_since, announced = time.monotonic(), True
        time.sleep(0.5)
