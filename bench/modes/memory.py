"""Mode `memory`: checks that a loader stays within `queue_bytes`, for any table and consumer."""

import json
import logging
from typing import Any

from bench.harness import observe
from bench.harness.options import Options
from bench.harness.processes import child
from bench.harness.replayer import Replayer, replayer
from bench.harness.timing import check_rows
from bench.harness.workloads import Workload
from bench.reports.report import Section, Target

MOST_OF_BUDGET = 1

_DEFAULT_TABLES = ("tabular", "blob110k")  # Small cells and huge ones.
_SCALES = (1, 10)
_CASES = (False, 0), (True, 0), (True, 48)  # Whether the consumer sleeps, and virtual ranks.
_QUEUES_IN_TABLE = 3  # At scale 1.
_SLEEPS_IN_EPOCH = 5
_SLABS_IN_USE = 2  # The batch that the loop holds, and the one being decoded.
_MIB = 1 << 20

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    queue_bytes = observe.queue_bytes()
    section = Section(
        "Peak growth of resident memory, against a budget of the queue and the slabs in use",
        {"queue_bytes": queue_bytes, "slabs": _SLABS_IN_USE, "sleeps": _SLEEPS_IN_EPOCH},
    )
    for workload in options.workloads(_DEFAULT_TABLES):
        _log.info("memory: %s", workload.name)
        rows = []
        for scale in _SCALES:
            partitions = scale * workload.partitions_for(_QUEUES_IN_TABLE * queue_bytes)
            with replayer(workload, partitions) as node:
                rows += [_case(workload, node, queue_bytes, *case) for case in _CASES]
        worst = max(row["Ratio"] for row in rows)
        section.rows += rows
        section.targets.append(
            Target(workload.name, "worst growth over budget", worst, MOST_OF_BUDGET, at_most=True)
        )
    return section


def _case(
    workload: Workload, node: Replayer, queue_bytes: int, sleeps: bool, virtual_ranks: int
) -> dict[str, Any]:
    rows_between_sleeps = node.rows // _SLEEPS_IN_EPOCH if sleeps else 0
    with child(
        "bench.harness.footprint", workload.name, node.address, rows_between_sleeps, virtual_ranks
    ) as epoch:
        found = json.loads(epoch.line())
    check_rows(f"fastcass, on the replayed {workload.name},", found["rows"], node.rows)
    budget = queue_bytes + _SLABS_IN_USE * found["batch_bytes"]
    return {
        "Table": workload.name,
        "Table MiB": node.rows * workload.row_bytes / _MIB,
        "Consumer": "sleeping" if sleeps else "fast",
        "Virtual ranks": virtual_ranks or None,
        "Growth MiB": found["growth_bytes"] / _MIB,
        "Budget MiB": budget / _MIB,
        "Ratio": found["growth_bytes"] / budget,
    }
