"""Mode `writing`: `fastcass.write` and the driver's `execute_concurrent` store the same arrays.

Both are timed from arrays in memory to the last acknowledgement, at LOCAL_QUORUM, into tables of
the same layout. Connecting, creating the table, preparing and counting are left out for both.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from cassandra import ConsistencyLevel
from cassandra.cluster import Session
from cassandra.concurrent import execute_concurrent_with_args

import fastcass
from bench.harness.load import HEAP, loaded_server
from bench.harness.options import Options
from bench.harness.timing import Client, Pass, check_rows, time_rounds
from bench.harness.workloads import KEYSPACE, SEED, Workload
from bench.reports.report import Section, Spread, Target, rate_row
from fastcass._ops.write.keys import BLOCK_BYTES, BLOCK_ROWS, GENERATED

TIMES_LESS_CPU = 5
DRIVER_CONCURRENCY = 100  # Its default.

_MOST_ROWS, _MOST_BYTES = 8_000, 64 << 20  # Of one pass.
_OURS, _DRIVERS = f"{KEYSPACE}.written_by_fastcass", f"{KEYSPACE}.written_by_driver"

_log = logging.getLogger(__name__)

Arrays = dict[str, Any]


def run(options: Options) -> Section:
    with loaded_server([]) as server, server.connect() as session:
        return measure(server.address, session, options)


def measure(address: str, session: Session, options: Options) -> Section:
    section = Section(
        "Writing to one node on loopback: medians, with the lowest and the highest",
        {"heap": HEAP, "seed": SEED, "driver_concurrency": DRIVER_CONCURRENCY},
    )
    session.execute(
        f"CREATE KEYSPACE IF NOT EXISTS {KEYSPACE} WITH durable_writes = false "
        "AND replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    for workload in options.workloads(["tabular", "blob3k"]):
        for keys, key in (("generated", None), ("given", "id")):
            name = f"{workload.name}, {keys} keys"
            _log.info("writing: %s", name)
            passes = _compare(address, session, workload, key, options.rounds)
            section.rows += [rate_row(name, client, timed) for client, timed in passes.items()]
            pairs = list(zip(passes["fastcass"], passes["cassandra-driver"], strict=True))
            saving = Spread.of(driver.cpu_us_per_row / own.cpu_us_per_row for own, driver in pairs)
            rate = Spread.of(own.rows_per_s / driver.rows_per_s for own, driver in pairs)
            section.targets += [
                Target(name, "times less CPU than cassandra-driver", saving, TIMES_LESS_CPU),
                Target(name, "times the rate of cassandra-driver", rate, 1),
            ]
    return section


def _compare(
    address: str, session: Session, workload: Workload, key: str | None, rounds: int
) -> dict[str, list[Pass]]:
    rows = min(_MOST_ROWS, _MOST_BYTES // workload.row_bytes)
    arrays = random_arrays(workload, rows)
    empty = {name: array[:0] for name, array in _keyed(arrays, key, 0, rows).items()}
    with _own_tables(session), fastcass.Writer(_OURS, key=key, cluster=address) as writer:
        written = fastcass.write(_DRIVERS, empty, key=key, cluster=address)
        starts = count(0, rows)

        def write() -> int:
            writer.write(_keyed(arrays, key, next(starts), rows))
            writer.flush()
            return rows

        clients = {
            "fastcass": Client(write, rows),
            "cassandra-driver": _driver(session, arrays, key, rows),
        }
        time_rounds(clients, 1)  # Creates our table, and warms the server's compiled code.
        passes = time_rounds(clients, rounds)
        for table in (_OURS, _DRIVERS):
            found = fastcass.Table(table, written.key[-1], cluster=address).read()
            check_rows(f"A scan of {table}", len(found), rows * (rounds + 1))
    return passes


def _driver(session: Session, arrays: Arrays, key: str | None, rows: int) -> Client:
    names = [*arrays, *([key] if key else GENERATED.names)]
    insert = session.prepare(
        f"INSERT INTO {_DRIVERS} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
    )
    insert.consistency_level = ConsistencyLevel.LOCAL_QUORUM
    row_bytes = sum(4 + array[:1].nbytes for array in arrays.values())
    block_rows, starts = max(1, min(BLOCK_ROWS, BLOCK_BYTES // row_bytes)), count(0, rows)

    def write() -> int:
        numbers = next(starts) + np.arange(rows)
        columns = [*arrays.values(), *([] if key else [numbers // block_rows]), numbers]
        values = (c.tolist() if c.ndim == 1 else map(np.ndarray.tobytes, c) for c in columns)
        results = execute_concurrent_with_args(
            session, insert, zip(*values, strict=True), concurrency=DRIVER_CONCURRENCY
        )
        return sum(result.success for result in results)

    return Client(write, rows)


@contextmanager
def _own_tables(session: Session) -> Iterator[None]:
    def drop() -> None:
        for table in (_OURS, _DRIVERS):
            session.execute(f"DROP TABLE IF EXISTS {table}", timeout=60)

    drop()  # A run that was killed has left them.
    try:
        yield
    finally:
        drop()


def random_arrays(workload: Workload, rows: int) -> Arrays:
    random, arrays = np.random.default_rng(SEED), {}
    for field in workload.fields:
        shape = (rows,) if field.kind in ("int", "float") else (rows, field.length)
        arrays[field.name] = (256 * random.random(shape, "float32")).astype(field.dtype)
    return arrays


def _keyed(arrays: Arrays, key: str | None, start: int, rows: int) -> Arrays:
    """Each pass writes new rows."""
    return arrays | ({key: np.arange(start, start + rows)} if key else {})
