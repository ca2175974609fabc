"""A scripted node whose column `value` is a user type, a tuple, a map or a list of tuples."""

import struct
from contextlib import contextmanager
from unittest.mock import patch

from tests.support import encoding
from tests.support.encoding import cell, collection, int32, string
from tests.support.scripted import ScriptedNode, ScriptedTable

_INT = encoding.type_option("int")
_TUPLE = struct.pack(">HH", 0x31, 2) + 2 * _INT
_FIELDS = struct.pack(">H", 2) + string("since") + _INT + string("to") + _INT
# Each kind's name in the schema, and its form in a result's metadata.
_TYPES = {
    "user type": (
        "frozen<span>",
        struct.pack(">H", 0x30) + string("ks") + string("span") + _FIELDS,
    ),
    "tuple": ("frozen<tuple<int, int>>", _TUPLE),
    "map": ("map<int, int>", struct.pack(">H", 0x21) + 2 * _INT),
    "list": ("list<frozen<tuple<int, int>>>", struct.pack(">H", 0x20) + _TUPLE),
}
KINDS = tuple(_TYPES)


def pair(key, kind="tuple"):
    """The cell of that kind which holds `key` and its negative."""
    fields = cell(int32(key)) + cell(int32(-key))
    return {"map": int32(1) + fields, "list": collection([fields])}.get(kind, fields)


@contextmanager
def composite_node(rows, kind):
    name, option = _TYPES[kind]
    plain = encoding.type_option
    with (
        patch.object(encoding, "type_option", lambda each: option if each == name else plain(each)),
        ScriptedNode(ScriptedTable({"id": "int", "value": name}, rows)) as node,
    ):
        yield node
