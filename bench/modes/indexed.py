"""Mode `indexed`: a cached `CassandraDataset` against a `TensorDataset` of the same rows."""

import logging
import tempfile
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

import fastcass.torch
from bench.harness.load import loaded_server
from bench.harness.options import Options
from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import Client
from bench.harness.workloads import Workload
from bench.reports.report import Section, Target, rate_row, ratio

SHARE_OF_TENSORS = 0.9

TENSORS, CACHED = "TensorDataset", "cached CassandraDataset"
OWN_LOADER = "the same under fastcass.torch.DataLoader"

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    workloads = options.workloads(["tabular", "blob3k"])
    section = Section("Shuffled epochs by index, under torch's DataLoader with no workers", {})
    with loaded_server(workloads) as server, tempfile.TemporaryDirectory() as folder:
        for workload in workloads:
            _log.info("indexed: %s", workload.name)
            table = workload.table(server.address)
            cached = fastcass.torch.CassandraDataset(table, cache=folder)
            tensors = TensorDataset(*map(torch.from_numpy, table.read()))
            clients = {
                TENSORS: _client(workload, DataLoader, tensors),
                CACHED: _client(workload, DataLoader, cached),
                OWN_LOADER: _client(workload, fastcass.torch.DataLoader, cached),
            }
            wanted, rounds = [(CACHED, TENSORS)], options.rounds
            passes = time_until_precise(clients, wanted, rounds=rounds, seconds=options.seconds)
            section.rows += [rate_row(workload.name, *each) for each in passes.items()]
            share = ratio(passes[CACHED], passes[TENSORS])
            figure = f"{CACHED}, over {TENSORS}"
            section.targets.append(Target(workload.name, figure, share, SHARE_OF_TENSORS))
    return section


def _client(workload: Workload, loader_class: Any, dataset: Any) -> Client:
    loader = loader_class(dataset, workload.batch_size, sampler=RandomSampler(dataset))
    return Client.of(lambda: loader, workload.rows)
