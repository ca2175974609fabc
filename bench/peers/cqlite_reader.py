"""cqlite, the other reader of SSTables for Python. Its rows are only counted."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import cqlite

from bench.harness.timing import Client
from bench.harness.workloads import Workload

_SAMPLE_ROWS = 50_000


@contextmanager
def open_cqlite(job: tuple[Workload, Path]) -> Iterator[Client]:
    """It takes a node's data directory, and a schema without the table's options."""
    workload, snapshot = job
    rows, names = min(workload.rows, _SAMPLE_ROWS), ", ".join(f.name for f in workload.fields)
    with tempfile.TemporaryDirectory(dir=snapshot.parent) as folder:
        files = Path(folder, "data", workload.keyspace, f"{workload.name}-{'0' * 32}")
        shutil.copytree(snapshot, files, copy_function=lambda old, new: Path(new).hardlink_to(old))
        schema = Path(folder, "schema.cql")
        schema.write_text(re.sub(r"(?s) WITH ID.*", ";", (snapshot / "schema.cql").read_text()))
        with cqlite.open(Path(folder, "data"), schema=schema) as database:

            def read() -> int:
                found = database.execute_streaming(
                    f"SELECT {names} FROM {workload.keyspace}.{workload.name}"
                )
                return sum(1 for _ in islice(found, rows))

            yield Client(read, rows, most_rounds=3)
