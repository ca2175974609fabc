"""The messages of reading: the handshake, PREPARE, EXECUTE and errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from fastcass._cql import wire
from fastcass._cql.frames import Opcode, Reply, Request
from fastcass._cql.page import Page
from fastcass._cql.types import CqlType, read_type
from fastcass._cql.wire import Reader, malformed
from fastcass.errors import SchemaError

CONSISTENCY_LEVELS = {
    "ONE": 0x01,
    "TWO": 0x02,
    "THREE": 0x03,
    "QUORUM": 0x04,
    "ALL": 0x05,
    "LOCAL_QUORUM": 0x06,
    "EACH_QUORUM": 0x07,
    "LOCAL_ONE": 0x0A,
}

_ROWS, _PREPARED = 2, 4
_ONE_TABLE, _MORE_PAGES, _NO_METADATA = 0x01, 0x02, 0x04
_WITH_VALUES, _WITH_PAGE_SIZE, _WITH_PAGING_STATE = 0x01, 0x04, 0x08


class ErrorCode(IntEnum):
    SERVER_ERROR = 0x0000
    PROTOCOL_ERROR = 0x000A
    BAD_CREDENTIALS = 0x0100
    UNAVAILABLE = 0x1000
    OVERLOADED = 0x1001
    BOOTSTRAPPING = 0x1002
    WRITE_TIMEOUT = 0x1100
    READ_TIMEOUT = 0x1200
    READ_FAILURE = 0x1300
    WRITE_FAILURE = 0x1500
    SYNTAX_ERROR = 0x2000
    UNAUTHORIZED = 0x2100
    INVALID = 0x2200
    ALREADY_EXISTS = 0x2400
    UNPREPARED = 0x2500


class ServerError(Exception):
    """An ERROR message. The engine retries it, or turns it into one of the public errors."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        names = {code.value: code.name.lower().replace("_", " ") for code in ErrorCode}
        return f"{names.get(self.code, f'error 0x{self.code:04x}')}: {self.message}"


class ColumnSpec(NamedTuple):
    name: str
    type: CqlType


@dataclass(frozen=True)
class Prepared:
    id: bytes
    markers: tuple[ColumnSpec, ...]
    columns: tuple[ColumnSpec, ...]
    raw_columns: bytes  # As on the wire, so that a page's columns are compared and not parsed.


def startup(compression: str = "none") -> Request:
    # Without THROW_ON_OVERLOAD, an overloaded node stops reading its socket and sends no error.
    options = {"CQL_VERSION": "3.0.0", "DRIVER_NAME": "fastcass", "THROW_ON_OVERLOAD": "1"}
    if compression != "none":
        options["COMPRESSION"] = compression
    pairs = b"".join(wire.string(key) + wire.string(text) for key, text in options.items())
    return Request(Opcode.STARTUP, wire.short(len(options)) + pairs)


def auth_response(token: bytes | str | None) -> Request:
    data = token.encode() if isinstance(token, str) else token
    return Request(Opcode.AUTH_RESPONSE, wire.value(data or b""))


def prepare(text: str) -> Request:
    return Request(Opcode.PREPARE, wire.value(text.encode()))


def execute(
    statement_id: bytes,
    values: Sequence[bytes | None],
    consistency: str,
    page_rows: int,
    paging_state: bytes | None,
) -> Request:
    # Skip-metadata stays off: with it, a schema change can shift the columns unannounced.
    flags = _WITH_VALUES | _WITH_PAGE_SIZE | (0 if paging_state is None else _WITH_PAGING_STATE)
    parts = [
        wire.short_bytes(statement_id),
        wire.short(CONSISTENCY_LEVELS[consistency]),
        bytes([flags]),
        wire.short(len(values)),
        *map(wire.value, values),
        wire.int32(page_rows),
    ]
    if paging_state is not None:
        parts.append(wire.value(paging_state))
    return Request(Opcode.EXECUTE, b"".join(parts))


def expect(reply: Reply, *opcodes: Opcode) -> Reader:
    """The reply's message, if it is one of `opcodes`. An ERROR is raised as `ServerError`."""
    if reply.opcode == Opcode.ERROR:
        raise read_error(reply)
    if reply.opcode not in opcodes:
        raise malformed(f"opcode 0x{reply.opcode:02x} where {opcodes[0].name} was due")
    return reply.message


def read_error(reply: Reply) -> ServerError:
    return ServerError(reply.message.int32(), reply.message.string())


def read_prepared(reply: Reply) -> Prepared:
    message = _expect_result(reply, _PREPARED)
    statement_id = message.short_bytes()
    flags, marker_count = message.int32(), message.count()
    message.take(2 * message.count())  # Which markers form the partition key.
    markers = _read_columns(message, flags, marker_count)
    flags, column_count = message.int32(), message.count()
    start = message.position
    columns = _read_columns(message, flags, column_count)
    return Prepared(statement_id, markers, columns, message.since(start))


def read_rows(reply: Reply, statement: Prepared) -> Page:
    """A page of rows, refused unless its columns are those of `statement`."""
    message = _expect_result(reply, _ROWS)
    flags, column_count = message.int32(), message.count()
    paging_state = None
    if flags & _MORE_PAGES:
        paging_state = message.value()
        if not paging_state:
            raise malformed("more pages are announced without a paging state")
    if flags & _NO_METADATA:
        raise malformed("a page does not describe its columns")
    if column_count != len(statement.columns) or not message.skip_if(statement.raw_columns):
        columns = _read_columns(message, flags, column_count)
        if columns != statement.columns:
            raise SchemaError(
                f"The table changed during the scan: its columns were {_list(statement.columns)} "
                f"and are now {_list(columns)}. Make a new loader to read it as it is now."
            )
    row_count, data = message.count(), message.rest()
    if row_count * max(column_count, 1) * 4 > len(data):
        raise malformed(f"{row_count} rows are announced in {len(data)} bytes")
    return Page(data, row_count, column_count, paging_state)


def _expect_result(reply: Reply, kind: int) -> Reader:
    message = expect(reply, Opcode.RESULT)
    if (found := message.int32()) != kind:
        raise malformed(f"a result of kind {found} where kind {kind} was due")
    return message


def _read_columns(message: Reader, flags: int, count: int) -> tuple[ColumnSpec, ...]:
    if flags & _NO_METADATA:
        return ()
    if flags & _ONE_TABLE:
        message.string(), message.string()
    columns = []
    for _ in range(count):
        if not flags & _ONE_TABLE:
            message.string(), message.string()
        columns.append(ColumnSpec(message.string(), read_type(message)))
    return tuple(columns)


def _list(columns: tuple[ColumnSpec, ...]) -> str:
    return "(" + ", ".join(f"{name} {cql_type}" for name, cql_type in columns) + ")"
