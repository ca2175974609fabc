# Reconciles the cells that several files have of one row. docs/snapshots.md lists the rules.
#
# A simple column keeps its winning cell. A counter, a collection or a user type keeps a `Part` for
# each file, and those are merged only when the column is wanted.

cdef enum:
    IS_TOMBSTONE = 0x01
    IS_EXPIRING = 0x02
    HAS_NO_VALUE = 0x04
    TAKES_TIMESTAMP = 0x08
    TAKES_TTL = 0x10


cdef struct Cell:
    Stamp stamp
    bint is_tombstone
    Cursor value


cdef struct Part:
    Py_ssize_t following  # The column's next part, or -1.
    const Reader* reader
    Cursor cells
    Cursor rest  # Those that a merge has not passed yet.
    bint has_cell
    Cursor path
    Cell cell


cdef struct Slot:  # One column of the row that is being merged.
    uint64_t row  # All else in it counts only if this is that row's number.
    Cell cell
    int64_t deleted_at
    Py_ssize_t first_part


cdef struct Row:
    uint64_t number
    Stamp liveness
    Slot* slots
    Part* parts
    Py_ssize_t part_count
    Py_ssize_t part_room
    uint8_t* is_present


cdef inline bint parse_stamp(
    const Reader* reader, Cursor* cursor, uint8_t flags, Cell* cell
) noexcept nogil:
    cell.stamp = Stamp(reader.liveness.written, NEVER, 0)
    cell.is_tombstone = flags & IS_TOMBSTONE
    if not flags & TAKES_TIMESTAMP:
        if not take_offset(cursor, reader.header.timestamp_base, &cell.stamp.written):
            return False
    if flags & TAKES_TTL:
        cell.stamp.ends, cell.stamp.ttl = reader.liveness.ends, reader.liveness.ttl
    elif flags & (IS_TOMBSTONE | IS_EXPIRING):
        if not take_second(reader, cursor, &cell.stamp.ends):
            return False
        if flags & IS_EXPIRING:
            return take_offset(cursor, reader.header.ttl_base, &cell.stamp.ttl)
    return True


cdef inline bint parse_cell(
    const Reader* reader, Cursor* cursor, Py_ssize_t width, Cursor* path, Cell* cell
) noexcept nogil:
    """Only the cells of a complex column have a `path`."""
    cdef uint8_t flags
    if not take_byte(cursor, &flags) or flags >= 0x20:
        return False
    if not parse_stamp(reader, cursor, flags, cell) or (path and not take_sized(cursor, path)):
        return False
    if flags & HAS_NO_VALUE:
        return take(cursor, 0, &cell.value)
    return take_value(cursor, width, &cell.value)


cdef inline bint cell_wins(const Cell* one, const Cell* other) noexcept nogil:
    if one.stamp.written != other.stamp.written:
        return one.stamp.written > other.stamp.written
    if (one.stamp.ends == NEVER) != (other.stamp.ends == NEVER):
        return other.stamp.ends == NEVER
    if one.is_tombstone != other.is_tombstone:
        return one.is_tombstone
    if one.stamp.ends != other.stamp.ends:
        return one.stamp.ends > other.stamp.ends
    if one.stamp.ttl != other.stamp.ttl:
        return one.stamp.ttl < other.stamp.ttl
    return compare_bytes(one.value, other.value) > 0


cdef inline bint liveness_wins(Stamp one, Stamp other) noexcept nogil:
    if one.written != other.written:
        return one.written > other.written
    if (one.ends == NEVER) != (other.ends == NEVER):
        return other.ends == NEVER
    return one.ends > other.ends


cdef inline bint is_live(const Table* table, const Cell* cell) noexcept nogil:
    """This is asked only of the winner, since a cell that has expired still hides older ones."""
    return not cell.is_tombstone and table.now < cell.stamp.ends


cdef inline Part* add_part(Row* row, Slot* slot) noexcept nogil:
    """Returns NULL if there is no memory. The room stays for later rows."""
    cdef void* parts
    if row.part_count == row.part_room:
        parts = realloc(row.parts, (2 * row.part_room + 16) * sizeof(Part))
        if parts == NULL:
            return NULL
        row.parts, row.part_room = <Part*>parts, 2 * row.part_room + 16
    row.parts[row.part_count].following = slot.first_part
    slot.first_part = row.part_count
    row.part_count += 1
    return &row.parts[slot.first_part]


