"""Exports a table as NumPy files, the source of the other exports, and reads them from memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench.harness.timing import Client, check_rows
from bench.harness.workloads import SEED, Workload
from bench.peers.exports.copies import Batch, LocalJob, fingerprint, row_types


def save(workload: Workload, batches: Iterable[Batch], folder: Path) -> None:
    files = [
        np.lib.format.open_memmap(folder / f"{i}.npy", "w+", row.base, (workload.rows, *row.shape))
        for i, row in enumerate(row_types(workload))
    ]
    rows = 0
    for batch in batches:
        for file, array in zip(files, batch, strict=True):
            file[rows : rows + len(array)] = array
        rows += len(batch[0])
    check_rows(f"The export of {workload.name}", rows, workload.rows)


def load(workload: Workload, folder: Path, mapped: Literal["r"] | None) -> list[NDArray[Any]]:
    return [np.asarray(np.load(folder / f"{i}.npy", mapped)) for i in range(len(workload.outputs))]


@contextmanager
def open_client(job: LocalJob) -> Iterator[Client]:
    workload, random = job.workload, np.random.default_rng(SEED)
    arrays, size = load(workload, job.folder, mapped=None), workload.batch_size

    def batches() -> Iterator[Batch]:
        order = random.permutation(workload.rows)
        for start in range(0, workload.rows, size):
            places = order[start : start + size]
            yield [array.take(places, axis=0) for array in arrays]  # Faster than indexing.

    details = {"shuffle": "uniform", "fingerprint": fingerprint(workload, batches())}
    yield Client.of(batches, workload.rows, details=details)
