# Converts a varint or a decimal, which is a mantissa over a power of ten, to a number.
#
# A float is the nearest one to the exact value. On the way to a type narrower than a double, an
# inexact result is "rounded to odd": its last bit is set, so that it cannot pass for a tie.

from libc.math cimport fma, isinf
from libc.stdint cimport INT64_MAX, int8_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod
from libc.string cimport memcpy

from casts cimport FLOAT16, FLOAT64, UINT64, Number, store_float, store_integer
from cursor cimport Cursor


cdef extern from "<fenv.h>" nogil:
    int FE_DOWNWARD, FE_TONEAREST, FE_UPWARD
    int fegetround()
    int fesetround(int mode)


cdef extern from * nogil:
    """
    static const double EXACT_POWERS[] = {
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11,
        1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
    };
    """
    const double* EXACT_POWERS
    bint multiply_overflows "__builtin_mul_overflow"(uint64_t, uint64_t, uint64_t*)
    bint add_overflows "__builtin_add_overflow"(uint64_t, uint64_t, uint64_t*)


cdef enum:
    MANTISSA_BYTES = 512  # At most. That is over 1,200 digits.
    MANTISSA_DIGITS = 1242  # Room for those, in groups of nine.


cdef inline bint store_decimal(
    uint8_t* to, Number target, Cursor mantissa, int64_t scale
) noexcept nogil:
    """Store `mantissa / 10**scale`. False if `target` cannot hold it. The mantissa has bytes."""
    cdef int64_t small = <int8_t>mantissa.at[0]
    cdef uint64_t places = scale if scale > 0 else -scale
    cdef Py_ssize_t index
    if mantissa.left > 8:
        return mantissa.left <= MANTISSA_BYTES and store_by_digits(to, target, mantissa, scale)
    for index in range(1, mantissa.left):
        small = <int64_t>(<uint64_t>small << 8 | mantissa.at[index])
    if target < FLOAT16:
        if scale == 0:
            return store_integer(to, target, small)
    elif -(1LL << 53) <= small <= 1LL << 53 and places <= 22:
        return store_float(
            to, target, scaled(<double>small, EXACT_POWERS[places], scale > 0, target != FLOAT64)
        )
    return store_by_digits(to, target, mantissa, scale)


cdef inline double scaled(double mantissa, double power, bint divides, bint to_odd) noexcept nogil:
    """Both operands are exact doubles, so the one operation rounds correctly."""
    cdef double value = mantissa / power if divides else mantissa * power, missing
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    if not to_odd or bits & 0xFFFFFFF:  # With one of these bits set, it is no tie of any float.
        return value
    missing = fma(-value, power, mantissa) if divides else fma(mantissa, power, -value)
    if missing != 0:
        bits = bits + 1 if (missing > 0) == (value > 0) else bits - 1
        memcpy(&value, &bits, 8)
    return value


cdef inline bint store_by_digits(
    uint8_t* to, Number target, Cursor mantissa, int64_t scale
) noexcept nogil:
    cdef char text[MANTISSA_DIGITS + 24]
    cdef char* end = text + MANTISSA_DIGITS
    cdef char* digits = write_digits(end, mantissa)
    cdef bint is_negative = mantissa.at[0] >= 0x80
    cdef double value
    if target < FLOAT16:
        return store_whole(to, target, digits, end, scale, is_negative)
    snprintf(end, 24, "e%lld", <long long>-scale)  # Without a point, no locale applies.
    value = parsed(digits, FE_TONEAREST)
    if isinf(value):
        return False
    if target != FLOAT64:
        value = odd_one(parsed(digits, FE_DOWNWARD), parsed(digits, FE_UPWARD))
    return store_float(to, target, -value if is_negative else value)


cdef inline char* write_digits(char* end, Cursor mantissa) noexcept nogil:
    """Write the mantissa's magnitude in decimal, up to `end`. Returns where it begins."""
    cdef uint32_t limbs[MANTISSA_BYTES >> 2]  # The least significant comes first.
    cdef Py_ssize_t count = (mantissa.left + 3) // 4, index
    cdef uint8_t flip = 0xFF if mantissa.at[0] >= 0x80 else 0
    cdef uint64_t rest = flip & 1  # A negative number is flipped, and one is added.
    for index in range(4 * count):
        if index < mantissa.left:
            rest += mantissa.at[mantissa.left - 1 - index] ^ flip
        (<uint8_t*>limbs)[index] = <uint8_t>rest
        rest >>= 8
    while count:
        rest = 0
        for index in reversed(range(count)):
            rest = rest << 32 | limbs[index]
            limbs[index] = <uint32_t>(rest // 1000000000)
            rest %= 1000000000
        for _ in range(9):
            end -= 1
            end[0] = <char>(c"0" + rest % 10)
            rest //= 10
        while count and limbs[count - 1] == 0:
            count -= 1
    return end


cdef inline double parsed(const char* text, int rounding) noexcept nogil:
    cdef int before = fegetround()
    cdef double value
    fesetround(rounding)
    value = strtod(text, NULL)
    fesetround(before)
    return value


cdef inline double odd_one(double below, double above) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &below, 8)
    return below if bits & 1 else above


cdef inline bint store_whole(
    uint8_t* to, Number target, const char* digits, const char* end, int64_t scale,
    bint is_negative,
) noexcept nogil:
    """Store an integer. A value with a fraction is refused, as a float with one is."""
    cdef uint64_t magnitude = 0
    while digits < end and scale > 0:
        end -= 1
        scale -= 1
        if end[0] != c"0":
            return False
    while digits < end or (scale < 0 and magnitude):
        if multiply_overflows(magnitude, 10, &magnitude):
            return False
        if digits == end:
            scale += 1
        elif add_overflows(magnitude, digits[0] - c"0", &magnitude):
            return False
        else:
            digits += 1
    if magnitude > <uint64_t>INT64_MAX + is_negative:
        if is_negative or target != UINT64:
            return False
        memcpy(to, &magnitude, 8)
        return True
    return store_integer(to, target, <int64_t>(~magnitude + 1 if is_negative else magnitude))