cdef inline bint add_simple(
    const Table* table, Row* row, Reader* reader, const Stored* stored, int64_t deleted_at
) noexcept nogil:
    cdef Cell cell
    cdef Slot* slot
    cdef Part* part
    if not parse_cell(reader, &reader.body, stored.width, NULL, &cell):
        return False
    if stored.column < 0 or cell.stamp.written <= max(deleted_at, stored.dropped_at):
        return True
    slot = &row.slots[stored.column]
    if slot.row != row.number:
        slot.row, slot.cell, slot.first_part = row.number, cell, -1
    elif table.columns[stored.column].kind != COUNTER:
        if cell_wins(&cell, &slot.cell):
            slot.cell = cell
    elif not slot.cell.is_tombstone and (cell.is_tombstone or cell_wins(&cell, &slot.cell)):
        slot.cell = cell  # A tombstone beats a counter, whatever their timestamps.
    if table.columns[stored.column].kind == COUNTER and not cell.is_tombstone:
        part = add_part(row, slot)
        if part == NULL:
            return False
        part.reader, part.cells = reader, cell.value
    return True


cdef inline bint add_complex(
    Row* row, Reader* reader, const Stored* stored, int64_t deleted_at
) noexcept nogil:
    cdef int64_t own = NO_TIME
    cdef uint64_t count
    cdef Cursor cells, path
    cdef Cell cell
    cdef Slot* slot
    cdef Part* part
    if reader.flags & HAS_COMPLEX_DELETIONS and not take_deletion(reader, &reader.body, &own):
        return False
    if not take_vint(&reader.body, &count):
        return False
    cells = reader.body
    for _ in range(count):
        if not parse_cell(reader, &reader.body, 0, &path, &cell):
            return False
    if stored.column < 0:
        return True
    slot = &row.slots[stored.column]
    if slot.row != row.number:
        slot.row, slot.deleted_at, slot.first_part = row.number, deleted_at, -1
    slot.deleted_at = max(slot.deleted_at, own, stored.dropped_at)
    part = add_part(row, slot)
    if part == NULL:
        return False
    part.reader, part.cells = reader, Cursor(cells.at, cells.left - reader.body.left)
    return True


cdef inline bint add_usual(
    Row* row, Cursor* body, const Stored* stored, int64_t written
) noexcept nogil:
    """The fast path of `add_simple`: a cell that was written with its row, and meets no other."""
    cdef Slot* slot = &row.slots[stored.column]
    cdef Cursor rest = Cursor(body.at + 1, body.left - 1)
    if slot.row == row.number or not take_value(&rest, stored.width, &slot.cell.value):
        return False
    slot.row, slot.cell.is_tombstone = row.number, False
    slot.cell.stamp.written, slot.cell.stamp.ends, slot.cell.stamp.ttl = written, NEVER, 0
    body.at, body.left = rest.at, rest.left
    return True


cdef inline bint add_cells(
    const Table* table, Row* row, Reader* reader, bint is_static, int64_t deleted_at
) noexcept nogil:
    """Add the rest of the reader's row, after its head. False if that is malformed."""
    cdef Py_ssize_t place, count = reader.header.counts[is_static]
    cdef const Stored* columns = reader.header.columns[is_static]
    cdef bint has_all = reader.flags & HAS_ALL_COLUMNS
    if not has_all and not parse_subset(&reader.body, count, row.is_present):
        return False
    if reader.liveness.written > deleted_at and liveness_wins(reader.liveness, row.liveness):
        row.liveness = reader.liveness
    cdef int64_t written = reader.liveness.written
    cdef Cursor body = reader.body  # In registers, as long as cells are usual.
    cdef const Stored* stored
    for place in range(count):
        stored = &columns[place]
        if not (has_all or row.is_present[place]):
            continue
        if (
            body.left and body.at[0] == TAKES_TIMESTAMP
            and stored.column >= 0 and table.columns[stored.column].kind == SIMPLE
            and written > deleted_at and written > stored.dropped_at
            and add_usual(row, &body, stored, written)
        ):
            continue
        reader.body = body
        if stored.is_complex:
            if not add_complex(row, reader, stored, deleted_at):
                return False
        elif not add_simple(table, row, reader, stored, deleted_at):
            return False
        body = reader.body
    return body.left == 0


