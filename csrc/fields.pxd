# A field copies one column's cells to their place in an array. All writes to a slab happen here,
# in varying.pxd and in maps.pxd.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from arrays cimport cast_array
from casts cimport (
    BOOL, CATEGORY, DECIMAL, HASHED, TIMEUUID, UINT8, VARINT, Number, cast, store_integer
)
from cursor cimport (
    Cursor, load_be16, load_be32, prefetch_distant, prefetch_row, swap_dense, swap_one,
    swap_prefixed, swap_streaming, take, take_cell, take_int,
)
from decimals cimport store_decimal
from words cimport Words, slot_of, xxh3


cdef enum Encoding:  # In the order of ENCODINGS in native.pyx.
    DENSE  # Numbers back to back: a scalar, or a vector of fixed-width numbers.
    LISTED  # A count, then each number behind a four-byte length.
    SPACED  # Each number behind a one-byte length: a vector of tinyint or smallint.
    RAW  # Bytes that are already the array's.
    CAST  # The bytes of an array of another type.
    SINGLE  # One element, of any size.
    MAPPED  # A count, then each key and each value behind a four-byte length.


cdef enum Extent:  # In the order of EXTENTS in native.pyx.
    FIXED  # Each row has `count` numbers.
    PADDED  # Each has at most `count`, and `pad` gives the rest.
    RAGGED  # Each follows the one before it.
    LONGEST  # As PADDED, but each batch has its own `count` and `stride`.


cdef enum Role:  # What is written for a cell. In the order of ROLES in native.pyx.
    VALUES
    LENGTHS  # Its number of items, as an int64.
    OFFSETS  # The same, summed from the first row.
    VALID  # Whether it has a value, as a byte.


cdef enum NullRule:  # What a null cell becomes. In the order of NULL_RULES in native.pyx.
    RAISE, FILL
    ZERO  # For FIXED.
    EMPTY  # For the other extents.


cdef enum:
    MOST_BYTES = 256 << 20  # Of a cell, and of one row of an array.
    MOST_KEYS = 1 << 16  # That are taken from a map.


cdef enum Status:  # In the order of PROBLEMS in native.pyx.
    OK, IS_NULL, WRONG_LENGTH, OUT_OF_RANGE, MALFORMED, TOO_LARGE, UNKNOWN


cdef struct Field:
    Py_ssize_t column
    Py_ssize_t depth  # How often to go from the cell into a member of it.
    const int32_t* path  # Which member that is, each time.
    Encoding encoding
    Number source
    Number target
    Py_ssize_t source_width
    Py_ssize_t target_width
    Py_ssize_t count  # Numbers in one row.
    Extent extent
    Role role
    NullRule nulls
    Py_ssize_t group  # Numbers in one item of a row that is not FIXED.
    const uint8_t* fill  # One row's worth under FILL, and otherwise NULL.
    Py_ssize_t fill_count  # The numbers in it.
    const uint8_t* pad  # `count` numbers, or `group` numbers for LONGEST.
    Py_ssize_t limit  # Only so many of a cell's numbers are taken. 0 takes all.
    bint takes_empty  # Whether a cell of no bytes is a value, as a blob is, and not a null.
    bint takes_empty_element  # The same for an element of a list or a map.
    bint is_swapped  # For CAST: whether the stored numbers are big-endian.
    const Words* keys  # For MAPPED.
    const Words* categories  # For CATEGORY.
    bint takes_unknown  # Whether a value outside those becomes `unknown`.
    int64_t unknown
    uint64_t buckets  # For HASHED.
    Py_ssize_t array
    Py_ssize_t offset  # Within a row of that array.
    Py_ssize_t stride  # 0 for RAGGED values.
    Py_ssize_t streak  # How many fields, from this one, `write_streak` can do at once.
    bint is_streamed  # Whether long cells bypass the processor's cache.
    uint8_t* to  # Where the next row goes.
    Py_ssize_t room  # For RAGGED values: the bytes from `to` to the end of the slab.
    int64_t items  # For OFFSETS: the sum so far.


cdef inline bint is_plain(const Field* field) noexcept nogil:
    return field.extent == FIXED and field.role == VALUES


