"""The Trainer's evaluation batches, and a way to gather their results that counts each row once.

The Trainer gathers tensors of equal size from all processes, and trims the total to a length that
it knew beforehand. A scan has no such length, and its shards end at different steps. So at each
step the processes tell each other how many real rows they have, and only those are gathered. A
process whose shard has ended runs the model on padding, so that it joins every collective.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, recursively_apply

from fastcass.accelerate import _PreparedLoader
from fastcass.torch import DataLoader


class EvaluationBatches:
    """What the Trainer gets as its evaluation loader. All processes must iterate it together."""

    def __init__(self, loader: DataLoader, accelerator: Accelerator) -> None:
        self._loader = loader
        self._accelerator = accelerator
        self._own_rows = 0  # The real rows in this process's present batch.
        self._rows: list[list[int]] = []  # The real rows at each step, of each process.

    @property
    def rows(self) -> int:
        """The real rows of all processes so far."""
        return sum(map(sum, self._rows))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._rows = []
        # Under tensor parallelism several processes read one shard, and only the first counts.
        shards = self._from_all(self._loader._scan._shard.rank)
        counts = shards.index(self._loader._scan._shard.rank) == self._accelerator.process_index
        with closing(self._loader):
            for batch in _PreparedLoader(self._accelerator, self._loader):
                self._own_rows = int(self._loader.real_rows().sum()) if counts else 0
                self._rows.append(self._from_all(self._own_rows))
                yield batch

    def gather(self, values: Any) -> Any:
        """Return the present step's `values` of all processes, for their real rows only."""
        if _are_tensors(values):
            return recursively_apply(self._gather_tensor, values)
        return gather_object(list(values) if self._own_rows else [])

    def in_table_order(self, results: Any) -> Any:
        """Put arrays of all rows, which were gathered step by step, in the order of the shards."""
        if isinstance(results, tuple | list):
            ordered = list(map(self.in_table_order, results))
            return ordered if isinstance(results, list) else tuple(ordered)
        if isinstance(results, dict):
            return {name: self.in_table_order(each) for name, each in results.items()}
        processes = self._accelerator.num_processes
        if processes == 1 or not isinstance(results, np.ndarray) or len(results) != self.rows:
            return results
        owners = np.repeat(np.tile(np.arange(processes), len(self._rows)), np.ravel(self._rows))
        return results[np.argsort(owners, kind="stable")]

    def _gather_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        own = tensor if tensor.ndim else tensor[None]
        # The Trainer repeats a batch's loss to the full batch size, even if the batch is short.
        if not self._own_rows or own.shape == (self._loader.batch_size,):
            own = own[: self._own_rows]
        if self._accelerator.num_processes == 1:
            return own
        lengths = self._from_all(len(own))
        padded = own.new_zeros((max(lengths), *own.shape[1:]))
        padded[: len(own)] = own
        parts = self._accelerator.gather(padded).chunk(len(lengths))
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])

    def _from_all(self, number: int) -> list[int]:
        own = torch.tensor([number], device=self._accelerator.device)
        numbers: list[int] = self._accelerator.gather(own).tolist()
        return numbers


def _are_tensors(values: Any) -> bool:
    try:
        recursively_apply(lambda tensor: tensor, values, error_on_other_type=True)
    except TypeError:
        return False
    return True
