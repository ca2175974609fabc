"""Mode `importing`: a `Writer` and an import of Parquet, each against `write` from memory.

Each pass is one whole call, with its connecting. CSV is reported beside DSBulk. Those two are timed
as whole commands, so with the start of Python or of Java. The files are in the page cache.
"""

import logging
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cassandra.cluster import Session
from pyarrow import csv

import fastcass
from bench.harness.load import HEAP, loaded_server
from bench.harness.options import Options
from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import BenchError, Client, Pass, check_rows
from bench.harness.workloads import KEYSPACE, WORKLOADS, Workload
from bench.modes.writing import Arrays, random_arrays
from bench.peers import dsbulk
from bench.reports.report import Section, Target, rate_row, ratio

WRITER_SHARE, PARQUET_SHARE = 0.9, 0.8
LARGER, MAX_MEMORY_RATIO = 10, 1.1  # A file so many times as large may take so much more memory.
BATCH_ROWS, BATCHES_BETWEEN_FLUSHES = 256, 100  # As in examples/score.py.

STREAMED, WRITER = "one streamed write", "Writer"
MEMORY, PARQUET = "write from memory", "import of Parquet"
OUR_CSV, DSBULK_CSV = "fastcass import of CSV", "DSBulk load of CSV"

_TABLE = f"{KEYSPACE}.imported"
_MAX_ROWS, _MAX_BYTES, _KEYED_ROWS = 80_000, 32 << 20, 40_000  # Of one pass.
_CSV_ROUNDS = 3  # Or one, in a run that has no more rounds than that.
_PEAK_OF_AN_IMPORT = """
import sys, fastcass
from bench.harness.footprint import peak_rss
print(fastcass.write(sys.argv[1], sys.argv[2], cluster=sys.argv[3]).rows, peak_rss())
"""

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    with loaded_server([]) as server, server.connect() as session:
        return measure(server.address, session, options)


def measure(address: str, session: Session, options: Options) -> Section:
    section = Section(
        "Writing in a loop, and importing files: medians, with the lowest and the highest",
        {"heap": HEAP, "batch_rows": BATCH_ROWS, "flush_every": BATCHES_BETWEEN_FLUSHES},
    )
    with _own_table(session) as drop, tempfile.TemporaryDirectory() as scratch:
        comparisons = _Comparisons(section, address, drop, Path(scratch), options)
        _log.info("importing: a scoring loop")
        comparisons.scoring(WORKLOADS["tabular"])
        for workload in options.workloads(["tabular", "vector", "blob3k"]):
            _log.info("importing: %s as Parquet", workload.name)
            comparisons.parquet(workload)
        _log.info("importing: CSV")
        comparisons.csv(WORKLOADS["tabular"])
    return section


