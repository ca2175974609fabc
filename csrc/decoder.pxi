# Decodes rows into a slab, a block at a time. The .pxd files do the writing.

cdef struct Target:  # The slab of one batch.
    Py_buffer memory
    Py_ssize_t rows
    Py_ssize_t spans


cdef struct Span:
    PyObject* rows  # A `Rows`.
    Py_ssize_t start
    Py_ssize_t stop


cdef struct Filled:  # How far a batch has filled one of its arrays.
    Py_ssize_t offset  # Where the array starts in the slab.
    # For RAGGED values, their bytes, and for their offsets, the last one. For LONGEST values, the
    # bytes of each row.
    Py_ssize_t size


cdef struct Failure:
    PyObject* rows
    Py_ssize_t row
    Py_ssize_t field


cdef class Decoder:
    """Writes the array columns of rows into a slab.

    `strides` gives the bytes in a row of each array. `fields` are sorted by column. The rows of a
    mix's later tables, by `Rows.table`, have the fields in `others`.

    A decoder never changes once it is made, so any number of threads may use it at once. Each call
    of `decode` moves the write pointers of its own copy of the fields.
    """

    cdef Field* fields  # Those of each table in turn.
    cdef Py_ssize_t* starts  # Where each table's begin, and then where the last one's end.
    cdef Py_ssize_t table_count
    cdef Py_ssize_t array_count
    cdef list specs  # These two keep the memory that the fields point to.
    cdef list paths

    def __cinit__(self, fields, strides, others=()):
        cdef Py_ssize_t table, index = 0
        self.specs = [tuple(own) for own in (fields, *others)]
        self.paths = []
        self.array_count = len(strides)
        self.fields = <Field*>resize(NULL, sum(map(len, self.specs)), sizeof(Field))
        self.starts = <Py_ssize_t*>resize(NULL, len(self.specs) + 1, sizeof(Py_ssize_t))
        self.starts[0] = 0
        for table, own in enumerate(self.specs):
            for spec in own:
                self.paths.append(packed_path(spec.path))
                describe(&self.fields[index], spec, self.paths[index], strides[spec.array])
                if index > self.starts[table] and spec.column < self.fields[index - 1].column:
                    raise ValueError("the fields are not sorted by column")
                index += 1
            self.starts[table + 1] = index
            find_streaks(self.fields + self.starts[table], len(own))
        self.table_count = len(self.specs)

    def __dealloc__(self):
        PyMem_Free(self.fields)
        PyMem_Free(self.starts)

    def measure(self, list spans):
        """Return, by each array's index, the items of RAGGED values or of the LONGEST row."""
        cdef Rows rows
        cdef Py_ssize_t index, start, stop, row = 0, numbers
        cdef const Field* field
        cdef dict items = {
            self.fields[index].array: 0
            for index in range(self.starts[1])
            if is_measured(&self.fields[index])
        }
        for rows, start, stop in spans:
            self.check(rows, start, stop)
            for index in range(self.starts[rows.table], self.starts[rows.table + 1]):
                field = &self.fields[index]
                if not is_measured(field):
                    continue
                numbers = items[field.array] * field.group
                thread = release_gil_if(stop - start >= BRIEF_ROWS)
                status = measure_rows(field, rows, start, stop, &numbers, &row)
                restore_gil(thread)
                if status != OK:
                    raise self.error(status, rows, row, index - self.starts[rows.table])
                items[field.array] = numbers // field.group
        return items

    def decode(self, list batches):
        """Decode each batch `(spans, slab, places)`. It releases the GIL once, for all of them.

        Each span is `(rows, start, stop)`. `places[i]` is where array i starts in the slab or, for
        LONGEST values, that and the bytes of each row.
        """
        cdef Py_ssize_t count = len(batches), opened = 0, size = 0, index, start, stop
        cdef Py_ssize_t field_count = self.starts[self.table_count]
        cdef Target* targets = NULL
        cdef Span* spans = NULL
        cdef Filled* arrays = NULL
        cdef Field* fields = NULL
        cdef Failure failure
        cdef Rows rows
        if field_count == 0:
            return
        # A copy that nothing can change, and so keeps every `Rows` alive without the GIL.
        held = [(tuple([tuple(each) for each in own]), slab, at) for own, slab, at in batches]
        try:
            targets = <Target*>resize(NULL, count, sizeof(Target))
            span = spans = <Span*>resize(NULL, sum([len(each[0]) for each in held]), sizeof(Span))
            arrays = <Filled*>resize(NULL, count * self.array_count, sizeof(Filled))
            fields = <Field*>resize(NULL, field_count, sizeof(Field))
            memcpy(fields, self.fields, field_count * sizeof(Field))
            for own, slab, at in held:
                target, own_arrays = &targets[opened], arrays + opened * self.array_count
                target.rows, target.spans = 0, len(own)
                for rows, start, stop in own:
                    self.check(rows, start, stop)
                    span[0] = Span(<PyObject*>rows, start, stop)
                    span += 1
                    target.rows += stop - start
                    size += rows.nbytes // max(rows.count, 1) * (stop - start)
                for index in range(self.array_count):
                    place = at[index] if index < len(at) else -1
                    offset, row_bytes = place if type(place) is tuple else (place, 0)
                    own_arrays[index] = Filled(offset, row_bytes)
                PyObject_GetBuffer(slab, &target.memory, PyBUF_WRITABLE)
                opened += 1
                if not fits(fields, field_count, target, own_arrays):
                    raise ValueError(f"{target.rows} rows do not fit their slab")
            for index in range(field_count):
                fields[index].is_streamed = size >= STREAMED_BYTES
            thread = release_gil_if(size >= BRIEF_BYTES)
            status = self.write_all(fields, targets, count, spans, arrays, &failure)
            end_streaming()
            restore_gil(thread)
            if status != OK:
                raise self.error(status, <Rows>failure.rows, failure.row, failure.field)
        finally:
            for index in range(opened):
                PyBuffer_Release(&targets[index].memory)
            PyMem_Free(targets)
            PyMem_Free(spans)
            PyMem_Free(arrays)
            PyMem_Free(fields)

    cdef int check(self, Rows rows, Py_ssize_t start, Py_ssize_t stop) except -1:
        if rows is None or not 0 <= rows.table < self.table_count:
            raise ValueError("these are no rows of this decoder's tables")
        cdef Py_ssize_t last = self.starts[rows.table + 1] - 1
        return rows.check(start, stop, self.fields[last].column if last >= 0 else 0)

    cdef error(self, Status status, Rows rows, Py_ssize_t row, Py_ssize_t field):
        column = self.fields[self.starts[rows.table] + field].column
        return CellError(PROBLEMS[status], rows, row, column, field)

    cdef Status write_all(
        self, Field* fields, const Target* targets, Py_ssize_t count, const Span* span,
        Filled* arrays, Failure* failure,
    ) noexcept nogil:
        cdef Py_ssize_t index, row, own_count, table
        cdef Field* own
        cdef Status status
        for index in range(count):
            row = 0
            start_offsets(fields, self.starts[1], &targets[index], arrays)
            for _ in range(targets[index].spans):
                table = (<Rows>span.rows).table
                own, own_count = fields + self.starts[table], self.starts[table + 1]
                own_count -= self.starts[table]
                aim(own, own_count, &targets[index], arrays, row)
                status = write_rows(
                    own, own_count, <Rows>span.rows, span.start, span.stop, &failure.row,
                    &failure.field,
                )
                if status != OK:
                    failure.rows = span.rows
                    return status
                note_filled(own, own_count, &targets[index], arrays)
                row += span.stop - span.start
                span += 1
            arrays += self.array_count
        return OK


