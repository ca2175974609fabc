"""litData, with one sample for each row, in the chunks of 64 MB that its manual advises."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # It would ask the internet. Read on import.

import litdata
import numpy as np
import psutil
import torch

from bench.harness.timing import Client
from bench.harness.workloads import SEED, Workload
from bench.peers.exports import arrays
from bench.peers.exports.copies import Batch, LocalJob, fingerprint, row_types

_MOST_ROUNDS = 3
_ROWS_IN_TASK = 10_000


def convert(workload: Workload, source: Path, folder: Path) -> None:
    # Its default folders for work in progress are shared by all jobs, and it empties them.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{scratch}/chunks"
        os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{scratch}/data"
        litdata.optimize(
            partial(_samples, workload, source),
            list(range(0, workload.rows, _ROWS_IN_TASK)),
            str(folder),
            chunk_bytes="64MB",
            verbose=False,
        )


@contextmanager
def open_client(job: LocalJob) -> Iterator[Client]:
    """With no workers or with one for each core, whichever is faster in a trial."""
    trials = {workers: _trial(job, workers) for workers in (0, os.cpu_count() or 1)}
    workers = min(trials, key=lambda count: trials[count][0])
    loader = _loader(job, workers)
    next(_batches(loader))  # Starts the workers.
    details = {
        "shuffle": "chunks, then blocks of 256 neighbours, then the rows of a block",
        "fingerprint": trials[workers][1],
        "workers": workers,
        "trial_seconds": {count: seconds for count, (seconds, _) in trials.items()},
    }
    yield Client.of(
        partial(_batches, loader),
        job.workload.rows,
        workers=psutil.Process().children(),
        most_rounds=_MOST_ROUNDS,
        details=details,
    )


def _trial(job: LocalJob, workers: int) -> tuple[float, int]:
    """A pass's seconds after its first batch, and its fingerprint."""
    batches = _batches(_loader(job, workers))
    first, started = next(batches), time.perf_counter()
    mark = fingerprint(job.workload, chain([first], batches), max(workers, 1))
    return time.perf_counter() - started, mark


def _loader(job: LocalJob, workers: int) -> Any:
    return litdata.StreamingDataLoader(
        litdata.StreamingDataset(str(job.folder), shuffle=True, seed=SEED, drop_last=False),
        batch_size=job.workload.batch_size,
        num_workers=workers,
        persistent_workers=workers > 0,
        collate_fn=partial(_collate, row_types(job.workload)),
    )


def _batches(loader: Any) -> Iterator[Batch]:
    for batch in loader:
        yield [tensor.numpy() for tensor in batch]


def _collate(types: list[np.dtype[Any]], samples: list[Any]) -> list[torch.Tensor]:
    """torch's default makes a tensor of each sample. Tensors leave a worker by shared memory."""
    columns = zip(zip(*samples, strict=True), types, strict=True)
    return [torch.from_numpy(np.array(column, row.base)) for column, row in columns]


def _samples(workload: Workload, source: Path, first: int) -> Iterator[tuple[Any, ...]]:
    parts = [array[first : first + _ROWS_IN_TASK] for array in arrays.load(workload, source, "r")]
    yield from zip(*(part if part.ndim > 1 else part.tolist() for part in parts), strict=True)
