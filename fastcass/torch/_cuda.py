"""Batches on a CUDA device.

Consecutive small batches are decoded into one block of pinned memory, which goes to the device in
one copy on a side stream. Each batch is then only a few views of that block.

All CUDA calls happen on the user's thread, inside `next()`. No background thread can then disturb a
graph capture, or open a context on the wrong GPU. Allocating and freeing pinned memory are such
calls, so the read-ahead only borrows it. While none is free, a block is decoded into pageable
memory and copied once more on delivery, which adds one buffer to those in circulation.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastcass._decode.base import Decoded, Memory, Placement
from fastcass._decode.slabs import Tag, Tagged
from fastcass._native.pool import ALIGNMENT
from fastcass._spec.columns import Batch
from fastcass._util.lookahead import Lookahead, Peekable
from fastcass._util.process_lock import ProcessLock
from fastcass.torch._slabs import Target, each_tensor, element_type

_BLOCK_BYTES = 1 << 20  # A batch that the user keeps on the device keeps its whole block.


class _Pinned(NamedTuple):
    tensor: torch.Tensor
    memory: NDArray[np.uint8]


# Buffers that are no longer in a block, each with the event that ends its copy, if it was sent.
_Returned = deque[tuple[_Pinned, torch.cuda.Event | None]]


class _Block:
    """The slabs of some batches. Whichever thread drops it, its pinned buffer is returned."""

    def __init__(self, size: int, pinned: _Pinned | None, returned: _Returned) -> None:
        self.size = size
        self.pinned = pinned
        self._returned = returned
        self.done: torch.cuda.Event | None = None  # Set once it has been sent.
        self.on_device: dict[torch.dtype, torch.Tensor] = {}  # The whole block, as each dtype.
        self.streams: list[torch.cuda.Stream] = []  # Those that have waited for its copy.
        self.memory = pinned.memory if pinned else np.empty(size, np.uint8)

    def __del__(self) -> None:
        if self.pinned:
            self._returned.append((self.pinned, self.done))


_Slab = tuple[_Block, int]  # A block, and where in it the slab starts.


class _Moved(NamedTuple, Generic[Tag]):
    """A transformed batch on its way to the device."""

    tag: Tag
    batch: Batch
    written: list[torch.Tensor]
    done: torch.cuda.Event


class CudaSlabs(Target[_Slab]):
    def __init__(self, device: torch.device, prefetch_batches: int) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device = torch.device("cuda", index)
        self.ahead = prefetch_batches
        self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        self._returned: _Returned = deque()
        self._free: list[_Pinned] = []
        self._lock = ProcessLock()

    def take(self, size: int) -> tuple[Memory, _Slab]:
        return self.take_all([size])[0]

    def take_all(self, sizes: Sequence[int]) -> list[tuple[Memory, _Slab]]:
        taken: list[tuple[Memory, _Slab]] = []
        for own in _in_blocks(sizes):
            total = max(sum(own), ALIGNMENT)
            block, start = _Block(total, self._borrow(total), self._returned), 0
            for size in own:
                taken.append((block.memory[start : start + size], (block, start)))
                start += size
        return taken

    def view(self, slab: _Slab, placement: Placement) -> torch.Tensor:
        (block, start), element = slab, element_type(placement)
        if (whole := block.on_device.get(element)) is None:
            whole = block.on_device[element] = block.on_device[torch.uint8].view(element)
        first = (start + placement.offset) // placement.storage.itemsize
        # `data` gives it a version counter of its own. With a shared one, changing a batch in
        # place would make autograd refuse the backward pass of an earlier batch.
        return whole.as_strided(placement.shape, _strides(placement.shape), first).data

    def prepare(self, decoded: Decoded[_Slab]) -> Decoded[_Slab]:
        return decoded

    def deliver(self, batches: Peekable[tuple[Tag, Decoded[_Slab]]]) -> Tagged[Tag]:
        for tag, decoded in batches:
            for _, coming in [(tag, decoded), *batches.peek(self.ahead)]:
                if coming.slab[0].done is None:
                    self._send(coming.slab[0])
            block, consumer = decoded.slab[0], torch.cuda.current_stream(self._device)
            if consumer not in block.streams:
                block.streams.append(consumer)
                _hand_over(consumer, block.done, [block.on_device[torch.uint8]])
            yield tag, decoded.batch(self.view)

    def move(self, batches: Tagged[Tag]) -> Tagged[Tag]:
        copies = Lookahead(starmap(self._send_tensors, batches))
        for tag, batch, written, done in copies:
            copies.peek(self.ahead)
            _hand_over(torch.cuda.current_stream(self._device), done, written)
            yield tag, each_tensor(batch, "to", lambda part: part.to(self._device))

    def _borrow(self, size: int) -> _Pinned | None:
        with self._lock.current:
            for place, pinned in enumerate(self._free):
                if size <= len(pinned.memory) <= 2 * size:
                    return self._free.pop(place)
        return None

    def _send(self, block: _Block) -> None:
        self._reclaim()
        if block.pinned is None:
            block.pinned = self._borrow(block.size) or self._allocate(block.size)
            block.pinned.memory[: block.size] = block.memory
        with torch.cuda.stream(self._stream):
            # Allocated on this stream, it cannot be memory that other work still uses.
            copy = torch.empty(block.size, dtype=torch.uint8, device=self._device)
            copy.copy_(block.pinned.tensor[: block.size], non_blocking=True)
            block.done = self._stream.record_event()
        block.on_device[torch.uint8] = copy

    def _reclaim(self) -> None:
        """Free the returned buffers whose copies have ended. If many have not, wait for one."""
        returned = self._returned
        with self._lock.current:
            while returned:
                pinned, done = returned[0]
                if done is not None and not done.query():  # type: ignore[no-untyped-call]
                    if len(returned) <= self.ahead:
                        return
                    done.synchronize()  # A stream's wait does not stop the CPU, which writes next.
                returned.popleft()
                self._free.append(pinned)

    def _allocate(self, size: int) -> _Pinned:
        """Return a new buffer. It replaces the one that has been free longest, as none fits."""
        with self._lock.current:
            del self._free[:1]
        size = 1 << (size - 1).bit_length()  # Torch's allocator would round it up anyway.
        with torch.cuda.device(self._device):
            tensor = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        return _Pinned(tensor, tensor.numpy())

    def _send_tensors(self, tag: Tag, batch: Batch) -> _Moved[Tag]:
        written = []

        def send(part: object) -> object:
            if not isinstance(part, torch.Tensor) or not part.is_cpu or part.is_sparse:
                return part  # It is moved at delivery, on the consumer's own stream.
            written.append(part.pin_memory().to(self._device, non_blocking=True))
            return written[-1]

        with torch.cuda.stream(self._stream):
            sent = each_tensor(batch, "to", send)
            return _Moved(tag, sent, written, self._stream.record_event())


def _hand_over(consumer: torch.cuda.Stream, done: Any, written: list[torch.Tensor]) -> None:
    consumer.wait_event(done)  # Waiting for the side stream would include later copies.
    for tensor in written:
        tensor.record_stream(consumer)


def _in_blocks(sizes: Sequence[int]) -> list[list[int]]:
    """Group the sizes of consecutive slabs. A block holds one slab, or as many as fit."""
    blocks: list[list[int]] = []
    room = 0
    for size in sizes:
        if not blocks or size > room:
            blocks.append([])
            room = _BLOCK_BYTES
        blocks[-1].append(size)
        room -= size
    return blocks


@lru_cache(maxsize=64)
def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
