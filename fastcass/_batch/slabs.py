"""Where batches are decoded to, and how they are handed over."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcass._batch.layout import Decoded, Placement
from fastcass._pool import Bytes, Pool
from fastcass.errors import ConfigError

_SPARE_BYTES = 32 << 20


class Slabs(ABC):
    """A kind of memory, and the arrays that users get from it."""

    @abstractmethod
    def take(self, size: int) -> tuple[Bytes, Any]:
        """Memory that nobody else can see, and the slab by which `view` knows it."""

    @abstractmethod
    def view(self, slab: Any, placement: Placement) -> Any:
        """An array on the slab's memory."""

    def deliver(self, steps: Iterator[Decoded]) -> Iterator[tuple[Decoded, Any]]:
        view = self.view
        for step in steps:
            yield step, step.batch(view)


class NumpySlabs(Slabs):
    def __init__(self) -> None:
        self._pool = Pool(_SPARE_BYTES)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def take(self, size: int) -> tuple[Bytes, Any]:
        # A loop still holds one batch while it asks for the next.
        self._pool.keep_bytes = _SPARE_BYTES + 3 * size
        lease = self._pool.take(size)
        return lease, lease

    def view(self, slab: Any, placement: Placement) -> Any:
        offset, _, shape, dtype, storage = placement
        if dtype == "bfloat16":
            raise ConfigError("NumPy has no bfloat16: use fastcass.torch, or dtype='float32'.")
        array = np.ndarray(shape, storage, slab, offset)
        return array if shape else array[()]