class _Comparisons:
    def __init__(
        self,
        section: Section,
        address: str,
        drop: Callable[[], None],
        folder: Path,
        options: Options,
    ) -> None:
        self._section, self._address, self._drop = section, address, drop
        self._folder, self._options = folder, options

    def scoring(self, workload: Workload) -> None:
        """Both upsert the same batches. The model costs almost nothing, so that writing shows."""
        features = np.column_stack(list(random_arrays(workload, _KEYED_ROWS).values()))
        ids, to = np.arange(_KEYED_ROWS), {"if_exists": "upsert", "cluster": self._address}

        def scored() -> Iterator[Arrays]:
            for start in range(0, _KEYED_ROWS, BATCH_ROWS):
                rows = slice(start, start + BATCH_ROWS)
                yield {"id": ids[rows], "score": features[rows].mean(axis=1)}

        def in_a_loop() -> int:
            rows = 0
            with fastcass.Writer(_TABLE, **to) as writer:
                for step, batch in enumerate(scored(), start=1):
                    writer.write(batch)
                    rows += len(batch["id"])
                    if step % BATCHES_BETWEEN_FLUSHES == 0:
                        writer.flush()
            return rows

        empty = partial(self._make_empty, next(scored()))
        writes = {WRITER: in_a_loop, STREAMED: lambda: fastcass.write(_TABLE, scored(), **to).rows}
        self._compare("scores", writes, _KEYED_ROWS, empty, WRITER_SHARE)

    def parquet(self, workload: Workload) -> None:
        """Both create the table, and generate its keys."""
        rows = min(_MAX_ROWS, _MAX_BYTES // workload.row_bytes)
        table = _as_arrow(arrays := random_arrays(workload, rows))
        small, large = self._folder / "small.parquet", self._folder / "large.parquet"
        for path, times in ((small, 1), (large, LARGER)):
            with pq.ParquetWriter(path, table.schema) as file:
                for _ in range(times):
                    file.write_table(table)

        def write(data: object) -> int:
            return fastcass.write(_TABLE, data, cluster=self._address).rows

        writes = {PARQUET: partial(write, small), MEMORY: partial(write, arrays)}
        self._compare(workload.name, writes, rows, self._drop, PARQUET_SHARE)
        peaks = [self._peak_bytes(small, rows), self._peak_bytes(large, LARGER * rows)]
        self._section.method[f"peak_bytes_of_{workload.name}"] = peaks
        figure = f"peak memory for {LARGER} times the file, over that for the file"
        self._section.targets.append(
            Target(workload.name, figure, peaks[1] / peaks[0], MAX_MEMORY_RATIO, at_most=True)
        )

    def csv(self, workload: Workload) -> None:
        """Both upsert by a key into a table that exists, since DSBulk creates none."""
        arrays = {"id": np.arange(_KEYED_ROWS)} | random_arrays(workload, _KEYED_ROWS)
        csv.write_csv(pa.table(arrays), path := self._folder / "rows.csv")
        command = [sys.executable, "-m", "fastcass", "import", path, _TABLE, "--if-exists=upsert"]
        command += ["--hosts", self._address]
        loads = {OUR_CSV: partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)}
        if self._options.peers:
            loads[DSBULK_CSV] = partial(dsbulk.load, path, _TABLE, self._address)
        passes: dict[str, list[Pass]] = {name: [] for name in loads}
        for number in range(1 if self._options.rounds <= _CSV_ROUNDS else _CSV_ROUNDS):
            for name in list(passes)[:: -1 if number % 2 else 1]:
                self._make_empty(arrays)
                try:
                    if name == DSBULK_CSV:
                        dsbulk.jar()  # Its download is not timed.
                    passes[name].append(_time_command(loads[name], _KEYED_ROWS))
                except BenchError as error:
                    del passes[name]
                    absent = {"Table": workload.name, "Client": name, "Reason": str(error)}
                    self._section.absent.append(absent)
                else:
                    self._check_stored(name, _KEYED_ROWS)
        self._section.rows += [rate_row(workload.name, *each) for each in passes.items()]

    def _compare(
        self,
        title: str,
        writes: dict[str, Callable[[], int]],
        rows: int,
        prepare: Callable[[], None],
        share: float,
    ) -> None:
        """Judge the first of the two `writes` by the second. Warming up checks what they store."""
        for name, write in writes.items():
            prepare()
            write()
            self._check_stored(name, rows)
        own, other = writes
        passes = time_until_precise(
            {name: Client(write, rows, prepare=prepare) for name, write in writes.items()},
            [(own, other)],
            rounds=self._options.rounds,
            seconds=self._options.seconds,
        )
        self._section.rows += [rate_row(title, *each) for each in passes.items()]
        measured = ratio(passes[own], passes[other])
        self._section.targets.append(Target(title, f"{own}, over {other}", measured, share))

    def _make_empty(self, like: Arrays) -> None:
        self._drop()
        empty = {name: array[:0] for name, array in like.items()}
        fastcass.write(_TABLE, empty, key="id", cluster=self._address)

    def _check_stored(self, writer: str, rows: int) -> None:
        check_rows(
            f"A scan after {writer}", fastcass.Table(_TABLE, cluster=self._address).count(), rows
        )

    def _peak_bytes(self, path: Path, rows: int) -> int:
        self._drop()
        command = [sys.executable, "-c", _PEAK_OF_AN_IMPORT, _TABLE, path, self._address]
        written, peak = map(int, subprocess.check_output(command).split())
        check_rows(PARQUET, written, rows)
        return peak


@contextmanager
def _own_table(session: Session) -> Iterator[Callable[[], None]]:
    """Give the function that drops the table, and call it at the end."""
    session.execute(
        f"CREATE KEYSPACE IF NOT EXISTS {KEYSPACE} WITH durable_writes = false "
        "AND replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    drop = partial(session.execute, f"DROP TABLE IF EXISTS {_TABLE}", timeout=60)
    try:
        yield drop
    finally:
        drop()


def _as_arrow(arrays: Arrays) -> pa.Table:
    """As most Parquet files have them, images are binary, and vectors lists of no fixed length."""
    columns = dict(arrays)
    for name, array in arrays.items():
        if array.dtype == np.uint8:
            columns[name] = pa.array(map(np.ndarray.tobytes, array))
        elif array.ndim > 1:
            offsets = np.arange(len(array) + 1, dtype="int32") * array.shape[1]
            columns[name] = pa.ListArray.from_arrays(offsets, array.ravel())
    return pa.table(columns)


def _time_command(load: Callable[[], object], rows: int) -> Pass:
    """The CPU time is that of the child processes that have ended meanwhile."""

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu_before, started = cpu_seconds(), time.perf_counter()
    load()
    return Pass(rows, time.perf_counter() - started, cpu_seconds() - cpu_before)
