"""Reusable blocks of memory, for pages and for slabs.

Fresh memory costs a page fault for every 4 KiB, which is more than decoding into it. A block
returns to its pool when the last view of it dies, so nobody has to release one, and nothing that
is still visible is ever overwritten.
"""

import threading
import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

ALIGNMENT = 64  # A cache line, and what TensorFlow and JAX need to adopt memory without a copy.


class Pool:
    """Hands out aligned memory, and holds idle blocks only while all blocks fit in `keep_bytes`."""

    def __init__(self, keep_bytes: int) -> None:
        self.keep_bytes = keep_bytes
        self._lock = threading.Lock()
        self._idle: deque[memoryview] = deque()  # The last to be used comes first.
        self._leases: dict[int, tuple[weakref.ref[Bytes], memoryview]] = {}
        # A lease dies on any thread and at any moment, even inside `take`, so it takes no lock.
        self._ended: deque[weakref.ref[Bytes]] = deque()
        self._total_bytes = 0

    def take(self, size: int) -> Bytes:
        """At least `size` bytes, and at most a quarter more, with arbitrary content."""
        with self._lock:
            while self._ended:
                self._idle.appendleft(self._leases.pop(id(self._ended.popleft()))[1])
            largest = size + size // 4 + ALIGNMENT
            for index, block in enumerate(self._idle):
                if size <= len(block) <= largest:
                    del self._idle[index]
                    break
            else:
                block = self._allocate(size)
            while self._idle and self._total_bytes > self.keep_bytes:
                self._total_bytes -= len(self._idle.pop())
            # NumPy makes this array the base of all its views, because its own base is no array.
            lease = np.frombuffer(block, np.uint8)
            watch = weakref.ref(lease, self._ended.append)
            self._leases[id(watch)] = watch, block
        return lease

    def _allocate(self, size: int) -> memoryview:
        step = max(ALIGNMENT, 1 << max(size.bit_length() - 4, 0))  # Eight sizes for each doubling.
        size = max(-(-size // step), 1) * step
        self._total_bytes += size
        memory = np.empty(size + ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % ALIGNMENT
        return memory[start : start + size].data
