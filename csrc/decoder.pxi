# Decodes rows into a slab, a block at a time. fields.pxd and varying.pxd do the writing.

cdef const uint8_t* memory_of(constant) except? NULL:
    if constant is None:
        return NULL
    return <const uint8_t*>PyBytes_AS_STRING(<bytes?>constant)


cdef int describe(Field* field, spec, Py_ssize_t stride) except -1:
    """Fill in `field`, and check everything that the writers assume."""
    field.column = spec.column
    field.encoding = <Encoding><int>ENCODINGS.index(spec.encoding)
    field.source = <Number><int>(*NUMBERS, "date").index(spec.source)
    field.target = <Number><int>NUMBERS.index(spec.target)
    field.source_width = width_of(field.source)
    field.target_width = width_of(field.target)
    field.count = spec.count
    field.extent = <Extent><int>EXTENTS.index(spec.extent)
    field.role = <Role><int>ROLES.index(spec.role)
    field.nulls = <NullRule><int>NULL_RULES.index(spec.nulls)
    field.group = spec.group
    field.fill = memory_of(spec.fill)
    field.fill_count = len(spec.fill or b"") // field.target_width
    field.pad = memory_of(spec.pad)
    field.array = spec.array
    field.offset = spec.offset
    field.stride = stride
    size = spec.count * field.target_width
    written = size if field.role == VALUES else 1 if field.role == VALID else 8
    if (
        min(spec.column, spec.count, spec.array, spec.offset, spec.group - 1) < 0
        or size > MOST_BYTES
        or spec.offset + written > stride
        or (spec.fill is not None) != (field.nulls == FILL)
        or (field.extent == FIXED and spec.fill is not None and len(spec.fill) != size)
        or (field.extent == PADDED and (spec.pad is None or len(spec.pad) != size))
        or (field.extent == PADDED and field.fill_count > field.count)
        or (field.extent != FIXED and field.fill_count % field.group)
        or (field.extent == RAGGED and field.role == VALUES and stride)
    ):
        raise ValueError(f"the field of column {spec.column} does not fit its array")
    return 0


cdef class Decoder:
    """Writes the array columns of rows into a slab.

    `strides` gives the bytes in a row of each array. `fields` are sorted by column.

    A decoder never changes once it is made, so any number of threads may use it at once. Each call
    of `decode` moves the write pointers of its own copy of the fields.
    """

    cdef Field* fields
    cdef Py_ssize_t field_count
    cdef tuple specs  # Keeps the memory of each Field.fill and Field.pad.

    def __cinit__(self, fields, strides):
        cdef Field* field
        self.specs = tuple(fields)
        self.fields = <Field*>resize(NULL, len(self.specs), sizeof(Field))
        for spec in self.specs:
            field = &self.fields[self.field_count]
            describe(field, spec, strides[spec.array])
            if self.field_count and field.column < (field - 1).column:
                raise ValueError("the fields are not sorted by column")
            self.field_count += 1
        find_streaks(self.fields, self.field_count)

    def __dealloc__(self):
        PyMem_Free(self.fields)

    def measure(self, list spans):
        """Return how many items the spans hold for each array of ragged values, by its index."""
        cdef Rows rows
        cdef Py_ssize_t index, start, stop, row = 0, total, count = 0
        cdef const Field* field
        cdef Status status = OK
        cdef dict items = {}
        for index in range(self.field_count):
            field = &self.fields[index]
            if field.extent != RAGGED or field.role != VALUES:
                continue
            total = 0
            for rows, start, stop in spans:
                (<Rows?>rows).check(start, stop, field.column)
                with nogil:
                    for row in range(start, stop):
                        status = measure(field, rows.cell(row, field.column), &count)
                        if status != OK:
                            break
                        total += count
                if status != OK:
                    raise CellError(PROBLEMS[status], rows, row, field.column, index)
            items[field.array] = total // field.group
        return items

    def decode(self, list spans, slab, tuple offsets):
        """Decode each span `(rows, start, stop)` in turn. Array i starts at `offsets[i]`."""
        cdef Py_buffer memory
        cdef Rows rows
        cdef Py_ssize_t start, stop, row = 0, index = 0, total = 0
        cdef Field* fields = NULL
        cdef Py_ssize_t count = self.field_count
        cdef Status status
        if count == 0:
            return
        for rows, start, stop in spans:
            (<Rows?>rows).check(start, stop, self.fields[count - 1].column)
            total += stop - start
        PyObject_GetBuffer(slab, &memory, PyBUF_WRITABLE)
        try:
            fields = <Field*>resize(NULL, count, sizeof(Field))
            memcpy(fields, self.fields, count * sizeof(Field))
            aim(fields, count, <uint8_t*>memory.buf, memory.len, offsets, total)
            for rows, start, stop in spans:
                if start == stop or rows.nbytes // rows.count * (stop - start) < BRIEF_BYTES:
                    status = write_rows(fields, count, rows, start, stop, &row, &index)
                else:
                    with nogil:
                        status = write_rows(fields, count, rows, start, stop, &row, &index)
                if status != OK:
                    raise CellError(PROBLEMS[status], rows, row, fields[index].column, index)
        finally:
            PyMem_Free(fields)
            PyBuffer_Release(&memory)


cdef int aim(
    Field* fields, Py_ssize_t field_count, uint8_t* slab, Py_ssize_t size, tuple offsets,
    Py_ssize_t rows,
) except -1:
    """Point each field at its array. Only ragged values need a further check."""
    cdef Py_ssize_t index, offset
    cdef Field* field
    for index in range(field_count):
        field = &fields[index]
        offset = offsets[field.array] if field.array < len(offsets) else -1
        if not 0 <= offset <= size or (rows and field.stride > (size - offset) // rows):
            raise ValueError(f"{rows} rows do not fit a slab of {size} bytes")
        field.to = slab + offset + field.offset
        if field.extent == RAGGED:
            field.room = size - offset
        if field.role == OFFSETS:  # One more than there are rows, starting with a zero.
            if field.stride > (size - offset) // (rows + 1):
                raise ValueError(f"{rows + 1} offsets do not fit a slab of {size} bytes")
            memset(field.to, 0, 8)
            field.to += field.stride
            field.items = 0
    return 0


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
        if is_plain(field):
            status = write_cells(field, cells, count, failed_row)
        else:
            status = write_varying(field, cells, count, failed_row)
        if status != OK:
            return status
        index += 1
    return OK
