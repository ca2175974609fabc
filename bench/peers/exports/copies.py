"""Makes each local copy of a table once, and fingerprints a reader's rows to check them."""

import importlib
import json
import pickle
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.harness.timing import BenchError, check_rows
from bench.harness.workloads import Workload

Batch = Sequence[NDArray[Any]]

_RECORD = "export.json"  # Written last, so it also marks a copy as complete.


class Export(NamedTuple):
    seconds: float
    bytes: int


class LocalJob(NamedTuple):
    """All that a reader of a copy is told."""

    workload: Workload
    folder: Path
    address: str


def made(folder: Path) -> Export | None:
    record = folder / _RECORD
    return Export(**json.loads(record.read_text())) if record.exists() else None


def make(folder: Path, write: Callable[[Path], None]) -> Export:
    """Whatever an earlier attempt left in `folder` is removed."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    started = time.perf_counter()
    write(folder)
    export = Export(time.perf_counter() - started, size_of(folder))
    (folder / _RECORD).write_text(json.dumps(export._asdict()))
    return export


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def row_types(workload: Workload) -> list[np.dtype[Any]]:
    """For each array of a batch, the dtype and the shape of one row."""
    sizes = [sum(field.length for field in output) for output in workload.outputs]
    return [
        np.dtype((output[0].dtype, (size,) if size > 1 else ()))
        for output, size in zip(workload.outputs, sizes, strict=True)
    ]


def fingerprint(workload: Workload, batches: Iterable[Batch], readers: int = 1) -> int:
    """Of a pass's rows, in whatever order. Each of `readers` may end with a short batch."""
    types, total, rows, short = row_types(workload), 0, 0, 0
    for batch in batches:
        size = len(batch[0])
        found = [(array.dtype, array.shape) for array in batch]
        if size > workload.batch_size or found != [(t.base, (size, *t.shape)) for t in types]:
            raise BenchError(f"A batch of {workload.name} has the wrong arrays: {found}.")
        # A product, so that a label must stay with its own features.
        marks = np.prod([_row_sums(array) for array in batch], axis=0)
        total, rows = total + int(marks.sum()), rows + size
        short += size < workload.batch_size
    check_rows(f"A reader of {workload.name}", rows, workload.rows)
    if short > readers:
        raise BenchError(f"{short} batches of {workload.name} are not full.")
    return total % 2**64


def _row_sums(array: NDArray[Any]) -> NDArray[np.uint64]:
    """Odd numbers, so that no product of them is zero."""
    words = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint32)
    return 2 * words.sum(axis=1, dtype=np.uint64) + np.uint64(1)


if __name__ == "__main__":
    workload, source, target = pickle.load(sys.stdin.buffer)
    make(target, partial(importlib.import_module(sys.argv[1]).convert, workload, source))
