"""Wraps fastcass as a benchmark client. Importing this module loads no ML framework."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import fastcass
from bench.harness.timing import Client, Job, abandoning, count_rows


@contextmanager
def open_fastcass(job: Job, warm: bool = True, **options: Any) -> Iterator[Client]:
    table = job.workload.table(f"{job.host}:{job.port}")
    with fastcass.Loader(table, job.workload.batch_size, **options) as loader:
        # It connects with its first batch, and fills its pools in its first epoch.
        if warm:
            count_rows(loader)
        else:
            with abandoning(loader) as batches:
                next(batches)
        yield Client.of(lambda: loader, job.workload.rows)


def open_shuffled(job: Job) -> AbstractContextManager[Client]:
    return open_fastcass(job, shuffle=True)
