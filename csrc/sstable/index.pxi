# Index.db and Summary.db, which hold keys and not tokens.

def token_of(const uint8_t[::1] key):
    return murmur_token(&key[0], key.shape[0])


def read_index(const uint8_t[::1] data, int64_t until=INT64_MAX):
    """Parse the whole entries at the start of `data`, up to the first whose token is above `until`.

    Returns for each its token, its offset in `data` and its position in Data.db, as int64s. Also
    returns the offset of the next entry, which may lie beyond `data`.
    """
    cdef Cursor rest = cursor_of(data), key
    cdef uint64_t position, size = 0
    cdef int64_t offset = 0, token = INT64_MIN
    cdef Py_ssize_t count = 0
    cdef bytes entries = PyBytes_FromStringAndSize(NULL, 24 * (rest.left // 4))
    cdef int64_t* to = <int64_t*><char*>entries
    while token <= until and take_short_sized(&rest, &key):
        if not (take_vint(&rest, &position) and take_vint(&rest, &size)):
            break
        if max(position, size) >= <uint64_t>1 << 62:
            raise FormatError("an entry is out of range", 0, offset)
        token = murmur_token(key.at, key.left)
        to[3 * count], to[3 * count + 1], to[3 * count + 2] = token, offset, <int64_t>position
        count += 1
        offset = data.shape[0] - rest.left + <int64_t>size
        if not take(&rest, <Py_ssize_t>size, &key):
            break
    return entries[: 24 * count], offset


def read_summary(const uint8_t[::1] block, Py_ssize_t count):
    """Return the token of each entry and its offset in Index.db, as int64s."""
    cdef Py_ssize_t entry
    cdef uint32_t start, stop
    if not 0 <= count <= block.shape[0] // 12 or block.shape[0] >= 1LL << 32:
        raise FormatError("its count of entries is wrong", 0, 0)
    cdef bytes entries = PyBytes_FromStringAndSize(NULL, 16 * count)
    cdef int64_t* to = <int64_t*><char*>entries
    for entry in range(count):
        memcpy(&start, &block[4 * entry], 4)
        stop = <uint32_t>block.shape[0]
        if entry + 1 < count:
            memcpy(&stop, &block[4 * entry + 4], 4)
        if not <Py_ssize_t>start + 8 <= stop <= block.shape[0]:
            raise FormatError("an entry is out of range", 0, 4 * entry)
        to[2 * entry] = murmur_token(&block[start], stop - start - 8)
        memcpy(&to[2 * entry + 1], &block[stop - 8], 8)
    return entries
