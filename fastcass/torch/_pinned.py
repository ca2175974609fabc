"""Batches in pinned memory, each from torch's pinned allocator.

The user may start a copy on any stream and drop the tensor at once. Only that allocator hears of
such copies, so only it can tell when a block is free.

Allocating is a CUDA call, which only the user's thread may make. So it allocates one slab for each
batch that it delivers, and the read-ahead decodes into those. While none is in stock, a batch is
decoded into pageable memory and copied on delivery, which adds one slab to those in circulation.
"""

import weakref
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fastcass._decode.base import Decoded, Memory, Placement
from fastcass._decode.slabs import Tag, Tagged
from fastcass._util.lookahead import Peekable
from fastcass._util.process_lock import ProcessLock
from fastcass.torch._slabs import Target, each_tensor, element_type

_MAX_PINNED_BYTES = 2 << 30


class PinnedSlabs(Target[Any]):
    """A slab is a pinned tensor of bytes, whose storage its batch shares, or else an array."""

    def __init__(self) -> None:
        self._stock: deque[tuple[Memory, torch.Tensor]] = deque()
        self._pinned: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._last_size = self._largest = 0
        self._lock = ProcessLock()

    def take(self, size: int) -> tuple[Memory, Any]:
        with suppress(IndexError):
            memory, slab = self._stock.popleft()
            if size <= len(slab) <= 2 * size:  # Dropping one that was never used calls no CUDA.
                return memory, slab
        memory = np.empty(size, np.uint8)
        return memory, memory

    def view(self, slab: Any, placement: Placement) -> torch.Tensor:
        offset, size, shape, _, _ = placement
        part: torch.Tensor = slab[offset : offset + size]
        return part.view(element_type(placement)).view(shape)

    def prepare(self, decoded: Decoded[Any]) -> Decoded[Any]:
        return decoded

    def deliver(self, batches: Peekable[tuple[Tag, Decoded[Any]]]) -> Tagged[Tag]:
        for tag, decoded in batches:
            size = decoded.size
            if not isinstance(decoded.slab, torch.Tensor):
                slab, _ = self._allocate(size)
                slab.numpy()[:] = decoded.slab
                decoded = replace(decoded, slab=slab)
            # Where sizes vary, as those of ragged rows do, a little more makes most batches fit.
            spare, is_pinned = self._allocate(size if size == self._last_size else size * 5 // 4)
            if is_pinned:
                self._stock.append((spare.numpy(), spare))
            self._last_size = size
            yield tag, decoded.batch(self.view)

    def move(self, batches: Tagged[Tag]) -> Tagged[Tag]:
        for tag, batch in batches:
            yield tag, each_tensor(batch, "pin_memory", lambda part: part.pin_memory())

    def _allocate(self, size: int) -> tuple[torch.Tensor, bool]:
        # Pinned memory cannot be swapped out, so a user who keeps every batch gets pageable ones.
        with self._lock.current:
            kept, self._largest = len(self._pinned), max(self._largest, size)
            pin = kept < 4 or kept * self._largest < _MAX_PINNED_BYTES
            slab = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pin)
            if pin:
                self._pinned.add(slab.untyped_storage())
        return slab, pin
