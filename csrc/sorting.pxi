# Orders rows by a hash of their keys. Checkpoints depend on the hash, so it must never change.

cdef struct Hashed:
    uint64_t hash
    Cursor row


cdef inline Cursor key_of(Cursor row, Py_ssize_t columns) noexcept nogil:
    """Return the row's first cells, with their lengths."""
    cdef Cursor rest = row, cell
    for _ in range(columns):
        take_cell(&rest, &cell)
    return Cursor(row.at, row.left - rest.left)


cdef inline uint64_t hash_of(Cursor key, uint64_t seed) noexcept nogil:
    """Fold each eight bytes in, as a little-endian number. The last are filled up with zeros."""
    cdef uint64_t word
    cdef Cursor part
    while take(&key, 8, &part):
        memcpy(&word, part.at, 8)
        seed = scrambled(seed ^ word)
    if key.left:
        word = 0
        memcpy(&word, key.at, key.left)
        seed = scrambled(seed ^ word)
    return seed


cdef Py_ssize_t hash_rows(
    Cursor* rows, Py_ssize_t count, Py_ssize_t columns, uint64_t seed, uint64_t least,
    uint64_t* hashes,
) noexcept nogil:
    """Keep the rows whose hashes are `least` or more. Returns how many."""
    cdef Py_ssize_t row, kept = 0
    for row in range(count):
        prefetch(rows[min(row + 16, count - 1)].at)
        hashes[kept] = hash_of(key_of(rows[row], columns), seed)
        rows[kept] = rows[row]
        kept += hashes[kept] >= least
    return kept


cdef void sort_hashed(
    const Cursor* rows, const uint64_t* hashes, Py_ssize_t count, uint64_t least, uint32_t* ends,
    Hashed* to,
) noexcept nogil:
    """Hashes are spread evenly, so dealing them into `count` buckets leaves them almost sorted."""
    # After a resume only the higher hashes are left. This stretches them over at least half.
    cdef uint64_t scale = (~<uint64_t>0) // max(~least, <uint64_t>1)
    cdef Py_ssize_t row, place
    cdef uint32_t total = 0
    cdef Hashed moved
    memset(ends, 0, count * sizeof(uint32_t))
    for row in range(count):
        ends[<uint128_t>((hashes[row] - least) * scale) * count >> 64] += 1
    for row in range(count):
        total += ends[row]
        ends[row] = total
    for row in range(count):
        place = <uint128_t>((hashes[row] - least) * scale) * count >> 64
        ends[place] -= 1
        to[ends[place]] = Hashed(hashes[row], rows[row])
    for row in range(1, count):
        moved, place = to[row], row
        while place and to[place - 1].hash > moved.hash:
            to[place] = to[place - 1]
            place -= 1
        to[place] = moved


cdef bint has_equal_keys(const Hashed* rows, Py_ssize_t count, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t row
    cdef Cursor one, other
    for row in range(1, count):
        if rows[row].hash == rows[row - 1].hash:
            one, other = key_of(rows[row].row, columns), key_of(rows[row - 1].row, columns)
            if one.left == other.left and memcmp(one.at, other.at, one.left) == 0:
                return True
    return False


def sort_by_key(Rows rows not None, Py_ssize_t columns, uint64_t seed, above):
    """Sort `rows` by a hash of their first `columns` cells. Returns whether those all differ.

    Unless `above` is None, only the rows whose hashes are above it are kept.
    """
    cdef uint64_t least = 0
    cdef uint64_t* hashes = NULL
    cdef uint32_t* ends = NULL
    cdef Hashed* ordered = NULL
    cdef Py_ssize_t row
    cdef bint repeats
    rows.check(0, 0, columns - 1)
    if rows.count >= 1LL << 32:
        raise OverflowError("too many rows to sort")
    if above == (1 << 64) - 1:
        rows.count = 0
    elif above is not None:
        least = above + 1
    try:
        hashes = <uint64_t*>resize(NULL, rows.count, sizeof(uint64_t))
        ends = <uint32_t*>resize(NULL, rows.count, sizeof(uint32_t))
        ordered = <Hashed*>resize(NULL, rows.count, sizeof(Hashed))
        with nogil:
            rows.count = hash_rows(rows.rows, rows.count, columns, seed, least, hashes)
            sort_hashed(rows.rows, hashes, rows.count, least, ends, ordered)
            repeats = has_equal_keys(ordered, rows.count, columns)
            for row in range(rows.count):
                rows.rows[row] = ordered[row].row
    finally:
        PyMem_Free(hashes)
        PyMem_Free(ends)
        PyMem_Free(ordered)
    return not repeats


def key_hash(Rows rows not None, Py_ssize_t row, Py_ssize_t columns, uint64_t seed):
    """Return the hash by which `sort_by_key` orders this row."""
    rows.check(row, row + 1, columns - 1)
    return hash_of(key_of(rows.rows[row], columns), seed)
