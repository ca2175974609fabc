"""CQL types as a reply describes them: by number, or by the name of a Java class."""

import re
from dataclasses import dataclass

from fastcass._cql.wire import Reader, malformed
from fastcass.errors import SchemaError

MAX_NESTING = 32

# Name in CQL: (number on the wire, Java class).
SCALARS = {
    "ascii": (0x01, "AsciiType"),
    "bigint": (0x02, "LongType"),
    "blob": (0x03, "BytesType"),
    "boolean": (0x04, "BooleanType"),
    "counter": (0x05, "CounterColumnType"),
    "decimal": (0x06, "DecimalType"),
    "double": (0x07, "DoubleType"),
    "float": (0x08, "FloatType"),
    "int": (0x09, "Int32Type"),
    "timestamp": (0x0B, "TimestampType"),
    "uuid": (0x0C, "UUIDType"),
    "text": (0x0D, "UTF8Type"),
    "varint": (0x0E, "IntegerType"),
    "timeuuid": (0x0F, "TimeUUIDType"),
    "inet": (0x10, "InetAddressType"),
    "date": (0x11, "SimpleDateType"),
    "time": (0x12, "TimeType"),
    "smallint": (0x13, "ShortType"),
    "tinyint": (0x14, "ByteType"),
    "duration": (0x15, "DurationType"),
}
CONTAINER_CLASSES = {"list": "ListType", "set": "SetType", "map": "MapType", "tuple": "TupleType"}
# The scalars that a vector stores without a length before each. Other types of a fixed size, such
# as smallint, get a length from the server all the same.
FIXED_WIDTHS = {
    "boolean": 1,
    "int": 4,
    "float": 4,
    "bigint": 8,
    "double": 8,
    "timestamp": 8,
    "uuid": 16,
    "timeuuid": 16,
}

_CUSTOM, _LIST, _MAP, _SET, _UDT, _TUPLE = 0x00, 0x20, 0x21, 0x22, 0x30, 0x31
_BY_NUMBER = {number: name for name, (number, _) in SCALARS.items()} | {0x0A: "text"}
_BY_CLASS = {java: name for name, (_, java) in SCALARS.items()} | {"DateType": "timestamp"}
_CONTAINER_BY_CLASS = {java: name for name, java in CONTAINER_CLASSES.items()}


@dataclass(frozen=True)
class CqlType:
    """A CQL type. `kind` is a scalar's name, or list, set, map, tuple, vector, udt or custom."""

    kind: str
    members: tuple["CqlType", ...] = ()
    dimension: int = 0
    name: str = ""  # Of a user type or a custom class.
    keyspace: str = ""
    field_names: tuple[str, ...] = ()

    @property
    def fixed_width(self) -> int:
        """Its size as an element of a vector, or 0 if each element has a length before it."""
        if self.kind == "vector":
            return self.dimension * self.members[0].fixed_width
        return FIXED_WIDTHS.get(self.kind, 0)

    @property
    def member_names(self) -> tuple[str, ...]:
        """The field names of a user type, or f0, f1 and so on for a tuple."""
        return self.field_names or tuple(f"f{place}" for place in range(len(self.members)))

    def holds(self, kind: str) -> bool:
        """Return whether this type, or one nested in it, is of that kind."""
        return self.kind == kind or any(member.holds(kind) for member in self.members)

    def __str__(self) -> str:
        if self.name or not self.members:
            return self.name or self.kind
        arguments = [*self.members, self.dimension] if self.kind == "vector" else self.members
        return f"{self.kind}<{', '.join(map(str, arguments))}>"


def read_type(reader: Reader, depth: int = 0) -> CqlType:
    _check_depth(depth)
    number = reader.short()
    if number in _BY_NUMBER:
        return CqlType(_BY_NUMBER[number])
    if number == _CUSTOM:
        return parse_class(reader.string(), depth)
    if number == _UDT:
        keyspace, name = reader.string(), reader.string()
        fields = [(reader.string(), read_type(reader, depth + 1)) for _ in range(reader.short())]
        return _user_type(keyspace, name, fields)
    if number == _TUPLE:
        kind, arity = "tuple", reader.short()
    elif number in (_LIST, _SET, _MAP):
        kind, arity = {_LIST: ("list", 1), _SET: ("set", 1), _MAP: ("map", 2)}[number]
    else:
        raise malformed(f"the unknown type 0x{number:04x}")
    return CqlType(kind, tuple(read_type(reader, depth + 1) for _ in range(arity)))


def parse_class(text: str, depth: int = 0, wrappers: int = 0) -> CqlType:
    """Parse a class string such as `org.apache...VectorType(org.apache...FloatType , 3)`."""
    _check_depth(depth)
    head, _, tail = text.strip().partition("(")
    java = head.rpartition(".")[2].strip()
    if not tail and java in _BY_CLASS:
        return CqlType(_BY_CLASS[java])
    try:
        arguments = _split_arguments(tail)
        match java, arguments:
            case "FrozenType" | "ReversedType", [inner]:
                if wrappers == 2:  # Wrappers add no depth, so they need their own limit.
                    raise ValueError("wrapped again and again")
                return parse_class(inner, depth, wrappers + 1)
            case "VectorType", [element, dimension] if 0 < int(dimension) < 1 << 31:
                return CqlType("vector", (parse_class(element, depth + 1),), int(dimension))
            case "UserType", [keyspace, name, *pairs]:
                fields = [
                    (_unhex(field), parse_class(inner, depth + 1))
                    for field, inner in (pair.split(":", 1) for pair in pairs)
                ]
                return _user_type(keyspace, _unhex(name), fields)
            case ("ListType" | "SetType", [_]) | ("MapType", [_, _]) | ("TupleType", _):
                members = tuple(parse_class(inner, depth + 1) for inner in arguments)
                return CqlType(_CONTAINER_BY_CLASS[java], members)
    except SchemaError:  # A subclass of ValueError, which the next clause would catch.
        raise
    except ValueError:
        raise malformed(f"the type {text[:200]!r}") from None
    return CqlType("custom", name=text)


def parse_classes(text: str) -> list[CqlType]:
    """Parse the class of a partition key, which for several columns is a `CompositeType`."""
    head, _, tail = text.partition("(")
    return [*map(parse_class, _split_arguments(tail) if head.endswith("CompositeType") else [text])]


def _split_arguments(tail: str) -> list[str]:
    """Split the text after an opening bracket: `a, b(c, d))` gives `a` and `b(c, d)`."""
    arguments, start, depth = [], 0, 0
    for mark in re.finditer(r"[(),]", tail):
        if depth == 0 and mark[0] != "(":
            arguments.append(tail[start : mark.start()].strip())
            start = mark.end()
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
    if tail and depth != -1:
        raise ValueError("unbalanced brackets")
    return arguments


def _unhex(text: str) -> str:
    return bytes.fromhex(text).decode()


def _user_type(keyspace: str, name: str, fields: list[tuple[str, CqlType]]) -> CqlType:
    names = tuple(field for field, _ in fields)
    members = tuple(member for _, member in fields)
    return CqlType("udt", members, name=name, keyspace=keyspace, field_names=names)


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise SchemaError(
            f"A column's type is nested more than {MAX_NESTING} deep, which is the limit. Name the "
            "other columns in columns=."
        )
