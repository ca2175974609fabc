# The owner of the table that words.pxd searches.

cdef class Vocabulary:
    """Cells, each with an index. It never changes, so any number of threads may use it at once.

    `words` holds each `(cell, index)`. The keys of a map are found fastest in the server's order.
    """

    cdef Words known
    cdef readonly tuple words

    def __cinit__(self, words):
        cdef Py_ssize_t place, slot_count = 4
        cdef bytes cell
        cdef int32_t* slot
        self.words = tuple([tuple(word) for word in words])
        while slot_count < 4 * len(self.words):
            slot_count *= 2
        self.known.words = <Word*>resize(NULL, len(self.words), sizeof(Word))
        self.known.slots = <int32_t*>resize(NULL, slot_count, sizeof(int32_t))
        self.known.mask = slot_count - 1
        memset(self.known.slots, 0xFF, slot_count * sizeof(int32_t))
        for place, (cell, index) in enumerate(self.words):
            self.known.words[place] = Word(Cursor(cell, len(cell)), index)
            slot = slot_of(&self.known, self.known.words[place].cell)
            if slot[0] >= 0 or not 0 <= index < len(self.words):
                raise ValueError(f"word {index} is repeated, or has an index out of range")
            slot[0] = <int32_t>place
        self.known.count = len(self.words)

    def __dealloc__(self):
        PyMem_Free(self.known.words)
        PyMem_Free(self.known.slots)
