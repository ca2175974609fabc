"""The live counters of one epoch. `Stats` is the snapshot of them that users get."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

T = TypeVar("T")

WaitKind = Literal["opening", "pages", "disk", "ranks", "before_transforms"]
_IN_BACKGROUND = ("pages", "disk")


@dataclass
class Traffic:
    """Counters of requests. The engine's thread writes them, and any thread may read them."""

    pages: int = 0
    bytes: int = 0
    retries: int = 0
    # These are summed over all pages, many of which are in flight at once.
    server_seconds: float = 0.0
    network_seconds: float = 0.0
    capped_seconds: float = 0.0
    snapshot_seconds: float = 0.0  # In which the consumer waited for the rows of a snapshot.
    nodes: dict[object, tuple[int, float]] = field(default_factory=dict)  # Pages and seconds.
    # The consumer writes these two as it takes a page from the queue.
    takes: int = 0
    queue_fills: float = 0.0

    @classmethod
    def total(cls, each: Sequence["Traffic"]) -> "Traffic":
        names = [name for name in vars(cls()) if name != "nodes"]
        sums: dict[str, Any] = {name: sum(getattr(own, name) for own in each) for name in names}
        total = cls(**sums)
        for node, (pages, seconds) in (item for own in each for item in tuple(own.nodes.items())):
            before = total.nodes.get(node, (0, 0.0))
            total.nodes[node] = before[0] + pages, before[1] + seconds
        return total

    def answered(self, node: object, size: int, seconds: float, network_seconds: float) -> None:
        pages, total = self.nodes.get(node, (0, 0.0))
        self.nodes[node] = pages + 1, total + seconds
        self.pages += 1
        self.bytes += size
        self.network_seconds += min(network_seconds, seconds)
        self.server_seconds += max(seconds - network_seconds, 0)


class Stopwatch:
    """A clock that can be paused. One thread pauses and resumes it, and any thread may read it."""

    def __init__(self) -> None:
        # The seconds before it was last resumed, and when that was. None while it is paused.
        self._state: tuple[float, float | None] = 0.0, time.perf_counter()

    def read(self) -> float:
        seconds, resumed = self._state
        return seconds if resumed is None else seconds + time.perf_counter() - resumed

    def pause(self) -> None:
        self._state = self.read(), None

    def resume(self) -> None:
        self._state = self.read(), time.perf_counter()


@dataclass
class Waits:
    """The seconds that the user's loop has spent inside the loader.

    `total` includes all the others. `before_transforms` is all of it but the transforms. What is
    left of that without `opening`, `pages`, `disk` and `ranks` is decoding.

    The read-ahead waits for pages and for the disk on threads of its own. Such a wait counts, here
    and towards a timeout, only while `stall` runs, which is while the loop waits too.
    """

    total: float = 0.0
    opening: float = 0.0
    pages: float = 0.0
    disk: float = 0.0
    ranks: float = 0.0
    before_transforms: float | None = None  # None if the loader has no transforms.
    stall: Stopwatch = field(default_factory=Stopwatch)

    @contextmanager
    def timing(self, kind: WaitKind) -> Iterator[None]:
        clock = self.stall.read if kind in _IN_BACKGROUND else time.perf_counter
        started = clock()
        try:
            yield
        finally:
            setattr(self, kind, (getattr(self, kind) or 0) + clock() - started)

    def timed(self, items: Iterator[T], kind: WaitKind) -> Iterator[T]:
        """Yield `items`, none of which may be None, and count the wait for each as `kind`."""
        while True:
            with self.timing(kind):
                item = next(items, None)
            if item is None:
                return
            yield item


@dataclass
class Meter:
    """All counters of one epoch. `Stats` says what each means."""

    epoch: int = 0
    rows: int = 0
    batches: int = 0
    padded_rows: int = 0
    dropped_rows: int = 0
    skipped_rows: int = 0
    cached_rows: int = 0
    cache_age: float | None = None
    traffic: Traffic = field(default_factory=Traffic)
    waits: Waits = field(default_factory=Waits)
    started: float = field(default_factory=time.perf_counter)
    ended: float | None = None
    repeated_rows: int = 0
    python_columns: Sequence[str] = ()  # Those that become a Python object for each value.
    tables: list["Meter"] = field(default_factory=list)  # In a mix, those of each table's scans.

    def for_table(self) -> "Meter":
        return Meter(self.epoch, waits=self.waits, started=self.started)

    def count_tables(self, table_rows: Sequence[int]) -> None:
        for number, table in enumerate(self.tables):
            table.rows += table_rows[2 * number]
            table.repeated_rows += table_rows[2 * number + 1]

    def forget_reading(self) -> None:
        """Reset what was counted of rows that have been read, and will now not be delivered."""
        self.skipped_rows = self.dropped_rows = self.cached_rows = 0
        self.cache_age = None
