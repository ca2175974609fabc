# Finds a cell among known ones: the categories of a column, or the keys of a map.

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcmp

from cursor cimport Cursor


cdef extern from "xxh3.h" nogil:
    uint64_t load_le32(const uint8_t* at)
    uint64_t load_le64(const uint8_t* at)
    uint64_t xxh3(const uint8_t* at, size_t size)


cdef struct Word:
    Cursor cell
    int32_t index  # Its place in the user's list.


cdef struct Words:  # A hash table with linear probing, which is at most a quarter full.
    Word* words
    Py_ssize_t count
    int32_t* slots  # Each holds a place in `words`, or -1.
    uint64_t mask  # The number of slots, less one.


cdef inline bint same_bytes(Cursor one, Cursor other) noexcept nogil:
    """Short cells are compared as two words, which may overlap. That saves a call."""
    cdef Py_ssize_t size = one.left
    if size != other.left:
        return False
    if size > 16:
        return memcmp(one.at, other.at, size) == 0
    if size >= 8:
        return load_le64(one.at) == load_le64(other.at) and (
            load_le64(one.at + size - 8) == load_le64(other.at + size - 8)
        )
    if size >= 4:
        return load_le32(one.at) == load_le32(other.at) and (
            load_le32(one.at + size - 4) == load_le32(other.at + size - 4)
        )
    return size == 0 or (
        one.at[0] == other.at[0]
        and one.at[size // 2] == other.at[size // 2]
        and one.at[size - 1] == other.at[size - 1]
    )


cdef inline int32_t* slot_of(const Words* known, Cursor cell) noexcept nogil:
    """Return the slot that holds `cell`, or the free one in which it belongs."""
    cdef uint64_t slot = xxh3(cell.at, cell.left) & known.mask
    while known.slots[slot] >= 0 and not same_bytes(known.words[known.slots[slot]].cell, cell):
        slot = (slot + 1) & known.mask
    return &known.slots[slot]
