"""A process that simulates a node: it serves a synthetic table faster than a client can read."""

import sys
import uuid
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from bench.harness.processes import child
from bench.harness.workloads import SEED, WORKLOADS, Workload
from tests.support import encoding
from tests.support.scripted import Answer, Execute, ScriptedNode, ScriptedTable

_DISTINCT_ROWS = 64
_TABLE_ID = uuid.UUID(int=1)  # The nodes of a fleet play one table.


class Replayer(NamedTuple):
    address: str
    pid: int
    rows: int


@contextmanager
def replayer(workload: Workload, partitions: int) -> Iterator[Replayer]:
    with child("bench.harness.replayer", workload.name, partitions) as process:
        yield Replayer(process.line(), process.pid, partitions * workload.rows_per_partition)


class ReplayNode(ScriptedNode):
    """Every page starts with the same rows, and a paging state is an offset into the slice.

    So there are few distinct answers, however large the table, and each is encoded once.
    """

    def __init__(self, workload: Workload, partitions: int) -> None:
        self._workload = workload
        self._names = [*workload.key, *(field.name for field in workload.fields)]
        rows = workload.random_rows(_DISTINCT_ROWS, np.random.default_rng(SEED))
        self._rows = [
            (*map(encoding.int32, workload.key_of(n)), *row) for n, row in enumerate(rows)
        ]
        step = 2**64 // partitions
        self._tokens = range(-(2**63) + step // 2, 2**63, step)[:partitions]
        self._cached_page = cache(self._encode_page)
        columns = dict.fromkeys(workload.key, "int")
        for field in workload.fields:
            columns[field.name] = "list<float>" if field.kind == "list" else field.cql_type
        super().__init__(ScriptedTable(columns, []))
        self.table.id = _TABLE_ID
        self.requests: Any = deque(maxlen=0)  # Keeps no history.

    def page(self, request: Execute, rows: int | None = None) -> Answer:
        limit = request.page_rows if rows is None else rows
        start, end = (int.from_bytes(value, signed=True) for value in request.values[:2])
        first, stop = bisect_right(self._tokens, start), bisect_right(self._tokens, end)
        each = 1 if "DISTINCT" in request.text else self._workload.rows_per_partition
        offset = int(request.paging_state or 0)
        found = range(first * each, stop * each)[offset : offset + limit]
        # Like Cassandra, it announces more after every full page.
        more = b"%d" % (offset + limit) if len(found) == limit else None
        if "token(" not in request.text.partition(" FROM ")[0]:
            return self._cached_page(request.text, len(found), more)
        tokens = [[self._tokens[row // each].to_bytes(8, signed=True)] for row in found]
        body = encoding.rows_body(self._columns(request.text), tokens, more)
        return Answer(encoding.RESULT, body)

    def _encode_page(self, text: str, count: int, paging_state: bytes | None) -> Answer:
        columns = self._columns(text)
        places = [self._names.index(name) for name, _ in columns]
        rows = [b"".join(encoding.cell(row[place]) for place in places) for row in self._rows]
        head = encoding.rows_body(columns, [[]] * count, paging_state)
        return Answer(encoding.RESULT, head + b"".join(islice(cycle(rows), count)))

    def _system_table(self, text: str) -> tuple[Any, Any]:
        columns, rows = super()._system_table(text)
        if "system_schema.columns" in text and len(self._workload.key) > 1:
            rows[1][1:3] = b"clustering", encoding.int32(0)
        return columns, rows


if __name__ == "__main__":
    with ReplayNode(WORKLOADS[sys.argv[1]], int(sys.argv[2])) as node:
        print(node.address, flush=True)
        sys.stdin.read()
