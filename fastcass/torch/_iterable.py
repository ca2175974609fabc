"""The `IterableDataset` on which `DataLoader` stands."""

import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, default_collate, get_worker_info

from fastcass._loader import Controls, State
from fastcass._pipeline.iterators import EpochIterator
from fastcass._pipeline.lengths import CountAll, count_alone
from fastcass._pipeline.ranks import Levelling
from fastcass._pipeline.runner import EpochRunner
from fastcass._pipeline.state import EpochCounter
from fastcass._plan.checkpoint import stored_seed
from fastcass._plan.shards import WHOLE, Shard
from fastcass._spec.cluster import settings_for
from fastcass._spec.columns import Batch
from fastcass._spec.mix import Data, Mix, checked_data, settings_of, tables_of
from fastcass._spec.options import (
    EvenMode,
    Function,
    LoaderKeywords,
    LoaderOptions,
    checked_shard,
    shows_options,
    split_keywords,
)
from fastcass._spec.settings import Settings
from fastcass._table import Table
from fastcass._util import parsing
from fastcass.errors import ConfigError, StateError
from fastcass.torch import _trainers
from fastcass.torch._agreeing import Agreement
from fastcass.torch._devices import choose_slabs, parse_device
from fastcass.torch._exchange import NO_STORE, StoreExchange, has_store
from fastcass.torch._slabs import Target
from fastcass.torch._trainers import in_process_group
from fastcass.torch._transforming import Workers, route
from fastcass.torch._worker_epochs import WorkerEpochs

Device = torch.device | str | int | None


class DatasetKeywords(LoaderKeywords, total=False):
    collate_fn: Function | None
    pin_memory: bool
    device: Device
    timeout: float | None


