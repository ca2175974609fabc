"""Mode `scale`, simulated: one client reads from ever more nodes, each with a fixed rate."""

import logging
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import psutil

import fastcass
from bench.harness.cores import pinned, two_cores
from bench.harness.fleet import RACKS, REPLICAS, fleet
from bench.harness.options import Options
from bench.harness.replayer import Replayer
from bench.harness.timing import check_rows, count_rows
from bench.harness.workloads import Workload
from bench.reports.report import Section, Spread

NODES, TOKENS = (1, 2, 4, 8, 16), 16
NODE_BYTES_PER_S = 250e6
# A small table would flatter: the pages in flight would cover much of the ring, and so all nodes.
TABLE_BYTES = 2**40

_MOST_ROUNDS, _SECONDS = 3, 0.5
_STRETCH_BYTES = 2**27
_BUSY, _AT_RATE = 0.85, 0.9

_log = logging.getLogger(__name__)


class Stretch(NamedTuple):
    """A part of an epoch that is under way. CPU time is a share of one core."""

    rows_per_s: float
    client_cpu: float
    nodes_cpu: float


def run(options: Options) -> Section:
    cores = two_cores()
    section = Section(
        f"Simulated: nodes that send {NODE_BYTES_PER_S / 1e6:g} MB/s each, and a client "
        f"{'on one core' if cores else 'that is not pinned'}: medians, with the lowest and highest",
        {"simulated": True, "cores": cores, "tokens": TOKENS, "replicas": REPLICAS, "racks": RACKS},
    )
    rounds = min(options.rounds, _MOST_ROUNDS)
    for workload in options.workloads(["tabular", "blob3k"]):
        partitions = _power_of_two(workload.partitions_for(TABLE_BYTES))
        rows: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
        for nodes in NODES:
            _log.info("scale: %s from %s", workload.name, nodes)
            with (
                fleet(workload, partitions, nodes, TOKENS, NODE_BYTES_PER_S) as cluster,
                pinned(cores, cluster.pid),
            ):
                for shuffle, own in rows.items():
                    stretches = _stretches(workload, cluster, shuffle, rounds)
                    own.append(_row(workload, shuffle, nodes, stretches))
        section.rows += rows[True] + rows[False]
    return section


def limit(share: float, client_cpu: float, nodes_cpu: float) -> str:
    """What held the rate back, as far as these figures can tell."""
    if share >= _AT_RATE:
        return "the nodes' rate"
    if max(client_cpu, nodes_cpu) < _BUSY:
        return "neither core is full"
    return "the client's core" if client_cpu >= nodes_cpu else "the simulator's core"


def _stretches(workload: Workload, cluster: Replayer, shuffle: bool, rounds: int) -> list[Stretch]:
    """They follow each other with no pause, in which the queue would fill. The first is untimed."""
    table, process = workload.table(cluster.address), psutil.Process(cluster.pid)
    with fastcass.Loader(table, workload.batch_size, shuffle=shuffle) as loader:
        batches = iter(loader)
        next(batches)
        return [_stretch(workload, batches, process) for _ in range(1 + rounds)][1:]


def _stretch(workload: Workload, batches: Iterator[Any], nodes: psutil.Process) -> Stretch:
    # A shuffle gives its rows a window at a time, so a stretch holds whole windows.
    step = _power_of_two(_STRETCH_BYTES // workload.row_bytes)
    rows, started = 0, time.perf_counter()
    client_before, nodes_before = time.process_time(), sum(nodes.cpu_times()[:2])
    while (seconds := time.perf_counter() - started) < _SECONDS:
        check_rows("fastcass", count_rows(islice(batches, step // workload.batch_size)), step)
        rows += step
    client, others = time.process_time() - client_before, sum(nodes.cpu_times()[:2]) - nodes_before
    return Stretch(rows / seconds, client / seconds, others / seconds)


def _row(workload: Workload, shuffle: bool, nodes: int, timed: list[Stretch]) -> dict[str, Any]:
    rate, client_cpu, nodes_cpu = map(Spread.of, zip(*timed, strict=True))
    share = rate.median * workload.row_bytes / (nodes * NODE_BYTES_PER_S)
    return {
        "Table": workload.name,
        "Order": "shuffled" if shuffle else "by token",
        "Nodes": nodes,
        "Rows/s": rate,
        "MB/s": Spread.of(each * workload.row_bytes / 1e6 for each in rate.samples),
        "Share of the nodes' rate": share,
        "Client, cores": client_cpu.median,
        "Simulator, cores": nodes_cpu.median,
        "Limit": limit(share, client_cpu.median, nodes_cpu.median),
    }


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
