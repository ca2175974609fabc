# Fields for rows that differ in length or may be missing: their values, and the arrays that say
# where each row ends and whether it is there.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from cursor cimport Cursor, take_int
from fields cimport (
    CAST, EMPTY, FILL, IS_NULL, MALFORMED, MOST_BYTES, OFFSETS, OK, PADDED, RAGGED, RAW, TOO_LARGE,
    VALID, VALUES, WRONG_LENGTH, Field, Status, is_missing, write_cell,
)


cdef inline Status measure(const Field* field, Cursor cell, Py_ssize_t* count) noexcept nogil:
    """Set `count` to the numbers taken from a list or a blob, checking that it can hold them."""
    if is_missing(cell, field.takes_empty):
        count[0] = field.fill_count if field.nulls == FILL else 0
        return OK if field.nulls == FILL or field.nulls == EMPTY else IS_NULL
    if field.encoding == RAW or field.encoding == CAST:
        count[0] = cell.left // field.source_width
        if cell.left % field.source_width:
            return WRONG_LENGTH
    elif not take_int(&cell, count) or not 0 <= count[0] <= cell.left // 4:
        return MALFORMED
    if field.group > 1 and count[0] % field.group:
        return WRONG_LENGTH
    if field.limit:
        count[0] = min(count[0], field.limit)
    if field.extent == PADDED and count[0] > field.count:
        return WRONG_LENGTH
    return TOO_LARGE if count[0] * field.target_width > MOST_BYTES else OK


cdef inline void pad_with_items(const Field* field, Py_ssize_t size) noexcept nogil:
    """Fill the row after its first `size` bytes. Each copy doubles the padding."""
    cdef uint8_t* to = field.to + size
    cdef Py_ssize_t left = field.stride - size, step
    cdef Py_ssize_t done = min(field.group * field.target_width, left)
    memcpy(to, field.pad, done)
    while done < left:
        step = min(done, left - done)
        memcpy(to + done, to, step)
        done += step


cdef inline Status write_values(Field* field, Cursor cell, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size = count * field.target_width, full_count = field.count
    cdef const uint8_t* fill = field.fill
    cdef Status status = OK
    if size > (field.room if field.extent == RAGGED else field.stride):
        return TOO_LARGE
    if not is_missing(cell, field.takes_empty):
        # The fill is a row of its own length, and cannot stand in for one element.
        field.count, field.fill = count, NULL
        status = write_cell(field, field.to, cell)
        field.count, field.fill = full_count, fill
    elif size:
        memcpy(field.to, fill, size)
    if field.extent == RAGGED:
        field.to += size
        field.room -= size
    elif field.extent == PADDED:
        memcpy(field.to + size, field.pad + size, field.count * field.target_width - size)
    else:
        pad_with_items(field, size)
    return status


cdef inline Status write_varying_cell(Field* field, Cursor cell) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef int64_t items
    cdef Status status
    if field.role == VALID:
        field.to[0] = <uint8_t>(not is_missing(cell, field.takes_empty))
        return OK
    status = measure(field, cell, &count)
    if status != OK:
        return status
    if field.role == VALUES:
        return write_values(field, cell, count)
    items = count // field.group if field.group > 1 else count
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
