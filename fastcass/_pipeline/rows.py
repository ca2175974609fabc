"""The seam between the order of rows and their batches: a reader gives rows, and a place to resume.

A reader decides which rows come next, and nothing else: batch sizes, equal steps, decoding and
transforms are the same for every reader. Readers compose. One that draws from several others takes
spans from each, and its mark holds their marks, so its stored position holds theirs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from fastcass._decode.base import Span
from fastcass._plan.positions import Json

# A position in two JSON parts: a base that many consecutive batches share, and an offset from it.
# Ranks send each other their positions after every batch, and so send each base only once.
Place = tuple[Json, Any]


class ResumeMark(Protocol):
    """Where a reader stands after some rows. Each batch has one, so making it must be cheap."""

    def place(self) -> Place: ...

    def position(self, place: Place) -> Json:
        """Return the stored form of `place`, which may be from the same reader on another rank."""


@dataclass(slots=True)  # Quicker to make than a named tuple, and each batch has one.
class Step:
    """A batch's place in its epoch. It travels with the batch, which is counted on delivery."""

    rows: int
    padded_rows: int
    mark: ResumeMark
    # Under equal steps, returns the place of every reader after this step, by the reader's number.
    all_places: Callable[[], Mapping[int, Place]] | None = None
    shard_rows: Sequence[int] = ()  # Under virtual ranks, the rows of each shard's part.
    table_rows: Sequence[int] = ()  # In a mix, for each table its rows and then its repeats.
    scattered_padding: Sequence[range] = ()  # The padding's rows, unless they are simply the last.

    def padding(self) -> Sequence[range]:
        """Return the rows of the batch that are padding."""
        if self.scattered_padding or not self.padded_rows:
            return self.scattered_padding
        return [range(self.rows - self.padded_rows, self.rows)]


BatchRows = tuple[list[Span], Step]  # The rows of a batch that has not been decoded yet.


class RowReader(Protocol):
    def take(self, count: int, *, repeat: bool = False) -> BatchRows | None:
        """Return the next `count` rows, fewer at the end of the reader's own, and then None.

        With `repeat`, there is no end: rows are given again, and are counted as padding.
        """

    def at_hand(self) -> int:
        """Return how many rows `take` can give without waiting for any."""

    def mark(self) -> ResumeMark:
        """Return where it stands. That is the mark of its last step, if it has taken one."""

    def close(self) -> None:
        """Stop reading, and let go of all pages."""
