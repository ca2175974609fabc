# Walks one Data.db: its partitions, and in each its items, which are rows and range markers.
#
# A parser returns 0 when it has moved past what it has read. It returns the bytes that it needs
# if the block ends too soon, and the caller tries again with a longer one. Or it returns BROKEN.

cdef enum:
    END_OF_PARTITION = 0x01
    IS_MARKER = 0x02
    HAS_TIMESTAMP = 0x04
    HAS_TTL = 0x08
    HAS_DELETION = 0x10
    HAS_ALL_COLUMNS = 0x20
    HAS_COMPLEX_DELETIONS = 0x40
    HAS_MORE_FLAGS = 0x80
    IS_STATIC = 0x01  # Among those further flags.

    BROKEN = -1
    MOST_ROW_BYTES = 512 << 20
    MOST_KEY_BYTES = 0xFFFF  # Of one value in a key. The server has the same limit.

MAX_ROW_BYTES = MOST_ROW_BYTES

cdef extern from *:
    const int64_t NO_TIME "INT64_MIN"  # The timestamp of a deletion or a liveness that is absent.
    const int64_t NEVER "INT64_MAX"  # When something without a TTL ends.


cdef struct Stamp:
    int64_t written  # A timestamp.
    int64_t ends  # The second from which it is dead.
    int64_t ttl


cdef struct Reader:
    Py_ssize_t number
    const Header* header
    Cursor rest  # What is unread of the present block.
    int64_t block_end  # Positions in the uncompressed file.
    int64_t stop
    # The present partition. Its key lies in the block, and so lasts only until the next item.
    int64_t token
    Cursor key
    int64_t deleted_at
    int64_t range_deleted_at  # By the range tombstone that is open.
    # The present item.
    uint8_t flags
    int side  # For a marker, whether it sorts before (-1) or after (1) the rows with its values.
    int marker_kind
    Py_ssize_t value_count
    Cursor* values  # Of its clustering key. A null has no address.
    Cursor body
    Stamp liveness


cdef inline int64_t position_of(const Reader* reader) noexcept nogil:
    return reader.block_end - reader.rest.left


cdef inline Py_ssize_t a_longer_block(const Reader* reader) noexcept nogil:
    return reader.rest.left + 1


cdef inline Py_ssize_t parse_partition(Reader* reader) noexcept nogil:
    cdef Cursor cursor = reader.rest, deletion
    if not take_short_sized(&cursor, &reader.key) or not cursor.left:
        return a_longer_block(reader)
    if not reader.header.is_nb and cursor.at[0] & 0x80:
        if cursor.at[0] != 0x80:
            return BROKEN
        take(&cursor, 1, &deletion)
        reader.deleted_at = NO_TIME
    elif take(&cursor, 12, &deletion):
        reader.deleted_at = <int64_t>load_be64(deletion.at + (4 if reader.header.is_nb else 0))
    else:
        return a_longer_block(reader)
    reader.token = murmur_token(reader.key.at, reader.key.left)
    reader.range_deleted_at = NO_TIME
    reader.rest = cursor
    return 0


cdef inline Py_ssize_t parse_values(Reader* reader, Cursor* cursor) noexcept nogil:
    """Each 32 values have a vint before them, with a bit for empty and one for null for each."""
    cdef uint64_t bits = 0, size
    cdef Py_ssize_t place
    for place in range(reader.value_count):
        if place % 32 == 0 and not take_vint(cursor, &bits):
            return a_longer_block(reader)
        size = reader.header.clustering_widths[place]
        if bits & 3:
            take(cursor, 0, &reader.values[place])
            if bits & 2:
                reader.values[place].at = NULL
        elif not size and not take_vint(cursor, &size):
            return a_longer_block(reader)
        elif size > MOST_KEY_BYTES:
            return BROKEN
        elif not take(cursor, <Py_ssize_t>size, &reader.values[place]):
            return a_longer_block(reader)
        bits >>= 2
    return 0