cdef Status measure_rows(
    const Field* field, Rows rows, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t* total,
    Py_ssize_t* failed_row,
) noexcept nogil:
    """Add each row's numbers to `total` or, for LONGEST, raise `total` to them."""
    cdef Py_ssize_t row, count = 0
    cdef Status status
    cdef Cursor cell
    for row in range(start, stop):
        prefetch_row(rows.rows[min(row + ROWS_AHEAD, rows.count - 1)])
        cell = rows.cell(row, field.column)
        if take_member(&cell, field.path, field.depth):
            status = measure(field, cell, &count)
        else:
            status = MALFORMED
        if status != OK:
            failed_row[0] = row
            return status
        total[0] = total[0] + count if field.extent == RAGGED else max(total[0], count)
    return OK


cdef bint fits(
    const Field* fields, Py_ssize_t field_count, const Target* target, const Filled* arrays
) noexcept:
    """Whether each field's array lies inside the slab. Only ragged values need a further check."""
    cdef Py_ssize_t index, rows, stride, size = target.memory.len
    cdef Filled array
    for index in range(field_count):
        array, stride = arrays[fields[index].array], fields[index].stride
        rows = target.rows + (fields[index].role == OFFSETS)
        if fields[index].extent == LONGEST and fields[index].role == VALUES:
            stride = array.size
        elif array.size:
            return False
        if not 0 <= array.offset <= size or stride < 0:
            return False
        if rows and stride > (size - array.offset) // rows:
            return False
    return True


