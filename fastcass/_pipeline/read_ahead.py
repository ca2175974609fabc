"""The read-ahead: threads that run jobs before their results are asked for, in a bounded queue.

The threads take turns to get the next job, which fixes its place in the queue, and then run their
jobs side by side. A job gives several items, because each time that a thread takes the GIL it may
have to wait for the user's loop, and interrupts that loop. Results and errors come in the order of
the jobs.

The consumer takes no lock, so Ctrl-C can never leave one held. Each counter and flag has one
writer. A side that is about to sleep first raises its flag and then looks again, so that no wake-up
is lost. The other side wakes it only if the flag is up.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import islice
from queue import SimpleQueue
from typing import Generic, NamedTuple, TypeVar

from fastcass._util.lifetime import CLOSED, FORKED
from fastcass._util.metrics import Stopwatch
from fastcass.errors import StoppedError

T = TypeVar("T")

# A job's share of the queue should be at most this. The threads go on while that much is free.
JOB_SHARE = 1 / 4

_UNITS = 1 << 20  # Shares are counted in whole units, so that rounding errors cannot add up.
_MAX_LOAD = int(_UNITS * (1 - JOB_SHARE))
_JOIN_SECONDS = 2


class Job(NamedTuple, Generic[T]):
    run: Callable[[], Iterable[T]]  # It may raise after some items, which are then still given.
    share: float  # Of the queue, from when the job is begun until its last item is taken.


# Returns the jobs. What it enters on the stack is closed once no thread uses it any more.
Begin = Callable[[ExitStack], Iterator[Job[T]]]


class Outlook(NamedTuple, Generic[T]):
    """The next items, and what follows them directly, if that is known."""

    items: list[T]
    is_end: bool = False
    failure: BaseException | None = None


@dataclass(slots=True)
class _Result(Generic[T]):
    load: int = 0
    items: deque[T] = field(default_factory=deque)
    failure: BaseException | None = None
    is_end: bool = False  # It stands for the end of the jobs, or for a failure to get the next.
    is_ready: bool = False


class ReadAhead(Generic[T]):
    """A `Peekable` of the items of some jobs. It has one consumer, which must close it.

    Args:
        begin: Called on the consumer's thread, when the first item is wanted.
        threads: How many jobs run at once.
        stall: Runs only while the consumer waits.
        interrupt: Makes a thread raise that is waiting for its next job. Any thread may call it.
    """

    def __init__(
        self, begin: Begin[T], threads: int, stall: Stopwatch, interrupt: Callable[[], None]
    ) -> None:
        self._begin: Begin[T] | None = begin
        self._thread_count = threads
        self._stall = stall
        self._interrupt = interrupt
        self._resources = ExitStack()
        self._pid = os.getpid()
        self._threads: list[threading.Thread] = []
        self._turn = threading.Lock()  # Held by the thread that is getting a job.
        self._results: deque[_Result[T]] = deque()
        self._begun_load = self._taken_load = 0
        self._needs_room = self._needs_result = False
        self._room: SimpleQueue[None] = SimpleQueue()
        self._news: SimpleQueue[None] = SimpleQueue()
        self._is_stopped = self._is_abandoned = False

    def __iter__(self) -> Iterator[T]:
        while True:
            result = self._first()
            items = result.items
            while len(items) > 1:
                yield items.popleft()
            if result.failure or result.is_end:
                if items:
                    yield items.popleft()
                if result.failure:
                    raise result.failure
                return
            self._release(result)
            if items:
                yield items.popleft()

    def peek(self, count: int) -> Sequence[T]:
        return self._look(count)[0].items

    def has_more(self) -> bool:
        items, _, failure = self.wait_for(1)
        return bool(items or failure)

    def wait_for(self, count: int) -> Outlook[T]:
        """Return the next `count` items, or fewer if they end or fill half of the queue."""

        def is_enough() -> bool:
            (items, is_end, failure), load = self._look(count)
            return bool(len(items) == count or load > _UNITS // 2 or is_end or failure)

        try:
            self._wait_until(is_enough)
        except StoppedError as error:
            return Outlook([], failure=error)
        return self._look(count)[0]

    def extend(self, jobs: Iterator[Job[T]]) -> None:
        """Go on with more jobs. `wait_for` must have shown the end of the earlier ones."""
        self._results.pop()
        self._start_threads(jobs)

    def stop(self) -> None:
        """End the threads, and with an error the iteration. It is safe on any thread."""
        if self._pid != os.getpid():
            return
        self._is_stopped = True
        self._interrupt()
        self._room.put(None)
        self._news.put(None)
        if threading.current_thread() not in self._threads:  # Garbage collection may run there.
            for thread in self._threads:
                thread.join(_JOIN_SECONDS)

    def close(self) -> None:
        self.stop()
        self._results.clear()
        if self._pid != os.getpid():
            return
        if any(thread.is_alive() for thread in self._threads):
            self._is_abandoned = True
        else:
            self._resources.close()

    def _first(self) -> _Result[T]:
        results = self._results
        self._wait_until(lambda: bool(results) and results[0].is_ready)
        return results[0]

    def _release(self, result: _Result[T]) -> None:
        self._results.popleft()
        self._taken_load += result.load
        if self._needs_room and self._has_room():
            self._needs_room = False
            self._room.put(None)

    def _look(self, count: int) -> tuple[Outlook[T], int]:
        """Return up to `count` items that are ready, and the load of the results that hold them."""
        items, load = list[T](), 0
        for result in tuple(self._results):
            wanted = count - len(items)
            if not result.is_ready:
                break
            items += islice(result.items, wanted)
            load += result.load
            if len(result.items) > wanted:
                break
            if result.is_end or result.failure:
                return Outlook(items, not result.failure, result.failure), load
        return Outlook(items), load

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        if self._pid != os.getpid():
            raise StoppedError(FORKED)
        if begin := self._begin:
            self._begin = None
            self._start(begin)
        if not (self._is_stopped or condition()):
            self._stall.resume()
            try:
                self._needs_result = True
                while not (self._is_stopped or condition()):
                    self._news.get()
            finally:
                self._needs_result = False
                self._stall.pause()
        if self._is_stopped:
            raise StoppedError(CLOSED)

    def _start(self, begin: Begin[T]) -> None:
        try:
            jobs = begin(self._resources)
        except Exception as error:
            self._results.append(_Result(failure=error, is_end=True, is_ready=True))
        else:
            self._stall.pause()
            self._start_threads(jobs)

    def _start_threads(self, jobs: Iterator[Job[T]]) -> None:
        has_ended = threading.Event()
        for _ in range(self._thread_count):
            thread = threading.Thread(
                target=self._serve, args=(jobs, has_ended), name="fastcass-decode", daemon=True
            )
            thread.start()
            self._threads.append(thread)

    def _has_room(self) -> bool:
        return self._begun_load - self._taken_load <= _MAX_LOAD

    def _serve(self, jobs: Iterator[Job[T]], has_ended: threading.Event) -> None:
        while self._run_one(jobs, has_ended):
            pass
        if self._is_abandoned:
            with self._turn, suppress(Exception):  # Nobody is left to be told.
                self._resources.close()

    def _run_one(self, jobs: Iterator[Job[T]], has_ended: threading.Event) -> bool:
        """Run the next job. Returns False if there is none."""
        result = _Result[T]()
        with self._turn:
            if has_ended.is_set() or not self._wait_for_room():
                return False
            try:
                job = next(jobs, None)
            except BaseException as error:
                # After `stop` nobody reads the traceback, which would keep the table in a cycle.
                job, result.failure = (
                    None,
                    error.with_traceback(None) if self._is_stopped else error,
                )
            if job is None:
                has_ended.set()
                result.is_end = True
            else:
                result.load = int(job.share * _UNITS)
                self._begun_load += result.load
            self._results.append(result)
        if job is not None:
            try:
                result.items.extend(job.run())
            except BaseException as error:
                result.failure = error
                has_ended.set()
        result.is_ready = True
        if self._needs_result:
            self._news.put(None)
        return True

    def _wait_for_room(self) -> bool:
        """Returns False if the read-ahead has been stopped."""
        while not (self._is_stopped or self._has_room()):
            self._needs_room = True
            if not self._has_room():
                self._room.get()
        return not self._is_stopped
