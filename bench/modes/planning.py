"""Mode `planning`, simulated: what a rank spends on its plan and its state in a large cluster."""

import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fastcass
from bench.harness.fleet import RACKS, REPLICAS, fleet
from bench.harness.options import Options
from bench.harness.timing import BenchError
from bench.harness.workloads import SEED, WORKLOADS
from bench.reports.report import Section
from fastcass._pipeline.opening import cluster_of
from fastcass._plan import checkpoint
from fastcass._plan.epoch import EpochPlan
from fastcass._plan.positions import Json, dump_position
from fastcass._plan.runs import Position, share_out
from fastcass._plan.shards import Shard
from fastcass._sources.base import ScanOptions
from fastcass._util.metrics import Meter

NODES, RANKS, TOKENS = 1_000, 1_024, (16, 256)
PARTITIONS = 2**35

_WORKLOAD = WORKLOADS["tabular"]

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    section = Section(
        f"Simulated: planning for one of {RANKS:,} ranks on {NODES:,} nodes, in one pass",
        {"simulated": True, "rows": PARTITIONS, "replicas": REPLICAS, "racks": RACKS},
    )
    for tokens in TOKENS:
        _log.info("planning: %s tokens a node", tokens)
        with fleet(_WORKLOAD, PARTITIONS, NODES, tokens, math.inf) as cluster:
            section.rows.append({"Tokens a node": tokens} | measure(cluster.address, RANKS))
    return section


def measure(address: str, ranks: int) -> dict[str, Any]:
    table, shard = _WORKLOAD.table(address), Shard(ranks // 2, ranks)
    row: dict[str, Any] = {}
    with fastcass.Loader(
        table, _WORKLOAD.batch_size, shuffle=True, seed=SEED, rank=shard.rank, world_size=ranks
    ) as loader:
        cpu_before = time.process_time()
        with _timed(row, "Ring, replicas and probe, s"):
            opened = loader._runner.handle.open()
        row["Of which client CPU, s"] = time.process_time() - cpu_before
        with _timed(row, "An epoch's queries, s"):
            plan = opened.plan_epoch(loader._runner.options)
            own, options = plan.whole(shard), ScanOptions(opened.row_filter.names, Meter())
            queries = sum(1 for _ in cluster_of(opened).requests(plan.slices([own]), options))
        row |= {"Slices": own.slices, "Queries": queries}
        batches = iter(loader)
        with _timed(row, "Then the first batch, s"):
            next(batches)
        state = loader.state_dict()
        states = [_state_of(plan, state, Shard(rank, ranks)) for rank in range(ranks)]
        if _loaded(states[shard.rank]) != _loaded(state):
            raise BenchError("The states made for other ranks are not like a loader's own.")
    row["State, bytes"] = len(json.dumps(state))
    row["All ranks' states, bytes"] = len(json.dumps(states))
    with _timed(row, "Sharing them among half the ranks, s"):
        saved = checkpoint.load(states, json.loads(state["reads"])).positions.values()
        share_out([run for old in saved if old for run in old.runs], 0, ranks // 2)
    return row


def _loaded(state: Json) -> checkpoint.Checkpoint:
    return checkpoint.load(state, json.loads(state["reads"]))


def _state_of(plan: EpochPlan, state: Json, shard: Shard) -> Json:
    """What `shard` would save at the step of `state`, but for the values of its digest and key."""
    saved, reads = _loaded(state), json.loads(state["reads"])
    (position,) = saved.positions.values()
    assert position is not None
    begun = position.runs[0]
    run = plan.whole(shard)._replace(given=begun.given, digest=begun.digest, last=begun.last)
    dumped = dump_position(Position((run,), steps=position.steps))
    return checkpoint.dump(reads, 0, shard.readers, {shard.reader: dumped}, saved.findings)


@contextmanager
def _timed(row: dict[str, Any], heading: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    row[heading] = time.perf_counter() - started