cdef void start_offsets(
    const Field* fields, Py_ssize_t field_count, const Target* target, const Filled* arrays
) noexcept nogil:
    """An array of offsets has one more than there are rows, and starts with a zero."""
    cdef Py_ssize_t index
    for index in range(field_count):
        if fields[index].role == OFFSETS:
            memset(<uint8_t*>target.memory.buf + arrays[fields[index].array].offset, 0, 8)


cdef inline void aim(
    Field* fields, Py_ssize_t field_count, const Target* target, const Filled* arrays,
    Py_ssize_t row,
) noexcept nogil:
    """Point each field at `row` of its array."""
    cdef Py_ssize_t index
    cdef Field* field
    cdef Filled array
    for index in range(field_count):
        field = &fields[index]
        array = arrays[field.array]
        if field.extent == LONGEST and field.role == VALUES:
            field.stride = array.size
        field.to = <uint8_t*>target.memory.buf + array.offset + field.offset + row * field.stride
        if field.role == OFFSETS:
            field.to += field.stride
            field.items = array.size
        elif field.extent == RAGGED and field.role == VALUES:
            field.to += array.size
            field.room = target.memory.len - array.offset - array.size


cdef inline void note_filled(
    const Field* fields, Py_ssize_t field_count, const Target* target, Filled* arrays
) noexcept nogil:
    cdef Py_ssize_t index
    cdef Filled* array
    for index in range(field_count):
        array = &arrays[fields[index].array]
        if fields[index].role == OFFSETS:
            array.size = fields[index].items
        elif fields[index].extent == RAGGED and fields[index].role == VALUES:
            array.size = target.memory.len - array.offset - fields[index].room


cdef Status write_rows(
    Field* fields, Py_ssize_t field_count, Rows rows, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t* failed_row, Py_ssize_t* failed_field,
) noexcept nogil:
    cdef Status status
    cdef Py_ssize_t block
    while start < stop:
        block = min(stop - start, BLOCK_ROWS)
        status = write_block(
            fields, field_count, rows.rows + start,
            rows.rows + min(start + block, rows.count - block), block, failed_row, failed_field,
        )
        if status != OK:
            failed_row[0] += start
            return status
        start += BLOCK_ROWS
    return OK


cdef inline Status write_block(
    Field* fields, Py_ssize_t field_count, const Cursor* rows, const Cursor* coming,
    Py_ssize_t count, Py_ssize_t* failed_row, Py_ssize_t* failed_field,
) noexcept nogil:
    """Write all fields of `count` rows, a column at a time.

    After a shuffle, rows are scattered over their window, so the first pass prefetches the rows in
    `coming`. It prefetches one for each row that it reads: doing all at once costs 50% more.
    """
    cdef Cursor cursors[BLOCK_ROWS]
    cdef Cursor cells[BLOCK_ROWS]
    cdef Cursor members[BLOCK_ROWS]
    cdef Py_ssize_t row, index = 0, column = 0  # The column at which the cursors stand.
    cdef Field* field
    cdef Status status
    memcpy(cursors, rows, count * sizeof(Cursor))
    while index < field_count:
        field = &fields[index]
        if field.streak and field.column == column and write_streak(
            field, cursors, coming, count
        ):
            coming = NULL
            index += field.streak
            column += field.streak
            continue
        failed_field[0] = index
        while column <= field.column:
            for row in range(count):
                if coming != NULL:
                    prefetch_row(coming[row])
                if not take_cell(&cursors[row], &cells[row]):
                    failed_row[0] = row
                    return MALFORMED
            coming = NULL
            column += 1
        for row in range(count if field.depth else 0):
            members[row] = cells[row]
            if not take_member(&members[row], field.path, field.depth):
                failed_row[0] = row
                return MALFORMED
        status = write_field(field, &members[0] if field.depth else &cells[0], count, failed_row)
        if status != OK:
            return status
        index += 1
    return OK


cdef inline Status write_field(
    Field* field, const Cursor* cells, Py_ssize_t count, Py_ssize_t* failed_row
) noexcept nogil:
    if field.encoding == MAPPED:
        return write_maps(field, cells, count, failed_row)
    if is_plain(field):
        return write_cells(field, cells, count, failed_row)
    return write_varying(field, cells, count, failed_row)
