"""The map-style dataset, and its batches under our own `DataLoader`."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Self

import torch
from torch.utils.data import Dataset, Subset, get_worker_info

from fastcass._loader import checked_table
from fastcass._ops.lookups.reader import Reader
from fastcass._pipeline.transforms import Transforms, chained, samples_of
from fastcass._plan.order import step_seeds
from fastcass._spec.settings import check_keywords
from fastcass._table import Table
from fastcass._util import parsing
from fastcass.errors import StoppedError
from fastcass.torch._slabs import PageableSlabs, choose_slabs
from fastcass.torch._trainers import data_parallel_shard
from fastcass.torch._transforming import STOP_ITERATION, Workers, route

_BATCHES_AHEAD = 2

# The dataset whose `__getitems__` this thread is in, and the rows that it has fetched, by index.
_fetched: ContextVar[tuple[object, dict[int, list[Any]]]] = ContextVar("fetched")


class CassandraDataset(Dataset[Any]):
    """The rows of a table by index. A batch of indices is fetched with a few concurrent queries.

    It reads its keys when it is made, and never shards itself: that is its sampler's job. Where
    all you need is every row in a random order, a scan with `shuffle=True` is several times faster.

    Args:
        table: What to read.
        keys: The primary key of each index, as a tuple where it is composite. Left out, they are
            those of the table's rows, in the order of `table.read()`.
        transform: A function of one sample, which is shaped like `columns`.
        **settings: Any setting, such as `consistency="LOCAL_QUORUM"`.
    """

    def __init__(
        self,
        table: Table,
        *,
        keys: Iterable[Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        **settings: Any,
    ) -> None:
        check_keywords(settings, CassandraDataset.__init__)
        self.transform = parsing.argument(
            "transform", transform, parsing.optional(parsing.function)
        )
        self._reader = Reader(checked_table(table), keys, settings)
        self._settings = self._reader.settings
        self._slabs = PageableSlabs()

    def __len__(self) -> int:
        return len(self._reader.keys)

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
                samples, transform = self._samples(indices), self.transform
                return samples if transform is None else [transform(each) for each in samples]
            # A subclass's own method must see each index. If they are ours, it finds rows waiting.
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
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _samples(self, indices: Sequence[int]) -> list[Any]:
        if worker := get_worker_info():
            self._reader.settings = self._settings.shared_by(worker.num_workers)
        decoded = self._reader.read(indices, self._slabs.take)
        return samples_of(decoded.batch(self._slabs.view))


def unwrapped(dataset: Any) -> tuple[CassandraDataset, list[Sequence[int]]] | None:
    """The dataset under any `Subset`s, and their indices. None if a subclass has its own ways."""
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
) -> Generator[Any, None, None]:
    """One epoch of the loader's sampler, through one engine and straight into each batch."""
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
    batches = dataset._reader.read_ahead(
        map(resolved, sampled), _BATCHES_AHEAD, slabs.take, transforms.batched
    )
    with closing(batches):
        delivered = slabs.deliver(batches)
        if finish:
            delivered = finish(delivered, step_seeds((seed, data_parallel_shard().rank), 0))
        for _, batch in delivered:
            yield batch
