# `cast=`: converts the numbers of an array that is stored in a blob.
#
# A chunk is first widened to int64 or double, and then narrowed to the target. Each step is a loop
# over one type, which the compiler vectorises.

from libc.math cimport INFINITY, NAN, fabs, fabsf, ldexp
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.string cimport memcpy

from casts cimport (
    BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32,
    UINT64, Number, store_float, store_integer, store_real, width_of,
)
from cursor cimport swap_dense


cdef enum:
    CHUNK = 256


ctypedef fused Stored:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t


cdef inline void widen(int64_t* to, const Stored* at, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(count):
        to[index] = at[index]


cdef inline void load_integers(
    int64_t* to, const void* at, Number source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t index
    if source == UINT8:
        widen(to, <const uint8_t*>at, count)
    elif source == UINT16:
        widen(to, <const uint16_t*>at, count)
    elif source == UINT32:
        widen(to, <const uint32_t*>at, count)
    elif source == INT8:
        widen(to, <const int8_t*>at, count)
    elif source == INT16:
        widen(to, <const int16_t*>at, count)
    elif source == INT32:
        widen(to, <const int32_t*>at, count)
    elif source == BOOL:
        for index in range(count):
            to[index] = (<const uint8_t*>at)[index] != 0
    else:
        widen(to, <const int64_t*>at, count)


cdef inline double from_half(uint16_t bits) noexcept nogil:
    cdef uint64_t exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF, wide
    cdef double value
    if exponent == 0:
        value = ldexp(fraction, -24)
    elif exponent == 0x1F:
        value = NAN if fraction else INFINITY
    else:
        wide = (exponent + 1023 - 15) << 52 | fraction << 42
        memcpy(&value, &wide, 8)
    return -value if bits & 0x8000 else value


cdef inline void load_reals(
    double* to, const void* at, Number source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t index
    cdef uint32_t bits
    cdef float single
    if source == FLOAT32:
        for index in range(count):
            to[index] = (<const float*>at)[index]
    elif source == FLOAT16:
        for index in range(count):
            to[index] = from_half((<const uint16_t*>at)[index])
    elif source == BFLOAT16:
        for index in range(count):
            bits = <uint32_t>(<const uint16_t*>at)[index] << 16
            memcpy(&single, &bits, 4)
            to[index] = single
    else:
        memcpy(to, at, 8 * count)


cdef inline bint store_large(uint8_t* to, Number target, uint64_t value) noexcept nogil:
    """Store a uint64 that an int64 cannot hold."""
    if target == UINT64:
        memcpy(to, &value, 8)
        return True
    if target == FLOAT64:
        return store_float(to, target, <double>value)
    # Rounded to odd, it fits a double, and so is rounded only once more.
    value = value >> 11 << 11 | <uint64_t>(value & 0x7FF != 0) << 11
    return target >= FLOAT16 and store_float(to, target, <double>value)


cdef inline bint store_integers(
    uint8_t* to, Number target, const int64_t* numbers, Number source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t index, width = width_of(target)
    cdef float single
    cdef bint fits = True
    if target == INT64 and source != UINT64:
        memcpy(to, numbers, 8 * count)
    elif target == FLOAT32 and source in (UINT8, INT8, UINT16, INT16, INT32):
        for index in range(count):
            single = <float><int32_t>numbers[index]
            memcpy(to + 4 * index, &single, 4)
    else:
        for index in range(count):
            if source == UINT64 and numbers[index] < 0:
                fits &= store_large(to + index * width, target, <uint64_t>numbers[index])
            else:
                fits &= store_integer(to + index * width, target, numbers[index])
    return fits


cdef inline bint store_reals(
    uint8_t* to, Number target, const double* numbers, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t index, width = width_of(target)
    cdef float single
    cdef bint fits = True
    if target == FLOAT32:
        for index in range(count):
            single = <float>numbers[index]
            memcpy(to + 4 * index, &single, 4)
            fits &= (fabsf(single) != INFINITY) | (fabs(numbers[index]) == INFINITY)
    else:
        for index in range(count):
            fits &= store_real(to + index * width, target, numbers[index])
    return fits


cdef inline bint cast_array(
    uint8_t* to, Number target, const uint8_t* at, Number source, Py_ssize_t count,
    bint is_swapped,
) noexcept nogil:
    """Convert `count` numbers. False if the target cannot hold one of them."""
    cdef uint64_t stored[CHUNK]  # The cell has no alignment, so its numbers are copied here.
    cdef int64_t integers[CHUNK]
    cdef double reals[CHUNK]
    cdef Py_ssize_t step, width = width_of(source)
    cdef bint fits = True
    while count > 0 and fits:
        step = min(count, CHUNK)
        if is_swapped:
            swap_dense(<uint8_t*>stored, at, step, width)
        else:
            memcpy(stored, at, step * width)
        if source >= FLOAT16:
            load_reals(reals, stored, source, step)
            fits = store_reals(to, target, reals, step)
        else:
            load_integers(integers, stored, source, step)
            fits = store_integers(to, target, integers, source, step)
        at += step * width
        to += step * width_of(target)
        count -= step
    return fits
