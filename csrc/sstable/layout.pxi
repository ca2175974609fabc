# What a merge knows of the table, of the columns to give, and of each file.
# `_sources/snapshot/layouts.py` makes the lists that these classes take.

KINDS = ("simple", "counter", "list", "set", "map", "udt")
ORDERS = ("bytes", "integer", "float", "double", "boolean", "uuid", "timeuuid", "other")
OUTPUTS = ("key", "clustering", "cell", "write time")

cdef enum Kind:  # In the order of KINDS. From LIST on, a column has many cells.
    SIMPLE, COUNTER, LIST, SET, MAP, UDT


cdef enum OrderKind:  # In the order of ORDERS.
    BYTES, INTEGER, FLOAT, DOUBLE, BOOLEAN, UUID, TIMEUUID, OTHER


cdef enum Origin:  # In the order of OUTPUTS.
    KEY, CLUSTERING, CELL, WRITE_TIME


cdef struct Order:
    OrderKind kind
    bint descends
    void* sort_key  # For OTHER: a Python function from a value to something that compares.


cdef struct Column:
    Kind kind
    bint is_static
    Order paths  # The order of its cells.
    Py_ssize_t fields  # Of a user type.


cdef struct Output:
    Origin origin
    Py_ssize_t index  # In the partition key, the clustering key or the columns.
    bint is_static
    bint is_simple  # Whether it is the value of a simple column that is not static.


cdef struct Table:
    Py_ssize_t key_count
    Py_ssize_t clustering_count
    Order* clustering
    Py_ssize_t column_count
    Column* columns
    Py_ssize_t output_count
    Output* outputs
    int64_t now  # The second at which TTLs are judged.


cdef struct Stored:  # A column in a file's header.
    Py_ssize_t column  # Its number in the table, or -1 if it has been dropped.
    Py_ssize_t width  # Of each value, or 0 if that varies.
    bint is_complex
    int64_t dropped_at  # Its cells up to this timestamp are void.


cdef struct Header:
    bint is_nb
    uint64_t timestamp_base
    uint64_t second_base
    uint64_t ttl_base
    Py_ssize_t* clustering_widths
    Py_ssize_t counts[2]  # Of the regular columns, and of the static ones.
    Stored* columns[2]


cdef Order order_of(spec) except *:
    kind, descends, sort_key = spec
    return Order(<OrderKind><int>ORDERS.index(kind), descends, <void*>sort_key)


cdef class TableLayout:
    """Takes the orders of the clustering key, each other column, and the columns of a page.

    An order is `(kind, descends, sort_key)`. A column is `(kind, is_static, order, fields)`. An
    output is `(origin, index)`.
    """

    cdef Table table
    cdef tuple held  # Keeps each `sort_key` alive.

    def __cinit__(self, key_count, clustering, columns, outputs, int64_t now):
        cdef Table* table = &self.table
        cdef Py_ssize_t place, index
        cdef Origin origin
        self.held = clustering, columns = tuple(clustering), tuple(columns)
        table.clustering = <Order*>zeros(len(clustering), sizeof(Order))
        table.columns = <Column*>zeros(len(columns), sizeof(Column))
        table.outputs = <Output*>zeros(len(outputs), sizeof(Output))
        for place, order in enumerate(clustering):
            table.clustering[place] = order_of(order)
        for place, (kind, is_static, order, fields) in enumerate(columns):
            table.columns[place] = Column(
                <Kind><int>KINDS.index(kind), is_static, order_of(order), fields
            )
        counts = key_count, len(clustering), len(columns), len(columns)
        for place, (name, index) in enumerate(outputs):
            origin = <Origin><int>OUTPUTS.index(name)
            if not 0 <= index < counts[origin]:
                raise ValueError(f"there is no {name} {index}")
            is_static = origin >= CELL and table.columns[index].is_static
            is_simple = origin == CELL and table.columns[index].kind == SIMPLE and not is_static
            table.outputs[place] = Output(origin, index, is_static, is_simple)
        if key_count < 1 or not outputs:
            raise ValueError("a table has a key, and a page has a column")
        table.key_count, table.clustering_count = key_count, len(clustering)
        table.column_count, table.output_count, table.now = len(columns), len(outputs), now

    def __dealloc__(self):
        free(self.table.clustering)
        free(self.table.columns)
        free(self.table.outputs)


cdef class FileLayout:
    """Takes a file's header. A column is `(number, width, is_complex, dropped_at)`."""

    cdef Header header
    cdef Py_ssize_t clustering_count

    def __cinit__(self, bint is_nb, bases, clustering_widths, regular, static):
        cdef Header* header = &self.header
        cdef Py_ssize_t place, side
        header.is_nb, self.clustering_count = is_nb, len(clustering_widths)
        header.timestamp_base, header.second_base, header.ttl_base = [b % 2**64 for b in bases]
        header.clustering_widths = <Py_ssize_t*>zeros(self.clustering_count, sizeof(Py_ssize_t))
        for place, width in enumerate(clustering_widths):
            header.clustering_widths[place] = width
        for side, columns in enumerate((regular, static)):
            header.columns[side] = <Stored*>zeros(len(columns), sizeof(Stored))
            for place, (column, width, is_complex, dropped_at) in enumerate(columns):
                header.columns[side][place] = Stored(column, width, is_complex, dropped_at)
            header.counts[side] = len(columns)

    def __dealloc__(self):
        free(self.header.clustering_widths)
        free(self.header.columns[0])
        free(self.header.columns[1])

    cdef bint fits(self, const Table* table) noexcept:
        cdef Py_ssize_t side, place
        cdef const Stored* stored
        for side in range(2):
            for place in range(self.header.counts[side]):
                stored = &self.header.columns[side][place]
                if stored.column >= table.column_count or stored.column >= 0 and (
                    stored.is_complex != (table.columns[stored.column].kind >= LIST)
                    or table.columns[stored.column].is_static != side
                ):
                    return False
        return self.clustering_count == table.clustering_count
