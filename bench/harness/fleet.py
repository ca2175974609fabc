"""A process that simulates a cluster on loopback, in which each node sends at a fixed rate."""

import random
import resource
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bench.harness.processes import child
from bench.harness.replayer import Replayer, ReplayNode
from bench.harness.workloads import SEED, WORKLOADS, Workload
from tests.support import encoding
from tests.support.scripted import Answer, Execute

REPLICAS = RACKS = 3

_FILES_PER_NODE, _SPARE_FILES = 4, 1024
_ENCODING = threading.Lock()


@contextmanager
def fleet(
    workload: Workload, partitions: int, nodes: int, tokens: int, bytes_per_s: float
) -> Iterator[Replayer]:
    with child(
        "bench.harness.fleet", workload.name, partitions, nodes, tokens, bytes_per_s
    ) as process:
        yield Replayer(process.line(), process.pid, partitions * workload.rows_per_partition)


class Throttle:
    """One queue for all of a node's connections. Time in which it is idle is not saved up."""

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._busy_until = 0.0
        self._lock = threading.Lock()

    def delay(self, size: int, now: float) -> float:
        """Seconds until a page that is asked for `now` is ready."""
        with self._lock:
            self._busy_until = max(self._busy_until, now) + size / self._bytes_per_s
            return self._busy_until - now


class FleetNode(ReplayNode):
    """Its pages are views of one block of rows, so that it copies nothing but to the socket."""

    def __init__(
        self, workload: Workload, partitions: int, bytes_per_s: float, blocks: dict[str, bytes]
    ) -> None:
        super().__init__(workload, partitions)
        self._throttle, self._blocks = Throttle(bytes_per_s), blocks
        self._own_row: Any = None

    def page(self, request: Execute, rows: int | None = None) -> Answer:
        answer = super().page(request, rows)
        time.sleep(self._throttle.delay(len(answer.tail), time.monotonic()))
        return answer

    def join(self, nodes: list["FleetNode"], rack: int, tokens: list[int]) -> None:
        self.peers = [node for node in nodes if node is not self]
        self.rack, self.tokens = f"rack{rack}", tokens
        self.replication = {"class": "NetworkTopologyStrategy", self.datacenter: REPLICAS}
        self._own_row = super()._ring_row()

    def _ring_row(self) -> Any:
        return self._own_row

    def _encode_page(self, text: str, count: int, paging_state: bytes | None) -> Answer:
        columns = self._columns(text)
        selected = [field for field in self._workload.fields if field.name in dict(columns)]
        keys = sum(name in dict(columns) for name in self._workload.key)
        size = count * (8 * keys + sum(4 + field.cell_bytes for field in selected))
        with _ENCODING:  # Or every node that is asked at the start would make the same block.
            if len(block := self._blocks.get(text, b"")) < size:
                block = super()._encode_page(text, 2 * count, None).body[-2 * size :]
                self._blocks[text] = block
        head = encoding.rows_body(columns, [[]] * count, paging_state)
        return Answer(encoding.RESULT, head, tail=memoryview(block)[:size])


@contextmanager
def serve(
    workload: Workload, partitions: int, count: int, tokens: int, bytes_per_s: float
) -> Iterator[list[FleetNode]]:
    """Every node listens, each with `tokens` random tokens, in one data centre."""
    draw, blocks = random.Random(SEED), dict[str, bytes]()
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(FleetNode(workload, partitions, bytes_per_s, blocks))
            for _ in range(count)
        ]
        for number, node in enumerate(nodes):
            own = [draw.randrange(1 - 2**63, 2**63 - 1) for _ in range(tokens)]
            node.join(nodes, number % RACKS, own)
        yield nodes


def _allow_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard) if hard > 0 else count, hard))


if __name__ == "__main__":
    partitions, count, tokens = map(int, sys.argv[2:5])
    _allow_files(_FILES_PER_NODE * count + _SPARE_FILES)
    with serve(WORKLOADS[sys.argv[1]], partitions, count, tokens, float(sys.argv[5])) as nodes:
        print(nodes[0].address, flush=True)
        sys.stdin.read()
