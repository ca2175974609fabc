# Writes a merged column as a cell of the CQL protocol. Each writer returns whether it had room.

cdef struct Room:
    uint8_t* to
    Py_ssize_t left


cdef int raise_for(const Reader* reader, const char* problem) except -1 with gil:
    raise FormatError(problem.decode(), reader.number, position_of(reader))


cdef inline bint put_bytes(Room* room, Cursor data) noexcept nogil:
    if room.left < data.left:
        return False
    memcpy(room.to, data.at, data.left)
    room.to += data.left
    room.left -= data.left
    return True


cdef inline void store_length(uint8_t* to, Py_ssize_t length) noexcept nogil:
    cdef uint32_t bits = <uint32_t>length
    swap_one(to, <const uint8_t*>&bits, 4)


cdef inline bint put_length(Room* room, Py_ssize_t length) noexcept nogil:
    if room.left < 4:
        return False
    store_length(room.to, length)
    room.to += 4
    room.left -= 4
    return True


cdef inline bint put_cell(Room* room, Cursor value) noexcept nogil:
    cdef uint8_t* to = room.to
    if room.left < 4 + value.left:
        return False
    room.to, room.left = to + 4 + value.left, room.left - 4 - value.left
    store_length(to, value.left if value.at else -1)
    if value.left == 4:  # With a constant, the copy is one instruction.
        memcpy(to + 4, value.at, 4)
    elif value.left == 8:
        memcpy(to + 4, value.at, 8)
    elif value.left:
        memcpy(to + 4, value.at, value.left)
    return True


cdef inline bint put_bigint(Room* room, uint64_t number) noexcept nogil:
    cdef uint8_t swapped[8]
    swap_one(swapped, <const uint8_t*>&number, 8)
    return put_cell(room, Cursor(&swapped[0], 8))


cdef inline int put_complex(
    const Table* table, Row* row, Py_ssize_t column, Room* room
) except -1 nogil:
    """A collection has a count and its elements, and a user type has a cell for each field."""
    cdef const Column* spec = &table.columns[column]
    cdef Room start = room[0]
    cdef Py_ssize_t count = 0, field
    cdef Cursor path
    cdef Cell cell
    cdef bint fits = put_length(room, 0) and (spec.kind == UDT or put_length(room, 0))
    rewind(row, &row.slots[column])
    while fits and next_live_cell(table, row, column, &path, &cell):
        if spec.kind == UDT:
            field = load_be16(path.at) if path.left == 2 else -1
            if not count <= field < spec.fields:
                raise_for(row.parts[row.slots[column].first_part].reader, "a field is unknown")
            while count < field:
                fits, count = fits and put_length(room, -1), count + 1
        fits = fits and (spec.kind in (LIST, UDT) or put_cell(room, path))
        fits = fits and (spec.kind == SET or put_cell(room, cell.value))
        count += 1
    if fits and count == 0:
        room[0] = start
        return put_length(room, -1)
    while spec.kind == UDT and count < spec.fields:
        fits, count = fits and put_length(room, -1), count + 1
    if fits:
        store_length(start.to, start.left - room.left - 4)
        if spec.kind != UDT:
            store_length(start.to + 4, count)
    return fits


cdef inline int put_latest_time(
    const Table* table, Row* row, Py_ssize_t column, Room* room
) except -1 nogil:
    cdef int64_t latest = NO_TIME
    cdef Cursor path
    cdef Cell cell
    rewind(row, &row.slots[column])
    while next_live_cell(table, row, column, &path, &cell):
        latest = max(latest, cell.stamp.written)
    return put_length(room, -1) if latest == NO_TIME else put_bigint(room, <uint64_t>latest)


cdef inline int put_column(
    const Table* table, Row* row, const Output* output, Room* room
) except -1 nogil:
    cdef const Slot* slot = &row.slots[output.index]
    cdef Kind kind = table.columns[output.index].kind
    cdef const Reader* faulty
    cdef uint64_t total = 0
    if slot.row != row.number or (kind < LIST and not is_live(table, &slot.cell)):
        return put_length(room, -1)
    if output.origin == WRITE_TIME:
        if kind >= LIST:
            return put_latest_time(table, row, output.index, room)
        return put_bigint(room, <uint64_t>slot.cell.stamp.written)
    if kind == SIMPLE:
        return put_cell(room, slot.cell.value)
    if kind >= LIST:
        return put_complex(table, row, output.index, room)
    faulty = sum_shards(row, slot, &total)
    if faulty:
        raise_for(faulty, "a counter is damaged, or has shards from before Cassandra 2.1")
    return put_bigint(room, total)
