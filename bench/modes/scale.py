"""Mode `scale`, simulated: one client reads from ever more nodes, each with a fixed rate."""

import logging
import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import psutil

import fastcass
from bench.harness.cores import pinned, two_cores
from bench.harness.fleet import RACKS, REPLICAS, fleet
from bench.harness.options import Options
from bench.harness.replayer import Replayer
from bench.harness.timing import check_rows, count_rows
from bench.harness.workloads import Workload
from bench.reports.report import Section, Spread, Target

NODES, TOKENS = (1, 2, 4, 8, 16), 16
NODE_BYTES_PER_S = 250e6
# A small table would flatter: the pages in flight would cover much of the ring, and so all nodes.
TABLE_BYTES = 2**40

_ORDERS: dict[str, dict[str, Any]] = {
    "shuffled": {"shuffle": True},
    "by token": {},
    "as pages arrive": {"in_order": False},
}
_TOKEN_ORDER_SHARE = 0.95  # Of the shuffled rate, on the most nodes.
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
        rows: dict[str, list[dict[str, Any]]] = {order: [] for order in _ORDERS}
        for nodes in NODES:
            _log.info("scale: %s from %s", workload.name, nodes)
            with (
                fleet(workload, partitions, nodes, TOKENS, NODE_BYTES_PER_S) as cluster,
                pinned(cores, cluster.pid),
            ):
                timed = _rounds(workload, cluster, rounds)
            for order, own in rows.items():
                own.append(_row(workload, order, nodes, timed[order]))
            if nodes == NODES[-1]:
                section.targets.append(target(workload.name, timed["by token"], timed["shuffled"]))
        section.rows += chain.from_iterable(rows.values())
    return section


def target(table: str, by_token: list[Stretch], shuffled: list[Stretch]) -> Target:
    """Compare the rates within each round, so that a machine that drifts affects both alike."""
    pairs = zip(by_token, shuffled, strict=True)
    ratio = Spread.of(own.rows_per_s / other.rows_per_s for own, other in pairs)
    figure = f"rate in token order over the shuffled rate, on {NODES[-1]} nodes"
    return Target(table, figure, ratio, _TOKEN_ORDER_SHARE)


def limit(share: float, client_cpu: float, nodes_cpu: float) -> str:
    """What held the rate back, as far as these figures can tell."""
    if share >= _AT_RATE:
        return "the nodes' rate"
    if max(client_cpu, nodes_cpu) < _BUSY:
        return "neither core is full"
    return "the client's core" if client_cpu >= nodes_cpu else "the simulator's core"


def _rounds(workload: Workload, cluster: Replayer, rounds: int) -> dict[str, list[Stretch]]:
    """Time one pass of each order in each round. The orders take turns to go first."""
    orders = list(_ORDERS)
    timed: dict[str, list[Stretch]] = {order: [] for order in orders}
    for number in range(rounds):
        turn = number % len(orders)
        for order in orders[turn:] + orders[:turn]:
            timed[order].append(_pass(workload, cluster, order))
    return timed


def _pass(workload: Workload, cluster: Replayer, order: str) -> Stretch:
    """Time an epoch's second stretch. It follows with no pause, in which the queue would fill."""
    table, process = workload.table(cluster.address), psutil.Process(cluster.pid)
    with fastcass.Loader(table, workload.batch_size, **_ORDERS[order]) as loader:
        batches = iter(loader)
        next(batches)
        _stretch(workload, batches, process)
        return _stretch(workload, batches, process)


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


def _row(workload: Workload, order: str, nodes: int, timed: list[Stretch]) -> dict[str, Any]:
    rate, client_cpu, nodes_cpu = map(Spread.of, zip(*timed, strict=True))
    share = rate.median * workload.row_bytes / (nodes * NODE_BYTES_PER_S)
    return {
        "Table": workload.name,
        "Order": order,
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
