"""Slabs whose arrays are tensors: in pageable memory, in pinned memory, or on a device.

All CUDA calls happen on the consumer's thread, inside `next()`. No background thread can then
disturb a graph capture, or open a context on the wrong GPU.
"""

import copy
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any, Generic, NamedTuple

import numpy as np
import torch

from fastcass._decode.base import Decoded, Memory, Placement, Slab
from fastcass._decode.slabs import NumpySlabs, Slabs, Tag, Tagged
from fastcass._spec.columns import Batch
from fastcass._util.nested import rebuilt
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import ConfigError

_MAX_PINNED_BYTES = 2 << 30


class Target(Slabs[Slab]):
    """The memory in which the user receives batches: pageable, pinned or on a device."""

    ahead = 0  # Batches that it takes before it gives the first.

    def move(self, batches: Tagged[Tag]) -> Tagged[Tag]:
        """Move batches that transforms have made into this kind of memory."""
        return batches


def parse_device(device: torch.device | str | int) -> torch.device:
    try:
        return torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError("a torch device, such as 'cuda' or 'cuda:1'") from None


def choose_slabs(
    device: torch.device | None, pin_memory: bool, prefetch_batches: int
) -> Target[Any]:
    if device is None or device.type == "cpu":
        if pin_memory and not torch.cuda.is_available():
            warnings.warn("pin_memory=True has no effect without a CUDA device.", stacklevel=3)
            return PageableSlabs()
        return PinnedSlabs() if pin_memory else PageableSlabs()
    if device.type != "cuda":
        return OtherDeviceSlabs(device)
    if not torch.cuda.is_available():
        raise ConfigError(f"device='{device}' needs CUDA, and torch finds none. Leave device= out.")
    return CudaSlabs(device, prefetch_batches)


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

    def view(self, slab: Memory, placement: Placement) -> torch.Tensor:
        return super().view(slab, placement).to(self._device)

    def move(self, batches: Tagged[Tag]) -> Tagged[Tag]:
        for tag, batch in batches:
            yield tag, _each(batch, "to", lambda part: part.to(self._device))


class _TensorSlabs(Target[torch.Tensor]):
    """The slab is a tensor of bytes, and a batch's tensors share its storage."""

    def view(self, slab: torch.Tensor, placement: Placement) -> torch.Tensor:
        offset, size, shape, dtype, storage = placement
        element = torch.int64 if storage.kind in "mM" else getattr(torch, dtype)
        return slab[offset : offset + size].view(element).view(shape)


class PinnedSlabs(_TensorSlabs):
    """Each batch comes from torch's pinned allocator.

    The user may start a copy on any stream and drop the tensor at once. Only that allocator hears
    of such copies, so only it can tell when a block is free.
    """

    def __init__(self) -> None:
        self._pinned: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._largest = 0
        self._lock = ProcessLock()

    def take(self, size: int) -> tuple[Memory, torch.Tensor]:
        # Pinned memory cannot be swapped out, so a user who keeps every batch gets pageable ones.
        with self._lock.current:
            kept, self._largest = len(self._pinned), max(self._largest, size)
            pin = kept < 4 or kept * self._largest < _MAX_PINNED_BYTES
            slab = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pin)
            if pin:
                self._pinned.add(slab.untyped_storage())
        return slab.numpy(), slab

    def move(self, batches: Tagged[Tag]) -> Tagged[Tag]:
        for tag, batch in batches:
            yield tag, _each(batch, "pin_memory", lambda part: part.pin_memory())


class _Copy(NamedTuple, Generic[Tag]):
    """A batch on its way to the device."""

    tag: Tag
    make_batch: Callable[[], Batch]
    written: list[torch.Tensor]  # On the device.
    done: torch.cuda.Event


