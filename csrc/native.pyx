# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""Finds the rows of pages, and decodes them into slabs. Long work runs without the GIL.

`Rows` belong to one thread while they are filled or reordered. A `Decoder` can be shared.
"""

import struct

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from casts cimport CATEGORY, DATE, HASHED, VARINT, Number, width_of
from cursor cimport (
    Cursor, end_streaming, load_be32, prefetch, prefetch_for, prefetch_row, swap_one, take,
    take_cell, take_member,
)
from fields cimport (
    CAST, FILL, FIXED, LISTED, LONGEST, MALFORMED, MAPPED, MOST_BYTES, MOST_KEYS,
    OFFSETS, OK, PADDED, RAGGED, SINGLE, VALID, VALUES, Encoding, Extent, Field, NullRule,
    Role, Status, find_streaks, is_missing, is_plain, write_cells, write_streak,
)
from maps cimport write_maps
from varying cimport measure, write_varying
from words cimport Word, Words, same_bytes, slot_of

NUMBERS = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64",
)
SOURCES = (*NUMBERS, "date", "varint", "decimal", "timeuuid", "category", "hashed")
ENCODINGS = ("dense", "listed", "spaced", "raw", "cast", "single", "mapped")
EXTENTS = ("fixed", "padded", "ragged", "longest")
ROLES = ("values", "lengths", "offsets", "valid")
NULL_RULES = ("raise", "fill", "zero", "empty")
PROBLEMS = ("", "null", "length", "range", "malformed", "size", "unknown")
MAX_KEYS = MOST_KEYS

cdef extern from * nogil:
    ctypedef unsigned long long uint128_t "unsigned __int128"

cdef extern from "Python.h" nogil:
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* state)

cdef enum:
    BLOCK_ROWS = 32  # Decoded a column at a time: enough to loop over, and few enough for L1.
    INDEX_BYTES = 16  # For each row. Where windows end depends on it, so it is not a sizeof.
    ROWS_AHEAD = 8  # Indexing prefetches this far ahead, or BYTES_AHEAD if that is more.
    BYTES_AHEAD = 2048
    # Keep the GIL to copy fewer bytes than this, or to visit fewer rows. That takes microseconds,
    # and taking the GIL back from a busy thread takes 5 ms.
    BRIEF_BYTES = 128 << 10
    BRIEF_ROWS = 4096
    STREAMED_BYTES = 2 << 20  # So much would not stay in a core's own cache anyway.
    CUT_SHORT = -1
    OVERSIZED = -2


class CellError(Exception):
    """A cell that cannot be decoded. The arguments: problem, rows, row, column, field or None."""


cdef void* resize(void* memory, Py_ssize_t count, size_t size) except NULL:
    memory = PyMem_Realloc(memory, max(count, 1) * size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef inline PyThreadState* release_gil_if(bint is_long) noexcept:
    """Only `nogil` code may run between this and `restore_gil`."""
    return PyEval_SaveThread() if is_long else NULL


cdef inline void restore_gil(PyThreadState* state) noexcept nogil:
    if state != NULL:
        PyEval_RestoreThread(state)


include "rows.pxi"
include "sorting.pxi"
include "words.pxi"
include "specs.pxi"
include "decoder.pxi"
include "groups.pxi"
include "samples.pxi"
include "packs.pxi"
