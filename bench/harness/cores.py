"""Pins a client and its scripted server to separate CPU cores."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil


def two_cores() -> list[int]:
    """One for the client and one for the server, or none where they cannot be pinned."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    # Of all pairs, the first and the last are the least likely to be threads of one core.
    return [allowed[0], allowed[-1]] if len(allowed) > 1 else []


@contextmanager
def pinned(cores: Sequence[int], server_pid: int) -> Iterator[None]:
    """This process on the first core, and the server on the second. Later threads inherit that."""
    core_of = dict(zip([os.getpid(), server_pid], cores, strict=False))
    before = {pid: os.sched_getaffinity(pid) for pid in core_of}
    try:
        for pid, core in core_of.items():
            _set_affinity(pid, {core})
        yield
    finally:
        for pid, allowed in before.items():
            _set_affinity(pid, allowed)


def _set_affinity(pid: int, cores: set[int]) -> None:
    for thread in psutil.Process(pid).threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)
