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


cdef struct Target:  # The slab of one batch.
    Py_buffer memory
    Py_ssize_t rows
    Py_ssize_t spans


cdef struct Span:
    PyObject* rows  # A `Rows`.
    Py_ssize_t start
    Py_ssize_t stop


cdef struct Failure:
    PyObject* rows
    Py_ssize_t row
    Py_ssize_t field


cdef class Decoder:
    """Writes the array columns of rows into a slab.

    `strides` gives the bytes in a row of each array. `fields` are sorted by column.

    A decoder never changes once it is made, so any number of threads may use it at once. Each call
    of `decode` moves the write pointers of its own copy of the fields.
    """

    cdef Field* fields
    cdef Py_ssize_t field_count
    cdef Py_ssize_t array_count
    cdef tuple specs  # Keeps the memory of each Field.fill and Field.pad.

    def __cinit__(self, fields, strides):
        cdef Field* field
        self.specs = tuple(fields)
        self.array_count = len(strides)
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
        cdef Py_ssize_t index, start, stop, row = 0, total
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
                thread = release_gil_if(stop - start >= BRIEF_ROWS)
                status = measure_rows(field, rows, start, stop, &total, &row)
                restore_gil(thread)
                if status != OK:
                    raise CellError(PROBLEMS[status], rows, row, field.column, index)
            items[field.array] = total // field.group
        return items

    def decode(self, list batches):
        """Decode each batch `(spans, slab, offsets)`. It releases the GIL once, for all of them.

        Each span is `(rows, start, stop)`. Array i starts at `offsets[i]` of the slab.
        """
        cdef Py_ssize_t count = len(batches), opened = 0, size = 0, index, start, stop
        cdef Target* targets = NULL
        cdef Span* spans = NULL
        cdef Span* span
        cdef Py_ssize_t* offsets = NULL
        cdef Field* fields = NULL
        cdef Failure failure
        cdef Rows rows
        if self.field_count == 0:
            return
        # A copy that nothing can change, and so keeps every `Rows` alive without the GIL.
        held = [(tuple([tuple(each) for each in own]), slab, at) for own, slab, at in batches]
        try:
            targets = <Target*>resize(NULL, count, sizeof(Target))
            span = spans = <Span*>resize(NULL, sum([len(each[0]) for each in held]), sizeof(Span))
            offsets = <Py_ssize_t*>resize(NULL, count * self.array_count, sizeof(Py_ssize_t))
            fields = <Field*>resize(NULL, self.field_count, sizeof(Field))
            memcpy(fields, self.fields, self.field_count * sizeof(Field))
            for own, slab, at in held:
                targets[opened].rows, targets[opened].spans = 0, len(own)
                for rows, start, stop in own:
                    (<Rows?>rows).check(start, stop, fields[self.field_count - 1].column)
                    span[0] = Span(<PyObject*>rows, start, stop)
                    span += 1
                    targets[opened].rows += stop - start
                    size += rows.nbytes // max(rows.count, 1) * (stop - start)
                own_offsets = offsets + opened * self.array_count
                for index in range(self.array_count):
                    own_offsets[index] = at[index] if index < len(at) else -1
                PyObject_GetBuffer(slab, &targets[opened].memory, PyBUF_WRITABLE)
                opened += 1
                if not fits(fields, self.field_count, &targets[opened - 1], own_offsets):
                    raise ValueError(f"{targets[opened - 1].rows} rows do not fit their slab")
            for index in range(self.field_count):
                fields[index].is_streamed = size >= STREAMED_BYTES
            thread = release_gil_if(size >= BRIEF_BYTES)
            status = self.write_all(fields, targets, count, spans, offsets, &failure)
            end_streaming()
            restore_gil(thread)
            if status != OK:
                column = fields[failure.field].column
                raise CellError(
                    PROBLEMS[status], <object>failure.rows, failure.row, column, failure.field
                )
        finally:
            for index in range(opened):
                PyBuffer_Release(&targets[index].memory)
            PyMem_Free(targets)
            PyMem_Free(spans)
            PyMem_Free(offsets)
            PyMem_Free(fields)

    cdef Status write_all(
        self, Field* fields, const Target* targets, Py_ssize_t count, const Span* span,
        const Py_ssize_t* offsets, Failure* failure,
    ) noexcept nogil:
        cdef Py_ssize_t index
        cdef Status status
        for index in range(count):
            aim(fields, self.field_count, &targets[index], offsets + index * self.array_count)
            for _ in range(targets[index].spans):
                status = write_rows(
                    fields, self.field_count, <Rows>span.rows, span.start, span.stop, &failure.row,
                    &failure.field,
                )
                if status != OK:
                    failure.rows = span.rows
                    return status
                span += 1
        return OK


cdef Status measure_rows(
    const Field* field, Rows rows, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t* total,
    Py_ssize_t* failed_row,
) noexcept nogil:
    """Add the numbers that the rows hold in the field's column to `total`."""
    cdef Py_ssize_t row, count = 0
    cdef Status status
    for row in range(start, stop):
        status = measure(field, rows.cell(row, field.column), &count)
        if status != OK:
            failed_row[0] = row
            return status
        total[0] += count
    return OK


cdef bint fits(
    const Field* fields, Py_ssize_t field_count, const Target* target, const Py_ssize_t* offsets
) noexcept:
    """Whether each field's array lies inside the slab. Only ragged values need a further check."""
    cdef Py_ssize_t index, offset, rows, size = target.memory.len
    for index in range(field_count):
        offset = offsets[fields[index].array]
        rows = target.rows + (fields[index].role == OFFSETS)
        if not 0 <= offset <= size or (rows and fields[index].stride > (size - offset) // rows):
            return False
    return True


cdef void aim(
    Field* fields, Py_ssize_t field_count, const Target* target, const Py_ssize_t* offsets
) noexcept nogil:
    """Point each field at its array."""
    cdef Py_ssize_t index
    cdef Field* field
    for index in range(field_count):
        field = &fields[index]
        field.to = <uint8_t*>target.memory.buf + offsets[field.array] + field.offset
        if field.extent == RAGGED:
            field.room = target.memory.len - offsets[field.array]
        if field.role == OFFSETS:  # One more than there are rows, starting with a zero.
            memset(field.to, 0, 8)
            field.to += field.stride
            field.items = 0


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
