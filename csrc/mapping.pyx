# cython: language_level=3, auto_pickle=False
"""A file's bytes, mapped for reading.

Before 3.13, Python's own `mmap` holds a descriptor for each mapping, and a shuffle's window maps
more files than a process may have open.
"""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_SetFromErrno
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, mmap, munmap

cdef extern from * nogil:
    """
    #include <sys/mman.h>
    #ifndef MAP_POPULATE
    #define MAP_POPULATE 0
    #endif
    """
    int MAP_POPULATE

cdef enum:
    MOST_POPULATED_BYTES = 64 << 20  # A larger file may not fit in memory.


cdef class Mapping:
    """A read-only buffer, which is unmapped when its last view dies."""

    cdef void* memory
    cdef Py_ssize_t size

    def __cinit__(self, int descriptor, Py_ssize_t size, *, bint populate=True):
        """With `populate`, it is read at once. That is for a file that will be used whole."""
        cdef int flags = MAP_SHARED
        cdef void* memory
        if populate and size <= MOST_POPULATED_BYTES:
            flags |= MAP_POPULATE
        with nogil:
            memory = mmap(NULL, size, PROT_READ, flags, descriptor, 0)
        if memory == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.memory, self.size = memory, size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.memory, self.size, True, flags)

    def __dealloc__(self):
        if self.memory != NULL:
            munmap(self.memory, self.size)
