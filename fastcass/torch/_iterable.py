"""The `IterableDataset` on which `DataLoader` stands."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from fastcass import _parse
from fastcass._batch.slabs import Slabs
from fastcass._feed import Feed, Options
from fastcass._iterators import EpochIterator
from fastcass._loader import Controls, checked_table
from fastcass._plan.runs import Shard
from fastcass._table import Table
from fastcass.errors import ConfigError
from fastcass.torch._slabs import choose_slabs


class CassandraIterableDataset(Controls, IterableDataset[Any]):
    """Yields batches of tensors, or samples if `batch_size` is None.

    Under torch's own `DataLoader`, each worker reads a part of the table, so the order of rows
    depends on `num_workers`. Give that loader `batch_size=None` if this dataset has one.

    Args:
        table: What to read.
        batch_size: Rows in a batch. Batches are far quicker than collated samples.
        drop_last: Leave out a last batch that is not full.
        in_order: False takes pages as they arrive, so the order differs from run to run.
        pin_memory: Decode into pinned memory. Not in worker processes.
        device: Deliver batches on this device. Not in worker processes.
        timeout: The longest wait for rows, in seconds.
        **settings: Any setting, such as `concurrency=8`. It beats the `FASTCASS_*` variable.
    """

    def __init__(
        self,
        table: Table,
        batch_size: int | None = None,
        *,
        drop_last: bool = False,
        in_order: bool = True,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        timeout: float | None = None,
        **settings: Any,
    ) -> None:
        options = Options(
            batch_size, drop_last=drop_last, in_order=in_order, timeout=timeout or None
        )
        self._feed = Feed(checked_table(table), options, settings)
        self._device = _parse.argument("device", device, _parse.optional(_device))
        self._pin_memory = pin_memory
        self._slabs: Slabs | None = None
        self._in_worker = False

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_slabs": None}

    def __iter__(self) -> Iterator[Any]:
        if (worker := get_worker_info()) and not self._in_worker:
            self._become_worker(worker.id, worker.num_workers)
        if self._slabs is None:
            ahead = self._feed.settings.prefetch_batches
            self._slabs = choose_slabs(self._device, self._pin_memory, ahead)
        return EpochIterator(self._feed.batches(self._slabs))

    def _arguments(self) -> dict[str, Any]:
        """The keywords that would make this dataset again."""
        placing = {"device": self._device, "pin_memory": self._pin_memory}
        return {
            "table": self._feed.table,
            **vars(self._feed.options),
            **placing,
            **vars(self._feed.settings),
        }

    def _become_worker(self, index: int, count: int) -> None:
        if self._pin_memory or (self._device and self._device.type != "cpu"):
            raise ConfigError(
                "device= and pin_memory= do not work in a worker process. Use "
                "fastcass.torch.DataLoader, or pass pin_memory=True to torch's DataLoader instead."
            )
        feed, settings = self._feed, self._feed.settings
        feed.shard = Shard(index, count)
        # The bounds are for the loader as a whole, however many processes it has.
        feed.settings = dataclasses.replace(
            settings,
            queue_bytes=max(settings.queue_bytes // count, 1),
            concurrency=settings.concurrency and max(settings.concurrency // count, 1),
        )
        self._slabs, self._in_worker = None, True


def _device(device: Any) -> torch.device:
    try:
        return torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError("a torch device, such as 'cuda' or 'cuda:1'") from None
