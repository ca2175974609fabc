"""The plan of an epoch: which slices each shard is cut into, their order, and where to start."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fastcass._plan.checkpoint import Checkpoint
from fastcass._plan.order import spread
from fastcass._plan.ring import Arc
from fastcass._plan.runs import (
    Bookmark,
    Key,
    Position,
    Run,
    extent_of,
    order_seed,
    share_out,
    whole_shard,
)
from fastcass._plan.shards import Region, Shard, Sharding, range_count, regions_of
from fastcass._plan.sizing import INDEX_BYTES, Density, Extent, slice_count

_PLACES_IN_SLICE = 1 << 32


class Scanner(Protocol):
    """Reads the one slice of a run, to find a place in it."""

    def measure(self, run: Run) -> tuple[int, int]:
        """Return the number of its rows, and their size in bytes."""

    def key_before(self, run: Run, row: int) -> Key | None: ...


class Slice(NamedTuple):
    """The unit that a source is asked for: part `number` of `parts` of each of some regions."""

    shard: Shard
    regions: Sequence[Region]  # The whole of each, in the order in which they are read.
    number: int
    parts: int
    # The number of parts that a shuffle cuts this shard into. Slices nest, so a cache that keeps
    # its pieces this fine serves loaders with and without a shuffle.
    finest_parts: int
    bookmark: Bookmark | None = None  # Where reading may begin, if the source can use it.

    def own_regions(self) -> list[Region]:
        return [each._replace(arc=each.arc.part(self.number, self.parts)) for each in self.regions]


@dataclass(frozen=True)
class EpochPlan:
    """Everything that decides the order of an epoch's rows. With the defaults, it is token order.

    Its results are pinned: the same fields must give the same runs in every release.
    """

    ring_size: int
    arc: Arc  # The table's part of the ring: all of it, or a split.
    sharding: Sharding
    density: Density
    shuffle_bytes: int
    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    has_fixed_steps: bool = False
    is_stable: bool = False
    virtual_ranks: int = 1

    def start(self, shard: Shard, saved: Checkpoint | None, scanner: Scanner) -> Position:
        """Return what `shard` has to read: all its rows, or its part of what `saved` has left."""
        if saved is None or saved.readers == shard.readers:
            resumed = saved.positions[shard.reader] if saved else None
            return resumed or Position(self._all_of(shard, scanner))
        begun = [saved.positions[reader] for reader in range(saved.readers)]
        left = [run for old in begun if old and not old.padding for run in old.runs]
        runs = share_out(left, shard.reader, shard.readers)
        # Readers might cut a shard that was not begun differently, so one reader takes all of it.
        old_shard = next((run.shard for run in left), Shard(world_size=saved.readers))
        for reader in range(shard.reader, saved.readers, shard.readers):
            if not begun[reader]:
                runs += self._all_of(old_shard.of_reader(reader), scanner)
        return Position(runs)

    def whole(self, shard: Shard, *, padding: bool = False) -> Run:
        """Return the run of all of a shard's slices. As padding, they have another order."""
        order = order_seed(self.seed, self.epoch, shard, padding) if self.shuffle else None
        run = whole_shard(shard, self._extent(shard), order, self.shuffle_bytes, self.virtual_ranks)
        return run._replace(is_stable=self.is_stable)

    def slices(self, runs: Iterable[Run]) -> Iterator[Slice]:
        """Yield the slices of `runs`, in the order in which they are read."""
        for run in runs:
            regions = regions_of(run.shard, self.sharding, self.arc)
            finest = slice_count(self._extent(run.shard), True, self.virtual_ranks)
            for place in range(run.first, run.stop):
                bookmark = run.bookmark if place == run.first else None
                yield Slice(run.shard, regions, run.slice_at(place), run.slices, finest, bookmark)

    def _all_of(self, shard: Shard, scanner: Scanner) -> tuple[Run, ...]:
        run = self.whole(shard)
        if not run.slices:
            return ()
        return self._rotated(run, scanner) if self.has_fixed_steps and self.epoch else (run,)

    def _rotated(self, run: Run, scanner: Scanner) -> tuple[Run, ...]:
        """Start at a different row in each epoch, so that fixed steps reach all rows in time.

        Finding a row inside a slice takes a count of that slice, which is one more read of it.
        """
        place, within = divmod(spread(self.epoch, run.slices * _PLACES_IN_SLICE), _PLACES_IN_SLICE)
        if run.is_shuffled:
            place = 0  # The shuffle puts a different slice first in each epoch anyway.
        rows, size = scanner.measure(run.between(place, place + 1))
        if run.is_shuffled and size + INDEX_BYTES * rows <= run.window_bytes:
            return (run,)  # The shuffle reaches every row of such a slice.
        row = rows * within // _PLACES_IN_SLICE
        if not run.is_stable:
            return run.rotated(place, row)
        key = scanner.key_before(run.between(0, 1), row)
        return run.rotated_after(key) if key else (run,)

    def _extent(self, shard: Shard) -> Extent:
        regions = regions_of(shard, self.sharding, self.arc)
        # Unless slices are shuffled, rotated or interleave regions, all cuts give the same order.
        cut_decides_order = self.shuffle or self.has_fixed_steps or len(regions) > 1
        density = self.density if cut_decides_order else self.density.typical
        return extent_of(regions, range_count(self.sharding), self.ring_size, density)