cdef inline bint is_missing(Cursor cell, bint takes_empty) noexcept nogil:
    """Whether the cell is null. An empty cell is a null number, but a valid blob or text."""
    return cell.at == NULL or (cell.left == 0 and not takes_empty)


cdef inline bint keeps_type(const Field* field) noexcept nogil:
    return field.source == field.target and field.source != BOOL


cdef inline Status write_nulls(
    const Field* field, uint8_t* row, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    if field.fill == NULL:
        return IS_NULL
    first *= field.target_width
    memcpy(row + first, field.fill + first, count * field.target_width)
    return OK


cdef inline void copy_numbers(const Field* field, uint8_t* row, Cursor cell) noexcept nogil:
    if field.is_streamed:
        swap_streaming(row, cell.at, field.count, field.source_width)
    else:
        swap_dense(row, cell.at, field.count, field.source_width)


cdef inline Status write_dense(const Field* field, uint8_t* row, Cursor cell) noexcept nogil:
    cdef Py_ssize_t index
    if cell.left != field.count * field.source_width:
        return MALFORMED
    if keeps_type(field):
        copy_numbers(field, row, cell)
        return OK
    for index in range(field.count):
        if not cast(
            row + index * field.target_width, field.target,
            cell.at + index * field.source_width, field.source,
        ):
            return OUT_OF_RANGE
    return OK


cdef inline Status write_coded(const Field* field, uint8_t* to, Cursor element) noexcept nogil:
    cdef int64_t code = field.unknown
    cdef int32_t place
    if field.source == HASHED:
        code = xxh3(element.at, element.left) % field.buckets
    else:
        place = slot_of(field.categories, element)[0]
        if place >= 0:
            code = field.categories.words[place].index
        elif not field.takes_unknown:
            return UNKNOWN
    return OK if store_integer(to, field.target, code) else OUT_OF_RANGE


cdef inline Status write_uuid_time(const Field* field, uint8_t* to, Cursor uuid) noexcept nogil:
    """A UUID of version 1 counts ticks of 100 ns since 15 October 1582, in three parts."""
    if uuid.left != 16 or uuid.at[6] >> 4 != 1:
        return MALFORMED
    cdef int64_t high = load_be16(uuid.at + 6) & 0xFFF, middle = load_be16(uuid.at + 4)
    cdef int64_t ticks = high << 48 | middle << 32 | load_be32(uuid.at)
    cdef int64_t since_1970 = ticks // 10_000 - 12_219_292_800_000LL
    return OK if store_integer(to, field.target, since_1970) else OUT_OF_RANGE


cdef inline Status write_element(const Field* field, uint8_t* to, Cursor element) noexcept nogil:
    """Write one number, for an element that is not missing."""
    cdef Py_ssize_t scale = 0
    if field.source < VARINT:
        if element.left != field.source_width:
            return MALFORMED
        if keeps_type(field):
            swap_one(to, element.at, field.source_width)
            return OK
        return OK if cast(to, field.target, element.at, field.source) else OUT_OF_RANGE
    if field.source >= CATEGORY:
        return write_coded(field, to, element)
    if field.source == TIMEUUID:
        return write_uuid_time(field, to, element)
    if field.source == DECIMAL and not (take_int(&element, &scale) and element.left):
        return MALFORMED
    return OK if store_decimal(to, field.target, element, scale) else OUT_OF_RANGE


cdef inline Status write_elements(
    const Field* field, uint8_t* row, Cursor cell, Py_ssize_t first, bint is_cut
) noexcept nogil:
    """Write the numbers from `first` on, each of which has a length before it.

    With `is_cut`, the cell may hold more than are written.
    """
    cdef Cursor length, element
    cdef Py_ssize_t index
    cdef Status status
    for index in range(first, field.count):
        if field.encoding == LISTED:
            if not take_cell(&cell, &element):
                return MALFORMED
        elif not (take(&cell, 1, &length) and take(&cell, length.at[0], &element)):
            return MALFORMED
        if is_missing(element, field.takes_empty_element):
            status = write_nulls(field, row, index, 1)
        else:
            status = write_element(field, row + index * field.target_width, element)
        if status != OK:
            return status
    return OK if cell.left == 0 or is_cut else MALFORMED


cdef inline Status write_listed(const Field* field, uint8_t* row, Cursor cell) noexcept nogil:
    cdef Py_ssize_t count, done = 0, step = 4 + field.source_width
    cdef Cursor copied
    if not take_int(&cell, &count) or count < 0:
        return MALFORMED
    if count < field.count or (count > field.count and not field.limit):
        return WRONG_LENGTH
    if keeps_type(field) and cell.left >= field.count * step:
        done = swap_prefixed(row, cell.at, field.count, field.source_width)
        take(&cell, done * step, &copied)
    return write_elements(field, row, cell, done, count > field.count)


cdef inline Status write_cell(const Field* field, uint8_t* row, Cursor cell) noexcept nogil:
    if is_missing(cell, field.takes_empty):
        if field.nulls == ZERO:
            memset(row, 0, field.count * field.target_width)
            return OK
        return write_nulls(field, row, 0, field.count)
    if field.encoding == LISTED:
        return write_listed(field, row, cell)
    if field.encoding == SINGLE:
        return write_element(field, row, cell)
    if field.encoding == SPACED:
        return write_elements(field, row, cell, 0, field.limit > 0)
    if field.limit:
        cell.left = min(cell.left, field.count * field.source_width)
    if field.encoding == DENSE:
        return write_dense(field, row, cell)
    if cell.left != field.count * field.source_width:
        return WRONG_LENGTH
    if field.encoding == CAST:
        if cast_array(row, field.target, cell.at, field.source, field.count, field.is_swapped):
            return OK
        return OUT_OF_RANGE
    if field.source == UINT8:
        copy_numbers(field, row, cell)
        return OK
    return write_dense(field, row, cell)


cdef inline Status write_cells(
    Field* field, const Cursor* cells, Py_ssize_t count, Py_ssize_t* failed
) noexcept nogil:
    cdef Py_ssize_t index
    cdef Status status
    for index in range(count):
        if index + 1 < count:
            prefetch_distant(cells[index + 1], cells[index])
        status = write_cell(field, field.to + index * field.stride, cells[index])
        if status != OK:
            failed[0] = index
            return status
    field.to += count * field.stride
    return OK


cdef inline bint copy_streak(
    const Field* field, const Cursor* rows, const Cursor* coming, Py_ssize_t count,
    Py_ssize_t length, Py_ssize_t width,
) noexcept nogil:
    cdef uint8_t* to = field.to
    cdef Py_ssize_t index, stride = field.stride
    for index in range(count):
        if coming != NULL:
            prefetch_row(coming[index])
        if rows[index].left < length * (4 + width):
            return False
        if <Py_ssize_t>swap_prefixed(to + index * stride, rows[index].at, length, width) != length:
            return False
    return True


cdef inline bint write_streak(
    Field* field, Cursor* rows, const Cursor* coming, Py_ssize_t count
) noexcept nogil:
    """The fast path: copy scalars that keep their type, straight from the rows.

    Neighbouring columns of a Stack look just like a list's elements, so they are copied together.
    If any cell is unusual, no cursor advances and the result is False.
    """
    cdef Py_ssize_t index, length = field.streak, width = field.source_width
    cdef Cursor copied
    cdef bint done
    if length == 1 and width == 4:  # With constants, the loop compiles to a few instructions.
        done = copy_streak(field, rows, coming, count, 1, 4)
    elif length == 1 and width == 8:
        done = copy_streak(field, rows, coming, count, 1, 8)
    else:
        done = copy_streak(field, rows, coming, count, length, width)
    if done:
        for index in range(count):
            take(&rows[index], length * (4 + width), &copied)
        for index in range(length):
            field[index].to += count * field.stride
    return done


cdef inline void find_streaks(Field* fields, Py_ssize_t count) noexcept:
    cdef Field* field
    cdef Field* following = NULL
    for index in reversed(range(count)):
        field = &fields[index]
        field.streak = (
            is_plain(field) and field.encoding == DENSE and field.count == 1 and keeps_type(field)
            and not (field.depth or field.limit)
        )
        if following != NULL and following.column == field.column:
            field.streak = 0  # Its cells are needed again.
        elif following != NULL and field.streak and (
            following.column == field.column + 1
            and following.array == field.array
            and following.offset == field.offset + field.target_width
            and following.source == field.source
        ):
            field.streak += following.streak
        following = field
