"""Which failures are worth another attempt, how long to wait, and what to say on giving up."""

import random
import time
from enum import Enum, auto

from fastcass._cql.messages import ErrorCode, ServerError
from fastcass._engine.connection import ReplyTooLargeError
from fastcass._parse import Address
from fastcass._settings import spellings
from fastcass.errors import AuthenticationError, ClusterError, Error

FAILURES = (ServerError, OSError, ReplyTooLargeError)
Failure = ServerError | OSError | ReplyTooLargeError

_BUDGET_IN_TIMEOUTS = 3  # A minute by default, which lets a node restart.
_FEWEST_ATTEMPTS = 3
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 2.0
_jitter = random.Random()  # The module's generator is the user's, who may have seeded it.


class Remedy(Enum):
    ANOTHER_NODE = auto()
    SMALLER_PAGE = auto()
    NONE = auto()


_REMEDIES: dict[int, Remedy] = {
    ErrorCode.SERVER_ERROR: Remedy.ANOTHER_NODE,
    ErrorCode.UNAVAILABLE: Remedy.ANOTHER_NODE,
    ErrorCode.OVERLOADED: Remedy.ANOTHER_NODE,
    ErrorCode.BOOTSTRAPPING: Remedy.ANOTHER_NODE,
    ErrorCode.UNPREPARED: Remedy.ANOTHER_NODE,
    ErrorCode.READ_TIMEOUT: Remedy.SMALLER_PAGE,
    ErrorCode.READ_FAILURE: Remedy.SMALLER_PAGE,
}


def remedy_for(failure: Failure) -> Remedy:
    if isinstance(failure, ServerError):
        return _REMEDIES.get(failure.code, Remedy.NONE)
    return Remedy.SMALLER_PAGE if isinstance(failure, ReplyTooLargeError) else Remedy.ANOTHER_NODE


class Budget:
    """The attempts that one request may take."""

    def __init__(self, request_timeout: float) -> None:
        self.failures = 0
        self._deadline = time.monotonic() + _BUDGET_IN_TIMEOUTS * request_timeout

    def pause(self) -> float | None:
        """Count a failure. The seconds to wait before the next attempt, or None to give up."""
        self.failures += 1
        if self.failures >= _FEWEST_ATTEMPTS and time.monotonic() >= self._deadline:
            return None
        longest = _FIRST_PAUSE_SECONDS * 2 ** min(self.failures - 1, 16)
        return min(longest, _LONGEST_PAUSE_SECONDS) * _jitter.uniform(0.5, 1)


def describe(failure: Exception) -> str:
    if isinstance(failure, ConnectionRefusedError):
        return "the connection was refused"
    return str(failure).rstrip(".") or type(failure).__name__


def give_up(task: str, node: Address, failure: Failure, attempts: int) -> Error:
    tries = f" after {attempts} attempts, the last" if attempts > 1 else ""
    message = f"Could not {task}{tries} on {node}: {describe(failure)}."
    if isinstance(failure, ServerError) and failure.code == ErrorCode.UNAUTHORIZED:
        return AuthenticationError(f"{message} Grant the role SELECT on the table.")
    if remedy_for(failure) is Remedy.NONE:
        return ClusterError(f"{message} The server would refuse it again, so it was not retried.")
    return ClusterError(
        f"{message} Check the node's health and its log. If it is only slow, raise "
        f"{spellings('request_timeout')}, or lower {spellings('concurrency')}."
    )
