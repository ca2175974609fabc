"""The memory that batches are decoded into, and how they are handed over."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from fastcass._decode.base import BatchFormat, Decoded, Memory, Placement, Slab
from fastcass._native.pool import Pool
from fastcass._spec.columns import Batch
from fastcass._util.lookahead import Peekable
from fastcass.errors import ConfigError

Tag = TypeVar("Tag")  # What travels with a batch, such as its place in the epoch.
Tagged = Iterator[tuple[Tag, Batch]]

_SPARE_BYTES = 48 << 20  # Enough for a full read-ahead.


class Slabs(ABC, Generic[Slab]):
    """A kind of memory, and the arrays that users get on it.

    `take`, `take_all` and `prepare` run on the threads of the read-ahead, several at once.
    `deliver` runs on the user's thread.
    """

    ahead = 0  # How many batches after the present one `deliver` would like to see.

    @abstractmethod
    def take(self, size: int) -> tuple[Memory, Slab]:
        """Return unshared memory to decode into, and its slab, which is later passed to `view`."""

    def take_all(self, sizes: Sequence[int]) -> Sequence[tuple[Memory, Slab]]:
        """As `take`, for consecutive batches."""
        return [self.take(size) for size in sizes]

    @abstractmethod
    def view(self, slab: Slab, placement: Placement) -> object:
        """Return an array on the slab's memory."""

    def prepare(self, decoded: Decoded[Slab]) -> Any:
        """Do as much for `deliver` as another thread can. By default, that is everything."""
        return decoded.batch(self.view)

    def deliver(self, batches: Peekable[tuple[Tag, Any]]) -> Tagged[Tag]:
        """Yield each prepared batch as the user gets it."""
        return iter(batches)

    def empty_batch(self, batch_format: BatchFormat) -> Batch:
        """Return a batch of no rows, which shows the structure, dtypes and shapes of all."""
        return batch_format.decode([], 0, self.take).batch(self.view)


class NumpySlabs(Slabs[Memory]):
    """Ordinary memory from a pool, to which a slab returns when its last array dies."""

    def __init__(self) -> None:
        self._pool = Pool(_SPARE_BYTES)
        self._largest = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def take(self, size: int) -> tuple[Memory, Memory]:
        if size > self._largest:  # A loop still holds one batch while it asks for the next.
            self._largest = size
            self._pool.keep_bytes = _SPARE_BYTES + 3 * size
        lease = self._pool.take(size)
        return lease, lease

    def view(self, slab: Memory, placement: Placement) -> object:
        offset, _, shape, dtype, storage = placement
        if dtype == "bfloat16":
            raise ConfigError("NumPy has no bfloat16: use fastcass.torch, or dtype='float32'.")
        array = np.ndarray(shape, storage, slab, offset)  # type: ignore[arg-type]
        return array if shape else array[()]
