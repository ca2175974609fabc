# What row stages and groupings ask of rows: hashes of keys, nulls, and where a key changes.
# Each function returns a bytearray with one value for each row, which NumPy then views.

def key_hashes(Rows rows not None, columns, uint64_t seed):
    """Return a uint64 hash of these cells. Samples and splits rest on it, so it never changes."""
    cdef bytearray result = bytearray(8 * rows.count)
    cdef uint64_t* hashes = <uint64_t*><char*>result
    cdef Py_ssize_t row, column
    cdef Cursor cell
    for row in range(rows.count):
        hashes[row] = seed
    for column in columns:
        rows.check(0, 0, column)
        thread = release_gil_if(rows.count >= BRIEF_ROWS)
        for row in range(rows.count):
            prefetch(rows.rows[min(row + 16, rows.count - 1)].at)
            cell = rows.cell(row, column)
            hashes[row] = hash_of(cell, scrambled(hashes[row] + cell.left))
        restore_gil(thread)
    return result


def null_flags(Rows rows not None, Py_ssize_t column):
    cdef bytearray result = bytearray(rows.count)
    cdef char* flags = result
    cdef Py_ssize_t row
    rows.check(0, 0, column)
    for row in range(rows.count):
        flags[row] = rows.cell(row, column).at == NULL
    return result


def change_flags(Rows rows not None, Py_ssize_t columns):
    """Return whether the first `columns` cells differ from the last row's. The first row's do."""
    cdef bytearray result = bytearray(rows.count)
    cdef char* flags = result
    cdef Py_ssize_t row
    cdef Cursor key = Cursor(NULL, 0)
    rows.check(0, 0, columns - 1)
    thread = release_gil_if(rows.count >= BRIEF_ROWS)
    for row in range(rows.count):
        if row == 0 or key.left > rows.rows[row].left or not same_bytes(
            key, Cursor(rows.rows[row].at, key.left)
        ):
            key, flags[row] = key_of(rows.rows[row], columns), 1
    restore_gil(thread)
    return result


def kept_flags(Rows rows not None, Rows kept not None):
    """Return whether each of `rows` is in `kept`, which is what is left of a copy of them."""
    cdef bytearray result = bytearray(rows.count)
    cdef char* flags = result
    cdef Py_ssize_t row, found = 0
    for row in range(rows.count):
        if found < kept.count and kept.rows[found].at == rows.rows[row].at:
            flags[row] = 1
            found += 1
    return result


def joined_rows(Rows rows not None, const int64_t[::1] order=None):
    """Return the bytes of these rows, or of all, end to end."""
    cdef Py_ssize_t count = rows.count if order is None else order.shape[0], index, size = 0
    cdef const int64_t* numbers = NULL
    cdef Cursor row
    if order is not None and count:
        numbers = &order[0]
    for index in range(count):
        if numbers != NULL:
            rows.check(numbers[index], numbers[index] + 1, 0)
        size += rows.rows[numbers[index] if numbers != NULL else index].left
    cdef bytes result = PyBytes_FromStringAndSize(NULL, size)
    cdef char* to = result
    thread = release_gil_if(size >= BRIEF_BYTES)
    for index in range(count):
        row = rows.rows[numbers[index] if numbers != NULL else index]
        memcpy(to, row.at, row.left)
        to += row.left
    restore_gil(thread)
    return result


def reordered_rows(Rows rows not None, order):
    """Return the bytes of all rows, with column `order[0]` first, and so on."""
    cdef Py_ssize_t row, column, size = 0
    cdef Cursor rest, cell
    if sorted(order) != list(range(rows.columns)):
        raise ValueError("the order must have each column once")
    cdef bytes packed = packed_path(order)
    cdef const int32_t* numbers = <const int32_t*><char*>packed
    for row in range(rows.count):
        size += rows.rows[row].left
    cdef bytearray result = bytearray(size)
    cdef char* to = result
    cdef Cursor* cells = <Cursor*>resize(NULL, rows.columns, sizeof(Cursor))
    thread = release_gil_if(size >= BRIEF_BYTES)
    for row in range(rows.count):
        rest = rows.rows[row]
        for column in range(rows.columns):
            cells[column].at = rest.at
            take_cell(&rest, &cell)
            cells[column].left = rest.at - cells[column].at
        for column in range(rows.columns):
            cell = cells[numbers[column]]
            memcpy(to, cell.at, cell.left)
            to += cell.left
    restore_gil(thread)
    PyMem_Free(cells)
    return result
