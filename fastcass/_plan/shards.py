"""Which rows a rank owns. It depends on nothing that a rank measures, so ranks need not talk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastcass._plan.ring import Arc
from fastcass.errors import ConfigError


@dataclass(frozen=True)
class _Ranges:
    column: str
    bounds: Sequence[Any]

    def __post_init__(self) -> None:
        listed = isinstance(self.bounds, Iterable) and not isinstance(self.bounds, str | bytes)
        if not isinstance(self.column, str) or not listed:
            raise ConfigError(
                f"{self!r} is not valid: give a key column's name and a list of its values, as in "
                f"{type(self).__name__}('day', [100, 200])."
            )
        object.__setattr__(self, "bounds", tuple(self.bounds))


@dataclass(frozen=True)
class RangeShards(_Ranges):
    """Shards by the values of a key column. Each rank gets whole ranges, in order.

    Args:
        column: A column of the primary key.
        bounds: Ascending values. n bounds make n + 1 ranges, and each bound begins its range.

    Example:
        >>> labels = fastcass.Table("shop.samples", "label", allow_filtering=True)
        >>> sharding = fastcass.RangeShards("id", [200])
        >>> loader = fastcass.Loader(labels, 600, sharding=sharding, rank=0, world_size=2)
        >>> [len(batch) for batch in loader]
        [200]
    """


@dataclass(frozen=True)
class CompositeShards(_Ranges):
    """Shards by ranges as `RangeShards` does, and cuts a range by token where ranks share it.

    Args:
        column: A column of the primary key.
        bounds: Ascending values. n bounds make n + 1 ranges, and each bound begins its range.

    Example:
        >>> labels = fastcass.Table("shop.samples", "label", allow_filtering=True)
        >>> options = dict(sharding=fastcass.CompositeShards("id", [200]), world_size=4)
        >>> ranks = [fastcass.Loader(labels, 600, rank=rank, **options) for rank in (0, 1)]
        >>> sum(len(batch) for loader in ranks for batch in loader)
        200
    """


Sharding = RangeShards | CompositeShards | None


class Shard(NamedTuple):
    """A rank's share, or the part of it that one worker process reads."""

    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1

    @property
    def reader(self) -> int:
        return self.rank * self.workers + self.worker

    @property
    def readers(self) -> int:
        return self.world_size * self.workers

    def of_reader(self, reader: int) -> "Shard":
        rank, worker = divmod(reader % self.readers, self.workers)
        return self._replace(rank=rank, worker=worker)


WHOLE = Shard()  # The whole table, as a single shard.


def virtual_shards(shard: Shard, count: int, batch_size: int) -> tuple[Shard, ...]:
    """Return a rank's consecutive shards, of `count` in all. They share each batch equally."""
    each, odd = divmod(count, shard.world_size)
    if shard.workers > 1:
        raise ConfigError(
            "virtual_ranks= does not work in the workers of torch's own DataLoader, which cut a "
            "shard again. Use fastcass.torch.DataLoader."
        )
    if odd:
        sizes = [size for size in range(1, count + 1) if count % size == 0]
        raise ConfigError(
            f"virtual_ranks={count} cannot be shared equally by {shard.world_size} ranks. Use a "
            f"world size of {', '.join(map(str, sizes))}, or virtual_ranks="
            f"{count + shard.world_size - odd}."
        )
    if spare := batch_size % each:
        sizes = [size for size in (batch_size - spare, batch_size - spare + each) if size]
        raise ConfigError(
            f"Each of {shard.world_size} rank(s) has {each} of the {count} virtual ranks, which "
            f"cannot share a batch of {batch_size} equally. Use a batch_size that is a multiple of "
            f"{each}, such as {' or '.join(map(str, sizes))}."
        )
    return tuple(Shard(shard.rank * each + turn, count) for turn in range(each))


class Region(NamedTuple):
    """The rows in `arc` that fall in the sharding's ranges number `low` to `high - 1`."""

    low: int
    high: int
    arc: Arc


def parse_sharding(sharding: object) -> Sharding:
    if isinstance(sharding, RangeShards | CompositeShards):
        return sharding
    if sharding is None or str(sharding).strip().lower() == "hash":
        return None
    raise ValueError(
        "'hash', fastcass.RangeShards(column, bounds) or fastcass.CompositeShards(column, bounds)"
    )


def stored_name(sharding: RangeShards | CompositeShards) -> str:
    """Return the name of this kind of sharding in states and in the keys of caches."""
    names = {RangeShards: "RangeShards", CompositeShards: "CompositeShards"}
    return names.get(type(sharding), type(sharding).__name__)  # A user's subclass has its own.


def range_count(sharding: Sharding) -> int:
    return len(sharding.bounds) + 1 if sharding else 1


def regions_of(shard: Shard, sharding: Sharding, arc: Arc) -> list[Region]:
    """Lay one copy of `arc` for each range end to end, and cut the whole into equal shares."""
    size, count = arc.size, range_count(sharding)
    if not size:
        return []
    unit = size if isinstance(sharding, RangeShards) else 1
    start, end = (
        count * size // unit * rank // shard.world_size * unit
        for rank in (shard.rank, shard.rank + 1)
    )
    (first, head), (last, tail) = divmod(start, size), divmod(end, size)
    if first == last:
        regions = [Region(first, first + 1, arc.between(head, tail))]
    else:
        regions = [
            Region(first, first + bool(head), arc.between(head, size)),
            Region(first + bool(head), last, arc),
            Region(last, last + 1, arc.between(0, tail)),
        ]
    parts = (
        region._replace(arc=region.arc.part(shard.worker, shard.workers)) for region in regions
    )
    return [region for region in parts if region.low < region.high and region.arc.ranges]
