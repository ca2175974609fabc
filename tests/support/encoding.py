"""The server's side of the protocol, written from the specification alone."""

import struct

TYPE_IDS = {
    "bigint": 0x02,
    "blob": 0x03,
    "boolean": 0x04,
    "double": 0x07,
    "float": 0x08,
    "int": 0x09,
    "timestamp": 0x0B,
    "uuid": 0x0C,
    "text": 0x0D,
    "inet": 0x10,
    "smallint": 0x13,
    "tinyint": 0x14,
}
ERROR, READY, AUTHENTICATE, RESULT, AUTH_CHALLENGE, AUTH_SUCCESS = 0, 2, 3, 8, 0x0E, 0x10
MARSHAL = "org.apache.cassandra.db.marshal"


def int32(number):
    return struct.pack(">i", number)


def string(text):
    return struct.pack(">H", len(text.encode())) + text.encode()


def cell(data):
    return int32(-1) if data is None else int32(len(data)) + data


def collection(elements, count=None):
    return int32(len(elements) if count is None else count) + b"".join(map(cell, elements))


def type_option(name):
    """For a scalar, a collection of scalars or a vector of floats, as in `map<text,text>`."""
    kind, _, inner = name.rstrip(">").partition("<")
    if kind == "vector":
        dimension = int(inner.split(",")[1])
        return b"\0\0" + string(f"{MARSHAL}.VectorType({MARSHAL}.FloatType , {dimension})")
    if inner:
        number = {"list": 0x20, "map": 0x21, "set": 0x22}[kind]
        return struct.pack(">H", number) + b"".join(map(type_option, inner.split(",")))
    return struct.pack(">H", TYPE_IDS[kind])


def column_specs(columns):
    specs = (string(name) + type_option(kind) for name, kind in columns)
    return string("ks") + string("t") + b"".join(specs)


def rows_body(columns, rows, paging_state=None):
    """`rows` are lists of raw cells."""
    paging = b"" if paging_state is None else cell(paging_state)
    head = int32(2) + int32(3 if paging else 1) + int32(len(columns)) + paging
    cells = b"".join(cell(value) for row in rows for value in row)
    return head + column_specs(columns) + int32(len(rows)) + cells


def prepared_body(statement_id, markers, columns):
    head = int32(4) + struct.pack(">H", len(statement_id)) + statement_id
    bound = int32(1) + int32(len(markers)) + int32(0) + column_specs(markers)
    return head + bound + int32(1) + int32(len(columns)) + column_specs(columns)


def error_body(code, message):
    return int32(code) + string(message)


def header(stream, opcode, size, flags=0):
    return struct.pack(">BBhBi", 0x84, flags, stream, opcode, size)


def frame(stream, opcode, body, flags=0):
    return header(stream, opcode, len(body), flags) + body
