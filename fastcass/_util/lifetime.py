"""The threads and sockets of an open table, as one thing to close."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

CLOSED = "The loader was closed before this epoch had ended."
FORKED = "This epoch began in another process. Iterate over the loader again."

Stop = Callable[[], None]


class Closing:
    """Makes a class that has `close` a context manager."""

    close: Callable[..., None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Lifetime:
    """Calls what was registered with it when it is closed, is collected, or Python exits.

    It exists before the things that it closes, so another thread can interrupt their opening. No
    background thread may refer to it for good, or it would never be collected.
    """

    def __init__(self) -> None:
        self._stops: dict[Stop, None] = {}  # A set that keeps its order.
        self._pid = os.getpid()
        self._finalizer = weakref.finalize(self, _stop_all, self._stops)

    @property
    def alive(self) -> bool:
        """False after `close`, and in a forked child, which has none of the parent's threads."""
        return self._finalizer.alive and self._pid == os.getpid()

    def close(self) -> None:
        self._finalizer()

    def on_close(self, stop: Stop) -> None:
        """Call `stop` on closing, or now if that has happened. It may be called twice."""
        self._stops[stop] = None
        if not self._finalizer.alive:
            stop()

    @contextmanager
    def interrupting(self, stop: Stop) -> Iterator[None]:
        """As `on_close`, but only until the block ends."""
        try:
            self.on_close(stop)
            yield
        finally:
            del self._stops[stop]


def _stop_all(stops: dict[Stop, None]) -> None:
    for stop in reversed(stops.copy()):  # Copying is atomic, and other threads may be adding.
        stop()
