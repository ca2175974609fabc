"""A `torch.utils.data.DataLoader` that reads tables with one engine."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, cast, get_args

import torch
from torch.utils.data import Subset, default_collate

from fastcass._loader import State
from fastcass._pipeline.iterators import EpochIterator
from fastcass._pipeline.stats import Stats
from fastcass._pipeline.transforms import Transforms, chained
from fastcass._spec.mix import Mix
from fastcass._spec.options import (
    CommonKeywords,
    EvenMode,
    Function,
    ShardKeywords,
    Shuffle,
    documents_options,
)
from fastcass._spec.settings import check_keywords
from fastcass._table import Table
from fastcass._util import parsing
from fastcass._util.lifetime import Closing
from fastcass.errors import ConfigError, StateError
from fastcass.torch._dataset import CassandraDataset, sampled_batches, unwrapped
from fastcass.torch._devices import parse_device
from fastcass.torch._iterable import CassandraIterableDataset, DatasetKeywords, Device
from fastcass.torch._transforming import Workers

# A trainer that makes a loader again from its attributes passes one of these.
_DEFAULT_COLLATE_FNS = (None, default_collate, torch.utils.data.default_convert)
_SHARED_WITH_TORCH = ("shuffle", "drop_last", "pin_memory", "timeout", "in_order")
_FOR_SAMPLED = ("transform", "batch_transform", "device", "seed")
_TO_RESUME = (
    "To resume, give the dataset to torchdata's StatefulDataLoader, or scan the table with "
    "fastcass.torch.DataLoader(table, shuffle=True)."
)
_ONLY_FOR_SCANS = {
    "stats": "For these figures, scan the table with fastcass.torch.DataLoader(table).",
    "state_dict": _TO_RESUME,
    "load_state_dict": _TO_RESUME,
}

_Init = TypeVar("_Init", bound=Callable[..., None])
_Value = TypeVar("_Value")


class _Overridable(Generic[_Value]):
    """A read-only property that gives way to an attribute which a subclass sets on the instance."""

    def __init__(self, get: Callable[[Any], _Value]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        return cast(_Value, self) if instance is None else self._get(instance)


def _noting_arguments(init: _Init) -> _Init:
    """Store the names of the arguments passed, to tell `drop_last=False` from that default."""
    _, *names = inspect.signature(init).parameters

    @wraps(init)
    def noting(self: "DataLoader", *positional: Any, **keywords: Any) -> None:
        self._passed = {*names[: len(positional)], *keywords}
        init(self, *positional, **keywords)

    return cast(_Init, noting)


class _Keywords(CommonKeywords, ShardKeywords, total=False):
    device: Device


@documents_options(["batch_size", *DatasetKeywords.__annotations__])
class DataLoader(Closing, torch.utils.data.DataLoader[Any]):
    """Loads batches of tensors from a `Table`, or from either dataset of this package.

    One engine in this process reads the table, and decodes rows straight into each batch. Workers
    only run the transforms and `collate_fn`, so `num_workers` changes neither the rows, their order
    nor the transforms' random numbers.

    A `Table`, a `mix` or a `CassandraIterableDataset` is scanned, and takes every argument but the
    two samplers. One that you pass, such as `shuffle=False`, overrides the dataset's own. Left out,
    `rank` and `world_size` come from the process group. A scan also has `stats`, `set_epoch`,
    `state_dict`, `load_state_dict`, `real_rows` and `refresh_cache`.

    A `CassandraDataset`, or a `Subset` of one, takes torch's arguments, `transform`,
    `batch_transform`, `device` and `seed`. Any other dataset is read as by torch's own loader.

    Args:
        dataset: What to read.
        sampler: The indices of a map-style dataset, in the order in which to read them.
        batch_sampler: The same, as a list for each batch.
        num_workers: How many processes run the transforms. With 0, they run in this one.
        worker_init_fn: Called in each worker as it starts, with the worker's number.
        multiprocessing_context: How workers are started, such as `"spawn"`.
        generator: A `torch.Generator` for the sampler. A scan takes its initial seed as `seed`.
        prefetch_factor: How many batches each worker is given ahead.
        persistent_workers: Keep the workers from one epoch to the next.
        pin_memory_device: Passed on to torch, which has deprecated it.
        even: How the ranks of a process group come to take the same number of steps in a scan. With
            `"pad"`, short ranks repeat rows until all are done. `"drop"` stops at the shortest.
            None lets each rank end with its own rows, for evaluation.
        {options}

    The arguments from `hosts` on are settings. Each beats its `FASTCASS_*` variable.

    Example:
        >>> from fastcass.torch import DataLoader
        >>> with DataLoader(table, batch_size=256, shuffle=True) as loader:
        ...     [tuple(features.shape) for features, labels in loader]
        [(256, 64), (256, 64), (88, 64)]
    """

    _passed: set[str]

    @_noting_arguments
    def __init__(
        self,
        dataset: Table | Mix | torch.utils.data.Dataset[Any],
        batch_size: int | None = 1,
        shuffle: Shuffle | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Function | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        even: EvenMode | None = "pad",
        **options: Unpack[_Keywords],
    ) -> None:
        given: dict[str, Any] = dict(options)
        check_keywords(given, DataLoader.__init__, CassandraIterableDataset.__init__)
        own_collate_fn = None if collate_fn in _DEFAULT_COLLATE_FNS else collate_fn
        self._transforms: Transforms | None = None  # Only where a sampler chooses the rows.
        if isinstance(dataset, str | Table | Mix) or _is_scan(dataset):
            if sampler is not None or batch_sampler is not None:
                raise ConfigError(
                    "A scan takes no sampler. It shards itself by the process group, as a "
                    "DistributedSampler would, and shuffle=True gives a new order in each epoch. "
                    "For other samplers, use fastcass.torch.CassandraDataset(table)."
                )
            if generator is not None and given.get("seed") is None:
                given["seed"] = generator.initial_seed()
            torch_options = {
                "shuffle": shuffle,
                "drop_last": drop_last,
                "pin_memory": pin_memory,
                "timeout": timeout,
                "collate_fn": own_collate_fn,
                "in_order": in_order,
            }
            given |= {
                name: value
                for name, value in torch_options.items()
                if name in self._passed and value is not None
            }
            dataset = _as_dataset(dataset, batch_size, given)
            batch_size, shuffle = dataset._runner.options.batch_size, None
        elif unwrapped(dataset):
            batched = batch_size is not None or batch_sampler is not None
            self._transforms = _sampled_transforms(given, own_collate_fn, batched)
            if self._transforms:  # A trainer that makes a loader of its own keeps only this.
                collate_fn = self._transforms
            if generator is None and options.get("seed") is not None:
                seed = parsing.argument("seed", options["seed"], parsing.seed)
                generator = torch.Generator().manual_seed(seed)
            device = options.get("device")
            self._device = parsing.argument("device", device, parsing.optional(parse_device))
        elif options:
            raise ConfigError(
                f"{', '.join(options)} can be given only with a fastcass table or dataset whose "
                f"rows come straight from the table, and this is a {type(dataset).__name__}."
            )
        super().__init__(
            dataset,
            batch_size,
            None if shuffle is None else bool(shuffle),
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        modes = parsing.optional(parsing.one_of(get_args(EvenMode)))
        self.even = cast(EvenMode | None, parsing.argument("even", even, modes))
        self._workers = Workers(self) if num_workers else None
        if self._scans:
            self._meet_trainers(self._scan)

    def __iter__(self) -> Any:
        if self._scans:
            return self._scan._epoch(self.even, self._workers)
        if self._transforms is None:
            return super().__iter__()
        return EpochIterator(sampled_batches(self, self._transforms, self._device, self._workers))

    def __len__(self) -> int:
        return self._scan._length(self.even) if self._scans else super().__len__()

    def __bool__(self) -> bool:
        return self._scans or len(self) > 0

    def real_rows(self, batch_idx: int | None = None) -> torch.Tensor:
        """Return a boolean for each row of a batch: True for a real row, and False for padding.

        Padding is the rows that a scan repeats to fill a rank's steps. A metric that is summed
        over the real rows of all ranks counts each row once. A batch may have no real row. The
        tensor is on the CPU, and describes the rows as they were before any `collate_fn`.

        Args:
            batch_idx: The batch's number in its epoch, from 0. Left out, it is the batch that was
                delivered last. Pass it under a trainer that reads ahead, as Lightning does. It
                must be one of the last four.

        Example:
            >>> from fastcass.torch import DataLoader
            >>> loader = DataLoader(table, 256, steps_per_epoch=4)
            >>> [len(labels[loader.real_rows()]) for features, labels in loader]
            [256, 256, 88, 0]
        """
        if not self._scans:
            raise ConfigError(
                "real_rows() is for a loader that scans a table. This one has a sampler, and does "
                "not know which rows that repeats. Use fastcass.torch.DataLoader(table)."
            )
        index = parsing.argument("batch_idx", batch_idx, parsing.optional(parsing.integer(0)))
        if (epoch := self._scan._runner.counter.latest) is None:
            raise StateError("This loader has delivered no batch yet. Ask inside the loop.")
        rows, padding = epoch.padding(index)
        is_real = torch.ones(rows, dtype=torch.bool, device="cpu")
        for each in padding:
            is_real[each.start : each.stop] = False
        return is_real

    def close(self) -> None:
        """Release connections, threads and workers. Batches stay valid. A new epoch reconnects."""
        if self._workers:
            self._workers.close()
        if self._scans:
            self._scan.close()
        elif found := unwrapped(self.dataset):
            found[0].close()

    # Trainers choose how to treat a loader by whether it has these members. So where the dataset is
    # no scan, each is an `AttributeError`, and `__getattr__` says why.
    @_Overridable
    def stats(self) -> Stats:
        """The figures of the epoch that is running, or else of the last one."""
        return self._scan.stats

    @_Overridable
    def set_epoch(self) -> Callable[[int], None]:
        """`set_epoch(epoch)` chooses the epoch of the next iteration."""
        return self._scan.set_epoch

    @_Overridable
    def refresh_cache(self) -> Callable[[], None]:
        """`refresh_cache()` discards the cached rows, so that the next epoch fetches them again."""
        return self._scan.refresh_cache

    if TYPE_CHECKING:  # `_meet_trainers` sets these two on the instance.

        def state_dict(self, *, steps: int | None = None) -> dict[str, Any]:
            """Return the position after the last batch delivered. It is small and JSON-safe."""

        def load_state_dict(self, state: State, *, strict: bool = True) -> None:
            """Make the next iteration give the batches that would have followed `state`."""

    else:

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(_why_missing(self, name))

    def _meet_trainers(self, scan: CassandraIterableDataset) -> None:
        self.sampler.set_epoch = scan._set_sampler_epoch  # type: ignore[attr-defined]
        # Accelerate would make its own loader from the dataset, and shard this rank's shard again.
        self._is_accelerate_prepared = True
        if scan._runner.options.in_order:
            # Lightning checks against a protocol, and so would find a property on any loader.
            vars(self).update(state_dict=scan.state_dict, load_state_dict=scan.load_state_dict)

    @property
    def _scans(self) -> bool:
        return _is_scan(self.dataset)

    @property
    def _scan(self) -> CassandraIterableDataset:
        if not self._scans:
            raise AttributeError("_scan")
        return cast(CassandraIterableDataset, self.dataset)


def _why_missing(loader: DataLoader, name: str) -> str:
    if name in ("state_dict", "load_state_dict") and loader._scans:
        return f"A loader with in_order=False has no {name}. Leave in_order out."
    if name in _ONLY_FOR_SCANS and _is_map_style(loader.dataset):
        return (
            f"This loader has no {name}, because its CassandraDataset is read by index and not "
            f"scanned. {_ONLY_FOR_SCANS[name]}"
        )
    return f"{type(loader).__name__!r} object has no attribute {name!r}"


def _is_scan(dataset: object) -> bool:
    """Whether `dataset` is a `CassandraIterableDataset` that does not override `__iter__`."""
    return getattr(type(dataset), "__iter__", None) is CassandraIterableDataset.__iter__


def _is_map_style(dataset: object) -> bool:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return isinstance(dataset, CassandraDataset)


def _sampled_transforms(options: dict[str, Any], collate_fn: Any, batched: bool) -> Transforms:
    if others := [name for name in options if name not in _FOR_SAMPLED]:
        raise ConfigError(
            f"{others[0]}= does not apply to a loader of a CassandraDataset, which takes torch's "
            f"arguments and {', '.join(_FOR_SAMPLED)}. Give cache= and settings to the dataset, "
            "and shard it with a DistributedSampler."
        )
    transform, batch_transform = (
        parsing.argument(name, options.get(name), parsing.optional(parsing.function))
        for name in ("transform", "batch_transform")
    )
    return Transforms(transform, collate_fn, batch_transform, batched, default_collate)


def _as_dataset(
    source: Any, batch_size: int | None, options: dict[str, Any]
) -> CassandraIterableDataset:
    """Return the dataset to iterate: `source` itself, unless the loader's arguments change it."""
    if not isinstance(source, CassandraIterableDataset):
        return CassandraIterableDataset(source, batch_size, **options)
    own = source._runner.options.batch_size
    if own is None and batch_size is not None:
        options = options | {"batch_size": batch_size}
    elif batch_size not in (None, 1, own):
        raise ConfigError(
            f"The dataset has batch_size={own} and the loader {batch_size}. Give only one."
        )
    arguments = vars(source._runner.options)
    present = arguments | {"timeout": arguments["timeout"] or 0, "shuffle": source._shuffle}
    options = {
        name: value
        for name, value in options.items()
        if name not in _SHARED_WITH_TORCH or value != present[name]
    }
    if not options:
        return source
    if fixed := sorted({"rank", "world_size", "sharding"} & set(options)):
        raise ConfigError(f"{fixed[0]}= decides the dataset's rows. Give it to the dataset.")
    for name in ("transform", "batch_transform"):
        options = options | {name: chained(arguments[name], options.get(name))}
    return source._changed(options)
