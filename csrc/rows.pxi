# Where each row of a window lies in its page, and in which order the rows are given.

cdef struct Mark:
    Py_ssize_t offset  # Of a cell's length, from the start of its row.
    uint32_t length


cdef inline uint32_t raw_length(const uint8_t* at) noexcept nogil:
    """Return a cell's length in the wire's byte order, which is enough to test equality."""
    cdef uint32_t bits
    memcpy(&bits, at, 4)
    return bits


cdef inline uint64_t scrambled(uint64_t bits) noexcept nogil:
    """SplitMix64's finalizer. It maps no two numbers to one."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
    return bits ^ bits >> 31


cdef inline Py_ssize_t partner(uint64_t seed, uint64_t last) noexcept nogil:
    """Return a random number from 0 to `last`, by SplitMix64."""
    return <uint128_t>scrambled(seed + last * 0x9E3779B97F4A7C15ULL) * (last + 1) >> 64


cdef class Rows:
    """An index of whole rows inside pages. It keeps those pages alive."""

    cdef Cursor* rows
    cdef Py_ssize_t count
    cdef readonly Py_ssize_t columns
    cdef readonly Py_ssize_t table  # Which table of a mix they are from.
    cdef Mark* marks  # The cells of the last row that was walked.
    cdef list pages
    cdef readonly Py_ssize_t nbytes  # Of the rows and their index, dropped rows included.
    cdef bint are_samples  # Whether each ends with a `Link` of samples.pxi.
    cdef public object links  # For samples, what their format has worked out about their members.

    def __cinit__(self, Py_ssize_t columns, Py_ssize_t table=0):
        if columns < 1:
            raise ValueError("a row has at least one column")
        self.columns, self.table = columns, table
        self.marks = <Mark*>resize(NULL, columns, sizeof(Mark))
        self.pages = []

    def __dealloc__(self):
        PyMem_Free(self.rows)
        PyMem_Free(self.marks)

    def __len__(self):
        return self.count

    def extend(
        self, const uint8_t[::1] data, Py_ssize_t row_count, Py_ssize_t max_bytes, origin,
        Py_ssize_t row_bytes=0,
    ):
        """Add up to `row_count` rows from the start of `data`, until `nbytes` reaches `max_bytes`.

        Returns the rows and the bytes of `data` that were taken, or None if it ends inside a row.
        Raises OverflowError for a cell over the limit. With `row_bytes`, each row is taken to have
        that size, and none is read. A wrong size is safe, since every reader checks its cells.
        """
        cdef Cursor page = Cursor(&data[0], data.shape[0])
        cdef Py_ssize_t added
        if not 0 <= row_count <= page.left // (4 * self.columns):
            return None
        self.rows = <Cursor*>resize(self.rows, self.count + row_count, sizeof(Cursor))
        self.pages.append((data, origin))
        self.are_samples = getattr(origin, "members", None) is not None
        if 0 < row_bytes <= MOST_BYTES:
            added = self.index_evenly(&page, row_count, max_bytes, row_bytes)
        else:
            thread = release_gil_if(row_count >= BRIEF_ROWS)
            added = self.index(&page, row_count, max_bytes)
            restore_gil(thread)
        if added == OVERSIZED:
            raise OverflowError("a cell is over the limit")
        if added == CUT_SHORT:
            return None
        self.count += added
        return added, data.shape[0] - page.left

    cdef Py_ssize_t index(
        self, Cursor* page, Py_ssize_t row_count, Py_ssize_t max_bytes
    ) noexcept nogil:
        cdef Py_ssize_t added = 0, size = -1, ahead
        cdef uint32_t weight
        while added < row_count and self.nbytes < max_bytes:
            if not self.repeats_last_row(page[0], size):
                size = self.walk(page[0])
                if size > MOST_BYTES and self.has_oversized_cell(page[0]):
                    return OVERSIZED
            if not take(page, size, &self.rows[self.count + added]):
                return CUT_SHORT
            ahead = max(ROWS_AHEAD * size, BYTES_AHEAD)  # Where a row starts, if rows are alike.
            if ahead + size <= page.left:
                prefetch_row(Cursor(page.at + ahead, size))
            self.nbytes += size + INDEX_BYTES
            if self.are_samples:
                memcpy(&weight, page.at - 4, 4)
                self.nbytes += weight
            added += 1
        return added

    cdef Py_ssize_t index_evenly(
        self, Cursor* page, Py_ssize_t row_count, Py_ssize_t max_bytes, Py_ssize_t size
    ) noexcept:
        cdef Py_ssize_t row
        cdef Cursor whole
        cdef Cursor* to = self.rows + self.count
        if self.nbytes >= max_bytes:
            return 0
        row_count = min(row_count, (max_bytes - self.nbytes - 1) // (size + INDEX_BYTES) + 1)
        if not take(page, row_count * size, &whole):
            return CUT_SHORT
        for row in range(row_count):
            to[row] = Cursor(whole.at + row * size, size)
        self.nbytes += row_count * (size + INDEX_BYTES)
        return row_count

    def common_size(self):
        """Return the size that every row has, or 0 if they differ or there are none."""
        cdef Py_ssize_t row
        for row in range(self.count):
            if self.rows[row].left != self.rows[0].left:
                return 0
        return self.rows[0].left if self.count else 0

    cdef inline bint repeats_last_row(self, Cursor page, Py_ssize_t size) noexcept nogil:
        """Whether the next row's cells have the same lengths as the last row's.

        They usually do, and checking that is far quicker than walking the row.
        """
        cdef Py_ssize_t column
        cdef uint32_t differs = 0
        cdef Cursor row
        if not take(&page, size, &row):
            return False
        for column in range(self.columns):
            differs |= raw_length(row.at + self.marks[column].offset) ^ self.marks[column].length
        return differs == 0

    cdef inline Py_ssize_t walk(self, Cursor page) noexcept nogil:
        cdef const uint8_t* start = page.at
        cdef Py_ssize_t column, offset
        cdef Cursor cell
        for column in range(self.columns):
            offset = page.at - start
            if not take_cell(&page, &cell):
                return -1
            self.marks[column] = Mark(offset, raw_length(start + offset))
        return page.at - start

    cdef bint has_oversized_cell(self, Cursor row) noexcept nogil:
        cdef Cursor cell
        for _ in range(self.columns):
            if take_cell(&row, &cell) and cell.left > MOST_BYTES:
                return True
        return False

    def drop_nulls(self, required):
        """Remove the rows in which one of the `required` columns is null. Returns how many.

        Each entry of `required` is `(column, is_blob)`.
        """
        cdef Py_ssize_t row, column, kept = 0, before = self.count
        cdef bytearray flags = bytearray(2 * self.columns)
        cdef const char* needed = flags
        cdef const char* blobs = needed + self.columns
        cdef Cursor cursor, cell = Cursor(NULL, 0)
        for column, is_blob in required:
            self.check(0, 0, column)
            flags[column], flags[self.columns + column] = 1, is_blob
        with nogil:
            for row in range(before):
                cursor = self.rows[row]
                for column in range(self.columns):
                    take_cell(&cursor, &cell)
                    if needed[column] and is_missing(cell, blobs[column]):
                        break
                else:
                    self.rows[kept] = self.rows[row]
                    kept += 1
        self.count = kept
        return before - kept

    def keep(self, const uint8_t[::1] flags):
        """Remove the rows whose flags are zero."""
        cdef Py_ssize_t row, kept = 0
        if flags.shape[0] != self.count:
            raise ValueError("each row needs a flag")
        for row in range(self.count):
            self.rows[kept] = self.rows[row]
            kept += flags[row] != 0
        self.count = kept

    def add(self, Rows others not None):
        """Add all of `others`, which have the same columns."""
        if others.columns != self.columns or others is self:
            raise ValueError("these rows cannot be joined")
        self.rows = <Cursor*>resize(self.rows, self.count + others.count, sizeof(Cursor))
        if others.count:
            memcpy(self.rows + self.count, others.rows, others.count * sizeof(Cursor))
        self.pages += others.pages
        self.count += others.count
        self.nbytes += others.nbytes

    def shuffle(self, uint64_t seed):
        """Shuffle by Fisher-Yates. Checkpoints depend on the order, so it must never change."""
        cdef Py_ssize_t last, other
        with nogil:
            for last in range(self.count - 1, 0, -1):
                prefetch(&self.rows[partner(seed, max(last - 16, 0))])
                other = partner(seed, last)
                self.rows[last], self.rows[other] = self.rows[other], self.rows[last]

    def select(self, list order):
        """Keep the rows with these numbers, in this order. A number may repeat."""
        cdef Py_ssize_t index, row, count = len(order)
        cdef Cursor* chosen = <Cursor*>resize(NULL, count, sizeof(Cursor))
        try:
            for index in range(count):
                row = order[index]
                self.check(row, row + 1, 0)
                chosen[index] = self.rows[row]
            self.rows, chosen = chosen, self.rows
            self.count = count
        finally:
            PyMem_Free(chosen)

    cdef int check(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t column) except -1:
        if not (0 <= start <= stop <= self.count and 0 <= column < self.columns):
            raise IndexError(f"rows {start} to {stop}, column {column}")
        return 0

    cdef Cursor cell(self, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
        cdef Cursor cursor = self.rows[row], found = Cursor(NULL, 0)
        for _ in range(column + 1):
            take_cell(&cursor, &found)
        return found

    def values(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t column, bint as_text, path=()):
        """Return one column, or its member at `path`, as `bytes` or `str`. A null is None."""
        cdef bytes members = packed_path(path) if path else b""
        cdef Py_ssize_t index
        cdef Cursor* cells
        cdef char** copies
        cdef list values = []
        self.check(start, stop, column)
        cells = <Cursor*>resize(NULL, stop - start, sizeof(Cursor) + sizeof(char*))
        copies = <char**>(cells + stop - start)
        try:
            for index in range(stop - start):
                cells[index] = self.cell(start + index, column)
                if not take_member(&cells[index], <const int32_t*><char*>members, len(path)):
                    raise CellError("malformed", self, start + index, column, None)
                if cells[index].at == NULL:
                    value = None
                elif as_text:
                    value = PyUnicode_DecodeUTF8(<char*>cells[index].at, cells[index].left, NULL)
                else:
                    value = PyBytes_FromStringAndSize(NULL, cells[index].left)
                    copies[index] = PyBytes_AS_STRING(value)
                values.append(value)
            if not as_text:
                with nogil:
                    for index in range(stop - start):
                        if cells[index].left:
                            memcpy(copies[index], cells[index].at, cells[index].left)
        except UnicodeDecodeError:
            raise CellError("text", self, start + len(values), column, None) from None
        finally:
            PyMem_Free(cells)
        return values

    def gather(self, list pages, const int64_t[:, ::1] extents, origin):
        """Add one row from each of `pages`, which are memoryviews, from a start up to a stop."""
        cdef Py_ssize_t index
        cdef const Py_buffer* page
        if extents.shape[0] != len(pages) or extents.shape[1] != 2:
            raise ValueError("each page needs a start and a stop")
        self.rows = <Cursor*>resize(self.rows, self.count + len(pages), sizeof(Cursor))
        for index in range(len(pages)):
            if not isinstance(pages[index], memoryview):
                raise TypeError("a page is a memoryview")
            page = PyMemoryView_GET_BUFFER(pages[index])
            if not 0 <= extents[index, 0] < extents[index, 1] <= page.len:
                raise IndexError(f"bytes {extents[index, 0]} to {extents[index, 1]}")
            self.pages.append((pages[index], origin))
            self.rows[self.count].at = <const uint8_t*>page.buf + extents[index, 0]
            self.rows[self.count].left = extents[index, 1] - extents[index, 0]
            self.nbytes += self.rows[self.count].left + INDEX_BYTES
            self.count += 1

    def extents(self):
        """Return each row's start and stop in its page, as int64s. All must be of one page."""
        cdef const uint8_t[::1] data
        cdef Py_ssize_t row
        cdef bytes extents = PyBytes_FromStringAndSize(NULL, 2 * sizeof(int64_t) * self.count)
        cdef int64_t* to = <int64_t*>PyBytes_AS_STRING(extents)
        ((data, _),) = self.pages
        for row in range(self.count):
            to[2 * row] = self.rows[row].at - &data[0]
            to[2 * row + 1] = to[2 * row] + self.rows[row].left
        return extents

    def origins(self):
        return [origin for _, origin in self.pages]

    def origin(self, Py_ssize_t row):
        """Return the `origin` that was passed to `extend` with this row."""
        cdef const uint8_t[::1] data
        self.check(row, row + 1, 0)
        for data, origin in self.pages:
            if data.shape[0] and &data[0] <= self.rows[row].at < &data[0] + data.shape[0]:
                return origin
