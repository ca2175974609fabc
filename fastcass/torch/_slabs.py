"""Slabs whose arrays are tensors. Those in pinned memory and on a GPU have files of their own."""

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch

from fastcass._decode.base import Decoded, Memory, Placement, Slab
from fastcass._decode.slabs import NumpySlabs, Slabs, Tag, Tagged
from fastcass._spec.columns import Batch
from fastcass._util.lookahead import Peekable
from fastcass._util.nested import rebuilt


class Target(Slabs[Slab]):
    """The memory in which the user receives batches: pageable, pinned or on a device."""

    def move(self, batches: Tagged[Tag]) -> Tagged[Tag]:
        """Move batches that transforms have made into this kind of memory."""
        return batches


class PageableSlabs(NumpySlabs, Target[Memory]):
    def view(self, slab: Memory, placement: Placement) -> torch.Tensor:
        offset, _, shape, dtype, storage = placement
        if storage.kind in "mM":
            storage = np.dtype("int64")
        tensor = torch.from_numpy(np.ndarray(shape, storage, slab, offset))  # type: ignore[arg-type]
        return tensor.view(torch.bfloat16) if dtype == "bfloat16" else tensor


class OtherDeviceSlabs(PageableSlabs):
    """For devices without CUDA's streams: a plain copy at delivery."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def prepare(self, decoded: Decoded[Memory]) -> Decoded[Memory]:
        return decoded

    def deliver(self, batches: Peekable[tuple[Tag, Any]]) -> Tagged[Tag]:
        for tag, decoded in batches:
            yield tag, decoded.batch(lambda *place: self.view(*place).to(self._device))

    def move(self, batches: Tagged[Tag]) -> Tagged[Tag]:
        for tag, batch in batches:
            yield tag, each_tensor(batch, "to", lambda part: part.to(self._device))


def element_type(placement: Placement) -> torch.dtype:
    """Return the dtype of an array's tensor. Torch has no times, so those are int64."""
    return torch.int64 if placement.storage.kind in "mM" else getattr(torch, placement.dtype)


def each_tensor(batch: Batch, method: str, change: Callable[[Batch], Batch]) -> Batch:
    """Return `batch` with `change` applied to each tensor, and to any object that has `method`."""
    if callable(getattr(batch, method, None)):  # A user type may have a field of that name.
        return change(batch)
    if isinstance(batch, MutableMapping):
        changed = copy.copy(batch)
        changed.update({key: each_tensor(value, method, change) for key, value in batch.items()})
        return changed
    if isinstance(batch, list | tuple):
        return rebuilt(batch, (each_tensor(item, method, change) for item in batch))
    return batch
