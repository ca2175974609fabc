# cython: language_level=3, auto_pickle=False
"""Reusable blocks of memory, for pages and for slabs.

Fresh memory costs a page fault for every 4 KiB, which is more than decoding into it. A block
returns to its pool when the last view of it dies, so nobody has to release one, and nothing that
is still visible is ever overwritten.

That can happen on any thread and at any moment. No Python code runs while a pool changes, so the
GIL is all the lock that it needs.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign

cdef enum:
    LINE = 64

ALIGNMENT = LINE  # A cache line, and what TensorFlow and JAX need to adopt memory without a copy.


cdef struct Block:  # A header, in the cache line before the block's memory.
    Py_ssize_t size
    Block* newer
    Block* older


@cython.no_gc
cdef class Pool:
    """Hands out aligned memory, and holds idle blocks only while all blocks fit in `keep_bytes`."""

    cdef public Py_ssize_t keep_bytes
    cdef readonly Py_ssize_t total_bytes
    cdef Block idle  # The head of a circular list. Its `older` is the most recently used block.

    def __cinit__(self, keep_bytes):
        self.idle.newer = self.idle.older = &self.idle
        self.keep_bytes = min(keep_bytes, 1 << 62)

    def __dealloc__(self):
        self.keep_bytes = 0
        self.trim()

    def take(self, Py_ssize_t size):
        """Return at least `size` uninitialised bytes, and at most a quarter more."""
        cdef Lease lease = Lease.__new__(Lease)
        cdef Block* block = self.idle.older
        if not 0 <= size < 1LL << 60:
            raise MemoryError(f"{size} bytes")
        while block != &self.idle and not size <= block.size <= size + size // 4 + LINE:
            block = block.older
        if block == &self.idle:
            block = self.allocate(size)
        else:
            unlink(block)
        lease.pool, lease.block = self, block
        return lease

    cdef Block* allocate(self, Py_ssize_t size) except NULL:
        cdef Py_ssize_t step = LINE
        cdef void* memory
        while 16 * step <= size:  # Eight sizes for each doubling.
            step *= 2
        size = (size + step - 1) // step * step
        if posix_memalign(&memory, LINE, LINE + size):
            raise MemoryError(f"{size} bytes")
        (<Block*>memory).size = size
        self.total_bytes += size
        self.trim()
        return <Block*>memory

    cdef void give_back(self, Block* block) noexcept:
        block.newer, block.older = &self.idle, self.idle.older
        block.newer.older = block.older.newer = block
        self.trim()

    cdef void trim(self) noexcept:
        cdef Block* oldest
        while self.total_bytes > self.keep_bytes and self.idle.newer != &self.idle:
            oldest = self.idle.newer
            unlink(oldest)
            self.total_bytes -= oldest.size
            free(oldest)


cdef void unlink(Block* block) noexcept:
    block.newer.older = block.older
    block.older.newer = block.newer


@cython.no_gc
@cython.internal
cdef class Lease:
    """A block in use, as a writable buffer. Every view of the block keeps it alive."""

    cdef Pool pool
    cdef Block* block
    cdef object __weakref__

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.block == NULL:
            raise BufferError("only a pool makes leases")
        PyBuffer_FillInfo(view, self, <char*>self.block + LINE, self.block.size, False, flags)

    def __dealloc__(self):
        if self.block != NULL:
            self.pool.give_back(self.block)
