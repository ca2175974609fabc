"""The scan that all peers share: it checks their rows, picks a concurrency and reads a sample."""

import os
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import takewhile
from typing import Any

import numpy as np

from bench.harness.recording import Slice
from bench.harness.timing import BenchError, Client, Job, ReadError, check_rows, count_rows, train
from bench.peers.arrays import Batch, rebatched

PEER_ROUNDS = 3
TIMEOUT_SECONDS = 60
TRIAL_SECONDS, SAMPLE_SECONDS = 0.3, 1.5
MIN_CONCURRENCY = 2

_CONCURRENCIES = (MIN_CONCURRENCY, 4, 8, 16, 32, 64, 128)
_ALWAYS_TRIED_UP_TO = 16
_BUSY_SHARE = 0.7  # Of a core. Below it, a client waits for the server, however large slices are.
_PAGES_AHEAD = 16

# Reads slices, so many at once, and gives each page as arrays, in any order.
Pages = Callable[[Iterable[Slice], int], Generator[Batch, None, None]]


def login() -> tuple[str, str] | None:
    username = os.environ.get("FASTCASS_USERNAME")
    return (username, os.environ.get("FASTCASS_PASSWORD", "")) if username else None


def tuned_client(job: Job, pages: Pages, **details: Any) -> Client:
    slices, size = job.recording.slices, job.workload.batch_size
    pages = _with_read_errors(pages)
    check_first_slice(job, list(pages([first_slice(job)], 1)))
    rates = _trial(pages, slices, sorted({job.capped(each) for each in _CONCURRENCIES}))
    concurrency = max(rates, key=rates.__getitem__)
    sample = sample_of(slices, rates[concurrency] * SAMPLE_SECONDS, 2 * concurrency)

    def batches_ahead() -> Iterator[Batch]:
        with closing(_ahead(pages(slices, concurrency))) as ahead:
            yield from rebatched(ahead, size)

    return Client(
        lambda: count_rows(rebatched(pages(sample, concurrency), size)),
        sum(piece.rows for piece in sample),
        most_rounds=PEER_ROUNDS,
        train=lambda: train(batches_ahead),
        details={"concurrency": concurrency, "trial_rows_per_s": rates, **details},
    )


def first_slice(job: Job) -> Slice:
    return next(piece for piece in job.recording.slices if piece.rows)


def check_first_slice(job: Job, pages: list[Batch]) -> None:
    """It must have its recorded size, and begin with the very arrays that fastcass gave."""
    check_rows("On the first slice, it", count_rows(pages), first_slice(job).rows)
    batch = next(rebatched(pages, job.workload.batch_size))
    for ours, theirs in zip(job.recording.first_batch, batch, strict=True):
        if ours.dtype != theirs.dtype or not np.array_equal(ours[: len(theirs)], theirs):
            raise BenchError("Its first rows differ from those that fastcass read.")


def sample_of(slices: list[Slice], rows: float, fewest_slices: int) -> list[Slice]:
    """The first slices that hold `rows`, or all of them."""
    held = 0
    for count, piece in enumerate(slices, 1):
        held += piece.rows
        if held >= rows and count >= fewest_slices:
            return slices[:count]
    return slices


def _with_read_errors(pages: Pages) -> Pages:
    """Return `pages`, with whatever its driver raises turned into a `ReadError`."""

    def read(slices: Iterable[Slice], concurrency: int) -> Generator[Batch, None, None]:
        try:
            yield from pages(slices, concurrency)
        except Exception as error:
            raise ReadError(f"{type(error).__name__}: {error}", concurrency) from error

    return read


def _trial(pages: Pages, slices: list[Slice], concurrencies: list[int]) -> dict[int, float]:
    """Rows a second at each concurrency, which doubles for as long as that may help."""
    rates: dict[int, float] = {}
    rows_in_slice = sum(piece.rows for piece in slices) / len(slices)
    for concurrency in concurrencies:
        started, cpu_before = time.perf_counter(), time.process_time()
        rows = count_rows(pages(_until(started + TRIAL_SECONDS, slices), concurrency))
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_before
        rates[concurrency] = rows / seconds
        # So slow a decoder is what limits the client, and more requests would only queue for it.
        is_slow = 2 * concurrency * cpu_seconds * rows_in_slice / max(rows, 1) > SAMPLE_SECONDS / 2
        if is_slow and cpu_seconds > _BUSY_SHARE * seconds:
            break
        if concurrency >= _ALWAYS_TRIED_UP_TO and rates[concurrency] < max(rates.values()):
            break
    return rates


def _until(deadline: float, slices: list[Slice]) -> Iterator[Slice]:
    return takewhile(lambda _: time.perf_counter() < deadline, slices)


def _ahead(pages: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
    """Reads and decodes on a thread, so that a peer too can work during a training step."""
    ready: queue.Queue[Batch | Exception | None] = queue.Queue(_PAGES_AHEAD)
    abandoned = threading.Event()

    def fill() -> None:
        try:
            with closing(pages):
                for page in takewhile(lambda _: not abandoned.is_set(), pages):
                    ready.put(page)
        except Exception as error:
            ready.put(error)
        ready.put(None)

    threading.Thread(target=fill, daemon=True).start()
    arrivals = iter(ready.get, None)
    try:
        for page in arrivals:
            if isinstance(page, Exception):
                raise page
            yield page
    finally:
        abandoned.set()
        for _ in arrivals:
            pass