cdef inline Py_ssize_t parse_item(
    Reader* reader, Py_ssize_t clustering_count, bint is_static
) noexcept nogil:
    """Find the item's clustering values and its body. Only a partition's first can be static."""
    cdef Cursor cursor = reader.rest, bound
    cdef uint8_t more_flags = 0
    cdef uint64_t size
    cdef Py_ssize_t needed
    if not take_byte(&cursor, &reader.flags):
        return a_longer_block(reader)
    reader.side, reader.value_count = 0, 0 if is_static else clustering_count
    if reader.flags & END_OF_PARTITION:
        reader.rest = cursor
        return BROKEN if is_static or reader.flags != END_OF_PARTITION else 0
    if reader.flags & IS_MARKER:
        if not take(&cursor, 3, &bound):
            return a_longer_block(reader)
        reader.marker_kind, reader.value_count = bound.at[0], load_be16(bound.at + 1)
        reader.side = -1 if reader.marker_kind < 3 else 1
        if reader.marker_kind in (3, 4) or reader.marker_kind > 7:
            return BROKEN
    elif reader.flags & HAS_MORE_FLAGS and not take_byte(&cursor, &more_flags):
        return a_longer_block(reader)
    # Any other flag is the shadowable deletion of a materialized view.
    if more_flags != (IS_STATIC if is_static else 0) or reader.value_count > clustering_count:
        return BROKEN
    needed = parse_values(reader, &cursor)
    if needed:
        return needed
    if not take_vint(&cursor, &size):
        return a_longer_block(reader)
    if not take(&cursor, <Py_ssize_t>size, &reader.body):
        size = min(size, <uint64_t>MOST_ROW_BYTES + 1)
        return reader.rest.left - cursor.left + <Py_ssize_t>size
    reader.rest = cursor
    return 0 if take_vint(&reader.body, &size) else BROKEN  # The distance to the last item.


cdef inline bint take_second(const Reader* reader, Cursor* cursor, int64_t* second) noexcept nogil:
    if not take_offset(cursor, reader.header.second_base, second):
        return False
    second[0] = <uint32_t>second[0]
    return True


cdef inline bint take_deletion(const Reader* reader, Cursor* cursor, int64_t* at) noexcept nogil:
    """Take its timestamp. The second at which it was made decides nothing for a read."""
    cdef uint64_t second
    return take_offset(cursor, reader.header.timestamp_base, at) and take_vint(cursor, &second)


cdef inline bint pass_marker(Reader* reader) noexcept nogil:
    """Close the open range, open another, or do both."""
    cdef int kind = reader.marker_kind
    for _ in range(2 if kind in (2, 5) else 1):
        if not take_deletion(reader, &reader.body, &reader.range_deleted_at):
            return False
    if kind in (0, 6):
        reader.range_deleted_at = NO_TIME
    return reader.body.left == 0


cdef inline bint parse_row_head(Reader* reader, int64_t* deleted_at) noexcept nogil:
    """Take the row's liveness, and raise `deleted_at` to the row's own deletion."""
    cdef Cursor* body = &reader.body
    cdef Stamp* liveness = &reader.liveness
    cdef int64_t own
    liveness[0] = Stamp(NO_TIME, NEVER, 0)
    if reader.flags & HAS_TIMESTAMP:
        if not take_offset(body, reader.header.timestamp_base, &liveness.written):
            return False
    if reader.flags & HAS_TTL:
        if not take_offset(body, reader.header.ttl_base, &liveness.ttl):
            return False
        if not take_second(reader, body, &liveness.ends):
            return False
    if reader.flags & HAS_DELETION:
        if not take_deletion(reader, body, &own):
            return False
        deleted_at[0] = max(deleted_at[0], own)
    return True


cdef inline bint parse_subset(Cursor* body, Py_ssize_t count, uint8_t* is_present) noexcept nogil:
    """Find which of the header's `count` columns a row has."""
    cdef uint64_t absent, index
    cdef Py_ssize_t place
    cdef bint lists_present
    if not take_vint(body, &absent):
        return False
    if count < 64:
        for place in range(count):
            is_present[place] = not absent >> place & 1
        return absent >> count == 0
    if absent > <uint64_t>count:
        return False
    lists_present = count - <Py_ssize_t>absent < count // 2
    for place in range(count):
        is_present[place] = not lists_present
    for _ in range(count - <Py_ssize_t>absent if lists_present else <Py_ssize_t>absent):
        if not take_vint(body, &index) or index >= <uint64_t>count:
            return False
        is_present[index] = lists_present
    return True


cdef inline int compare_items(const Table* table, Reader* one, Reader* other) except -2 nogil:
    cdef Py_ssize_t place
    cdef int found
    for place in range(min(one.value_count, other.value_count)):
        if one.values[place].at == NULL or other.values[place].at == NULL:
            found = compare_numbers(one.values[place].at != NULL, other.values[place].at != NULL)
        else:
            found = compare_values(&table.clustering[place], one.values[place], other.values[place])
        if found:
            return found
    if one.value_count == other.value_count:
        return compare_numbers(one.side, other.side)
    return one.side if one.value_count < other.value_count else -other.side


cdef inline int compare_partitions(const Reader* one, const Reader* other) noexcept nogil:
    if one.token != other.token:
        return compare_numbers(one.token, other.token)
    return compare_bytes(one.key, other.key)
