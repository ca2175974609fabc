"""The framing of collections, tuples and vectors inside a cell.

The driver's codecs take a length that runs past the end for a shorter value, so a cell is checked
here before they see it. The work is linear in the cell.
"""

from collections.abc import Iterator

from fastcass._cql.types import CqlType
from fastcass._cql.wire import Reader


def count_values(cql_type: CqlType, data: memoryview) -> int:
    """How many Python values the cell becomes. Raises unless its parts fill it exactly."""
    members = cql_type.members
    if not members or not data:
        return 1
    if cql_type.kind == "vector":
        return sum(count_values(members[0], part) for part in vector_elements(cql_type, data))
    reader, total = Reader(data), 0
    if cql_type.kind in ("tuple", "udt"):
        total = len(members)  # It may stop early, and the missing fields become None.
        for member in members:
            if reader.position == len(data):
                break
            total += count_values(member, reader.take(max(reader.int32(), 0)))
    else:
        for _ in range(reader.count()):
            for member in members:
                total += count_values(member, reader.take(max(reader.int32(), 0)))
    _check_end(reader)
    return total


def vector_elements(vector: CqlType, data: bytes | memoryview) -> Iterator[memoryview]:
    reader, width = Reader(data), vector.members[0].fixed_width
    for _ in range(vector.dimension):
        yield reader.take(width or reader.unsigned_vint())
    _check_end(reader)


def _check_end(reader: Reader) -> None:
    if spare := len(reader.rest()):
        raise ValueError(f"{spare} bytes are left over")
