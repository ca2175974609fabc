"""The NumPy loader, and what all loaders have in common."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from fastcass._batch.slabs import NumpySlabs
from fastcass._feed import Feed, Options
from fastcass._iterators import AsyncEpochIterator, EpochIterator
from fastcass._stats import Stats
from fastcass._table import Table
from fastcass.errors import ConfigError


class Controls:
    """The methods that every loader has."""

    _feed: Feed

    @property
    def stats(self) -> Stats:
        """The figures of the epoch that is running, or else of the last one."""
        return self._feed.stats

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
        drop_last: Leave out a last batch that is not full.
        in_order: False takes pages as they arrive, so the order differs from run to run.
        **settings: Any setting, such as `concurrency=8`. It beats the `FASTCASS_*` variable.
    """

    def __init__(
        self,
        table: Table,
        batch_size: int | None,
        *,
        drop_last: bool = False,
        in_order: bool = True,
        **settings: Any,
    ) -> None:
        options = Options(batch_size, drop_last=drop_last, in_order=in_order)
        self._feed = Feed(checked_table(table), options, settings)
        self._slabs = NumpySlabs()

    def __iter__(self) -> Iterator[Any]:
        return EpochIterator(self._feed.batches(self._slabs))

    def __aiter__(self) -> AsyncIterator[Any]:
        return AsyncEpochIterator(EpochIterator(self._feed.batches(self._slabs)))

    def __repr__(self) -> str:
        return f"Loader({self._feed.table!r}, batch_size={self._feed.options.batch_size})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()


def checked_table(table: object) -> Table:
    if not isinstance(table, Table):
        name = repr(table) if isinstance(table, str) else "'keyspace.table'"
        raise ConfigError(f"A {type(table).__name__} is not a table: pass fastcass.Table({name}).")
    return table
