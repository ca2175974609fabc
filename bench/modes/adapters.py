"""Mode `adapters`: the TensorFlow dataset and `to_arrow()` beside `Loader`, on a real node."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import fastcass
from bench.harness.load import loaded_server
from bench.harness.options import Options
from bench.harness.processes import remote_client
from bench.harness.timing import Client, count_rows, time_rounds
from bench.harness.workloads import Workload
from bench.reports.report import Section, Target, rate_row, ratio

SHARE = 0.9

_log = logging.getLogger(__name__)


class _Job(NamedTuple):
    workload: Workload
    table: fastcass.Table


@contextmanager
def open_tensorflow(job: _Job) -> Iterator[Client]:
    """The loop runs in a graph, as that of `fit` does. An eager one would time TensorFlow alone."""
    import tensorflow as tf

    import fastcass.tensorflow

    dataset = fastcass.tensorflow.dataset(job.table, job.workload.batch_size)
    count = tf.function(lambda: dataset.reduce(0, lambda rows, batch: rows + tf.shape(batch[0])[0]))
    count()
    yield Client(lambda: int(count()), job.workload.rows)


def run(options: Options) -> Section:
    workloads = options.workloads(["tabular", "series", "blob3k"])
    section = Section("Other ways to read a table, beside Loader", {})
    with loaded_server(workloads) as server:
        for workload in workloads:
            _log.info("adapters: %s", workload.name)
            job = _Job(workload, workload.table(server.address))
            with ExitStack() as stack:
                loader = stack.enter_context(fastcass.Loader(job.table, workload.batch_size))
                count_rows(loader)
                tensorflow = remote_client(f"{__name__}:open_tensorflow", job)
                clients = {
                    "Loader": Client(lambda loader=loader: count_rows(loader), workload.rows),
                    "TensorFlow dataset": stack.enter_context(tensorflow),
                    "to_arrow()": Client(lambda job=job: len(job.table.to_arrow()), workload.rows),
                }
                passes = time_rounds(clients, options.rounds)
            section.rows += [rate_row(workload.name, *each) for each in passes.items()]
            section.targets += [
                Target(workload.name, f"{name}: share", ratio(timed, passes["Loader"]), SHARE)
                for name, timed in passes.items()
                if name != "Loader"
            ]
    return section
