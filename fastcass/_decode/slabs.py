"""Where batches are decoded to, and how they are handed over."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcass._decode.layout import Decoded, Placement
from fastcass._native.pool import Pool
from fastcass.errors import ConfigError

_SPARE_BYTES = 32 << 20


class Slabs(ABC):
    """A kind of memory, and the arrays that users get from it."""

    @abstractmethod
    def take(self, size: int) -> tuple[Any, Any]:
        """A buffer that nobody else can see, and the slab by which `view` knows it."""

    @abstractmethod
    def view(self, slab: Any, placement: Placement) -> Any:
        """An array on the slab's memory."""

    def deliver(self, batches: Iterator[Decoded]) -> Iterator[tuple[Any, Any]]:
        """Each batch's step, and the batch as the user gets it."""
        view = self.view
        for decoded in batches:
            yield decoded.step, decoded.batch(view)


class NumpySlabs(Slabs):
    def __init__(self) -> None:
        self._pool = Pool(_SPARE_BYTES)
        self._largest = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def take(self, size: int) -> tuple[Any, Any]:
        if size > self._largest:  # A loop still holds one batch while it asks for the next.
            self._largest, self._pool.keep_bytes = size, _SPARE_BYTES + 3 * size
        lease = self._pool.take(size)
        return lease, lease

    def view(self, slab: Any, placement: Placement) -> Any:
        offset, _, shape, dtype, storage = placement
        if dtype == "bfloat16":
            raise ConfigError("NumPy has no bfloat16: use fastcass.torch, or dtype='float32'.")
        array = np.ndarray(shape, storage, slab, offset)
        return array if shape else array[()]