@shows_options(DatasetKeywords)
class CassandraIterableDataset(Controls, IterableDataset[Any]):
    """Yields batches of tensors, or samples if `batch_size` is None.

    Under torch's own `DataLoader`, each worker reads a part of the rank's shard, so the order of
    rows depends on `num_workers`. Give that loader `batch_size=None` if this dataset has one.
    `pin_memory` and `device` do not work in its workers.

    Left out, `rank` and `world_size` are those of data parallelism in the initialised process
    group, or else 0 and 1. Pass `world_size=1` to read everything. Where Accelerate shares out the
    dataset's samples itself, each process reads everything.

    Args:
        table: What to read: a `Table`, or a `mix` of several.
        {options}

    The arguments from `hosts` on are settings. Each beats its `FASTCASS_*` variable.

    Example:
        >>> from fastcass.torch import CassandraIterableDataset
        >>> dataset = CassandraIterableDataset(table, batch_size=256, shuffle=True)
        >>> loader = torch.utils.data.DataLoader(dataset, batch_size=None)
        >>> [len(labels) for features, labels in loader]
        [256, 256, 88]
    """

    def __init__(
        self, table: Table | Mix, batch_size: int | None = None, **keywords: Unpack[DatasetKeywords]
    ) -> None:
        given, settings = split_keywords(keywords, CassandraIterableDataset.__init__)
        data = checked_data(table)
        self._set_up(data, given | {"batch_size": batch_size}, settings_of(data, settings))

    def _set_up(
        self,
        data: Data,
        given: dict[str, Any],
        settings: Sequence[Settings],
        counter: EpochCounter | None = None,
    ) -> None:
        # With seed=None: whether the seed is still this process's own, and not yet the group's.
        self._takes_seed = self._seed_is_own = "seed" in given and given["seed"] is None
        if self._takes_seed:
            given["seed"] = torch.initial_seed()
        options = LoaderOptions(**given)
        self._shuffle = options.shuffle  # As given. The runner may take True to mean "stable".
        self._runner = EpochRunner(data, options, settings, counter)
        agrees = options.world_size != 1 and (options.length or self._takes_seed)
        self._agreement = Agreement(_topic(data)) if agrees else None
        self._device = parsing.argument("device", options.device, parsing.optional(parse_device))
        self._slabs: Target[Any] | None = None
        self._worker_epochs = WorkerEpochs()
        self._in_worker = False
        self._sharing = _trainers.Sharing.NONE
        self._shard = WHOLE
        self._find_shard()
        # Otherwise a loader may yet give it a batch size, or the world size may yet change.
        if options.batch_size and (options.world_size or in_process_group()):
            options.shards_of(self._shard)

    def __getstate__(self) -> dict[str, Any]:
        self._find_shard(anew=True)  # A spawned worker has no process group to ask.
        return self.__dict__ | {"_slabs": None}

    def __iter__(self) -> Iterator[Any]:
        self._find_shard(anew=True)
        options, shard = self._runner.options, self._shard
        in_group = shard.world_size > 1 and (options.rank is None or in_process_group())
        if in_group and not options.steps_per_epoch and not shard.worker:
            warnings.warn(
                "Ranks will take different numbers of steps, which hangs distributed training. Use "
                "fastcass.torch.DataLoader, or pass steps_per_epoch=.",
                stacklevel=2,
            )
        return self._epoch(even=None)

    if not TYPE_CHECKING:  # A type checker would take it to allow any attribute.

        def __getattribute__(self, name: str) -> Any:
            """Hide a `__len__` that would raise, because Keras calls any that it finds."""
            if name == "__len__" and not self._runner.options.has_length:
                raise AttributeError(name)
            return super().__getattribute__(name)

    def __len__(self) -> int:
        return self._length(even=None)

    def set_epoch(self, epoch: int) -> None:
        self._find_shard()
        self._note_workers()
        super().set_epoch(epoch)
        self._worker_epochs.choose(self._runner.counter.next_epoch, self._worker)

    def state_dict(self, *, steps: int | None = None) -> dict[str, Any]:
        self._find_shard()
        if self._worker_epochs.in_use and not self._in_worker:
            raise StateError(_STATE_IS_IN_WORKERS)
        if self._in_worker and steps is None and (latest := self._runner.counter.latest):
            steps = latest.steps  # A worker that is done stays in the epoch that others are in.
        return super().state_dict(steps=steps)

    def load_state_dict(self, state: State, *, strict: bool = True) -> None:
        self._find_shard()
        self._note_workers()
        if self._takes_seed:  # The new process has drawn another.
            self._runner.reseed(stored_seed(state))
            self._seed_is_own = False
        super().load_state_dict(state, strict=strict)
        self._worker_epochs.choose(self._runner.counter.next_epoch, self._worker)
        if not self._in_worker:
            self._worker_epochs.in_use = False

    def _set_sampler_epoch(self, epoch: int) -> None:
        """The `set_epoch` of our loader's sampler, which is the one that trainers call."""
        if _trainers.is_called_by(_trainers.FABRIC_LOADER):
            self._runner.counter.follow_count(epoch)
            return
        if _trainers.is_called_by(_trainers.KERAS_ADAPTER):
            self._runner.counter.discard(*_KERAS_CANNOT_RESUME)
        self.set_epoch(epoch)

    def _note_workers(self) -> None:
        if self._worker_epochs.in_use and not self._in_worker:
            self._runner.counter.mark_used()

    @property
    def _worker(self) -> int | None:
        return self._shard.worker if self._in_worker else None

    def _length(self, even: EvenMode | None) -> int:
        self._find_shard()
        return self._runner.length(self._shard, even, self._count_all)

    @property
    def _count_all(self) -> CountAll:
        """The ranks of a process group share the counting."""
        shard, options = self._shard, self._runner.options
        if not (self._agreement and in_process_group() and has_store()):
            return count_alone
        return partial(self._agreement.count_all, options.virtual_ranks or shard.readers)

    def _epoch(self, even: EvenMode | None, workers: Workers | None = None) -> Iterator[Batch]:
        self._find_shard(anew=True)
        runner = self._runner
        if self._in_worker:
            runner.counter.start_in_worker(self._worker_epochs.take(self._shard.worker))
        else:
            self._worker_epochs.in_use = False
        if self._slabs is None:
            prefetch_batches = runner.settings.prefetch_batches
            self._slabs = choose_slabs(self._device, runner.options.pin_memory, prefetch_batches)
        transforms = replace(runner.transforms, stack=default_collate)
        slabs, finish, ahead = route(transforms, self._slabs, workers)
        levelling = self._levelling(even, ahead)
        begin = partial(
            runner.batches,
            self._shard,
            slabs,
            even=even,
            levelling=levelling,
            count_all=self._count_all,
            finish=finish,
        )
        if _trainers.is_called_by(_trainers.RAY_LOADER):
            return EpochIterator(_held_one_back(lambda count: begin(received=count)))
        return EpochIterator(begin())

    def _levelling(self, even: EvenMode | None, ahead: int) -> Levelling | None:
        """Return how this process comes to take the same steps as the others, if it has to."""
        topic, is_alone = _topic(self._runner.data), self._shard.world_size == 1
        if not even or (is_alone and not self._has_twins):
            return None
        if in_process_group() and has_store():
            return Levelling(even, partial(StoreExchange, topic), ahead)
        if self._runner.options.has_length or is_alone:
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
        """Deliver batches on `device`, unless the user has named one."""
        if self._device is None and device.type != "cpu":
            self._device, self._slabs = device, None

    def _changed(
        self, keywords: Mapping[str, Any], *, shares_state: bool = True
    ) -> "CassandraIterableDataset":
        """Return a copy with these arguments changed. By default, both have one epoch and state."""
        runner = self._runner
        given, settings = split_keywords(keywords, CassandraIterableDataset.__init__)
        own: dict[str, Any] = vars(runner.options) | {
            "device": self._device,
            "shuffle": self._shuffle,
        }
        each = zip(tables_of(runner.data), runner.table_settings, strict=True)
        changed = [settings_for(table.cluster, vars(old) | settings) for table, old in each]
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))  # What a subclass has added.
        copy._set_up(runner.data, own | given, changed, runner.counter if shares_state else None)
        if "seed" not in given:
            copy._takes_seed, copy._seed_is_own = self._takes_seed, self._seed_is_own
            copy._agreement = copy._agreement or self._agreement
        return copy

    def _find_shard(self, *, anew: bool = False) -> None:
        """Update `_shard`. A trainer may start its process group after the loader is made.

        We can tell that a trainer shares out the samples only while it is calling us. So that is
        remembered until the shard is found `anew`, for the next epoch.
        """
        if self._in_worker:
            return
        sharing = _trainers.sharing()
        if anew or sharing is not _trainers.Sharing.NONE:
            self._sharing = sharing
        self._shard = self._own_shard()
        if anew and not self._runner.options.in_order and self._has_twins:
            raise ConfigError(_TWINS_NEED_AN_ORDER)
        if worker := get_worker_info():
            self._become_worker(worker.id, worker.num_workers)
        elif self._seed_is_own and self._agreement and in_process_group() and has_store():
            self._runner.reseed(self._agreement.seed_of_rank_0(self._runner.options.seed))
            self._seed_is_own = False

    def _own_shard(self) -> Shard:
        rank, world_size = self._runner.options.rank, self._runner.options.world_size
        if world_size == 1:
            return WHOLE
        if self._sharing is not _trainers.Sharing.NONE:
            if rank is not None or world_size is not None:
                raise ConfigError(_WOULD_BE_SHARDED_TWICE)
            return WHOLE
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
        return self._shard if rank is None else checked_shard(rank, world_size)

    @property
    def _has_twins(self) -> bool:
        """Whether a trainer relies on other processes reading the same batches as this one."""
        if self._sharing is not _trainers.Sharing.NONE:
            return self._sharing is _trainers.Sharing.SLICED
        options = self._runner.options
        if options.rank is not None or options.world_size == 1 or not in_process_group():
            return False
        shard = self._shard
        return shard.world_size < dist.get_world_size() and shard == _trainers.data_parallel_shard()

    def _become_worker(self, index: int, count: int) -> None:
        runner = self._runner
        if runner.options.pin_memory or (self._device and self._device.type != "cpu"):
            raise ConfigError(
                "device= and pin_memory= do not work in a worker process. Use "
                "fastcass.torch.DataLoader, or pass pin_memory=True to torch's DataLoader instead."
            )
        if runner.options.length:
            raise ConfigError(
                'length="count" does not work in the workers of torch\'s own DataLoader, each of '
                "which has a last batch of its own. Use fastcass.torch.DataLoader."
            )
        if runner.counter.resumed:
            raise StateError(_STATE_IS_IN_WORKERS)
        runner.counter.forget_latest()
        settings = [each.shared_by(count) for each in runner.table_settings]
        self._runner = EpochRunner(runner.data, runner.options, settings, runner.counter)
        self._shard = self._shard._replace(worker=index, workers=count)
        self._slabs, self._in_worker = None, True


def _topic(data: Data) -> str:
    """Return a name for these rows that is the same on all ranks."""
    return ", ".join(
        f"{table.name}/{table._splits}/{table.where}/{[stage.identity for stage in table._stages]}"
        for table in tables_of(data)
    )


def _held_one_back(
    begin: Callable[[Callable[[], int]], Generator[Batch, None, None]],
) -> Generator[Batch, None, None]:
    """Yield an epoch to a trainer that holds one batch ahead, which the state must not count."""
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
