"""The fastcass readers of mode `cached`: with no cache, filling one, and from a full one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import fastcass
from bench.harness.timing import BenchError, Client, check_rows, count_rows
from bench.peers.exports.copies import Batch, LocalJob, fingerprint

_SHUFFLE = "slices, then the rows of a window of slices"


@contextmanager
def open_uncached(job: LocalJob) -> Iterator[Client]:
    with _loader(job, None) as loader:
        yield _client(job, loader, cached_rows=0)


@contextmanager
def open_filling(job: LocalJob) -> Iterator[Client]:
    """Its folder must be emptied before each pass."""
    with _loader(job, job.folder) as loader:
        yield _client(job, loader, cached_rows=0)


@contextmanager
def open_warm(job: LocalJob) -> Iterator[Client]:
    with _loader(job, job.folder) as loader:
        count_rows(loader)  # Fills the cache, unless it is full, and tests its checksums.
        yield _client(job, loader, cached_rows=job.workload.rows)


def _loader(job: LocalJob, cache: Path | None) -> fastcass.Loader:
    table = job.workload.table(job.address)
    return fastcass.Loader(table, job.workload.batch_size, shuffle=True, cache=cache)


def _client(job: LocalJob, loader: fastcass.Loader, cached_rows: int) -> Client:
    batches = partial(_epoch, loader, cached_rows)
    details = {"shuffle": _SHUFFLE, "fingerprint": fingerprint(job.workload, batches())}
    return Client.of(batches, job.workload.rows, details=details)


def _epoch(loader: fastcass.Loader, cached_rows: int) -> Iterator[Batch]:
    yield from loader
    check_rows("The cache", loader.stats.cached_rows, cached_rows)
    if cached_rows and loader.stats.pages:
        raise BenchError(f"A warm epoch fetched {loader.stats.pages} pages from the server.")
