"""Which failures are worth another attempt, how long to wait, and what to say on giving up."""

import asyncio
import errno
import logging
import random
import time
from collections.abc import Awaitable, Callable
from enum import Flag, auto
from typing import Generic, Protocol, TypeVar

from fastcass._cql.frames import ReplyTooLargeError
from fastcass._cql.messages import ErrorCode, ServerError
from fastcass._sources.cassandra import refusals
from fastcass._spec.settings import spellings
from fastcass.errors import AuthenticationError, ClusterError, Error

T = TypeVar("T")
_log = logging.getLogger("fastcass")

FAILURES = (ServerError, OSError, ReplyTooLargeError)
Failure = ServerError | OSError | ReplyTooLargeError

MORE_DESCRIPTORS = (
    "This process has no free file descriptor for a connection. Raise its limit with `ulimit -n`, "
    "or close loaders and files that are no longer needed."
)

SHRINK_FACTOR = 4  # After a failure, a page has this many times fewer rows.

_BUDGET_IN_TIMEOUTS = 3  # A minute by default, which lets a node restart.
_MIN_ATTEMPTS = 3
_ATTEMPTS_AT_ONE_ROW = 9  # About four seconds.
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.02, 2.0
_jitter = random.Random()  # The global generator is the user's, who may have seeded it.


class UnreadableError(ClusterError):
    """The rows themselves make the server fail, so it fails the same way every time."""


class RowTooLargeError(ClusterError):
    """A single row is larger than any reply may be."""


class RequestLostError(ConnectionError):
    """The connection broke after the request was sent, so the request may be what broke it."""


class Remedy(Flag):
    NONE = 0
    WAIT = auto()
    AVOID_NODE = auto()
    FEWER_ROWS = auto()
    FEWER_PAGES = auto()
    WAIT_AT_ONE_ROW = auto()  # Where fewer rows do not help, a few seconds may.


_ELSEWHERE = Remedy.WAIT | Remedy.AVOID_NODE
_GENTLER = Remedy.WAIT | Remedy.FEWER_ROWS | Remedy.FEWER_PAGES
_REMEDIES: dict[int, Remedy] = {
    ErrorCode.SERVER_ERROR: _ELSEWHERE | Remedy.FEWER_ROWS,  # It may have run out of memory.
    ErrorCode.UNAVAILABLE: _ELSEWHERE,
    ErrorCode.BOOTSTRAPPING: _ELSEWHERE,
    ErrorCode.UNPREPARED: _ELSEWHERE,
    ErrorCode.OVERLOADED: Remedy.WAIT | Remedy.FEWER_PAGES,
    ErrorCode.READ_TIMEOUT: _GENTLER,
    ErrorCode.READ_FAILURE: Remedy.FEWER_ROWS | Remedy.WAIT_AT_ONE_ROW,  # Mostly tombstones.
    ErrorCode.WRITE_TIMEOUT: Remedy.WAIT | Remedy.FEWER_PAGES,
    ErrorCode.WRITE_FAILURE: Remedy.FEWER_ROWS | Remedy.WAIT_AT_ONE_ROW,
}


def remedy_for(failure: Failure) -> Remedy:
    if isinstance(failure, ReplyTooLargeError):
        return Remedy.FEWER_ROWS
    if isinstance(failure, TimeoutError | RequestLostError):
        return _ELSEWHERE | _GENTLER  # A page that crashed one node must not crash the next.
    if isinstance(failure, OSError):
        return _ELSEWHERE
    if refusals.is_transient_denial(failure):
        return Remedy.WAIT
    if refusals.is_page_size_guardrail(failure):
        return Remedy.FEWER_ROWS
    if refusals.is_rate_limit(failure):
        return Remedy.WAIT | Remedy.FEWER_PAGES
    return _REMEDIES.get(failure.code, Remedy.NONE)


class _Node(Protocol):
    @property
    def endpoint(self) -> object: ...

    def back_off(self) -> None: ...


N = TypeVar("N", bound=_Node)


