"""The map-style dataset, and its batches under our own `DataLoader`."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Unpack

import torch
from torch.utils.data import Dataset, Subset, get_worker_info

from fastcass._ops.indexing import open_indexed
from fastcass._pipeline.transforms import Transforms, chained, samples_of
from fastcass._plan.order import step_seeds
from fastcass._spec.cluster import settings_for
from fastcass._spec.columns import Batch
from fastcass._spec.settings import SettingKeywords, check_keywords
from fastcass._spec.table import checked_table
from fastcass._table import Table
from fastcass._util import parsing
from fastcass._util.lifetime import Closing
from fastcass._util.lookahead import Lookahead
from fastcass.errors import StoppedError
from fastcass.torch._collation import Collated, as_collated, is_stacked
from fastcass.torch._devices import choose_slabs
from fastcass.torch._slabs import PageableSlabs
from fastcass.torch._trainers import data_parallel_shard, is_default_collate_next
from fastcass.torch._transforming import STOP_ITERATION, Workers, route

_BATCHES_AHEAD = 2

# The dataset whose `__getitems__` this thread is in, and the rows that it has fetched, by index.
_fetched: ContextVar[tuple[object, dict[int, list[Any]]]] = ContextVar("fetched")


class CassandraDataset(Closing, Dataset[Any]):
    """The rows of a table by index. A batch of indices is fetched with a few concurrent queries.

    It reads its keys when it is made, and never shards itself: that is its sampler's job. With
    `cache`, that same scan stores the rows, and indices are then served from local files.

    Args:
        table: What to read.
        keys: The primary key of each index, as a tuple where it is composite. Left out, they are
            those of the table's rows, in the order of `table.read()`.
        transform: A function of one sample, which is shaped like `columns`.
        cache: A folder for the rows. A dataset that finds them there reads none from the server.
        **settings: Any setting, such as `consistency="LOCAL_QUORUM"`.

    Example:
        >>> from fastcass.torch import CassandraDataset
        >>> with CassandraDataset(table, keys=[7, 8, 9]) as dataset:
        ...     features, label = dataset[0]
        >>> len(dataset), features.shape
        (3, torch.Size([64]))
    """

    def __init__(
        self,
        table: Table,
        *,
        keys: Iterable[Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        check_keywords(settings, CassandraDataset.__init__)
        self.transform = parsing.argument(
            "transform", transform, parsing.optional(parsing.function)
        )
        spec = checked_table(table)
        folder = parsing.argument("cache", cache, parsing.optional(parsing.path))
        self._settings = settings_for(spec.cluster, settings)
        self._rows = open_indexed(spec, keys, folder, self._settings)
        self._is_in_worker = False
        self._slabs = PageableSlabs()

    def __len__(self) -> int:
        return len(self._rows.keys)

    def __getitem__(self, index: int) -> Any:
        owner, waiting = _fetched.get((None, {}))
        fetched = waiting.get(index) if owner is self and isinstance(index, int) else None
        sample = fetched.pop() if fetched else self._samples([index])[0]
        return sample if self.transform is None else self.transform(sample)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        waiting: dict[int, list[Any]] = {}
        outer = _fetched.set((self, waiting))
        try:
            if type(self).__getitem__ is CassandraDataset.__getitem__:
                batch, transform = self._batch(indices), self.transform
                is_plain = transform is None and is_default_collate_next(sys._getframe().f_back)
                if is_plain and len(indices) and is_stacked(batch):
                    return [Collated(as_collated(batch))]
                samples = samples_of(batch)
                return samples if transform is None else [transform(each) for each in samples]
            # A subclass's `__getitem__` must see each index. Unless it also overrides `__len__`,
            # the indices are taken to be ours, and their rows are fetched ahead in one batch.
            if type(self).__len__ is CassandraDataset.__len__:
                for index, sample in zip(indices, self._samples(indices), strict=True):
                    waiting.setdefault(int(index), []).append(sample)
            return [self[int(index)] for index in indices]
        except StopIteration as error:  # Torch would take it for the end of the epoch.
            raise StoppedError(STOP_ITERATION) from error
        finally:
            _fetched.reset(outer)

    def close(self) -> None:
        """Release connections and threads. The next look-up connects again."""
        self._rows.close()

    def _samples(self, indices: Sequence[int]) -> list[Any]:
        return samples_of(self._batch(indices))

    def _batch(self, indices: Sequence[int]) -> Batch:
        if not self._is_in_worker and (worker := get_worker_info()):
            self._rows, self._is_in_worker = self._rows.shared_by(worker.num_workers), True
        return self._rows.read(indices, self._slabs.take).batch(self._slabs.view)


def unwrapped(dataset: Any) -> tuple[CassandraDataset, list[Sequence[int]]] | None:
    """Return the dataset under any `Subset`s, and their indices. None if it overrides look-ups."""
    subsets = []
    while type(dataset) is Subset:
        subsets.append(dataset.indices)
        dataset = dataset.dataset
    is_plain = isinstance(dataset, CassandraDataset) and all(
        getattr(type(dataset), name) is getattr(CassandraDataset, name)
        for name in ("__getitem__", "__getitems__")
    )
    return (dataset, subsets) if is_plain else None


def sampled_batches(
    loader: torch.utils.data.DataLoader[Any],
    transforms: Transforms,
    device: torch.device | None,
    workers: Workers | None,
) -> Generator[Batch, None, None]:
    """Yield one epoch of the loader's sampler. One engine fetches the rows of every batch."""
    found = unwrapped(loader.dataset)
    assert found is not None
    dataset, subsets = found

    def resolved(indices: Any) -> Any:
        for subset in subsets:
            indices = [subset[index] for index in indices]
        return indices

    # Drawn where torch draws its workers' seed, so that the sampler gives the order it would there.
    seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator))
    transforms = replace(transforms, transform=chained(dataset.transform, transforms.transform))
    target = choose_slabs(device, loader.pin_memory, dataset._settings.prefetch_batches)
    slabs, finish, _ = route(transforms, target, workers)
    sampled: Any = loader.batch_sampler if transforms.batched else zip(loader.sampler)
    batches = dataset._rows.read_ahead(
        map(resolved, sampled), _BATCHES_AHEAD, slabs.take, batched=transforms.batched
    )
    with closing(batches):
        delivered = slabs.deliver(Lookahead((tag, slabs.prepare(each)) for tag, each in batches))
        if finish:
            seeds = step_seeds((seed, data_parallel_shard().rank), 0)
            delivered = finish((tag, batch, next(seeds)) for tag, batch in delivered)
        for _, batch in delivered:
            yield batch
