"""A `torch.utils.data.DataLoader` that scans tables with one engine."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from fastcass._feed import Feed
from fastcass._loader import Controls
from fastcass._table import Table
from fastcass.errors import ConfigError
from fastcass.torch._iterable import CassandraIterableDataset


class DataLoader(Controls, torch.utils.data.DataLoader[Any]):
    """Loads batches of tensors from a `Table` or a `CassandraIterableDataset`.

    It takes torch's arguments and those of `CassandraIterableDataset`, and treats any other
    dataset just as torch's own loader does.

    One engine in this process reads the table, and decodes rows straight into each batch, so
    `num_workers` changes neither the rows nor their order.
    """

    def __init__(
        self,
        dataset: Table | torch.utils.data.Dataset[Any],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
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
        **options: Any,
    ) -> None:
        if isinstance(dataset, str | Table | CassandraIterableDataset):
            for name, given in {
                "shuffle": shuffle,
                "sampler": sampler,
                "batch_sampler": batch_sampler,
                "collate_fn": collate_fn,
            }.items():
                if given not in (None, False):
                    raise ConfigError(f"A scan does not take {name}=. Leave it out.")
            torch_options = {"drop_last": drop_last, "pin_memory": pin_memory, "timeout": timeout}
            options |= {name: value for name, value in torch_options.items() if value}
            options |= {} if in_order else {"in_order": False}
            dataset = _scan(dataset, batch_size, options)
            batch_size = dataset._feed.options.batch_size
        elif options:
            raise ConfigError(
                f"{', '.join(options)} can be given only with a fastcass table or dataset, and "
                f"this is a {type(dataset).__name__}."
            )
        super().__init__(
            dataset,
            batch_size,
            shuffle,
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

    def __iter__(self) -> Any:
        return iter(self.dataset) if self._scans else super().__iter__()

    def __len__(self) -> int:
        if self._scans:
            raise TypeError("A scan has no len(), because rows are not counted beforehand.")
        return super().__len__()

    def __bool__(self) -> bool:
        return self._scans or len(self) > 0

    def close(self) -> None:
        if self._scans:
            super().close()

    @property
    def _scans(self) -> bool:
        return isinstance(self.dataset, CassandraIterableDataset)

    @property
    def _feed(self) -> Feed:  # type: ignore[override]
        if not isinstance(self.dataset, CassandraIterableDataset):
            raise AttributeError("Only a loader that scans a table has this.")
        return self.dataset._feed


def _scan(source: Any, batch_size: int | None, options: dict[str, Any]) -> CassandraIterableDataset:
    """The dataset to iterate: `source` itself, unless the loader's arguments change it."""
    if not isinstance(source, CassandraIterableDataset):
        return CassandraIterableDataset(source, batch_size, **options)
    own = source._feed.options.batch_size
    if own is None and batch_size is not None:
        options = options | {"batch_size": batch_size}
    elif batch_size not in (None, 1, own):
        raise ConfigError(
            f"The dataset has batch_size={own} and the loader {batch_size}. Give only one."
        )
    return CassandraIterableDataset(**source._arguments() | options) if options else source
