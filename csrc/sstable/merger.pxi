# Merges a token range of several files into pages.
#
# `waiting` holds the files in the order of their next partitions. The first `sharing` of them are
# at the partition that is being merged, and `unfinished` holds those in the order of their next
# items. So a partition or a row that only one file has is compared once, and merged with nothing.

cdef enum:
    PAGE_INPUT_BYTES = 32 << 20  # A page ends after so much input, even if all of it was deleted.


@cython.final
cdef class Merger:
    """Gives the rows whose tokens are above `low` and at most `high`.

    Each of `files` is `(layout, read, start, stop)`, with the positions between which it has those
    tokens. `read(position, size, stop)` returns at least `size` uncompressed bytes from `position`.
    """

    cdef readonly int64_t consumed  # The uncompressed bytes that have been parsed.
    cdef readonly int64_t partitions  # Those that have given a row.
    cdef readonly bint is_done
    cdef TableLayout layout
    cdef const Table* table
    cdef list files
    cdef list blocks  # Keeps the memory that each reader points into.
    cdef int64_t low, high
    cdef Reader* readers
    cdef Cursor* values
    cdef Reader** waiting
    cdef Reader** unfinished
    cdef Py_ssize_t waiting_count, sharing, unfinished_count
    cdef bint has_begun
    cdef Row row
    # The present partition.
    cdef Reader partition  # Only its token, its key and its deletion.
    cdef uint8_t* key
    cdef Cursor* key_values
    cdef uint8_t* statics  # The cells of the static outputs, end to end.
    cdef Py_ssize_t static_room
    cdef Cursor* static_cells
    cdef bint has_statics, has_rows, has_ranges

    def __cinit__(self, TableLayout layout not None, files, int64_t low, int64_t high):
        cdef FileLayout file
        cdef Py_ssize_t number, count = len(files), widest = 0
        cdef const Table* table = &layout.table
        self.layout, self.table, self.low, self.high = layout, table, low, high
        self.files, self.blocks = [tuple(each) for each in files], [None] * count
        self.readers = <Reader*>zeros(count, sizeof(Reader))
        self.values = <Cursor*>zeros(count * table.clustering_count, sizeof(Cursor))
        self.waiting = <Reader**>zeros(count, sizeof(Reader*))
        self.unfinished = <Reader**>zeros(count, sizeof(Reader*))
        for number, (file, _, start, stop) in enumerate(self.files):
            if file is None or not file.fits(table) or not 0 <= start <= stop:
                raise ValueError(f"file {number} does not fit the table")
            self.readers[number].number, self.readers[number].header = number, &file.header
            self.readers[number].block_end, self.readers[number].stop = start, stop
            self.readers[number].values = self.values + number * table.clustering_count
            widest = max(widest, file.header.counts[0], file.header.counts[1])
        self.row.slots = <Slot*>zeros(table.column_count, sizeof(Slot))
        self.row.is_present = <uint8_t*>zeros(widest, 1)
        self.key = <uint8_t*>realloc(NULL, MOST_KEY_BYTES)
        self.key_values = <Cursor*>zeros(table.key_count, sizeof(Cursor))
        self.static_cells = <Cursor*>zeros(table.output_count, sizeof(Cursor))
        self.partition.token, self.partition.key = low, Cursor(self.key, 0)
        if self.key == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.readers)
        free(self.values)
        free(self.waiting)
        free(self.unfinished)
        free(self.row.slots)
        free(self.row.parts)
        free(self.row.is_present)
        free(self.key)
        free(self.key_values)
        free(self.statics)
        free(self.static_cells)

    def fill(self, uint8_t[::1] page):
        """Write the next rows into `page`. After an error, it must not be called again.

        Returns their number, their bytes, the size that they all have or else 0, and whether the
        page has ended because the next row did not fit.
        """
        cdef Room room = Room(&page[0], page.shape[0]), before
        cdef Py_ssize_t count = 0, size = 0, own
        cdef int64_t limit = self.consumed + PAGE_INPUT_BYTES
        cdef bint fits = True
        if self.is_done:
            return 0, 0, 0, False
        self.is_done = True  # So it stays, if an error is raised.
        with nogil:
            if not self.has_begun:
                self.begin()
            while fits and self.waiting_count and self.consumed < limit:
                before = room
                fits = self.advance(&room)
                if not fits:
                    room = before
                elif room.left != before.left:
                    own = before.left - room.left
                    size = own if count == 0 or size == own else 0
                    count += 1
        self.is_done = self.waiting_count == 0
        return count, page.shape[0] - room.left, size, not fits

    cdef int begin(self) except -1 nogil:
        cdef Py_ssize_t count
        self.has_begun = True
        with gil:
            count = len(self.files)
        while count:
            count -= 1
            memmove(self.waiting + 1, self.waiting, self.waiting_count * sizeof(Reader*))
            self.waiting[0] = &self.readers[count]
            self.waiting_count += 1
            self.pass_partitions(1)
        return 0

    cdef inline int advance(self, Room* room) except -1 nogil:
        """Take one step, which writes at most one row. False, and no step, if that has no room."""
        cdef Py_ssize_t count = 1
        cdef Reader* first
        if self.sharing == 0:
            self.begin_partition()
        if self.unfinished_count == 0:
            if self.has_statics and not self.has_rows and not self.put_row(NULL, room):
                return False
            self.partitions += self.has_rows
            count, self.sharing = self.sharing, 0
            self.pass_partitions(count)
            return True
        first = self.unfinished[0]
        if first.side:
            self.has_ranges = True
            if not pass_marker(first):
                raise_for(first, "a range tombstone is malformed")
        else:
            while count < self.unfinished_count and (
                compare_items(self.table, first, self.unfinished[count]) == 0
            ):
                count += 1
            if self.merge_row(self.unfinished, count, False) and not self.put_row(first, room):
                return False
        self.pass_items(count)
        return True

    cdef inline int merge_row(
        self, Reader** readers, Py_ssize_t count, bint is_static
    ) except -1 nogil:
        """Reconcile the rows at which `readers` stand. Returns whether the row exists."""
        cdef int64_t deleted_at = self.partition.deleted_at
        cdef Py_ssize_t place
        cdef Cursor body
        cdef bint is_whole
        for place in range(self.sharing if self.has_ranges else 0):
            deleted_at = max(deleted_at, self.waiting[place].range_deleted_at)
        for place in range(count if count > 1 else 0):
            body = readers[place].body  # It is kept, as a row that finds no room is merged again.
            parse_row_head(readers[place], &deleted_at)
            readers[place].body = body
        self.row.number += 1
        self.row.liveness, self.row.part_count = Stamp(NO_TIME, NEVER, 0), 0
        for place in range(count):
            body = readers[place].body
            is_whole = parse_row_head(readers[place], &deleted_at) and add_cells(
                self.table, &self.row, readers[place], is_static, deleted_at
            )
            if not is_whole:
                raise_for(readers[place], "a row is malformed")
            readers[place].body = body
        if self.row.liveness.written != NO_TIME and self.table.now < self.row.liveness.ends:
            return True
        return has_live_cell(self.table, &self.row, is_static)

    cdef inline int put_row(self, const Reader* reader, Room* room) except -1 nogil:
        """Without a reader, it is the row of a partition that has only static values."""
        cdef const Table* table = self.table
        cdef const Output* output = table.outputs
        cdef const Slot* slots = self.row.slots
        cdef const Slot* slot
        cdef uint64_t number = self.row.number
        cdef Room own = room[0]  # In registers, as long as cells are simple.
        cdef Py_ssize_t place
        cdef bint fits
        for place in range(table.output_count):
            slot = slots + output[place].index if output[place].is_simple else NULL
            if slot and reader and slot.row == number and is_live(table, &slot.cell):
                fits = put_cell(&own, slot.cell.value)
            else:
                room[0] = own
                fits = self.put_other(reader, place, room)
                own = room[0]
            if not fits:
                return False
        room[0], self.has_rows = own, True
        return True

    cdef int put_other(self, const Reader* reader, Py_ssize_t place, Room* room) except -1 nogil:
        cdef const Output* output = &self.table.outputs[place]
        if output.origin == KEY:
            return put_cell(room, self.key_values[output.index])
        if output.is_static and self.has_statics:
            return put_bytes(room, self.static_cells[place])
        if output.is_static or not reader:
            return put_length(room, -1)
        if output.origin == CLUSTERING:
            return put_cell(room, reader.values[output.index])
        return put_column(self.table, &self.row, output, room)

    cdef inline int begin_partition(self) except -1 nogil:
        cdef Reader* first = self.waiting[0]
        cdef Py_ssize_t place, count = 0
        if compare_partitions(first, &self.partition) <= 0:
            raise_for(first, "its partitions are out of order")
        self.sharing = 1
        while self.sharing < self.waiting_count and (
            compare_partitions(first, self.waiting[self.sharing]) == 0
        ):
            self.sharing += 1
        self.copy_key(first)
        self.partition.deleted_at = NO_TIME
        self.has_rows = self.has_statics = self.has_ranges = False
        for place in range(self.sharing):
            first = self.waiting[place]
            self.partition.deleted_at = max(self.partition.deleted_at, first.deleted_at)
            if first.header.counts[True]:
                self.next_item(first, True)
                self.unfinished[count], count = first, count + 1
        if count and self.merge_row(self.unfinished, count, True):
            self.keep_statics()
        for place in range(self.sharing):
            self.unfinished[place] = self.waiting[place]
        self.unfinished_count = self.sharing
        return self.pass_items(self.sharing)

    cdef inline int copy_key(self, const Reader* reader) except -1 nogil:
        """Each value of a key of several columns has a length before it and a zero after it."""
        cdef Cursor rest = Cursor(self.key, reader.key.left)
        cdef Py_ssize_t place
        cdef uint8_t zero
        memcpy(self.key, reader.key.at, reader.key.left)
        self.partition.token, self.partition.key, self.key_values[0] = reader.token, rest, rest
        for place in range(self.table.key_count if self.table.key_count > 1 else 0):
            if not (take_short_sized(&rest, &self.key_values[place]) and take_byte(&rest, &zero)):
                raise_for(reader, "a partition key is malformed")
        return 0

    cdef int keep_statics(self) except -1 nogil:
        """Write the static outputs once for the partition, since their blocks will not last."""
        cdef Room room = Room(self.statics, self.static_room)
        cdef Py_ssize_t place
        cdef void* larger = NULL
        for place in range(self.table.output_count):
            self.static_cells[place].at = room.to
            if self.table.outputs[place].is_static and not put_column(
                self.table, &self.row, &self.table.outputs[place], &room
            ):
                self.static_room = 2 * self.static_room + 1024
                if self.static_room <= MOST_ROW_BYTES:
                    larger = realloc(self.statics, self.static_room)
                if larger == NULL:
                    raise_for(self.waiting[0], "a static row is over the limit")
                self.statics = <uint8_t*>larger
                return self.keep_statics()
            self.static_cells[place].left = room.to - self.static_cells[place].at
        self.has_statics = True
        return 0

    cdef inline int pass_items(self, Py_ssize_t count) except -1 nogil:
        """Move the first `count` unfinished readers on, and put each in its new place."""
        cdef Reader** moved
        while count:
            count -= 1
            moved = self.unfinished + count
            self.next_item(moved[0], False)
            if moved[0].flags & END_OF_PARTITION:
                drop_first(moved, self.unfinished_count - count)
                self.unfinished_count -= 1
            elif self.unfinished_count - count > 1:
                sink_first(self.table, moved, self.unfinished_count - count)
        return 0

    cdef inline int pass_partitions(self, Py_ssize_t count) except -1 nogil:
        """The same for the first `count` waiting readers, which stand between two partitions."""
        cdef Reader** moved
        while count:
            count -= 1
            moved = self.waiting + count
            if not self.next_partition(moved[0]):
                drop_first(moved, self.waiting_count - count)
                self.waiting_count -= 1
            elif self.waiting_count - count > 1:
                sink_first(NULL, moved, self.waiting_count - count)
        return 0

    cdef inline int next_partition(self, Reader* reader) except -1 nogil:
        cdef int64_t start = position_of(reader)
        cdef Py_ssize_t needed
        if start == reader.stop:
            return False
        needed = parse_partition(reader)
        while needed:
            self.next_block(reader, needed)
            needed = parse_partition(reader)
        if not self.low < reader.token <= self.high:
            raise_for(reader, "it does not agree with its index")
        self.consumed += position_of(reader) - start
        return True

    cdef inline int next_item(self, Reader* reader, bint is_static) except -1 nogil:
        cdef int64_t start = position_of(reader)
        cdef Py_ssize_t needed = parse_item(reader, self.table.clustering_count, is_static)
        while needed:
            self.next_block(reader, needed)
            needed = parse_item(reader, self.table.clustering_count, is_static)
        self.consumed += position_of(reader) - start
        return 0

    cdef int next_block(self, Reader* reader, Py_ssize_t needed) except -1 with gil:
        cdef int64_t position = position_of(reader)
        cdef const uint8_t[::1] block
        if needed == BROKEN:
            raise_for(reader, "a row is malformed")
        if needed > MOST_ROW_BYTES:
            raise_for(reader, "a row is damaged, or over the limit of 512 MiB")
        if needed > reader.stop - position:
            raise_for(reader, "a partition is cut short")
        self.blocks[reader.number], reader.rest = None, Cursor(NULL, 0)
        block = self.files[reader.number][1](position, needed, reader.stop)
        if block.shape[0] < needed:
            raise ValueError("a block is too short")
        self.blocks[reader.number] = block
        reader.rest = Cursor(&block[0], min(block.shape[0], reader.stop - position))
        reader.block_end = position + reader.rest.left
        return 0


cdef inline void drop_first(Reader** readers, Py_ssize_t count) noexcept nogil:
    if count > 1:
        memmove(readers, readers + 1, (count - 1) * sizeof(Reader*))


cdef inline int sink_first(const Table* table, Reader** readers, Py_ssize_t count) except -1 nogil:
    """Move the first reader to its place among the others: by items or, without a table, by keys.

    It often stays first, so the search begins with its neighbour.
    """
    cdef Reader* moved = readers[0]
    cdef Py_ssize_t low = 1, high = count, middle = 1
    cdef int found
    while low < high:
        if table:
            found = compare_items(table, moved, readers[middle])
        else:
            found = compare_partitions(moved, readers[middle])
        if found <= 0:
            high = middle
        else:
            low = middle + 1
        middle = (low + high) // 2
    drop_first(readers, low)
    readers[low - 1] = moved
    return 0
