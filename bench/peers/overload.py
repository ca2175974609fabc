"""Gives a peer whose reads fail further attempts, each of which asks less of the server.

The drivers share no type or wording for a server's failure or timeout, so every `ReadError` counts
as overload. Other errors, such as wrong rows, would only happen again.
"""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

import fastcass
from bench.harness.timing import BenchError, Client, Job, ReadError
from bench.peers.catalogue import Opener
from bench.peers.scan import MIN_CONCURRENCY
from fastcass.errors import ClusterError

PAUSE_SECONDS = 10  # Cassandra's default timeout for a range read, after which it drops the read.

_PAGE_DIVISORS = (1, 4, 16)
_MAX_UNCHANGED_RETRIES = 2
_MAX_PROBES = 6

_log = logging.getLogger(__name__)


class Contender:
    """A client that may fail, and the limits that its failures have led to.

    With `reducible=False` it is tried again unchanged. That suits the ceiling, which would be an
    easier mark if it asked for less than fastcass does.
    """

    def __init__(
        self,
        name: str,
        opener: Opener,
        job: Job,
        recover: Callable[[], None],
        *,
        reducible: bool = True,
    ) -> None:
        self.name = name
        self.failures: list[str] = []
        self.has_given_up = False
        self._opener = opener
        self._job = job
        self._recover = recover
        self._reducible = reducible
        self._max_concurrency: int | None = None
        self._page_divisor = 1
        self._opened = ExitStack()

    @property
    def limits(self) -> str | None:
        """What it is held to, in words, or None if it is held to nothing."""
        limits = []
        if self._max_concurrency:
            limits.append(f"concurrency {self._max_concurrency}")
        if self._page_divisor > 1:
            limits.append(f"pages of 1/{self._page_divisor}")
        return ", ".join(limits) or None

    @property
    def reason(self) -> str:
        """Why it has given up."""
        if len(self.failures) == 1:
            return self.failures[0]
        limits = f", the last with {self.limits}" if self.limits else ""
        return f"It failed {len(self.failures)} attempts{limits}: {self.failures[-1]}"

    def open(self) -> Client | None:
        """Return the client, after as many attempts as it takes, or None once it has given up."""
        while not self.has_given_up:
            job = self._job._replace(
                recording=self._job.recording.with_smaller_pages(self._page_divisor),
                max_concurrency=self._max_concurrency,
            )
            try:
                return self._opened.enter_context(self._opener(job))
            except Exception as error:
                self.fail(error)
        return None

    def close(self) -> None:
        self._opened.close()

    def fail(self, error: Exception) -> None:
        """Close the client. After a failed read, wait for the server and lower the limits."""
        self.close()
        self.failures.append(str(error) if isinstance(error, BenchError) else repr(error))
        if not isinstance(error, ReadError):
            self.has_given_up = True
            return
        _log.warning("%s failed, so the server gets time to recover: %s", self.name, error)
        self._recover()
        if not self._reducible:
            self.has_given_up = len(self.failures) > _MAX_UNCHANGED_RETRIES
        elif error.concurrency > MIN_CONCURRENCY:
            self._max_concurrency = max(error.concurrency // 2, MIN_CONCURRENCY)
        elif self._page_divisor < _PAGE_DIVISORS[-1]:
            self._page_divisor = next(each for each in _PAGE_DIVISORS if each > self._page_divisor)
        else:
            self.has_given_up = True


def wait_for_recovery(job: Job) -> None:
    """Pause until the server has dropped the reads that it had queued, and serves rows again."""
    table = job.workload.table(f"{job.host}:{job.port}")
    for _ in range(_MAX_PROBES):
        time.sleep(PAUSE_SECONDS)
        try:
            with fastcass.Loader(table, job.workload.batch_size, concurrency=1) as loader:
                next(iter(loader))
        except ClusterError as error:
            _log.warning("The server has not recovered yet: %s", error)
        else:
            return
    raise BenchError("The server has not recovered from a peer's reads. Its errors are above.")
