# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""Parses Cassandra's SSTables, and merges them into pages. Long work runs without the GIL.

Python reads the files and decompresses them. A `Merger` asks it for the next block of a file when
a row does not fit the present one. It belongs to one thread at a time. The layouts can be shared.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport isnan, signbit
from libc.stdint cimport (
    INT64_MAX, INT64_MIN, int16_t, int64_t, uint8_t, uint32_t, uint64_t
)
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy, memmove

from cursor cimport Cursor, load_be16, load_be32, load_be64, swap_one, take


cdef extern from "sstable/hashes.h" nogil:
    int64_t murmur_token(const uint8_t* key, size_t size)
    void fill_crc_tables()
    uint32_t crc32_of(const uint8_t* at, size_t size)


fill_crc_tables()


class FormatError(Exception):
    """Bytes that no SSTable holds. The arguments: what is wrong, the file's number, a position."""


cdef void* zeros(Py_ssize_t count, size_t size) except NULL:
    cdef void* memory = calloc(max(count, 1), size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef inline Cursor cursor_of(const uint8_t[::1] data) noexcept:
    return Cursor(&data[0], data.shape[0])


include "sstable/numbers.pxi"
include "sstable/chunks.pxi"
include "sstable/index.pxi"
include "sstable/layout.pxi"
include "sstable/order.pxi"
include "sstable/items.pxi"
include "sstable/cells.pxi"
include "sstable/output.pxi"
include "sstable/merger.pxi"
