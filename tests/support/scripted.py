"""A loopback endpoint that plays a node with the table `ks.t`, for faults and client timing."""

import hashlib
import io
import re
import socket
import struct
import threading
import uuid
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tests.support import encoding
from tests.support.encoding import ERROR, READY, RESULT, collection, int32

_PREPARE, _EXECUTE = 0x09, 0x0A


class ScriptedTable:
    """`rows` are lists of raw cells. The first column is the key, and tokens are evenly spread."""

    def __init__(self, columns, rows):
        self.columns = dict(columns)
        self.rows = rows
        self.id, self.comment = uuid.uuid4(), ""
        self.tokens = [-(2**63) + 2**64 * (2 * i + 1) // (2 * len(rows)) for i in range(len(rows))]

    @classmethod
    def counting(cls, count, payload_bytes=8):
        rows = [[int32(i), bytes([i % 251]) * payload_bytes] for i in range(count)]
        return cls({"id": "int", "payload": "blob"}, rows)


class Answer(NamedTuple):
    opcode: int
    body: bytes
    flags: int = 0
    tail: bytes | memoryview = b""  # The rest of the body, which many answers can share.


def error(code, message="scripted"):
    return Answer(ERROR, encoding.error_body(code, message))


@dataclass
class Execute:
    """A request for a page of the table."""

    text: str
    values: list
    consistency: int
    page_rows: int
    paging_state: bytes | None
    socket: socket.socket
    stream: int


class ScriptedNode:
    """Set `script` to a function of an `Execute`. It returns an `Answer`, or None for the true one.

    It may also block, or raise `ConnectionError` to cut the connection.
    """

    def __init__(self, table, tokens=(0,), datacenter="dc1", tls=None):
        self.table, self.tokens, self.datacenter = table, tokens, datacenter
        self.host_id = uuid.uuid4()
        self.extra_local_columns = []
        self._tls = tls
        self.peers = []
        self.rack = "rack1"
        self.partitioner = "Murmur3Partitioner"
        self.replication_factor = 1
        self.replication = None  # The keyspace's options, if its strategy is not the simple one.
        self.script = None
        self.requests = []
        self.connections = set()
        self.accepted = 0
        self._statements = {}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.announced_port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, name="scripted", daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def close(self):
        for open_socket in (self._listener, *self.connections):
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def page(self, request, rows=None):
        """The true answer, cut at `rows` rows."""
        table = self.table
        start, end = (int.from_bytes(value, signed=True) for value in request.values[:2])
        first, stop = bisect_right(table.tokens, start), bisect_right(table.tokens, end)
        first = int(request.paging_state or first)
        limit = first + (request.page_rows if rows is None else rows)
        columns = self._columns(request.text)
        names = list(table.columns)
        places = [names.index(name) if name in names else None for name, _ in columns]
        found = [
            [struct.pack(">q", table.tokens[i]) if p is None else table.rows[i][p] for p in places]
            for i in range(first, min(limit, stop))
        ]
        more = str(limit).encode() if limit <= stop else None
        return Answer(RESULT, encoding.rows_body(columns, found, more))

    def handshake(self, opcode, body):
        return Answer(READY, b"")

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    connection = self._tls.wrap_socket(connection, server_side=True)
                self.accepted += 1
                self.connections.add(connection)
                serve = threading.Thread(target=self._serve, args=[connection], daemon=True)
                serve.name = "scripted"
                serve.start()

    def _serve(self, connection):
        with suppress(OSError), connection, connection.makefile("rb") as incoming:
            while len(head := incoming.read(9)) == 9:
                _, _, stream, opcode, size = struct.unpack(">BBhBi", head)
                answer = self._answer(opcode, incoming.read(size), connection, stream)
                size = len(answer.body) + len(answer.tail)
                head = encoding.header(stream, answer.opcode, size, answer.flags)
                if self._tls:
                    connection.sendall(head + answer.body + answer.tail)
                else:
                    connection.sendmsg([head, answer.body, answer.tail])
        self.connections.discard(connection)

    def _answer(self, opcode, body, connection, stream):
        if opcode == _PREPARE:
            text = body[4:].decode()
            statement_id = hashlib.md5(text.encode()).digest()
            self._statements[statement_id] = text
            markers = [("marker", "text" if "system" in text else "bigint")] * text.count("?")
            return Answer(
                RESULT, encoding.prepared_body(statement_id, markers, self._columns(text))
            )
        if opcode != _EXECUTE:
            return self.handshake(opcode, body)
        read = io.BytesIO(body).read
        text = self._statements.get(read(int.from_bytes(read(2))))
        if text is None:
            return error(0x2500)
        if "system" in text:
            return Answer(RESULT, encoding.rows_body(*self._system_table(text)))
        consistency, flags, count = struct.unpack(">HBH", read(5))
        values = [read(int.from_bytes(read(4))) for _ in range(count)]
        page_rows = int.from_bytes(read(4))
        paging_state = read(int.from_bytes(read(4))) if flags & 0x08 else None
        request = Execute(text, values, consistency, page_rows, paging_state, connection, stream)
        self.requests.append(request)
        return (self.script and self.script(request)) or self.page(request)

    def _columns(self, text):
        if "system" in text:
            return self._system_table(text)[0]
        selectors = re.match(r"SELECT (?:DISTINCT )?(.*?) FROM", text)[1].split(", ")
        names = [selector.strip('"') for selector in selectors]
        return [(name, self.table.columns.get(name, "bigint")) for name in names]

    def _system_table(self, text):
        if "system_schema.columns" in text:
            columns = {"column_name": "text", "kind": "text", "position": "int", "type": "text"}
            rows = [
                [name.encode(), b"regular" if i else b"partition_key", int32(-bool(i)), t.encode()]
                for i, (name, t) in enumerate(self.table.columns.items())
            ]
        elif "system_schema.tables" in text:
            columns = {"id": "uuid", "comment": "text"}
            rows = [[self.table.id.bytes, self.table.comment.encode()]]
        elif "system_schema.keyspaces" in text:
            columns = {"replication": "map<text,text>"}
            simple = {"class": "SimpleStrategy", "replication_factor": self.replication_factor}
            options = self.replication or simple
            words = [str(word).encode() for option in options.items() for word in option]
            rows = [[collection(words, len(options))]]
        else:
            columns = {"partitioner": "text", "data_center": "text", "rack": "text"}
            columns |= {"tokens": "set<text>", "native_address": "inet", "native_port": "int"}
            columns = {"host_id": "uuid"} | ({} if "SELECT host_id" in text else columns)
            rows = [
                node._ring_row()[: len(columns)]
                for node in (self.peers if "peers" in text else [self])
            ]
            columns |= dict.fromkeys(self.extra_local_columns, "text")
            rows = [row + [b""] * len(self.extra_local_columns) for row in rows]
        return list(columns.items()), rows

    def _ring_row(self):
        tokens = collection([str(token).encode() for token in self.tokens])
        place = [self.datacenter.encode(), self.rack.encode()]
        return [
            self.host_id.bytes,
            self.partitioner.encode(),
            *place,
            tokens,
            bytes([127, 0, 0, 1]),
            int32(self.announced_port),
        ]
