"""What is left to read, as runs: stretches of the order in which one shard's slices are read.

A run carries the results of the probe and not its inputs, so a checkpoint keeps its meaning when
the table grows, and when a release sizes slices differently.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from fastcass._plan.order import mix, permuted
from fastcass._plan.shards import Region, Shard
from fastcass._plan.sizing import Density, Extent, slice_count, slices_in_window


class Bookmark(NamedTuple):
    """A shortcut into a long slice: the server's paging state, and where it applies."""

    region: int
    start: int
    end: int
    paging_state: bytes
    row: int  # How many rows of the slice come before it.


class Key(NamedTuple):
    """The place of a row in its slice, which it keeps whatever is written around it."""

    region: int
    cells: tuple[bytes | None, ...]  # Its primary key.


class Run(NamedTuple):
    shard: Shard
    slices: int  # How many the shard is cut into.
    order: int | None  # The seed of their order and of each window's. None is token order.
    window_slices: int  # A window ends at each multiple of this...
    window_bytes: int  # ...and on reaching this size.
    first: int  # The run covers these places in the order of slices.
    stop: int
    first_row: int = 0  # It starts at this row of its first slice...
    stop_row: int | None = None  # ...and ends before this row of its last.
    bookmark: Bookmark | None = None
    given: int = 0  # Rows of its first window that have been delivered...
    digest: str | None = None  # ...and what that window held.
    last: Key | None = None  # Without a shuffle: the last of those rows, in case they change.
    # A stable run counts no rows. These three replace `first_row`, `stop_row` and `given`.
    is_stable: bool = False
    after: Key | None = None  # It starts after this key of its first slice...
    until: Key | None = None  # ...ends with this key of its last...
    above: int | None = None  # ...and holds only the rows whose hashes are above this.

    @property
    def is_shuffled(self) -> bool:
        return self.order is not None

    def slice_at(self, place: int) -> int:
        return place if self.order is None else permuted(place, self.slices, self.order)

    def starting_at(
        self, place: int, row: int = 0, bookmark: Bookmark | None = None, after: Key | None = None
    ) -> "Run":
        return self._replace(
            first=place,
            first_row=row,
            bookmark=bookmark,
            after=after,
            given=0,
            digest=None,
            last=None,
        )

    def between(self, first: int, stop: int) -> "Run":
        run = self if first == self.first else self.starting_at(first)
        return run if stop == self.stop else run._replace(stop=stop, stop_row=None, until=None)

    def rotated_after(self, key: Key) -> tuple["Run", ...]:
        """The same rows of a stable run, beginning after `key` of its first slice."""
        return self._replace(after=key), self._replace(stop=self.first + 1, until=key)

    def rotated(self, place: int, row: int) -> tuple["Run", ...]:
        """The same rows, beginning at `row` of the slice at `place`."""
        before = self._replace(stop=place + 1, stop_row=row) if row else self.between(0, place)
        return tuple(run for run in (self.starting_at(place, row), before) if run.first < run.stop)


class Position(NamedTuple):
    """Where a reader stands."""

    runs: tuple[Run, ...]
    padding: bool = False  # The reader's own rows are done, and these are repeats.
    steps: int = 0  # Batches delivered in this epoch.
    # A position in a mix has no runs of its own, but these.
    tables: tuple["Position", ...] = ()
    draws: int = 0  # The rows that have been drawn from them.
    borrowing: tuple[int, ...] = ()  # The tables that have no rows in this shard.

    @property
    def is_finished(self) -> bool:
        return not self.runs and not self.tables


def order_seed(seed: int, epoch: int, shard: Shard, padding: bool) -> int:
    return mix(seed, epoch, shard.reader, shard.readers, padding)


def extent_of(
    regions: Iterable[Region], range_count: int, ring_size: int, density: Density
) -> Extent:
    partitions = rows = Fraction(0)
    for region in regions:
        touched = Fraction(density.partitions * region.arc.size, ring_size)
        partitions = max(partitions, touched)
        rows += touched * density.rows_per_partition * (region.high - region.low) / range_count
    return Extent(partitions, rows, density.row_bytes)


def whole_shard(
    shard: Shard, extent: Extent, order: int | None, shuffle_bytes: int, together: int = 1
) -> Run:
    """Return the run of all of a shard. It is one of `together` whose windows fill each batch."""
    slices = slice_count(extent, order is not None, together) if extent.partitions else 0
    window_bytes = max(shuffle_bytes // together, 1)
    if order is None or not slices:
        return Run(shard, slices, None, 1, window_bytes, 0, slices)
    window_slices = slices_in_window(extent.times(together), slices * together, shuffle_bytes)
    return Run(shard, slices, order, max(window_slices // together, 1), window_bytes, 0, slices)


def share_out(runs: Iterable[Run], reader: int, readers: int) -> tuple[Run, ...]:
    """One reader's share of `runs`: equal stretches of slices, with begun windows kept whole."""
    pieces = [piece for run in runs for piece in _apart_from_begun_window(run)]
    total = sum(run.stop - run.first for run in pieces)
    low, high = (-(-total * border // readers) for border in (reader, reader + 1))
    share = []
    for run in pieces:
        length = run.stop - run.first
        if run.digest:
            share += [run] if low <= 0 < high else []
        elif max(low, 0) < min(high, length):
            share.append(run.between(run.first + max(low, 0), run.first + min(high, length)))
        low, high = low - length, high - length
    return tuple(share)


def _apart_from_begun_window(run: Run) -> Iterator[Run]:
    border = run.first - run.first % run.window_slices + run.window_slices
    if run.digest and border < run.stop:
        yield run.between(run.first, border)
        yield run.between(border, run.stop)
    else:
        yield run
