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
from fastcass._pipeline.reader import _reads
from fastcass._plan import checkpoint
from fastcass._plan.runs import Position, Run, extent_of, order_seed, share_out, whole_shard
from fastcass._plan.shards import Shard, regions_of
from fastcass._sources.cassandra.source import Source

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
            source = loader._feed.open()
        row["Of which client CPU, s"] = time.process_time() - cpu_before
        with _timed(row, "An epoch's queries, s"):
            own = _whole_run(source, shard)
            regions = regions_of(shard, None, source.arc)
            queries = sum(1 for _ in _reads(source.selection, [own], [regions]))
        row |= {"Slices": own.slices, "Queries": queries}
        batches = iter(loader)
        with _timed(row, "Then the first batch, s"):
            next(batches)
        state = loader.state_dict()
        states = [_state_of(source, state, Shard(rank, ranks)) for rank in range(ranks)]
        if states[shard.rank] != state:
            raise BenchError("The states made for other ranks are not like a loader's own.")
    row["State, bytes"] = len(json.dumps(state))
    row["All ranks' states, bytes"] = len(json.dumps(states))
    with _timed(row, "Sharing them among half the ranks, s"):
        saved = checkpoint.load(states, state["reads"]).positions.values()
        share_out([run for old in saved if old for run in old.runs], 0, ranks // 2)
    return row


def _whole_run(source: Source, shard: Shard) -> Run:
    extent = extent_of(regions_of(shard, None, source.arc), 1, source.ring.size, source.density)
    order = order_seed(SEED, 0, shard, padding=False)
    return whole_shard(shard, extent, order, source.settings.shuffle_bytes)


def _state_of(source: Source, state: checkpoint.Json, shard: Shard) -> checkpoint.Json:
    """What `shard` would save at the step of `state`, but for the value of its digest."""
    (position,) = checkpoint.load(state, state["reads"]).positions.values()
    assert position is not None
    begun = position.runs[0]
    run = _whole_run(source, shard)._replace(given=begun.given, digest=begun.digest)
    dumped = checkpoint.dump_position(Position((run,), steps=position.steps))
    return checkpoint.dump(state["reads"], 0, shard.readers, {shard.reader: dumped})


@contextmanager
def _timed(row: dict[str, Any], heading: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    row[heading] = time.perf_counter() - started
