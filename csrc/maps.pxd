# Fields that give a map's values for known keys, or say which of those keys it has.

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memset

from casts cimport FLOAT32, FLOAT64, cast
from cursor cimport Cursor, take_cell, take_int
from fields cimport (
    FILL, IS_NULL, MALFORMED, MOST_KEYS, OK, RAISE, VALID, Field, Status, is_missing, write_element,
)
from words cimport Words, same_bytes, slot_of


cdef inline Status write_map(const Field* field, uint8_t* row, Cursor cell) noexcept nogil:
    cdef uint64_t seen[MOST_KEYS >> 6]
    cdef const Words* keys = field.keys
    cdef Py_ssize_t entries = 0, found = 0, place = -1, index, width = field.target_width
    cdef bint narrows = field.source == FLOAT64 and field.target == FLOAT32  # The usual cast.
    cdef Cursor key, value
    cdef Status status
    if cell.left and (not take_int(&cell, &entries) or entries < 0):
        return MALFORMED
    if field.role == VALID:
        memset(row, 0, field.count)
    elif field.nulls == FILL:
        memcpy(row, field.fill, field.count * width)
    elif field.nulls == RAISE:
        memset(seen, 0, (field.count + 63) // 64 * 8)
    else:
        memset(row, 0, field.count * width)
    for _ in range(entries):
        if not (take_cell(&cell, &key) and take_cell(&cell, &value)) or key.at == NULL:
            return MALFORMED
        place += 1  # A map is sorted, as `keys` is, so the next known key is the likeliest.
        if place == keys.count or not same_bytes(keys.words[place].cell, key):
            place = slot_of(keys, key)[0]
        if place < 0 or is_missing(value, field.takes_empty_element):
            continue
        index = keys.words[place].index
        if field.role == VALID:
            row[index] = 1
            continue
        if not (narrows and value.left == 8 and cast(row + 4 * index, FLOAT32, value.at, FLOAT64)):
            status = write_element(field, row + index * width, value)
            if status != OK:
                return status
        if field.nulls == RAISE:
            found += not seen[index // 64] >> index % 64 & 1
            seen[index // 64] |= <uint64_t>1 << index % 64
    if cell.left:
        return MALFORMED
    return IS_NULL if field.role != VALID and field.nulls == RAISE and found < field.count else OK


cdef inline Status write_maps(
    Field* field, const Cursor* cells, Py_ssize_t count, Py_ssize_t* failed
) noexcept nogil:
    cdef Py_ssize_t index
    cdef Status status
    for index in range(count):
        status = write_map(field, field.to, cells[index])
        if status != OK:
            failed[0] = index
            return status
        field.to += field.stride
    return OK
