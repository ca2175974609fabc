"""DSBulk, which unloads a table as CSV. Its lines are counted, and it need not make arrays.

It cuts the ring itself, and cannot be told to read a sample in parallel. So one unload of the whole
table is warmed up and then frozen, and each pass lets it write a fixed number of further rows.
An unload of the first slice has its row count and values checked, and times the first batch.

`load` is its other direction, for the mode `importing`.
"""

import base64
import csv
import json
import os
import shutil
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import psutil
from filelock import FileLock
from jgo.maven import MavenContext, PythonResolver

from bench.harness.environments import FOLDER
from bench.harness.timing import BenchError, Client, Job, ReadError, Training
from bench.harness.workloads import Field
from bench.peers.arrays import collator
from bench.peers.scan import PEER_ROUNDS, check_first_slice, first_slice, login

VERSION = "1.11.0"

_WARM_SECONDS, _PASS_SECONDS = 10, 1
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")  # Better for so short a run.
_LINE_CHARACTERS = 1 << 20
_DRIVER = "datastax-java-driver"
_PARSERS: dict[str, Callable[[str], Any]] = {  # The other kinds of field are written as JSON.
    "blob": base64.b64decode,
    "user": str,
    "category": str,
    "time": datetime.fromisoformat,
}


def jar() -> Path:
    """The release's single jar, which has all that it depends on. It is fetched once."""
    path = FOLDER / f"dsbulk-{VERSION}.jar"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        if not path.exists():
            context = MavenContext(PythonResolver(), repo_cache=Path(scratch), timeout=60)
            try:
                project = context.project("com.datastax.oss", "dsbulk-distribution")
                fetched = project.at_version(VERSION).artifact().resolve()
                with zipfile.ZipFile(fetched) as archive:
                    if archive.testzip():
                        raise zipfile.BadZipFile("the jar arrived damaged")
            except Exception as error:  # jgo has no error type of its own.
                raise BenchError(f"It could not be downloaded: {error}") from error
            fetched.rename(path)
    return path


