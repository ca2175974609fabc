# How the server compares two values. Each function returns a number below, at or above zero.

cdef inline int compare_numbers(int64_t one, int64_t other) noexcept nogil:
    return (one > other) - (one < other)


cdef inline int compare_bytes(Cursor one, Cursor other) noexcept nogil:
    cdef int found = 0
    if one.left and other.left:
        found = memcmp(one.at, other.at, min(one.left, other.left))
    return (found > 0) - (found < 0) if found else compare_numbers(one.left, other.left)


cdef inline uint8_t extended_byte(Cursor number, Py_ssize_t size, Py_ssize_t at) noexcept nogil:
    """Return a byte of a two's complement number that has been widened to `size` bytes."""
    at -= size - number.left
    return number.at[at] if at >= 0 else 0xFF if number.at[0] & 0x80 else 0


cdef inline int compare_integers(Cursor one, Cursor other) noexcept nogil:
    cdef Py_ssize_t size = max(one.left, other.left), at
    cdef uint8_t first, second, sign = 0x80
    if one.left == other.left == 8:
        return compare_numbers(<int64_t>load_be64(one.at), <int64_t>load_be64(other.at))
    for at in range(size):
        first, second = extended_byte(one, size, at), extended_byte(other, size, at)
        if first != second:
            return compare_numbers(first ^ sign, second ^ sign)
        sign = 0
    return 0


cdef inline double real_of(Cursor value) noexcept nogil:
    cdef float single
    cdef double real
    if value.left == 4:
        swap_one(<uint8_t*>&single, value.at, 4)
        return single
    swap_one(<uint8_t*>&real, value.at, 8)
    return real


cdef inline int compare_reals(double one, double other) noexcept nogil:
    """All NaNs are one value, the largest, and -0.0 is below 0.0."""
    if isnan(one) or isnan(other):
        return compare_numbers(isnan(one) != 0, isnan(other) != 0)
    if one == other:
        return compare_numbers(signbit(one) == 0, signbit(other) == 0)
    return 1 if one > other else -1


cdef inline int compare_uuids(Cursor one, Cursor other, bint is_timeuuid) noexcept nogil:
    cdef uint64_t first = load_be64(one.at), second = load_be64(other.at)
    cdef uint64_t signs = 0x8080808080808080ULL if is_timeuuid else 0
    cdef int found = compare_numbers(first >> 12 & 0xF, second >> 12 & 0xF)
    if found:
        return found
    if first >> 12 & 0xF == 1:  # The parts of its time are stored lowest first.
        first = first << 48 | first << 16 & 0xFFFF00000000ULL | first >> 32
        second = second << 48 | second << 16 & 0xFFFF00000000ULL | second >> 32
    if first == second:
        first, second = load_be64(one.at + 8) ^ signs, load_be64(other.at + 8) ^ signs
    return (first > second) - (first < second)


cdef int compare_in_python(void* sort_key, Cursor one, Cursor other) except -2 with gil:
    """For decimals and frozen containers, which are rare in keys."""
    first = (<object>sort_key)(one.at[: one.left])
    second = (<object>sort_key)(other.at[: other.left])
    return (first > second) - (first < second)


cdef inline int compare_values(const Order* order, Cursor one, Cursor other) except -2 nogil:
    """An empty value is the lowest of every type. One of a wrong size compares as bytes."""
    cdef OrderKind kind = order.kind
    if order.descends:
        one, other = other, one
    if kind == BYTES or not (one.left and other.left):
        return compare_bytes(one, other)
    if kind == INTEGER:
        return compare_integers(one, other)
    if kind == BOOLEAN:
        return compare_numbers(one.at[0] != 0, other.at[0] != 0)
    if kind in (FLOAT, DOUBLE) and one.left == other.left == (4 if kind == FLOAT else 8):
        return compare_reals(real_of(one), real_of(other))
    if kind in (UUID, TIMEUUID) and one.left == other.left == 16:
        return compare_uuids(one, other, kind == TIMEUUID)
    if kind == OTHER and compare_bytes(one, other):
        return compare_in_python(order.sort_key, one, other)
    return compare_bytes(one, other)
