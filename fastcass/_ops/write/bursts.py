"""Groups encoded rows into bursts of requests. All rows of a burst have the same replicas.

Only rows of one partition share a request. A batch across partitions burdens its coordinator, and
the server warns of it or refuses it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from fastcass._ops.write.keys import values_in
from fastcass._sources.cassandra.catalog import Host, Topology
from fastcass._sources.cassandra.key_list import routing_key
from fastcass._sources.cassandra.outflow import Burst
from fastcass._spec.settings import Settings

_GROUP_ROWS, _GROUP_BYTES = 128, 256 << 10
_BURST_REQUESTS, _BURST_ROWS, _BURST_BYTES = 128, 1024, 1 << 20
_PACED_SECONDS = 0.05  # Under a rate cap, a burst holds what the cap allows in this time.


def bursts_of(
    rows: list[bytes], keys: list[bytes], is_composite: bool, topology: Topology, settings: Settings
) -> list[Burst]:
    """Group `rows` into bursts. `keys` has the encoded cells of each row's partition key."""
    partitions = defaultdict(list)
    for key, row in zip(keys, rows, strict=True):
        partitions[key].append(row)
    routes: dict[frozenset[Host], list[list[bytes]]] = defaultdict(list)
    if (everywhere := topology.placement.everywhere) is not None:
        routes[everywhere] = list(partitions.values())
    else:
        token_of, replicas_of = topology.partitioner.token_of, topology.replicas_of
        for key, members in partitions.items():
            routing = routing_key(tuple(values_in(key))) if is_composite else key[4:]
            routes[replicas_of(token_of(routing))].append(members)
    max_rows = min(_BURST_ROWS, (settings.max_rows_per_s or math.inf) * _PACED_SECONDS)
    max_bytes = min(_BURST_BYTES, (settings.max_bytes_per_s or math.inf) * _PACED_SECONDS)
    queues = [list(_pack(*route, max_rows, max_bytes)) for route in routes.items()]
    # Take from each route in turn, so that all nodes are at work together.
    return [queue[n] for n in range(max(map(len, queues))) for queue in queues if n < len(queue)]


def _pack(
    replicas: frozenset[Host], partitions: list[list[bytes]], max_rows: float, max_bytes: float
) -> Iterator[Burst]:
    group_rows, group_bytes = min(_GROUP_ROWS, max_rows), min(_GROUP_BYTES, max_bytes)
    groups: list[list[bytes]] = []
    rows = size = 0
    for partition in partitions:
        parts = [partition] if len(partition) == 1 else _split(partition, group_rows, group_bytes)
        for group in parts:
            groups.append(group)
            rows += len(group)
            size += sum(map(len, group))
            if len(groups) == _BURST_REQUESTS or rows >= max_rows or size >= max_bytes:
                yield Burst(groups, replicas, rows, size)
                groups, rows, size = [], 0, 0
    if groups:
        yield Burst(groups, replicas, rows, size)


def _split(rows: Iterable[bytes], max_rows: float, max_bytes: float) -> Iterator[list[bytes]]:
    """Split the rows of one partition into groups that each fit one request."""
    group: list[bytes] = []
    size = 0
    for row in rows:
        size += len(row)
        if group and (len(group) >= max_rows or size > max_bytes):
            yield group
            group, size = [], len(row)
        group.append(row)
    yield group
