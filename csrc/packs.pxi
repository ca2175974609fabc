# Turns rows into columns, as a packed table stores them, and back.
#
# A column is `(width, data)`. With a width of 0 or more, `data` has that many bytes for each row
# and nothing else. With VARYING, it has a cell for each row, each behind its length as in a page.

cdef enum:
    VARYING = -1
    UNSEEN = -2
    LINES_AHEAD = 4  # A block of four-byte cells fills this many cache lines for each column.


cdef struct Strand:  # One column, while it is read or written.
    Py_ssize_t width
    Cursor left
    uint8_t* to
    Py_ssize_t size


class ColumnError(Exception):
    """A column does not hold as many cells as it should. The argument is its index."""


def to_columns(Rows rows not None, Py_ssize_t start, Py_ssize_t step, Py_ssize_t count):
    """Return the first `count` columns of the rows `start`, `start + step` and so on."""
    cdef Py_ssize_t index
    cdef Strand* strands
    cdef list columns = []
    rows.check(start, rows.count, count - 1)
    if not 0 < step <= rows.count:
        raise ValueError(f"a step of {step}")
    strands = <Strand*>resize(NULL, count, sizeof(Strand))
    try:
        with nogil:
            measure_strands(rows, start, step, strands, count)
        for index in range(count):
            data = PyBytes_FromStringAndSize(NULL, strands[index].size)
            strands[index].to = <uint8_t*>PyBytes_AS_STRING(data)
            columns.append((strands[index].width, data))
        with nogil:
            fill_strands(rows, start, step, strands, count)
    finally:
        PyMem_Free(strands)
    return columns


