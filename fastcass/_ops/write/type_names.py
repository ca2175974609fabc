"""Parses a CQL type as people write it. Only the parsed form is ever put into a statement."""

import re
from collections import deque

from fastcass._cql.types import MAX_NESTING, SCALARS, CqlType
from fastcass._util.suggest import nearest

_ARITIES = {"list": 1, "set": 1, "map": 2, "tuple": None, "vector": 1}
_KINDS = [*(kind for kind in SCALARS if kind != "counter"), *_ARITIES]
# Names that people bring from NumPy and SQL. They are suggested, and not accepted.
_FOREIGN = {
    "bool": "boolean",
    "bytes": "blob",
    "datetime": "timestamp",
    "float32": "float",
    "float64": "double",
    "int8": "tinyint",
    "int16": "smallint",
    "int32": "int",
    "int64": "bigint",
    "integer": "int",
    "str": "text",
    "string": "text",
}
_WANTED = "a CQL type such as 'uuid', 'list<text>' or 'vector<float, 384>'"


def parse_type(text: object) -> tuple[CqlType, str]:
    """Return the type, and its spelling for a schema statement. `ValueError` says what is valid."""
    if not isinstance(text, str):
        raise ValueError(_WANTED)
    words = deque(re.findall(r"\w+|\S", text.lower()))
    is_frozen = bool(words) and words[0] == "frozen"
    cql_type = _type(words, 0)
    if words:
        raise ValueError(_WANTED)
    return cql_type, spelled(cql_type, frozen=is_frozen)


def spelled(cql_type: CqlType, *, frozen: bool = True) -> str:
    """Return the type as CREATE TABLE takes it. A collection inside another is always frozen."""
    if not cql_type.members:
        return str(cql_type)
    arguments = [spelled(member) for member in cql_type.members]
    if cql_type.kind == "vector":
        return f"vector<{arguments[0]}, {cql_type.dimension}>"
    text = f"{cql_type.kind}<{', '.join(arguments)}>"
    return f"frozen<{text}>" if frozen else text


def _type(words: deque[str], depth: int) -> CqlType:
    if not words or depth > MAX_NESTING:
        raise ValueError(_WANTED)
    kind = "text" if (word := words.popleft()) == "varchar" else word
    if kind == "frozen":
        _expect(words, "<")
        inner = _type(words, depth + 1)
        _expect(words, ">")
        return inner
    if kind not in _KINDS:
        if similar := _FOREIGN.get(kind) or nearest(kind, _KINDS):
            raise ValueError(f"a CQL type, perhaps {similar!r}")
        raise ValueError(f"{_WANTED}. For a user-defined type, create the table yourself")
    if kind not in _ARITIES:
        return CqlType(kind)
    _expect(words, "<")
    members, dimension = [_type(words, depth + 1)], 0
    if kind == "vector":
        _expect(words, ",")
        if not (words and re.fullmatch(r"[1-9][0-9]{0,8}", words[0])):
            raise ValueError(_WANTED)
        dimension = int(words.popleft())
    while words and words[0] == ",":
        words.popleft()
        members.append(_type(words, depth + 1))
    _expect(words, ">")
    if _ARITIES[kind] not in (None, len(members)):
        raise ValueError(_WANTED)
    return CqlType(kind, tuple(members), dimension)


def _expect(words: deque[str], mark: str) -> None:
    if not words or words.popleft() != mark:
        raise ValueError(_WANTED)
