"""The iterators that users hold. Neither lets a failed epoch look like a finished one."""

import asyncio
import queue
import threading
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Self

from fastcass._spec.columns import Batch
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import StoppedError

_END = object()


class EpochIterator:
    """Iterates over one epoch. After a failure it raises again, where a generator would just end.

    Threads that share one iterator take turns, and each batch goes to one of them.
    """

    def __init__(self, batches: Generator[Batch, None, None]) -> None:
        self._batches = batches
        self._ended_by: str | None = None
        self._turn = ProcessLock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        with self._turn.current:
            if self._ended_by:
                raise StoppedError(
                    f"This epoch was cut short by {self._ended_by}. Iterate over the loader again."
                )
            try:
                return next(self._batches)
            except StopIteration:
                raise
            except BaseException as error:
                self._ended_by = f"{type(error).__name__}({error})"
                raise

    def close(self) -> None:
        """Stop reading now. Dropping the iterator does the same."""
        with self._turn.current:
            self._ended_by = self._ended_by or "close()"
            self._batches.close()


class AsyncEpochIterator:
    """Runs an epoch on a thread, so that neither waiting nor decoding blocks the event loop.

    A wait that is cancelled loses nothing: the next one gets its batch. The thread is a daemon of
    its own, because Python waits for an executor's threads at exit, however long they block.
    """

    def __init__(self, begin: Callable[[Callable[[], int]], Generator[Batch, None, None]]) -> None:
        """`begin` gets a function that tells how many batches the user has received."""
        self._received = received = [0]
        batches = EpochIterator(begin(lambda: received[0]))
        self._turn = asyncio.Lock()
        self._requests: queue.SimpleQueue[Future[Batch] | None] = queue.SimpleQueue()
        self._next: asyncio.Future[Batch] | None = None
        self._stop = weakref.finalize(self, self._requests.put, None)
        self._exhausted = False
        threading.Thread(
            target=_serve, args=(batches, self._requests), name="fastcass-async", daemon=True
        ).start()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        async with self._turn:
            return await self._receive()

    async def _receive(self) -> Batch:
        if self._exhausted:
            raise StopAsyncIteration
        if not self._stop.alive:
            raise StoppedError(
                "This epoch was cut short by aclose(). Iterate over the loader again."
            )
        if self._next is None:
            request: Future[Batch] = Future()
            self._next = asyncio.wrap_future(request)
            # If every wait for it is cancelled, nobody is left to be told of a failure.
            self._next.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._requests.put(request)
        await asyncio.wait([self._next])
        done, self._next = self._next, None
        if (batch := done.result()) is _END:
            self._exhausted = True
            self._stop()
            raise StopAsyncIteration
        self._received[0] += 1
        return batch

    async def aclose(self) -> None:
        """Stop reading now. Dropping the iterator does the same."""
        self._stop()


def _serve(batches: EpochIterator, requests: "queue.SimpleQueue[Future[Batch] | None]") -> None:
    while request := requests.get():
        try:
            request.set_result(next(batches, _END))
        except BaseException as error:
            request.set_exception(error)
    batches.close()
