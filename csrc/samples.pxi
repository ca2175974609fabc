# Samples that are made of several rows, which are their members.
#
# A sample travels as a row of its own: its key, and then one cell with a `Link` to its members.
# So windows, shuffles and positions treat it as they treat any row.

cdef packed struct Link:
    int64_t first  # The number of its first member, among all members in its slice.
    uint32_t count
    uint32_t weight  # The memory of the members that no earlier sample has. `Rows` counts it.


def write_samples(
    Rows rows not None, const int64_t[::1] starts, const int64_t[::1] stops,
    Py_ssize_t key_columns, int64_t total, Py_ssize_t covered,
):
    """Make a sample of the rows from each start to its stop. Both must ascend.

    `total` members have been numbered before, and the last of those are the first `covered` rows.
    Returns the samples' rows, their members' rows, the count of those, and the new `total`.
    """
    cdef Py_ssize_t index, row, sample_bytes = 0, member_bytes = 0, members = 0, copied = 0
    rows.check(0, covered, key_columns - 1)
    if starts.shape[0] != stops.shape[0]:
        raise ValueError("each start needs a stop")
    for index in range(starts.shape[0]):
        rows.check(starts[index], stops[index], 0)
        if starts[index] == stops[index] or stops[index] < copied:
            raise ValueError("a sample is empty, or out of order")
        sample_bytes += key_of(rows.rows[starts[index]], key_columns).left + 4 + sizeof(Link)
        for row in range(max(starts[index], copied), stops[index]):
            member_bytes += rows.rows[row].left
            members += 1
        copied = stops[index]
    cdef bytes samples = PyBytes_FromStringAndSize(NULL, sample_bytes)
    cdef bytes copies = PyBytes_FromStringAndSize(NULL, member_bytes)
    cdef char* to = samples
    cdef char* to_copy = copies
    cdef uint32_t length = sizeof(Link)
    cdef int64_t weight
    cdef Cursor key
    cdef Link link
    copied = 0
    thread = release_gil_if(members >= BRIEF_ROWS)
    for index in range(starts.shape[0]):
        weight = 0
        for row in range(max(starts[index], copied), stops[index]):
            memcpy(to_copy, rows.rows[row].at, rows.rows[row].left)
            to_copy += rows.rows[row].left
            if row >= covered:  # A member is held as a row, and decoded once more.
                weight += 2 * rows.rows[row].left + INDEX_BYTES
                total += 1
        copied = stops[index]
        link.count = <uint32_t>(stops[index] - starts[index])
        link.first, link.weight = total - link.count, <uint32_t>min(weight, 0xFFFFFFFFLL)
        key = key_of(rows.rows[starts[index]], key_columns)
        memcpy(to, key.at, key.left)
        swap_one(<uint8_t*>to + key.left, <const uint8_t*>&length, 4)
        memcpy(to + key.left + 4, &link, sizeof(Link))
        to += key.left + 4 + sizeof(Link)
    restore_gil(thread)
    return samples, copies, members, total


