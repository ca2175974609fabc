"""The NumPy loader, and what all loaders have in common."""

import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.iterators import AsyncEpochIterator, EpochIterator
from fastcass._pipeline.runner import Feed
from fastcass._pipeline.stats import Stats
from fastcass._plan.shards import Shard, Sharding
from fastcass._spec.options import Options
from fastcass._spec.settings import check_keywords
from fastcass._table import Table
from fastcass._util import parsing
from fastcass.errors import ConfigError


class Controls:
    """The methods that every loader has."""

    _feed: Feed

    @property
    def stats(self) -> Stats:
        """The figures of the epoch that is running, or else of the last one."""
        return self._feed.stats

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. Without it, epochs count up from 0."""
        self._feed.schedule.set_epoch(parsing.argument("epoch", epoch, parsing.integer(0)))

    def state_dict(self, *, steps: int | None = None) -> dict[str, Any]:
        """The position after the last batch delivered: small, JSON-safe and without credentials.

        Args:
            steps: Give the position after this many batches of the present epoch instead, for a
                loop that reads up to three batches ahead of the one it trains on.
        """
        return self._feed.state_dict(steps)

    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, strict: bool = True
    ) -> None:
        """Make the next iteration give the batches that would have followed `state`.

        Args:
            state: From `state_dict`. With the list of all ranks' states, the world size may differ.
            strict: If the rows at that position have changed since, raise. False warns instead, and
                goes on from a little earlier, which repeats rows and loses none.
        """
        self._feed.load_state_dict(state, strict)

    def refresh_cache(self) -> None:
        """Discard the cached rows, those of other ranks too. The next epoch fetches them again."""
        self._feed.refresh_cache()

    def close(self) -> None:
        """Release connections, threads and buffers. Batches stay valid. A new epoch reconnects."""
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Loader(Controls):
    """Yields NumPy batches to `for` and to `async for`. Each iteration is one epoch.

    A batch is yours to keep. It connects on first use, and keeps its connections between epochs.

    Args:
        table: What to read.
        batch_size: Rows in a batch. None yields single samples.
        shuffle: Give a new order in each epoch.
        seed: With the epoch, it decides that order.
        drop_last: Leave out a last batch that is not full.
        in_order: False takes pages as they arrive, and gives up a repeatable order and resume.
        rank: Which of the shards to read.
        world_size: How many shards there are.
        sharding: `"hash"`, which is the default, a `RangeShards` or a `CompositeShards`.
        steps_per_epoch: Give this many full batches, and repeat rows if the shard runs out.
        transform: A function of one sample, which is shaped like `columns`. Results are stacked.
        batch_transform: A function of the whole batch, after that.
        cache: A folder in which the first epoch keeps its rows, and from which later ones read.
        **settings: Any setting, such as `concurrency=8`. It beats the `FASTCASS_*` variable.
    """

    def __init__(
        self,
        table: Table,
        batch_size: int | None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        in_order: bool = True,
        rank: int = 0,
        world_size: int = 1,
        sharding: Sharding | str = None,
        steps_per_epoch: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        batch_transform: Callable[[Any], Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        check_keywords(settings, Loader.__init__)
        options = Options(
            batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            in_order=in_order,
            sharding=sharding,
            steps_per_epoch=steps_per_epoch,
            transform=transform,
            batch_transform=batch_transform,
            cache=cache,
        )
        self._feed = Feed(checked_table(table), options, settings)
        self._feed.shard = checked_shard(rank, world_size)
        self._slabs = NumpySlabs()

    def __iter__(self) -> Iterator[Any]:
        return EpochIterator(self._feed.batches(self._slabs))

    def __aiter__(self) -> AsyncIterator[Any]:
        return AsyncEpochIterator(partial(self._feed.batches, self._slabs, None))

    def __len__(self) -> int:
        return length_of(self._feed)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Loader({self._feed.table!r}, batch_size={self._feed.options.batch_size})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()


def length_of(feed: Feed) -> int:
    """Never an estimate: trainers stop at the length, and would cut the epoch short."""
    if feed.options.steps_per_epoch is None:
        raise TypeError(
            "A scan has no len(), as rows are not counted. Pass steps_per_epoch= for one."
        )
    return feed.options.steps_per_epoch


def checked_table(table: object) -> Table:
    if not isinstance(table, Table):
        name = repr(table) if isinstance(table, str) else "'keyspace.table'"
        raise ConfigError(f"A {type(table).__name__} is not a table: pass fastcass.Table({name}).")
    return table


def checked_shard(rank: object, world_size: object) -> Shard:
    size = parsing.argument("world_size", world_size, parsing.integer(1))
    return Shard(parsing.argument("rank", rank, parsing.integer(0, size - 1)), size)
