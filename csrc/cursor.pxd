# The one checked cursor. Bytes of a page are reached only through a Cursor that covers them.

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "swap.h" nogil:
    uint16_t load_be16(const uint8_t* source)
    uint32_t load_be32(const uint8_t* source)
    uint64_t load_be64(const uint8_t* source)
    void swap_one(uint8_t* to, const uint8_t* source, size_t width)
    void swap_dense(uint8_t* to, const uint8_t* source, size_t count, size_t width)
    void swap_streaming(uint8_t* to, const uint8_t* source, size_t count, size_t width)
    void end_streaming()
    size_t swap_prefixed(uint8_t* to, const uint8_t* source, size_t count, size_t width)


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)
    void prefetch_for "__builtin_prefetch"(const void* address, int is_writing)


cdef enum:
    PAGE_BYTES = 4096  # A page of memory, not of a reply.


cdef struct Cursor:
    const uint8_t* at  # NULL for a null cell.
    Py_ssize_t left


cdef inline bint take(Cursor* cursor, Py_ssize_t size, Cursor* taken) noexcept nogil:
    """Narrow `taken` to the next `size` bytes. False, and nothing moves, if there are fewer."""
    if <size_t>size > <size_t>cursor.left:
        return False
    taken.at = cursor.at
    taken.left = size
    cursor.at += size
    cursor.left -= size
    return True


cdef inline bint take_int(Cursor* cursor, Py_ssize_t* number) noexcept nogil:
    cdef Cursor bits
    if not take(cursor, 4, &bits):
        return False
    number[0] = <int32_t>load_be32(bits.at)
    return True


cdef inline bint take_cell(Cursor* cursor, Cursor* cell) noexcept nogil:
    """Take a length and that many bytes. Any negative length is a null."""
    cdef Py_ssize_t size
    if not take_int(cursor, &size):
        return False
    if size >= 0:
        return take(cursor, size, cell)
    cell.at = NULL
    cell.left = 0
    return True


cdef inline bint take_member(
    Cursor* cell, const int32_t* path, Py_ssize_t depth
) noexcept nogil:
    """Narrow a tuple or a user type to one member, `depth` times. False if it is malformed.

    The cell may stop early, if its type has grown since it was written. The member is then null.
    """
    cdef Cursor whole
    cdef Py_ssize_t level
    for level in range(depth):
        whole = cell[0]
        for _ in range(path[level] + 1):
            if whole.left == 0:
                cell[0] = Cursor(NULL, 0)
            elif not take_cell(&whole, cell):
                return False
    return True


cdef inline void prefetch_row(Cursor row) noexcept nogil:
    """Prefetch all of a short row, or the ends of a long one, where most cell lengths are."""
    prefetch(row.at)
    prefetch(row.at + min(row.left - 1, 64))
    prefetch(row.at + min(row.left - 1, 128))
    prefetch(row.at + row.left - 1)


cdef inline void prefetch_distant(Cursor cell, Cursor last) noexcept nogil:
    """Prefetch the start of `cell`. If it follows `last` closely, leave that to the processor."""
    cdef Py_ssize_t line
    if <size_t>cell.at - <size_t>last.at > <size_t>last.left + PAGE_BYTES:
        for line in range(2, min(cell.left, PAGE_BYTES) // 64):
            prefetch(cell.at + 64 * line)