cdef void measure_strands(
    Rows rows, Py_ssize_t row, Py_ssize_t step, Strand* strands, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t index, width, taken = 0
    cdef Cursor cursor, cell = Cursor(NULL, 0)
    for index in range(count):
        strands[index].width, strands[index].size = UNSEEN, 0
    while row < rows.count:
        cursor = rows.rows[row]
        prefetch_row(rows.rows[min(row + 4 * step, rows.count - 1)])
        for index in range(count):
            take_cell(&cursor, &cell)
            width = VARYING if cell.at == NULL else cell.left
            if strands[index].width != width:
                strands[index].width = width if strands[index].width == UNSEEN else VARYING
            strands[index].size += cell.left
        row += step
        taken += 1
    for index in range(count):
        if strands[index].width < 0:
            strands[index].width = VARYING
            strands[index].size += 4 * taken


cdef void fill_strands(
    Rows rows, Py_ssize_t row, Py_ssize_t step, Strand* strands, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t index
    cdef Cursor cursor, cell = Cursor(NULL, 0)
    while row < rows.count:
        cursor = rows.rows[row]
        for index in range(count):
            take_cell(&cursor, &cell)
            if strands[index].width == VARYING:
                strands[index].to = put_cell(strands[index].to, cell)
            else:
                memcpy(strands[index].to, cell.at, cell.left)
                strands[index].to += cell.left
        row += step


cdef inline uint8_t* put_cell(uint8_t* to, Cursor cell) noexcept nogil:
    """Write a cell behind its length, and return where it ends."""
    cdef uint32_t length = <uint32_t>(-1 if cell.at == NULL else cell.left)
    swap_one(to, <const uint8_t*>&length, 4)
    if cell.left == 4:  # With a constant size, the copy is one instruction.
        memcpy(to + 4, cell.at, 4)
    elif cell.left == 8:
        memcpy(to + 4, cell.at, 8)
    elif cell.left:
        memcpy(to + 4, cell.at, cell.left)
    return to + 4 + cell.left


def to_rows(columns, Py_ssize_t count, const uint8_t[::1] keep, take_memory):
    """Interleave columns of `count` cells each. Returns the rows' number, and a view of them.

    `keep` is None, or has a byte for each row that is zero if it is to be left out. The rows are
    written to what `take_memory(size)` returns. Raises `ColumnError` before anything is allocated.
    """
    cdef Py_ssize_t index, kept = count, size = 0, own, column_count = len(columns)
    cdef const uint8_t* flags = NULL
    cdef const uint8_t[::1] data
    cdef uint8_t[::1] memory
    cdef Strand* strands
    cdef list views = []  # They keep each column's memory in place.
    if not 0 <= count <= MOST_BYTES or (keep is not None and keep.shape[0] != count):
        raise ValueError(f"{count} rows")
    if keep is not None and count:
        flags, kept = &keep[0], 0
        for index in range(count):
            kept += flags[index] != 0
    strands = <Strand*>resize(NULL, column_count, sizeof(Strand))
    try:
        for index in range(column_count):
            strands[index].width, data = columns[index]
            views.append(data)
            strands[index].left = Cursor(&data[0], data.shape[0])
            own = size_in_rows(strands[index], count, flags, kept)
            if own < 0:
                raise ColumnError(index)
            size += own
        target = memoryview(take_memory(size))[:size]
        memory = target
        if memory.shape[0] != size:
            raise ValueError(f"{size} bytes do not fit")
        if size:
            thread = release_gil_if(size >= BRIEF_BYTES)
            interleave(strands, column_count, count, flags, &memory[0])
            restore_gil(thread)
    finally:
        PyMem_Free(strands)
    return kept, target


cdef Py_ssize_t size_in_rows(
    Strand strand, Py_ssize_t count, const uint8_t* flags, Py_ssize_t kept
) noexcept nogil:
    """Return the bytes that a column's kept cells take in rows, or -1 if it is malformed."""
    cdef Py_ssize_t row, size = 4 * kept
    cdef Cursor cell
    if strand.width != VARYING:
        if not 0 <= strand.width <= MOST_BYTES or strand.left.left != count * strand.width:
            return -1
        return size + kept * strand.width
    for row in range(count):
        if not take_cell(&strand.left, &cell):
            return -1
        if flags == NULL or flags[row]:
            size += cell.left
    return -1 if strand.left.left else size


cdef void interleave(
    Strand* strands, Py_ssize_t column_count, Py_ssize_t count, const uint8_t* flags, uint8_t* to
) noexcept nogil:
    """Write the rows a block at a time, and each block a column at a time."""
    cdef uint8_t* ends[BLOCK_ROWS]  # How far each row has been written. NULL if it is left out.
    cdef Py_ssize_t sizes[BLOCK_ROWS]
    cdef Py_ssize_t index, row, block, first = 0, fixed = 4 * column_count
    cdef const uint8_t* ahead_at
    cdef Cursor ahead, cell = Cursor(NULL, 0)
    for index in range(column_count):
        fixed += max(strands[index].width, 0)
    while first < count:
        block = min(count - first, BLOCK_ROWS)
        for row in range(block):
            sizes[row] = fixed
        for index in range(column_count):
            if strands[index].width == VARYING:
                ahead = strands[index].left
                for row in range(block):
                    take_cell(&ahead, &cell)
                    sizes[row] += cell.left
        for row in range(block):
            ends[row] = to if flags == NULL or flags[first + row] else NULL
            to += sizes[row] if ends[row] != NULL else 0
        ahead_at = to  # The next block is fetched meanwhile, a few lines for each column.
        for index in range(column_count):
            for _ in range(LINES_AHEAD):
                prefetch_for(ahead_at, 1)
                ahead_at += 64
            prefetch(strands[index].left.at + 4 * 64)
            prefetch(strands[index].left.at + 5 * 64)
            if strands[index].width == 4:
                spread_fixed(&strands[index].left, 4, ends, block)
            elif strands[index].width == 8:
                spread_fixed(&strands[index].left, 8, ends, block)
            elif strands[index].width != VARYING:
                spread_fixed(&strands[index].left, strands[index].width, ends, block)
            else:
                spread_varying(&strands[index].left, ends, block)
        first += block


cdef inline void spread_fixed(
    Cursor* column, Py_ssize_t width, uint8_t** ends, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t row
    cdef Cursor cells = Cursor(NULL, 0)
    cdef uint32_t length = <uint32_t>width
    cdef uint8_t* to
    length = load_be32(<const uint8_t*>&length)
    take(column, count * width, &cells)
    for row in range(count):
        to = ends[row]
        if to != NULL:
            ends[row] = to + 4 + width
            memcpy(to, &length, 4)
            if width:
                memcpy(to + 4, cells.at + row * width, width)


cdef inline void spread_varying(Cursor* column, uint8_t** ends, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t row
    cdef Cursor cell = Cursor(NULL, 0)
    for row in range(count):
        take_cell(column, &cell)
        if ends[row] != NULL:
            ends[row] = put_cell(ends[row], cell)