class CudaSlabs(_TensorSlabs):
    """Decodes into a private ring of pinned slabs, and copies them ahead on a side stream."""

    def __init__(self, device: torch.device, prefetch_batches: int) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device = torch.device("cuda", index)
        self.ahead = prefetch_batches
        self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        # Pinned slabs that have been sent, oldest first. Dropping one in mid-copy is safe: torch's
        # allocator holds a block back until its copies have finished.
        self._sent: deque[tuple[torch.Tensor, torch.cuda.Event]] = deque()
        self._lock = ProcessLock()

    def take(self, size: int) -> tuple[Memory, torch.Tensor]:
        host = done = None
        with self._lock.current:
            if self._sent and (len(self._sent) > self.ahead or self._sent[0][1].query()):  # type: ignore[no-untyped-call]
                host, done = self._sent.popleft()
        if done is not None:
            done.synchronize()  # A stream's wait does not stop the CPU, which writes next.
        if host is None or len(host) < size:
            with torch.cuda.device(self._device):
                host = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        return host.numpy(), host

    def deliver(self, batches: Iterator[tuple[Tag, Decoded[torch.Tensor]]]) -> Tagged[Tag]:
        return self._copied_ahead(starmap(self._send, batches))

    def move(self, batches: Tagged[Tag]) -> Tagged[Tag]:
        return self._copied_ahead(starmap(self._send_tensors, batches))

    def _copied_ahead(self, started: Iterator[_Copy[Tag]]) -> Tagged[Tag]:
        copies: deque[_Copy[Tag]] = deque()
        try:
            for sent in started:
                copies.append(sent)
                if len(copies) > self.ahead:
                    yield self._receive(copies.popleft())
        except Exception:  # Deliver the earlier batches before the error.
            yield from self._drain(copies)
            raise
        yield from self._drain(copies)

    def _send(self, tag: Tag, decoded: Decoded[torch.Tensor]) -> _Copy[Tag]:
        host, size = decoded.slab, decoded.size
        with torch.cuda.stream(self._stream):
            # Allocated on this stream, the block cannot be one that other work still uses.
            slab = torch.empty(size, dtype=torch.uint8, device=self._device)
            slab.copy_(host[:size], non_blocking=True)
            done = self._stream.record_event()
        with self._lock.current:
            self._sent.append((host, done))
        make_batch = partial(replace(decoded, slab=slab).batch, self.view)
        return _Copy(tag, make_batch, [slab], done)

    def _send_tensors(self, tag: Tag, batch: Batch) -> _Copy[Tag]:
        written = []

        def send(part: object) -> object:
            if not isinstance(part, torch.Tensor) or not part.is_cpu or part.is_sparse:
                return part  # It is moved at delivery, on the consumer's own stream.
            written.append(part.pin_memory().to(self._device, non_blocking=True))
            return written[-1]

        with torch.cuda.stream(self._stream):
            sent = _each(batch, "to", send)
            done = self._stream.record_event()
        make_batch = partial(_each, sent, "to", lambda part: part.to(self._device))
        return _Copy(tag, make_batch, written, done)

    def _receive(self, sent: _Copy[Tag]) -> tuple[Tag, Batch]:
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_event(sent.done)  # Waiting for the stream would include later copies.
        for tensor in sent.written:
            tensor.record_stream(consumer)
        return sent.tag, sent.make_batch()

    def _drain(self, copies: deque[_Copy[Tag]]) -> Tagged[Tag]:
        while copies:
            yield self._receive(copies.popleft())


def _each(batch: Batch, method: str, change: Callable[[Batch], Batch]) -> Batch:
    """Return `batch` with `change` applied to each tensor, and to any object that has `method`."""
    if callable(getattr(batch, method, None)):  # A user type may have a field of that name.
        return change(batch)
    if isinstance(batch, MutableMapping):
        changed = copy.copy(batch)
        changed.update({key: _each(value, method, change) for key, value in batch.items()})
        return changed
    if isinstance(batch, list | tuple):
        return rebuilt(batch, (_each(item, method, change) for item in batch))
    return batch
