"""The NumPy loader, and the methods that all scanning loaders have."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, Self, Unpack

from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.iterators import AsyncEpochIterator, EpochIterator
from fastcass._pipeline.runner import EpochRunner
from fastcass._pipeline.stats import Stats
from fastcass._plan.shards import Shard
from fastcass._spec.mix import Mix, checked_data, settings_of
from fastcass._spec.options import (
    LoaderKeywords,
    LoaderOptions,
    checked_shard,
    shows_options,
    split_keywords,
)
from fastcass._table import Table
from fastcass._util import parsing
from fastcass._util.lifetime import Closing

State = Mapping[str, Any] | Sequence[Mapping[str, Any]]  # One rank's state, or those of all ranks.


class Controls(Closing):
    """The methods that every scanning loader has."""

    _runner: EpochRunner
    _shard: Shard

    @property
    def stats(self) -> Stats:
        """The figures of the epoch that is running, or else of the last one."""
        return self._runner.stats

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. Without this, epochs count up from 0.

        Example:
            >>> loader = fastcass.Loader(table, 256, shuffle=True)
            >>> loader.set_epoch(7)
            >>> _ = list(loader)
            >>> loader.stats.epoch
            7
        """
        self._runner.counter.set_epoch(parsing.argument("epoch", epoch, parsing.integer(0)))

    def state_dict(self, *, steps: int | None = None) -> dict[str, Any]:
        """Return the position after the last batch delivered. It is small and JSON-safe.

        It holds no credentials, and making it sends no message to any other rank.

        Args:
            steps: Return the position after this many batches of the present epoch instead. That
                is for a loop that reads up to three batches ahead of the one that it trains on.

        Example:
            >>> loader = fastcass.Loader(table, 256)
            >>> _ = next(iter(loader))
            >>> loader.state_dict()["epoch"]
            0
        """
        return self._runner.state_dict(self._shard, steps)

    def load_state_dict(self, state: State, *, strict: bool = True) -> None:
        """Make the next iteration give the batches that would have followed `state`.

        Args:
            state: From `state_dict`. With the list of all ranks' states, the world size may differ.
            strict: Raise `StateError` if the rows at that position have changed since, and the
                position is no key. False warns instead and goes on from a little earlier, which
                repeats rows and loses none.

        Example:
            >>> first, second = fastcass.Loader(table, 256), fastcass.Loader(table, 256)
            >>> _ = next(iter(first))
            >>> second.load_state_dict(first.state_dict())
            >>> [len(labels) for features, labels in second]
            [256, 88]
        """
        self._runner.load_state_dict(self._shard, state, strict=strict)

    def refresh_cache(self) -> None:
        """Discard the cached rows, those of other ranks too. The next epoch fetches them again.

        Example:
            >>> loader = fastcass.Loader(table, 256, cache="cache")
            >>> _ = list(loader)
            >>> loader.refresh_cache()
            >>> _ = list(loader)
            >>> loader.stats.cached_rows
            0
        """
        self._runner.refresh_cache()

    def close(self) -> None:
        """Release connections, threads and buffers. Batches stay valid. A new epoch reconnects."""
        self._runner.close()

    def __len__(self) -> int:
        """Return the steps in an epoch. An estimate would make trainers cut the epoch short."""
        return self._runner.length(self._shard)

    def __bool__(self) -> bool:
        return True  # Otherwise Python would ask for a length.


@shows_options(LoaderKeywords, rank=0, world_size=1)
class Loader(Controls):
    """Yields a table's rows as NumPy batches, to `for` and to `async for`.

    Each iteration is one epoch, and holds each row once. A batch is yours to keep. The loader
    connects on first use, and keeps its connections between epochs.

    Args:
        table: What to read: a `Table`, or a `mix` of several.
        {options}

    The arguments from `hosts` on are settings. Each beats its `FASTCASS_*` variable.

    Example:
        >>> with fastcass.Loader(table, batch_size=256, shuffle=True) as loader:
        ...     [features.shape for features, labels in loader]
        [(256, 64), (256, 64), (88, 64)]
    """

    def __init__(
        self, table: Table | Mix, batch_size: int | None, **keywords: Unpack[LoaderKeywords]
    ) -> None:
        given, settings = split_keywords(keywords, Loader.__init__)
        options, data = LoaderOptions(batch_size, **given), checked_data(table)
        self._runner = EpochRunner(data, options, settings_of(data, settings))
        self._shard = checked_shard(given.get("rank", 0), given.get("world_size", 1))
        options.shards_of(self._shard)  # It refuses numbers that do not divide.
        self._slabs = NumpySlabs()

    def __iter__(self) -> Iterator[Any]:
        return EpochIterator(self._runner.batches(self._shard, self._slabs))

    def __aiter__(self) -> AsyncIterator[Any]:
        runner, shard, slabs = self._runner, self._shard, self._slabs
        return AsyncEpochIterator(lambda count: runner.batches(shard, slabs, received=count))

    def __repr__(self) -> str:
        return f"Loader({self._runner.data!r}, batch_size={self._runner.options.batch_size})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()
