"""The usual baseline: one query in each `__getitem__`, under torch's own DataLoader."""

import multiprocessing
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import psutil
from torch.utils.data import DataLoader, Dataset

from bench.harness import events
from bench.harness.timing import Client, Job, ReadError, count_rows
from bench.harness.workloads import SEED, Workload
from bench.peers.arrays import collator
from bench.peers.drivers import connect
from bench.peers.scan import PEER_ROUNDS

WORKERS = 4
SAMPLE_ROWS = 2048  # The same number of batches for each worker.


@contextmanager
def open_per_sample(job: Job) -> Iterator[Client]:
    dataset = QueryPerSample(job.workload, job.host, job.port)
    with under_torch(dataset, job.workload.batch_size, PEER_ROUNDS, job.capped(WORKERS)) as client:
        yield client


def sampled_keys(workload: Workload, count: int) -> list[tuple[Any, ...]]:
    rows = np.random.default_rng(SEED).choice(workload.rows, count, replace=False)
    keys = [workload.key_of(row) for row in rows.tolist()]
    return [events.key_values(*key) for key in keys] if workload.key_is_read else keys


@contextmanager
def under_torch(
    dataset: Any, batch_size: int, most_rounds: int | None = None, concurrency: int = WORKERS
) -> Iterator[Client]:
    # A plain fork would copy the other clients' threads, and a spawn would import torch anew.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    # These workers mostly wait, so it is no mistake to have more of them than cores.
    warnings.filterwarnings("ignore", "This DataLoader will create")
    loader: Any = DataLoader(
        dataset,
        batch_size,
        num_workers=concurrency,
        persistent_workers=True,
        multiprocessing_context=context,
    )

    def batches() -> Iterator[Any]:
        try:
            yield from loader
        except Exception as error:  # Torch puts a worker's traceback before the error's own words.
            cause = str(error).strip().rpartition("\n")[2]
            raise ReadError(cause or repr(error), concurrency) from error

    others = set(multiprocessing.active_children())
    try:
        count_rows(batches())  # Starts the workers, and each opens its connection.
        workers = [psutil.Process(p.pid) for p in set(multiprocessing.active_children()) - others]
        yield Client.of(batches, len(dataset), workers=workers, most_rounds=most_rounds)
    finally:
        loader = None  # Torch ends persistent workers when their loader dies.


class QueryPerSample(Dataset[Any]):
    def __init__(self, workload: Workload, host: str, port: int) -> None:
        self._workload, self._host, self._port = workload, host, port
        self._keys = sampled_keys(workload, SAMPLE_ROWS)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int) -> Any:
        session, statement, collate = self._connection
        (row,) = session.execute(statement, self._keys[index])
        arrays = (array[0] for array in collate([row]))
        # Torch has no dtype for times.
        return tuple(each.view("int64") if each.dtype.kind == "M" else each for each in arrays)

    @cached_property
    def _connection(self) -> tuple[Any, Any, Any]:
        """Made on first use, and so in the worker."""
        workload, session = self._workload, connect(self._host, self._port)
        statement = session.prepare(
            f"SELECT {', '.join(field.name for field in workload.fields)} "
            f"FROM {workload.table_name} WHERE {' AND '.join(f'{k} = ?' for k in workload.key)}"
        )
        return session, statement, collator(workload)
