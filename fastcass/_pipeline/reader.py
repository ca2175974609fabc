"""The `RowReader` of one shard of one table in one epoch."""

from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from fastcass._decode.base import Span
from fastcass._pipeline.rows import BatchRows, Place, ResumeMark, Step
from fastcass._pipeline.scanning import Scanner, TablePart
from fastcass._pipeline.state import EpochState
from fastcass._pipeline.windows import Window
from fastcass._plan import positions
from fastcass._plan.checkpoint import Checkpoint
from fastcass._plan.positions import Json
from fastcass._plan.runs import Position, Run
from fastcass._plan.shards import Shard
from fastcass._spec.options import LoaderOptions
from fastcass.errors import DataError

_REPLAYED_BYTES = 8 << 20  # Shards up to this size are repeated from memory, and not read again.


@dataclass(slots=True)
class _WindowMark:
    window: Window
    given: int  # How many of its rows have been delivered.

    def place(self) -> Place:
        return self.window.position, self.window.advance(self.given)

    def position(self, place: Place) -> Json:
        return positions.advanced(*place)


@dataclass(slots=True)
class _StartMark:
    start: Position

    def place(self) -> Place:
        return positions.dump_position(self.start), {}

    def position(self, place: Place) -> Json:
        return positions.advanced(*place)


class ShardReader:
    """Reads `shard` from the start of the epoch, or from where `resumed` stands."""

    def __init__(
        self,
        part: TablePart,
        shard: Shard,
        resumed: Checkpoint | None,
        options: LoaderOptions,
        state: EpochState,
    ) -> None:
        self._part = part
        self._scanner = Scanner(part, options, state)
        start = self._start = part.plan.start(shard, resumed, self._scanner)
        self._own = self._scanner.windows(() if start.padding else start.runs, padding=False)
        self._repeats = _repeated(part, self._scanner, shard, start.runs if start.padding else ())
        self._coming: deque[Window] = deque()  # Own windows that `own_rows` has looked at.
        self._window: Window | None = None
        self._given = self._available = 0  # Rows of that window.

    def take(self, count: int, *, repeat: bool = False) -> BatchRows | None:
        window, start = self._window, self._given
        if window and (stop := start + count) <= self._available:  # As it is for most batches.
            if window.is_padding and not repeat:
                return None
            self._given = stop
            step = Step(count, count if window.is_padding else 0, _WindowMark(window, stop))
            return [(window.rows, start, stop)], step
        spans: list[Span] = []
        missing, padded = count, 0
        while missing and (repeat or not (window and window.is_padding)):
            if window is None or self._given >= self._available:
                following = self._next_own() or (next(self._repeats) if repeat else None)
                if following is None:
                    break
                window = self._window = following
                self._given, self._available = window.run.given, len(window.rows)
                continue
            taken = min(missing, self._available - self._given)
            spans.append((window.rows, self._given, self._given + taken))
            self._given += taken
            missing -= taken
            padded += taken if window.is_padding else 0
        if window is None or not spans:
            return None
        return spans, Step(count - missing, padded, _WindowMark(window, self._given))

    def own_rows(self, count: int) -> int:
        """Return how many of the next `count` rows are the shard's own. It may wait for them."""
        if self._window and self._window.is_padding:
            return 0
        found = self._available - self._given
        if found >= count:
            return count
        found += sum(len(window.rows) - window.run.given for window in self._coming)
        while found < count and (window := next(self._own, None)):
            self._coming.append(window)
            found += len(window.rows) - window.run.given
        return min(found, count)

    def at_hand(self) -> int:
        return self._available - self._given

    def mark(self) -> ResumeMark:
        return _WindowMark(self._window, self._given) if self._window else _StartMark(self._start)

    def close(self) -> None:
        self._window = None
        self._coming.clear()
        self._own.close()
        self._repeats.close()

    def _next_own(self) -> Window | None:
        return self._coming.popleft() if self._coming else next(self._own, None)


def _repeated(
    part: TablePart, scanner: Scanner, shard: Shard, begun: Sequence[Run]
) -> Generator[Window, None, None]:
    """Yield the shard's rows without end or, if it has none, those of the next shard with any.

    When resuming inside the repeats, `begun` is what is left of that pass over the shard.
    """
    shard = begun[0].shard if begun else shard
    yield from scanner.windows(begun, padding=True)
    for offset in range(shard.readers):
        run = part.plan.whole(shard.of_reader(shard.reader + offset), padding=True)
        has_rows = run.slices > 0
        while has_rows:
            size, lap = 0, list[Window]()
            for window in scanner.windows([run], padding=True):
                size += window.rows.nbytes
                lap = [*lap, window] if size <= _REPLAYED_BYTES // part.scans else []
                yield window
            while lap:
                yield from lap
            has_rows = size > 0
    raise DataError(
        f"{part.table.spec.name} has no rows with which to fill this epoch's steps. Check where= "
        "and the split, or leave out steps_per_epoch, or that table of a mix."
    )