@contextmanager
def open_dsbulk(job: Job) -> Iterator[Client]:
    workload = job.workload
    names = ", ".join(field.name for field in workload.fields)
    select = f"SELECT {names} FROM {workload.table_name}"
    training = Training(_check(job, select), None)
    with _unload(job, select) as unload:
        unload.skip(1)
        # The warm-up and each pass take at most an equal part of the table.
        most_rows, warmed, started = workload.rows // (PEER_ROUNDS + 2), 0, time.perf_counter()
        step = max(1, min(workload.batch_size, most_rows // 10))
        while warmed < most_rows and time.perf_counter() - started < _WARM_SECONDS:
            warmed += unload.skip(step)
        rate = warmed / (time.perf_counter() - started)
        rows = min(most_rows, max(1, round(rate * _PASS_SECONDS)))
        unload.process.suspend()

        def read() -> int:
            unload.process.resume()
            try:
                return unload.skip(rows)
            finally:
                unload.process.suspend()

        details = {"concurrency": _concurrency(job)}
        yield Client(read, rows, [unload.process], PEER_ROUNDS, lambda: training, details)


def load(file: Path, table: str, address: str) -> None:
    """Load a CSV file with a header into a table that exists, with DSBulk's default settings."""
    keyspace, _, name = table.partition(".")
    with tempfile.TemporaryDirectory() as scratch:
        values = {
            "dsbulk.connector.csv.url": str(file),
            "dsbulk.schema.keyspace": keyspace,
            "dsbulk.schema.table": name,
            f"{_DRIVER}.basic.request.consistency": "LOCAL_QUORUM",
        }
        settings = Path(scratch, "dsbulk.conf")
        settings.write_text(_with_connection(values, address, scratch))
        command = [_java(), "-jar", jar(), "load", "-f", settings]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"It failed: {' '.join(done.stderr.split())[-300:]}")


class _Unload:
    def __init__(self, pid: int, output: IO[bytes], log: Path, concurrency: int) -> None:
        self.process, self.output, self._log = psutil.Process(pid), output, log
        self._concurrency = concurrency
        self._surplus = 0  # Lines that were read with the last ones asked for.

    def skip(self, rows: int) -> int:
        while self._surplus < rows:
            if not (chunk := os.read(self.output.fileno(), 1 << 16)):
                raise self.failure()
            self._surplus += chunk.count(b"\n")
        self._surplus -= rows
        return rows

    def failure(self) -> ReadError:
        last_words = " ".join(self._log.read_text().split())[-300:]
        return ReadError(f"It ended early: {last_words}", self._concurrency)


def _concurrency(job: Job) -> int:
    return job.capped(job.recording.concurrency)


def _check(job: Job, select: str) -> float:
    """Return the seconds from the command to its first batch."""
    start, end = first_slice(job).tokens
    token = f"token({job.workload.key[0]})"
    started = time.perf_counter()
    query = f"{select} WHERE {token} > {start} AND {token} <= {end}"
    with _unload(job, query, *_QUICK_START) as unload:
        lines = [unload.output.readline() for _ in range(job.workload.batch_size)]
        seconds = time.perf_counter() - started
        lines = [line.decode() for line in (*lines, *unload.output) if line]
        if not lines:
            raise unload.failure()
    csv.field_size_limit(_LINE_CHARACTERS)
    records = csv.reader(lines, escapechar="\\")
    rows = [tuple(map(_value, job.workload.fields, cells)) for cells in records]
    check_first_slice(job, [collator(job.workload)(rows)])
    return seconds


def _value(field: Field, text: str) -> Any:
    return _PARSERS.get(field.kind, json.loads)(text)


@contextmanager
def _unload(job: Job, query: str, *java_options: str) -> Iterator[_Unload]:
    with tempfile.TemporaryDirectory() as scratch:
        settings, log = Path(scratch, "dsbulk.conf"), Path(scratch, "errors")
        settings.write_text(_settings(job, query, scratch))
        command = [_java(), *java_options, "-jar", jar(), "unload", "-f", settings]
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            assert process.stdout is not None
            try:
                yield _Unload(process.pid, process.stdout, log, _concurrency(job))
            finally:
                process.kill()


def _settings(job: Job, query: str, log_folder: str) -> str:
    values = {
        "dsbulk.schema.query": query,
        "dsbulk.connector.csv.header": False,
        "dsbulk.connector.csv.maxCharsPerColumn": -1,
        "dsbulk.engine.maxConcurrentQueries": _concurrency(job),
        f"{_DRIVER}.basic.request.page-size": first_slice(job).page_rows[0],
    }
    return _with_connection(values, f"{job.host}:{job.port}", log_folder)


def _with_connection(own: dict[str, Any], address: str, log_folder: str) -> str:
    """Return the text of a settings file."""
    values = own | {
        "dsbulk.log.directory": log_folder,
        "dsbulk.log.verbosity": "quiet",
        "dsbulk.log.checkpoint.enabled": False,
        f"{_DRIVER}.basic.contact-points": [address],
        f"{_DRIVER}.advanced.protocol.version": "V4",
    }
    if local_dc := os.environ.get("FASTCASS_LOCAL_DC"):
        values[f"{_DRIVER}.basic.load-balancing-policy.local-datacenter"] = local_dc
    lines = [f"{key} = {json.dumps(value)}" for key, value in values.items()]
    if login():  # DSBulk reads the variables itself, so no file or command line has the password.
        lines += [
            f"{_DRIVER}.advanced.auth-provider.class = PlainTextAuthProvider",
            f"{_DRIVER}.advanced.auth-provider.username = ${{FASTCASS_USERNAME}}",
            f"{_DRIVER}.advanced.auth-provider.password = ${{FASTCASS_PASSWORD}}",
        ]
    return "\n".join(lines)


def _java() -> str:
    home = os.environ.get("FASTCASS_JAVA_HOME") or os.environ.get("JAVA_HOME")
    if not (java := shutil.which("java", path=home and Path(home, "bin"))):
        raise BenchError("It needs Java: point JAVA_HOME at one.")
    return java
