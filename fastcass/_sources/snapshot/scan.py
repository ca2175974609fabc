"""Runs the queries of a scan on a pool of threads, and gives their pages in order."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Future,
    InvalidStateError,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._sources.base import ScanOptions
from fastcass._sources.snapshot.query import Query, Selection
from fastcass._spec.settings import Settings
from fastcass._util.lifetime import CLOSED, Lifetime
from fastcass.errors import StoppedError

T = TypeVar("T")

_REMOTE_THREADS = 16  # They mostly wait.
_JOB_BYTES = 6 << 20  # Nearly every slice is one job, so slices run side by side.


class Request(NamedTuple):
    origin: Origin  # Its tokens may be an empty range.
    ends_slice: bool


class Workers:
    """The threads of one open snapshot, which all of its scans share."""

    def __init__(self, settings: Settings, lifetime: Lifetime, *, is_local: bool) -> None:
        self._count = settings.concurrency or (
            settings.decode_threads if is_local else _REMOTE_THREADS
        )
        self._queue_bytes, self._lifetime = settings.queue_bytes, lifetime
        self._pool = ThreadPoolExecutor(self._count, "fastcass-snapshot")
        lifetime.on_close(partial(self._pool.shutdown, wait=False, cancel_futures=True))

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            return self._pool.submit(job, *arguments)
        except RuntimeError:
            raise StoppedError(CLOSED) from None

    def map(self, job: Callable[[Any], T], items: Any) -> list[T]:
        return self.results([self.submit(job, item) for item in items])

    def results(self, futures: list[Future[T]]) -> list[T]:
        try:
            return [future.result() for future in futures]
        except CancelledError:
            raise StoppedError(CLOSED) from None
        finally:
            for future in futures:
                future.cancel()

    def pages(
        self, selection: Selection, requests: Iterator[Request], options: ScanOptions
    ) -> Generator[Page, None, None]:
        room = max(self._queue_bytes - options.reserved_bytes, 1) // options.scans
        job_bytes = max(min(_JOB_BYTES, room // 4), 1)
        ahead = max(min(2 * self._count // options.scans, room // (2 * job_bytes)), 1)
        running: deque[tuple[Request, Query, Future[list[Page]]]] = deque()
        stopped = Future[Any]()

        def start(query: Query) -> Future[list[Page]]:
            return self.submit(query.pages, job_bytes)

        def fill() -> None:
            for request in islice(requests, ahead - len(running)):
                running.append((request, query := Query(selection, request.origin), start(query)))

        with ExitStack() as stack:
            for lifetime in filter(None, (self._lifetime, options.epoch)):
                stack.enter_context(lifetime.interrupting(partial(_stop, stopped)))
            stack.callback(lambda: [future.cancel() for _, _, future in running])
            fill()
            while running:
                request, query, future = running[0]
                pages = deque(_awaited(future, stopped, options))
                running.popleft()
                if not (is_done := query.merger.is_done):
                    running.appendleft((request, query, start(query)))
                del query, future
                fill()
                if is_done and request.ends_slice:
                    last = pages.pop() if pages else EMPTY_PAGE._replace(origin=request.origin)
                    pages.append(last._replace(ends_slice=True))
                    del last
                while pages:  # None stays here once it has been given.
                    yield pages.popleft()


def _stop(stopped: Future[Any]) -> None:
    with suppress(InvalidStateError):
        stopped.set_result(None)


def _awaited(future: Future[list[Page]], stopped: Future[Any], options: ScanOptions) -> list[Page]:
    waits, timeout = options.meter.waits, options.timeout
    began, started = waits.stall.read(), time.perf_counter()
    with waits.timing("pages"):
        while not (future.done() or wait([future, stopped], timeout, FIRST_COMPLETED).done):
            if timeout and waits.stall.read() - began >= timeout:
                raise StoppedError(
                    f"The snapshot gave no rows within the timeout of {timeout:g} s. Check its "
                    "storage, or raise timeout=."
                )
    options.meter.traffic.snapshot_seconds += time.perf_counter() - started
    if stopped.done() or future.cancelled():
        raise StoppedError(CLOSED)
    return future.result()
