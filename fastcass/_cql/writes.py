"""The messages of writing: QUERY for a change of schema, and EXECUTE and BATCH for rows."""

from collections.abc import Iterable, Sequence

from fastcass._cql import wire
from fastcass._cql.frames import Opcode, Reply, Request, Scattered
from fastcass._cql.messages import CONSISTENCY_LEVELS, expect

NULL = wire.int32(-1)  # It writes a tombstone.
UNSET = wire.int32(-2)  # It leaves the column as it is.

_UNLOGGED, _BY_ID = b"\x01", b"\x01"
_WITH_VALUES, _WITH_TIMESTAMP = 0x01, 0x20

# Rows of one partition. Each is the count of its values, and then those values.
Group = Sequence[bytes]


def query(text: str) -> Request:
    options = wire.short(CONSISTENCY_LEVELS["ONE"]) + b"\0"
    return Request(Opcode.QUERY, wire.value(text.encode()) + options)


def mutations(
    statement_id: bytes, groups: Iterable[Group], consistency: str, timestamp: int
) -> list[Scattered]:
    """Return a request for each group: EXECUTE for one row, and an unlogged BATCH for several.

    The server applies a batch within one partition as a single write.
    """
    statement, level = wire.short_bytes(statement_id), wire.short(CONSISTENCY_LEVELS[consistency])
    when = timestamp.to_bytes(8)
    alone = statement + level + bytes([_WITH_VALUES | _WITH_TIMESTAMP])
    member, ending = _BY_ID + statement, level + bytes([_WITH_TIMESTAMP]) + when

    def batch(rows: Group) -> Scattered:
        members = [member] * (2 * len(rows))
        members[1::2] = rows
        return Opcode.BATCH, [_UNLOGGED + wire.short(len(rows)), *members, ending]

    execute = Opcode.EXECUTE
    return [batch(rows) if len(rows) > 1 else (execute, (alone, rows[0], when)) for rows in groups]


def read_done(reply: Reply) -> None:
    expect(reply, Opcode.RESULT)
