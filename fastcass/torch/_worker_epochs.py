"""Epoch numbers for the workers of torch's own DataLoader."""

from typing import Any

import torch

_MAX_WORKERS = 1024


class WorkerEpochs:
    """The number of each worker's next epoch, in shared memory.

    The dataset cannot hold it, because each worker has its own copy. That copy is either made again
    for every epoch or, in a persistent worker, never sees a call of `set_epoch`.
    """

    def __init__(self) -> None:
        # One entry for each worker, and a last one for `in_use`.
        entries = torch.zeros(_MAX_WORKERS + 1, dtype=torch.int64, device="cpu")
        self.__setstate__({"_shared": entries})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._shared: torch.Tensor = state["_shared"].share_memory_()

    @property
    def in_use(self) -> bool:
        """Whether the latest epoch ran in workers."""
        return bool(self._shared[-1])

    @in_use.setter
    def in_use(self, in_use: bool) -> None:
        self._shared[-1] = in_use

    def choose(self, epoch: int, worker: int | None) -> None:
        """Set the next epoch of one worker, or of all if `worker` is None."""
        self._shared[slice(_MAX_WORKERS) if worker is None else worker] = epoch

    def take(self, worker: int) -> int:
        """Return the worker's next epoch, and advance it by one."""
        epoch = int(self._shared[worker])
        self._shared[worker] = epoch + 1
        self.in_use = True
        return epoch
