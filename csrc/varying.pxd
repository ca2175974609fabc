# Fields for rows that differ in length or may be missing: their values, and the arrays that say
# where each row ends and whether it is there.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from cursor cimport Cursor, take_int
from fields cimport (
    EMPTY, FILL, IS_NULL, MALFORMED, MOST_BYTES, OFFSETS, OK, PADDED, RAW, TOO_LARGE, VALID,
    VALUES, WRONG_LENGTH, Field, Status, is_missing, write_cell,
)


cdef inline Status measure(const Field* field, Cursor cell, Py_ssize_t* count) noexcept nogil:
    """Set `count` to the numbers in a list or a blob, checking that the cell can hold them."""
    if is_missing(cell, field.encoding == RAW):
        count[0] = field.fill_count if field.nulls == FILL else 0
        return OK if field.nulls == FILL or field.nulls == EMPTY else IS_NULL
    if field.encoding == RAW:
        count[0] = cell.left // field.source_width
        if cell.left % field.source_width:
            return WRONG_LENGTH
    elif not take_int(&cell, count) or not 0 <= count[0] <= cell.left // 4:
        return MALFORMED
    if count[0] % field.group or (field.extent == PADDED and count[0] > field.count):
        return WRONG_LENGTH
    return TOO_LARGE if count[0] * field.target_width > MOST_BYTES else OK


cdef inline Status write_values(Field* field, Cursor cell, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size = count * field.target_width
    cdef Field sized = field[0]
    cdef Status status = OK
    if field.extent != PADDED and size > field.room:
        return TOO_LARGE
    if not is_missing(cell, field.encoding == RAW):
        sized.count = count
        sized.fill = NULL  # It is a row of its own length, and cannot stand in for one element.
        status = write_cell(&sized, field.to, cell)
    elif size:
        memcpy(field.to, field.fill, size)
    if field.extent == PADDED:
        memcpy(field.to + size, field.pad + size, field.count * field.target_width - size)
    else:
        field.to += size
        field.room -= size
    return status


cdef inline Status write_varying_cell(Field* field, Cursor cell) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef int64_t items
    cdef Status status
    if field.role == VALID:
        field.to[0] = <uint8_t>(not is_missing(cell, field.encoding == RAW))
        return OK
    status = measure(field, cell, &count)
    if status != OK:
        return status
    if field.role == VALUES:
        return write_values(field, cell, count)
    items = count // field.group
    if field.role == OFFSETS:
        field.items += items
        items = field.items
    memcpy(field.to, &items, 8)
    return OK


cdef inline Status write_varying(
    Field* field, const Cursor* cells, Py_ssize_t count, Py_ssize_t* failed
) noexcept nogil:
    cdef Py_ssize_t index
    cdef Status status
    for index in range(count):
        status = write_varying_cell(field, cells[index])
        if status != OK:
            failed[0] = index
            return status
        field.to += field.stride
    return OK
