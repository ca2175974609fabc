"""The framing of collections, tuples and vectors inside a cell.

The driver's codecs silently return a shorter value when a length runs past the end of a cell, so a
cell is checked here before they see it. The work is linear in the size of the cell.
"""

from collections.abc import Iterable, Iterator

from fastcass._cql.types import CqlType
from fastcass._cql.wire import Reader


def count_values(cql_type: CqlType, data: memoryview) -> int:
    """Return how many Python values the cell decodes to. Raise unless its parts fill it exactly."""
    members = cql_type.members
    if not members or not data:
        return 1
    if cql_type.kind == "vector":
        return sum(count_values(members[0], part) for part in vector_elements(cql_type, data))
    reader, total = Reader(data), 0
    if cql_type.kind in ("tuple", "udt"):
        total = len(members)  # The cell may stop early, and the missing fields become None.
        for member in members:
            if reader.at_end:
                break
            total += count_values(member, reader.take(max(reader.int32(), 0)))
    else:
        for _ in range(reader.count()):
            for member in members:
                total += count_values(member, reader.take(max(reader.int32(), 0)))
    _check_end(reader)
    return total


def member_cells(container: CqlType, data: bytes) -> list[bytes | None]:
    """Return the cells inside a container's cell. A map's keys and values alternate.

    A tuple or a user type may stop early, if its type has grown since. Its missing fields are None.
    """
    if container.kind == "vector":
        return list(map(bytes, vector_elements(container, data)))
    reader = Reader(data)
    if container.kind in ("tuple", "udt"):
        cells = [None if reader.at_end else reader.value() for _ in container.members]
    else:
        cells = [reader.value() for _ in range(reader.count() * len(container.members))]
    _check_end(reader)
    return cells


def member_at(
    cql_type: CqlType, cell: bytes | None, path: Iterable[int]
) -> tuple[CqlType, bytes | None]:
    """Return the type and the cell of a field, given its number in each nested type."""
    for number in path:
        cql_type, cell = cql_type.members[number], member_cells(cql_type, cell or b"")[number]
    return cql_type, cell


def vector_elements(vector: CqlType, data: bytes | memoryview) -> Iterator[memoryview]:
    reader, width = Reader(data), vector.members[0].fixed_width
    for _ in range(vector.dimension):
        yield reader.take(width or reader.unsigned_vint())
    _check_end(reader)


def _check_end(reader: Reader) -> None:
    if spare := len(reader.rest()):
        raise ValueError(f"{spare} bytes are left over")
