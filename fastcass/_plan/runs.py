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

    @property
    def is_shuffled(self) -> bool:
        return self.order is not None

    def slice_at(self, place: int) -> int:
        return place if self.order is None else permuted(place, self.slices, self.order)

    def starting_at(self, place: int, row: int = 0, bookmark: Bookmark | None = None) -> "Run":
        return self._replace(first=place, first_row=row, bookmark=bookmark, given=0, digest=None)

    def between(self, first: int, stop: int) -> "Run":
        run = self if first == self.first else self.starting_at(first)
        return run if stop == self.stop else run._replace(stop=stop, stop_row=None)

    def rotated(self, place: int, row: int) -> tuple["Run", ...]:
        """The same rows, beginning at `row` of the slice at `place`."""
        before = self._replace(stop=place + 1, stop_row=row) if row else self.between(0, place)
        return tuple(run for run in (self.starting_at(place, row), before) if run.first < run.stop)


class Position(NamedTuple):
    """Where a reader stands."""

    runs: tuple[Run, ...]
    padding: bool = False  # The reader's own rows are done, and these are repeats.
    steps: int = 0  # Batches delivered in this epoch.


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


def whole_shard(shard: Shard, extent: Extent, order: int | None, shuffle_bytes: int) -> Run:
    slices = slice_count(extent, order is not None) if extent.partitions else 0
    if order is None or not slices:
        return Run(shard, slices, None, 1, shuffle_bytes, 0, slices)
    window_slices = slices_in_window(extent, slices, shuffle_bytes)
    return Run(shard, slices, order, window_slices, shuffle_bytes, 0, slices)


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
