# Turns the `Field` of `_decode/outputs.py` into that of fields.pxd.

cdef const uint8_t* memory_of(constant) except? NULL:
    if constant is None:
        return NULL
    return <const uint8_t*>PyBytes_AS_STRING(<bytes?>constant)


cdef const Words* words_of(vocabulary) except? NULL:
    return NULL if vocabulary is None else &(<Vocabulary?>vocabulary).known


cdef int describe(Field* field, spec, bytes path, Py_ssize_t stride) except -1:
    """Fill in `field`, and check everything that the writers assume."""
    field.column = spec.column
    field.depth = len(spec.path)
    field.path = <const int32_t*>PyBytes_AS_STRING(path)
    field.encoding = <Encoding><int>ENCODINGS.index(spec.encoding)
    field.source = <Number><int>SOURCES.index(spec.source)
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
    field.limit = spec.limit
    field.takes_empty = spec.takes_empty
    field.takes_empty_element = spec.takes_empty_element
    field.is_swapped = spec.is_swapped
    field.keys = words_of(spec.keys)
    field.categories = words_of(spec.categories)
    field.takes_unknown = spec.unknown is not None
    field.unknown = spec.unknown or 0
    field.buckets = spec.buckets
    field.array = spec.array
    field.offset = spec.offset
    field.stride = stride
    if not (is_consistent(field) and fits_its_array(field, spec)):
        raise ValueError(f"the field of column {spec.column} does not fit its array")
    return 0


cdef bint is_consistent(const Field* field) noexcept:
    """Whether the field has what its encoding and its source need."""
    if field.source >= VARINT and field.encoding not in (LISTED, SINGLE, MAPPED):
        return False
    if field.source >= DATE and field.encoding == CAST:
        return False
    if field.encoding in (SINGLE, MAPPED) and field.extent != FIXED:
        return False
    if field.encoding == MAPPED:
        if field.keys == NULL or not field.keys.count == field.count <= MOST_KEYS:
            return False
    return not (
        (field.encoding == SINGLE and field.count != 1)
        or (field.source == CATEGORY and field.categories == NULL)
        or (field.source == HASHED and field.buckets == 0)
        or (field.source < CATEGORY and field.takes_empty_element)
        or (field.source < CATEGORY and field.encoding == SINGLE and field.takes_empty)
    )


cdef fits_its_array(const Field* field, spec):
    size = spec.count * field.target_width
    flags = spec.count if field.encoding == MAPPED else 1
    written = size if field.role == VALUES else flags if field.role == VALID else 8
    pad_size = size if field.extent == PADDED else spec.group * field.target_width
    return not (
        min(spec.column, spec.count, spec.array, spec.offset, spec.limit, spec.group - 1) < 0
        or size > MOST_BYTES
        or spec.offset + written > field.stride
        or (spec.fill is not None) != (field.nulls == FILL)
        or (field.extent == FIXED and spec.fill is not None and len(spec.fill) != size)
        or (field.extent in (PADDED, LONGEST) and len(spec.pad or b"") != pad_size)
        or (field.extent == PADDED and field.fill_count > field.count)
        or (field.extent != FIXED and field.fill_count % field.group)
        or (is_measured(field) and field.stride)
    )


cdef inline bint is_measured(const Field* field) noexcept nogil:
    """Whether the size of the field's array depends on the rows of each batch."""
    return field.role == VALUES and field.extent in (RAGGED, LONGEST)


cdef bytes packed_path(path):
    """Return the numbers of members as int32s."""
    if min(path, default=0) < 0:
        raise ValueError("a member's number is negative")
    return struct.pack(f"{len(path)}i", *path)
