# Casts one number from the wire to another type. A value that the target cannot hold is refused.

from libc.math cimport INFINITY, isinf, isnan
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.string cimport memcpy

from cursor cimport load_be16, load_be32, load_be64


cdef enum Number:  # In the order of NUMBERS in native.pyx.
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64
    # The others are only sources.
    DATE  # Days, with 1970-01-01 at 2^31.
    VARINT, DECIMAL  # From here on, an element may have any size.
    TIMEUUID  # It becomes the milliseconds of its time.
    CATEGORY  # Bytes, which become their index in a list.
    HASHED  # Bytes, which become the bucket of their hash.


cdef inline Py_ssize_t width_of(Number number) noexcept nogil:
    if number in (BOOL, INT8, UINT8):
        return 1
    if number in (INT16, UINT16, FLOAT16, BFLOAT16):
        return 2
    return 4 if number in (INT32, UINT32, FLOAT32, DATE) else 8


cdef inline bint cast(uint8_t* to, Number target, const uint8_t* at, Number source) noexcept nogil:
    cdef uint32_t bits32
    cdef uint64_t bits64
    cdef float single
    cdef double real
    if source == FLOAT32:
        bits32 = load_be32(at)
        memcpy(&single, &bits32, 4)
        return store_real(to, target, single)
    if source == FLOAT64:
        bits64 = load_be64(at)
        memcpy(&real, &bits64, 8)
        return store_real(to, target, real)
    if source == INT32:
        return store_integer(to, target, <int32_t>load_be32(at))
    if source == INT64:
        return store_integer(to, target, <int64_t>load_be64(at))
    if source == INT16:
        return store_integer(to, target, <int16_t>load_be16(at))
    if source == DATE:
        return store_integer(to, target, <int32_t>(load_be32(at) ^ 0x80000000U))
    if source == BOOL:
        return store_integer(to, target, at[0] != 0)  # Any byte but zero is true.
    return store_integer(to, target, <int8_t>at[0])


cdef inline bint store_integer(uint8_t* to, Number target, int64_t value) noexcept nogil:
    # The low bytes of `value` come first, as swap.h insists on a little-endian machine.
    cdef float single
    if target == INT64 or target == UINT64:
        memcpy(to, &value, 8)
        return target == INT64 or value >= 0
    if target == INT32 or target == UINT32:
        memcpy(to, &value, 4)
        return value == (<int64_t><int32_t>value if target == INT32 else <int64_t><uint32_t>value)
    if target == INT16 or target == UINT16:
        memcpy(to, &value, 2)
        return value == (<int64_t><int16_t>value if target == INT16 else <int64_t><uint16_t>value)
    if target == INT8:
        to[0] = <uint8_t>value
        return value == <int8_t>value
    if target == UINT8 or target == BOOL:
        to[0] = <uint8_t>value
        return 0 <= value <= (255 if target == UINT8 else 1)
    if target == FLOAT32:
        single = <float>value  # By way of a double, it would be rounded twice.
        memcpy(to, &single, 4)
        return True
    return store_float(to, target, <double>value)


cdef inline bint store_real(uint8_t* to, Number target, double value) noexcept nogil:
    cdef uint64_t large
    if target >= FLOAT16:
        return store_float(to, target, value)
    if target == UINT64 and 9223372036854775808.0 <= value < 18446744073709551616.0:
        large = <uint64_t>value
        memcpy(to, &large, 8)
        return True
    return (
        -9223372036854775808.0 <= value < 9223372036854775808.0
        and <double><int64_t>value == value
        and store_integer(to, target, <int64_t>value)
    )


cdef inline bint store_float(uint8_t* to, Number target, double value) noexcept nogil:
    """Rounds to the nearest, but refuses to turn a finite number into an infinity."""
    cdef float single
    if target == FLOAT64:
        memcpy(to, &value, 8)
        return True
    if target == FLOAT32:
        single = <float>value
        memcpy(to, &single, 4)
        return not isinf(single) or isinf(value)
    return store_half(to, 10 if target == FLOAT16 else 7, value)


cdef inline bint store_half(uint8_t* to, int fraction_bits, double value) noexcept nogil:
    """Store a 16-bit float with the given bits of fraction. Ties round to even."""
    cdef int bias = (1 << (14 - fraction_bits)) - 1
    cdef uint64_t infinity = <uint64_t>(2 * bias + 1) << fraction_bits
    cdef uint64_t one = 1
    cdef uint64_t bits, significand, magnitude
    cdef int exponent, dropped
    cdef uint16_t half
    memcpy(&bits, &value, 8)
    if isnan(value) or value == INFINITY or value == -INFINITY:
        magnitude = infinity | (one << (fraction_bits - 1) if isnan(value) else 0)
    else:
        exponent = <int>(bits >> 52 & 0x7FF) - 1023 + bias
        significand = bits & ((one << 52) - 1) | one << 52
        dropped = min(52 - fraction_bits + max(1 - exponent, 0), 63)
        significand += (one << (dropped - 1)) - 1 + (significand >> dropped & 1)
        # The significand's leading 1 bit adds one to the exponent, and so does a rounding carry.
        magnitude = (<uint64_t>max(exponent - 1, 0) << fraction_bits) + (significand >> dropped)
        if magnitude >= infinity:
            return False
    half = <uint16_t>(bits >> 48 & 0x8000 | magnitude)
    memcpy(to, &half, 2)
    return True