cdef inline void step(Part* part) noexcept nogil:
    """`add_complex` has checked these cells."""
    part.has_cell = parse_cell(part.reader, &part.rest, 0, &part.path, &part.cell)


cdef inline void rewind(Row* row, const Slot* slot) noexcept nogil:
    cdef Py_ssize_t number = slot.first_part
    while number >= 0:
        row.parts[number].rest = row.parts[number].cells
        step(&row.parts[number])
        number = row.parts[number].following


cdef inline int next_live_cell(
    const Table* table, Row* row, Py_ssize_t column, Cursor* path, Cell* cell
) except -1 nogil:
    """Find a complex column's next live cell in the order of paths. Returns whether it has one."""
    cdef const Slot* slot = &row.slots[column]
    cdef const Order* order = &table.columns[column].paths
    cdef Py_ssize_t number
    cdef Part* part
    cdef Part* first
    while True:
        first, number = NULL, slot.first_part
        while number >= 0:
            part = &row.parts[number]
            if part.has_cell and (not first or compare_values(order, part.path, first.path) < 0):
                first = part
            number = part.following
        if not first:
            return False
        path[0], cell[0], number = first.path, first.cell, first.following
        step(first)
        while number >= 0:  # Parts before the first have only later paths.
            part = &row.parts[number]
            if part.has_cell and compare_values(order, part.path, path[0]) == 0:
                if cell_wins(&part.cell, cell):
                    cell[0] = part.cell
                step(part)
            number = part.following
        if cell.stamp.written > slot.deleted_at and is_live(table, cell):
            return True


cdef inline int has_live_cell(const Table* table, Row* row, bint is_static) except -1 nogil:
    """Whether any column has one, whether or not it is selected."""
    cdef Py_ssize_t column
    cdef Cursor path
    cdef Cell cell
    for column in range(table.column_count):
        if row.slots[column].row != row.number or table.columns[column].is_static != is_static:
            continue
        if table.columns[column].kind < LIST:
            if is_live(table, &row.slots[column].cell):
                return True
            continue
        rewind(row, &row.slots[column])
        if next_live_cell(table, row, column, &path, &cell):
            return True
    return False


cdef enum:
    SHARD_BYTES = 32  # An id of 16 bytes, a clock and a count.


cdef inline bint take_shards(Cursor value, Cursor* shards) noexcept nogil:
    """Find a counter's shards. Each must be global, as they all are since Cassandra 2.1."""
    cdef Cursor head
    cdef Py_ssize_t count, shard
    if not take(&value, 2, &head):
        return False
    count = <int16_t>load_be16(head.at)
    count = -count if count < 0 else count
    if not take(&value, 2 * count, &head) or value.left != SHARD_BYTES * count:
        return False
    for shard in range(count):
        if load_be16(head.at + 2 * shard) != 0x8000 + shard:
            return False
    shards[0] = value
    return True


cdef inline const Reader* sum_shards(Row* row, const Slot* slot, uint64_t* total) noexcept nogil:
    """Add up the latest count of each shard. Returns any reader whose shards cannot be read."""
    cdef Py_ssize_t number = slot.first_part
    cdef const uint8_t* lowest
    cdef Cursor shard = Cursor(NULL, 0)
    cdef int64_t clock, count
    cdef Part* part
    while number >= 0:
        part = &row.parts[number]
        if not take_shards(part.cells, &part.rest):
            return part.reader
        number = part.following
    total[0] = 0
    while True:
        lowest, number = NULL, slot.first_part
        while number >= 0:
            part = &row.parts[number]
            if part.rest.left and (not lowest or memcmp(part.rest.at, lowest, 16) < 0):
                lowest = part.rest.at
            number = part.following
        if not lowest:
            return NULL
        clock, count, number = INT64_MIN, INT64_MIN, slot.first_part
        while number >= 0:
            part = &row.parts[number]
            if part.rest.left and memcmp(part.rest.at, lowest, 16) == 0:
                take(&part.rest, SHARD_BYTES, &shard)
                if <int64_t>load_be64(shard.at + 16) > clock:
                    clock, count = <int64_t>load_be64(shard.at + 16), INT64_MIN
                if <int64_t>load_be64(shard.at + 16) == clock:
                    count = max(count, <int64_t>load_be64(shard.at + 24))
            number = part.following
        total[0] += <uint64_t>count
