"""Epoch numbers for the workers of torch's own DataLoader."""

from typing import Any

import torch

_MAX_WORKERS = 1024


class WorkerEpochs:
    """Each worker's next epoch, in shared memory.

    A worker has a copy of the dataset: it may be new in every epoch, or never hear of `set_epoch`.
    """

    def __init__(self) -> None:
        # One entry for each worker, and a last one for `in_use`.
        self._shared = torch.zeros(_MAX_WORKERS + 1, dtype=torch.int64, device="cpu")
        self._shared.share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._shared = state["_shared"].share_memory_()

    @property
    def in_use(self) -> bool:
        """Whether the latest epoch ran in workers."""
        return bool(self._shared[-1])

    @in_use.setter
    def in_use(self, in_use: bool) -> None:
        self._shared[-1] = in_use

    def choose(self, epoch: int, worker: int | None) -> None:
        """For one worker, or for all."""
        self._shared[slice(_MAX_WORKERS) if worker is None else worker] = epoch

    def take(self, worker: int) -> int:
        epoch = int(self._shared[worker])
        self._shared[worker] = epoch + 1
        self.in_use = True
        return epoch