cdef class Links:
    """Finds the members of a window's samples.

    `members` has those of all of the window's pages. For each page in ascending order, `firsts`
    has the number of its first member, and `bases` has that member's place in `members`.
    """

    cdef readonly Rows members
    cdef const int64_t[::1] firsts
    cdef const int64_t[::1] bases

    def __cinit__(self, Rows members not None, firsts, bases):
        self.members, self.firsts, self.bases = members, firsts, bases
        if self.firsts.shape[0] != self.bases.shape[0] or not self.firsts.shape[0]:
            raise ValueError("each page needs a first member and a base")

    cdef inline Py_ssize_t locate(self, Cursor sample, Py_ssize_t* count) noexcept nogil:
        """Return the place of the sample's first member, or -1 if it has none here."""
        cdef Py_ssize_t page = 0, left = self.firsts.shape[0], half, start
        cdef Link link
        if sample.left < <Py_ssize_t>sizeof(Link):
            return -1
        memcpy(&link, sample.at + sample.left - sizeof(Link), sizeof(Link))
        while left > 1:
            half = left // 2
            page += half if self.firsts[page + half] <= link.first else 0
            left -= half
        start, count[0] = self.bases[page] + (link.first - self.firsts[page]), link.count
        return start if 0 <= start <= self.members.count - count[0] else -1

    def expand(self, Rows samples not None, Py_ssize_t start, Py_ssize_t stop):
        """Return the members of these samples, and how many each has as int64s."""
        cdef Rows found = Rows(self.members.columns, self.members.table)
        cdef Py_ssize_t sample, first, count = 0, total = 0
        samples.check(start, stop, 0)
        cdef bytearray result = bytearray(8 * (stop - start))
        for sample in range(start, stop):
            if self.locate(samples.rows[sample], &count) < 0:
                raise ValueError("a sample's members are missing")
            (<int64_t*><char*>result)[sample - start] = count
            total += count
        found.rows = <Cursor*>resize(NULL, total, sizeof(Cursor))
        found.pages = self.members.pages
        found.nbytes = self.members.nbytes // max(self.members.count, 1) * total
        for sample in range(start, stop):
            first = self.locate(samples.rows[sample], &count)
            memcpy(found.rows + found.count, self.members.rows + first, count * sizeof(Cursor))
            found.count += count
        return found, result


cdef struct Gathering:  # Some samples, for one array of one batch.
    PyObject* links
    const Cursor* samples
    Py_ssize_t count
    const uint8_t* decoded
    uint8_t* to
    Py_ssize_t row_bytes


def gather_sequences(list parts, Py_ssize_t length):
    """Copy sequences of `length` rows out of arrays that hold all members of their windows.

    Each part is `(links, samples, start, stop, decoded, row_bytes, slab, offset)`. It releases the
    GIL once, for all of them.
    """
    cdef Gathering* jobs = <Gathering*>resize(NULL, len(parts), sizeof(Gathering))
    cdef const uint8_t[::1] decoded
    cdef uint8_t[::1] slab
    cdef Links links
    cdef Rows samples
    cdef Py_ssize_t index = 0, start, stop, row_bytes, offset, size = 0
    cdef bint is_whole = True
    held = []
    try:
        for links, samples, start, stop, decoded, row_bytes, slab, offset in parts:
            samples.check(start, stop, 0)
            if not (
                0 <= min(row_bytes, offset, length)
                and <object>row_bytes * links.members.count <= decoded.shape[0]
                and <object>row_bytes * length * (stop - start) <= slab.shape[0] - offset
            ):
                raise ValueError("the sequences do not fit their arrays")
            held.append((links, samples, decoded, slab))
            jobs[index] = Gathering(
                <PyObject*>links, samples.rows + start, stop - start, &decoded[0], &slab[offset],
                row_bytes,
            )
            size += row_bytes * length * (stop - start)
            index += 1
        thread = release_gil_if(size >= BRIEF_BYTES)
        for start in range(index):
            is_whole &= copy_sequences(&jobs[start], length)
        restore_gil(thread)
    finally:
        PyMem_Free(jobs)
    if not is_whole:
        raise ValueError("a sample's members are missing")


cdef bint copy_sequences(const Gathering* job, Py_ssize_t length) noexcept nogil:
    """Find a block of samples, and then copy it, so that the reads of each step overlap."""
    cdef const uint8_t* found[BLOCK_ROWS]
    cdef Py_ssize_t done = 0, block, index, first, count = 0, size = length * job.row_bytes
    cdef Cursor coming
    while done < job.count:
        block = min(job.count - done, BLOCK_ROWS)
        for index in range(block):
            coming = job.samples[min(done + index + BLOCK_ROWS, job.count - 1)]
            prefetch(coming.at + coming.left - 1)
            first = (<Links>job.links).locate(job.samples[done + index], &count)
            if first < 0 or count != length:
                return False
            found[index] = job.decoded + first * job.row_bytes
            prefetch_row(Cursor(found[index], max(size, 1)))
        for index in range(block):
            memcpy(job.to + (done + index) * size, found[index], size)
        done += block
    return True
