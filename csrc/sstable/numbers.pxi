# The primitives of the format. Each returns False if the cursor has too few bytes.

cdef inline bint take_byte(Cursor* cursor, uint8_t* byte) noexcept nogil:
    cdef Cursor taken
    if not take(cursor, 1, &taken):
        return False
    byte[0] = taken.at[0]
    return True


cdef inline bint take_vint(Cursor* cursor, uint64_t* number) noexcept nogil:
    """Each leading 1 bit of the first byte adds one more byte."""
    cdef uint8_t first, more = 0
    cdef Cursor rest
    if not take_byte(cursor, &first):
        return False
    if first < 0x80:
        number[0] = first
        return True
    while more < 8 and first & 0x80 >> more:
        more += 1
    if not take(cursor, more, &rest):
        return False
    number[0] = first & 0xFF >> more
    for first in range(more):
        number[0] = number[0] << 8 | rest.at[first]
    return True


cdef inline bint take_sized(Cursor* cursor, Cursor* value) noexcept nogil:
    """Take a vint, and that many bytes."""
    cdef uint64_t size
    return take_vint(cursor, &size) and take(cursor, <Py_ssize_t>size, value)


cdef inline bint take_short_sized(Cursor* cursor, Cursor* value) noexcept nogil:
    cdef Cursor size
    return take(cursor, 2, &size) and take(cursor, load_be16(size.at), value)


cdef inline bint take_value(Cursor* cursor, Py_ssize_t width, Cursor* value) noexcept nogil:
    """A `width` of 0 means that each value has its own."""
    return take(cursor, width, value) if width else take_sized(cursor, value)


cdef inline bint take_offset(Cursor* cursor, uint64_t base, int64_t* number) noexcept nogil:
    """Take a time, which is stored as its distance from a base. The sum may wrap around."""
    cdef uint64_t offset
    if not take_vint(cursor, &offset):
        return False
    number[0] = <int64_t>(base + offset)
    return True
