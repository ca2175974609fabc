"""The engine: an event loop on a thread of its own, so users may run their own loop or none."""

import asyncio
import os
import selectors
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar

from fastcass._util.lifetime import FORKED
from fastcass.errors import StoppedError

T = TypeVar("T")

_JOIN_SECONDS = 5
_CLOSED = "The loader was closed while it was in use."


class Engine:
    """Runs coroutines for other threads. A forked child lacks its thread, and runs none."""

    def __init__(self, at_close: Callable[[], None]) -> None:
        # A forked child shares an epoll set with its parent, and could change it. poll has none.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._pid = os.getpid()
        self._at_close = at_close
        self._closed = False
        # Orders submissions before the stop. Reentrant, since a finalizer may close at any point.
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._serve, name="fastcass-engine", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return not self._closed and self._pid == os.getpid()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Wait for `coroutine`, and cancel it if the wait is interrupted."""
        return self.wait(self.submit(coroutine))

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self.alive:
                return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        coroutine.close()
        raise StoppedError(_CLOSED)

    def wait(self, future: Future[T], timeout: float | None = None) -> T:
        if self._pid != os.getpid():
            raise StoppedError(FORKED)
        try:
            return future.result(timeout)
        except CancelledError:
            raise StoppedError(_CLOSED) from None
        finally:
            future.cancel()

    def call(self, callback: Callable[[], None]) -> None:
        if self.alive:
            with suppress(RuntimeError):  # The loop has closed since.
                self._loop.call_soon_threadsafe(callback)

    def close(self) -> None:
        if not self.alive:
            return
        with self._lock:
            self.call(self._loop.stop)
            self._closed = True
        if threading.current_thread() is not self._thread:
            self._thread.join(_JOIN_SECONDS)

    def _serve(self) -> None:
        loop = self._loop
        try:
            loop.run_forever()
            loop.run_until_complete(self._wind_down())
        finally:
            loop.close()

    async def _wind_down(self) -> None:
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await self._loop.shutdown_asyncgens()
        self._at_close()
        await asyncio.sleep(0)  # Transports close their sockets on the next turn.
