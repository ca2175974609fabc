"""The `IterableDataset` on which `DataLoader` stands."""

import os
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, default_collate, get_worker_info

from fastcass._loader import Controls, checked_shard, checked_table, length_of
from fastcass._pipeline.iterators import EpochIterator
from fastcass._pipeline.runner import Even, Feed
from fastcass._plan.shards import Shard, Sharding
from fastcass._spec.options import Options
from fastcass._spec.settings import check_keywords
from fastcass._table import Table
from fastcass._util import parsing
from fastcass.errors import ConfigError, StateError
from fastcass.torch import _trainers
from fastcass.torch._exchange import NO_STORE, StoreExchange, has_store, in_process_group
from fastcass.torch._slabs import Target, choose_slabs, parse_device
from fastcass.torch._transforming import Workers, route
from fastcass.torch._worker_epochs import WorkerEpochs


class CassandraIterableDataset(Controls, IterableDataset[Any]):
    """Yields batches of tensors, or samples if `batch_size` is None.

    Under torch's own `DataLoader`, each worker reads a part of the rank's share, so the order of
    rows depends on `num_workers`. Give that loader `batch_size=None` if this dataset has one.

    It takes the arguments of `fastcass.Loader`, and these:

    Args:
        rank: Left out, it is the data-parallel rank in the initialised process group, or 0.
        world_size: Left out, it is the number of those ranks, or 1. Pass 1 to read everything.
            Where Accelerate shares out the dataset's samples itself, it reads everything.
        collate_fn: Makes a batch of a list of samples, after `transform`.
        pin_memory: Decode into pinned memory. Not in worker processes.
        device: Deliver batches on this device. Not in worker processes.
        timeout: The longest wait for rows, in seconds.
    """

    def __init__(
        self,
        table: Table,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        in_order: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        sharding: Sharding | str = None,
        steps_per_epoch: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        batch_transform: Callable[[Any], Any] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        timeout: float | None = None,
        **settings: Any,
    ) -> None:
        check_keywords(settings, CassandraIterableDataset.__init__)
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
            collate_fn=collate_fn,
            cache=cache,
            timeout=timeout or None,
        )
        self._feed = Feed(checked_table(table), options, settings)
        self._rank, self._world_size = rank, world_size
        self._device = parsing.argument("device", device, parsing.optional(parse_device))
        self._pin_memory = pin_memory
        self._slabs: Target | None = None
        self._worker_epochs = WorkerEpochs()
        self._in_worker = False
        self._sharing = _trainers.Sharing.NONE
        self._find_shard()

    def __getstate__(self) -> dict[str, Any]:
        self._find_shard(anew=True)  # A spawned worker has no process group to ask.
        return self.__dict__ | {"_slabs": None}

    def __iter__(self) -> Iterator[Any]:
        self._find_shard(anew=True)
        shard = self._feed.shard
        in_group = shard.world_size > 1 and (self._rank is None or in_process_group())
        if in_group and not self._feed.options.steps_per_epoch and not shard.worker:
            warnings.warn(
                "Ranks will take different numbers of steps, which hangs distributed training. Use "
                "fastcass.torch.DataLoader, or pass steps_per_epoch=.",
                stacklevel=2,
            )
        return self._epoch(even=None)

    def __len__(self) -> int:
        return length_of(self._feed)

    def __getattribute__(self, name: str) -> Any:
        """Keras calls `len` wherever it finds `__len__`. Others call it, and catch the error."""
        if name == "__len__" and self._feed.options.steps_per_epoch is None:
            raise AttributeError(name)
        return super().__getattribute__(name)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        self._find_shard()
        self._note_workers()
        super().set_epoch(epoch)
        self._worker_epochs.choose(self._feed.schedule.next_epoch, self._worker)

    def state_dict(self, *, steps: int | None = None) -> dict[str, Any]:
        self._find_shard()
        if self._worker_epochs.in_use and not self._in_worker:
            raise StateError(_STATE_IS_IN_WORKERS)
        if self._in_worker and steps is None and (latest := self._feed.schedule.latest):
            steps = latest.steps  # A worker that is done stays in the epoch that others are in.
        return super().state_dict(steps=steps)

    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, strict: bool = True
    ) -> None:
        self._find_shard()
        self._note_workers()
        super().load_state_dict(state, strict=strict)
        self._worker_epochs.choose(self._feed.schedule.next_epoch, self._worker)
        if not self._in_worker:
            self._worker_epochs.in_use = False

    def _set_sampler_epoch(self, epoch: int) -> None:
        """The `set_epoch` of our loader's sampler, which is the one that trainers call."""
        if _trainers.is_called_by(_trainers.FABRIC_LOADER):
            self._feed.schedule.follow_count(epoch)
            return
        if _trainers.is_called_by(_trainers.KERAS_ADAPTER):
            self._feed.schedule.discard(*_KERAS_CANNOT_RESUME)
        self.set_epoch(epoch)

    def _note_workers(self) -> None:
        if self._worker_epochs.in_use and not self._in_worker:
            self._feed.schedule.mark_used()

    @property
    def _worker(self) -> int | None:
        return self._feed.shard.worker if self._in_worker else None

    def _epoch(self, even: str | None, workers: Workers | None = None) -> Iterator[Any]:
        self._find_shard(anew=True)
        feed = self._feed
        if self._in_worker:
            feed.schedule.mark_used()
            feed.schedule.set_epoch(self._worker_epochs.take(feed.shard.worker))
            feed.schedule.latest = None
        else:
            self._worker_epochs.in_use = False
        if self._slabs is None:
            self._slabs = choose_slabs(
                self._device, self._pin_memory, feed.settings.prefetch_batches
            )
        transforms = replace(feed.options.transforms, stack=default_collate)
        slabs, finish, ahead = route(transforms, self._slabs, workers)
        begin = partial(feed.batches, slabs, self._levelling(even), finish=finish, ahead=ahead)
        if _trainers.is_called_by(_trainers.RAY_LOADER):
            return EpochIterator(_held_one_back(begin))
        return EpochIterator(begin(None))

    def _levelling(self, even: str | None) -> Even | None:
        """How this process comes to take the same steps as the others, if it has to."""
        feed = self._feed
        if not even or (feed.shard.world_size == 1 and not self._has_twins):
            return None
        if in_process_group() and has_store():
            return even, partial(StoreExchange, f"{feed.table.name}/{feed.table._splits}")
        if feed.options.steps_per_epoch or feed.shard.world_size == 1:
            return None
        if in_process_group():
            raise ConfigError(NO_STORE)
        warnings.warn(
            f"even={even!r} needs an initialised process group, so ranks will take "
            "different numbers of steps. Pass steps_per_epoch=, or even=None to accept it.",
            stacklevel=4,
        )
        return None

    def _default_to(self, device: torch.device) -> None:
        """Deliver batches there, unless the user has named a device."""
        if self._device is None and device.type != "cpu":
            self._device, self._slabs = device, None

    def _arguments(self) -> dict[str, Any]:
        """The keywords that would make this dataset again."""
        own = {"rank": self._rank, "world_size": self._world_size, "table": self._feed.table}
        placing = {"device": self._device, "pin_memory": self._pin_memory}
        return own | placing | vars(self._feed.options) | vars(self._feed.settings)

    def _find_shard(self, *, anew: bool = False) -> None:
        """Asked at each use: a trainer may start its process group after the loader is made.

        A trainer that shares out the samples shows only while it calls us, so it is remembered
        until the shard is found `anew`, for the next epoch.
        """
        if self._in_worker:
            return
        sharing = _trainers.sharing()
        if anew or sharing is not _trainers.Sharing.NONE:
            self._sharing = sharing
        self._feed.shard = self._own_shard()
        if anew and not self._feed.options.in_order and self._has_twins:
            raise ConfigError(_TWINS_NEED_AN_ORDER)
        if worker := get_worker_info():
            self._become_worker(worker.id, worker.num_workers)

    def _own_shard(self) -> Shard:
        rank, world_size = self._rank, self._world_size
        if world_size == 1:
            return Shard()
        if self._sharing is not _trainers.Sharing.NONE:
            if rank is not None or world_size is not None:
                raise ConfigError(_WOULD_BE_SHARDED_TWICE)
            return Shard()
        if in_process_group():
            shard = _trainers.data_parallel_shard()
            if rank is None and world_size in (None, shard.world_size):
                return shard
            rank = dist.get_rank() if rank is None else rank
            return checked_shard(rank, world_size or dist.get_world_size())
        if (rank is None) != (world_size is None):
            raise ConfigError(
                "Without a process group, give both rank= and world_size=, or neither."
            )
        # A spawned worker keeps the shard that its parent found.
        return self._feed.shard if rank is None else checked_shard(rank, world_size)

    @property
    def _has_twins(self) -> bool:
        """Whether a trainer relies on other processes reading the same batches as this one."""
        if self._sharing is not _trainers.Sharing.NONE:
            return self._sharing is _trainers.Sharing.SLICED
        if self._rank is not None or self._world_size == 1 or not in_process_group():
            return False
        shard = self._feed.shard
        return shard.world_size < dist.get_world_size() and shard == _trainers.data_parallel_shard()

    def _become_worker(self, index: int, count: int) -> None:
        feed = self._feed
        if self._pin_memory or (self._device and self._device.type != "cpu"):
            raise ConfigError(
                "device= and pin_memory= do not work in a worker process. Use "
                "fastcass.torch.DataLoader, or pass pin_memory=True to torch's DataLoader instead."
            )
        if feed.schedule.resumed:
            raise StateError(_STATE_IS_IN_WORKERS)
        feed.shard = feed.shard._replace(worker=index, workers=count)
        feed.schedule.latest = None
        feed.settings = feed.settings.shared_by(count)
        self._slabs, self._in_worker = None, True