class Retries(Generic[N]):
    """The attempts that one request may take. `task` completes the sentence "Could not ..."."""

    def __init__(self, task: str, request_timeout: float, permission: str) -> None:
        self.failed_node: N | None = None  # The node of the last attempt, if that failed.
        self._task = task
        self._permission = permission
        self._failures = self._waits = self._fruitless = 0
        self._deadline = time.monotonic() + _BUDGET_IN_TIMEOUTS * request_timeout

    async def run(
        self, choose: Callable[[N | None], Awaitable[N]], send: Callable[[N], Awaitable[T]]
    ) -> T:
        """Send a request until it succeeds. `choose` is told the node that has just failed."""
        while True:
            node = await choose(self.failed_node)
            try:
                return await send(node)
            except FAILURES as failure:
                await self.wait(failure, node)

    async def wait(self, failure: Failure, node: N, page_rows: int = 1) -> None:
        """Wait until the next attempt is due, or raise if there is to be none."""
        remedy = remedy_for(failure)
        if (pause := self.pause(remedy, page_rows)) is None:
            raise give_up(
                self._task, node.endpoint, failure, self._failures, self._permission
            ) from None
        _log.info("Trying again to %s: %s: %s", self._task, node.endpoint, describe(failure))
        self.failed_node = node
        if Remedy.AVOID_NODE in remedy:
            node.back_off()
        await asyncio.sleep(pause)

    def pause(self, remedy: Remedy, page_rows: int) -> float | None:
        """Count a failure. The seconds to wait before the next attempt, or None to give up."""
        self._failures += 1
        if remedy & ~Remedy.WAIT_AT_ONE_ROW == Remedy.FEWER_ROWS:
            if page_rows > 1:
                return 0
            self._fruitless += 1
            if self._fruitless == (_ATTEMPTS_AT_ONE_ROW if Remedy.WAIT_AT_ONE_ROW in remedy else 1):
                return None
        self._waits += 1
        is_late = self._waits >= _MIN_ATTEMPTS and time.monotonic() >= self._deadline
        if not remedy or is_late:
            return None
        longest = _FIRST_PAUSE_SECONDS * 2 ** min(self._waits - 1, 16)
        return min(longest, _MAX_PAUSE_SECONDS) * _jitter.uniform(0.5, 1)


def fewer_rows(page_rows: int, failure: Failure) -> int:
    """The size of the page to ask for after one of `page_rows` has failed."""
    if isinstance(failure, ServerError) and (allowed := refusals.max_page_rows(failure)):
        return max(1, min(allowed, page_rows - 1))
    # A reply's size does not tell how many rows it held, so a huge one is cut by more.
    excess = failure.size // failure.limit if isinstance(failure, ReplyTooLargeError) else 1
    return max(1, page_rows // (SHRINK_FACTOR * excess))


def describe(failure: BaseException) -> str:
    if isinstance(failure, ConnectionRefusedError):
        return "the connection was refused"
    return str(failure).rstrip(".") or type(failure).__name__


def lacks_descriptors(failure: BaseException) -> bool:
    return isinstance(failure, OSError) and failure.errno in (errno.EMFILE, errno.ENFILE)


def give_up(task: str, node: object, failure: Failure, attempts: int, permission: str) -> Error:
    tries = f" after {attempts} attempts, the last" if attempts > 1 else ""
    message = f"Could not {task}{tries} on {node}: {describe(failure)}."
    code = failure.code if isinstance(failure, ServerError) else None
    if isinstance(failure, ReplyTooLargeError):
        return RowTooLargeError(f"{message} That is a single row: leave its largest column out.")
    if lacks_descriptors(failure):
        return ClusterError(f"{message} {MORE_DESCRIPTORS}")
    if code == ErrorCode.READ_FAILURE:
        return UnreadableError(
            f"{message} Even a page of one row fails. The usual cause is more tombstones in a row "
            "than the node's tombstone_failure_threshold, which its log will confirm: compact the "
            "table, or use where= to pass over the deleted rows."
        )
    if code == ErrorCode.UNAVAILABLE:
        return ClusterError(
            f"{message} Too few replicas are up. fastcass never lowers the level by itself: bring "
            f"them back, or lower {spellings('consistency')}."
        )
    if remedy_for(failure):
        return ClusterError(
            f"{message} Check the node's health and its log. If it is only slow, raise "
            f"{spellings('request_timeout')}, or lower {spellings('concurrency')}."
        )
    if code == ErrorCode.UNAUTHORIZED and refusals.needs_select_masked(str(failure)):
        return AuthenticationError(
            f"{message} Rows are found by their key, which is masked. Grant the role "
            "SELECT_MASKED on the table, or UNMASK to let it see the key's values too."
        )
    if code == ErrorCode.UNAUTHORIZED:
        return AuthenticationError(f"{message} Grant the role {permission} on the table.")
    return ClusterError(f"{message} The server would refuse it again, so it was not retried.")
