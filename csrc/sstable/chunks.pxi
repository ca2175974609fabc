# Verifies the chunks of a Data.db, and joins them so that one call of a library decompresses all.

WRAPPINGS = ("none", "lz4", "snappy")

cdef enum Wrapping:  # What stands before a chunk's compressed bytes. In the order of WRAPPINGS.
    NO_HEADER
    LZ4_LENGTH  # Its uncompressed size. In an LZ4 frame, the compressed size takes that place.
    SNAPPY_LENGTH  # The same, seven bits a byte. Without it, blocks can be joined into one.


def join_chunks(
    const uint8_t[::1] stored, const int64_t[::1] ends, wrapping, uint8_t[::1] joined
):
    """Copy the chunks, which end at `ends`, to `joined`, each without its CRC and its length.

    Returns the bytes written. Raises `FormatError` with the number of a chunk whose CRC is wrong.
    """
    cdef Wrapping kind = <Wrapping><int>WRAPPINGS.index(wrapping)
    cdef Cursor rest = cursor_of(stored), chunk, crc, skipped
    cdef Py_ssize_t number, size = 0, start = 0
    cdef uint32_t length
    cdef uint8_t byte
    if joined.shape[0] < stored.shape[0]:
        raise ValueError("the chunks do not fit")
    with nogil:
        for number in range(ends.shape[0]):
            if not (start + 4 <= ends[number] and take(&rest, ends[number] - start - 4, &chunk)):
                break
            if not take(&rest, 4, &crc) or crc32_of(chunk.at, chunk.left) != load_be32(crc.at):
                break
            start, byte = ends[number], 0x80
            if kind == LZ4_LENGTH and take(&chunk, 4, &skipped):
                length = <uint32_t>chunk.left
                memcpy(&joined[size], &length, 4)
                size += 4
            while kind == SNAPPY_LENGTH and byte & 0x80 and take_byte(&chunk, &byte):
                pass
            memcpy(&joined[size], chunk.at, chunk.left)
            size += chunk.left
        else:
            number = -1
    if number >= 0:
        raise FormatError("a chunk's checksum is wrong", 0, number)
    return size


def check_chunks(const uint8_t[::1] data, Py_ssize_t chunk_bytes, const uint8_t[::1] crcs):
    """For a file without compression, whose CRCs are kept apart. It raises as `join_chunks`."""
    cdef Cursor rest = cursor_of(data), sums = cursor_of(crcs), chunk, crc
    cdef Py_ssize_t number = 0
    with nogil:
        while rest.left and chunk_bytes > 0:
            chunk = Cursor(rest.at, min(chunk_bytes, rest.left))
            if not take(&sums, 4, &crc) or crc32_of(chunk.at, chunk.left) != load_be32(crc.at):
                break
            take(&rest, chunk.left, &chunk)
            number += 1
    if rest.left:
        raise FormatError("a chunk's checksum is wrong", 0, number)