def _held_one_back(
    begin: Callable[[Callable[[], int]], Generator[Any, None, None]],
) -> Generator[Any, None, None]:
    """An epoch for a trainer that holds one batch ahead, which the state must not count."""
    received = 0
    with closing(begin(lambda: received)) as batches:
        for index, batch in enumerate(batches):
            received = index
            yield batch


_WOULD_BE_SHARDED_TWICE = (
    "Accelerate shares out this dataset's samples among the processes, so with rank= and "
    "world_size= it would shard a shard and lose rows. Leave those two out, or use "
    "fastcass.accelerate.prepare(accelerator, fastcass.torch.DataLoader(table, ...))."
)
_TWINS_NEED_AN_ORDER = (
    "The trainer needs several processes to read the same rows in the same order, as under tensor "
    "parallelism or dispatch_batches=False, and in_order=False gives each its own. Leave it out."
)
_KERAS_CANNOT_RESUME = (
    "Keras counts epochs from 0, and takes the length of the first for that of all",
    "To resume inside an epoch, iterate over the loader in a loop of your own.",
)
_STATE_IS_IN_WORKERS = (
    "Under torch's DataLoader with workers, each worker has its own position, which this process "
    "cannot reach. To resume, use fastcass.torch.DataLoader or torchdata's StatefulDataLoader."
)
