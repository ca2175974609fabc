"""Mode `lookups`: `CassandraDataset` against a query for each sample, under torch's DataLoader."""

import logging
from contextlib import ExitStack

from bench.harness.load import loaded_server
from bench.harness.options import Options
from bench.harness.timing import time_rounds
from bench.peers.per_sample import WORKERS, QueryPerSample, sampled_keys, under_torch
from bench.reports.report import Section, Target, rate_row, ratio
from fastcass.torch import CassandraDataset

TIMES_FASTER = {"tabular": 15, "list": 15, "blob110k": 3.5}

_MOST_ROWS, _MOST_BYTES = 65_536, 900_000_000
_OURS, _THEIRS = "CassandraDataset", "query per sample"

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    workloads = options.workloads(TIMES_FASTER)
    section = Section("Random rows by key, under torch's DataLoader", {"workers": WORKERS})
    with loaded_server(workloads) as server:
        for workload in workloads:
            _log.info("lookups: %s", workload.name)
            keys = sampled_keys(workload, min(_MOST_ROWS, _MOST_BYTES // workload.row_bytes))
            datasets = {
                _OURS: CassandraDataset(
                    workload.table(server.address),
                    keys=keys if len(workload.key) > 1 else [key for (key,) in keys],
                ),
                _THEIRS: QueryPerSample(workload, server.host, server.port),
            }
            with ExitStack() as stack:
                clients = {
                    name: stack.enter_context(under_torch(dataset, workload.batch_size))
                    for name, dataset in datasets.items()
                }
                passes = time_rounds(clients, options.rounds)
            section.rows += [rate_row(workload.name, *each) for each in passes.items()]
            if bound := TIMES_FASTER.get(workload.name):
                times = ratio(passes[_OURS], passes[_THEIRS])
                section.targets.append(Target(workload.name, "times the rows/s", times, bound))
    return section
