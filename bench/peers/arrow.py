"""cassarrow, which decodes cassandra-driver's pages into Arrow's record batches in C++."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa  # Before cassarrow, whose compiled module needs Arrow's libraries loaded.

# isort: split
from cassarrow.impl import ArrowProtocolHandler, ArrowResultMessage

from bench.harness.timing import Client, Job
from bench.harness.workloads import Field
from bench.peers.arrays import Batch, stacked
from bench.peers.drivers import open_driver


class _Result(ArrowResultMessage):
    """Since cassarrow's last release, the driver has come to pass one more argument."""

    def recv_results_rows(self, *arguments: Any) -> None:
        super().recv_results_rows(*arguments[:4])


class _Handler(ArrowProtocolHandler):
    message_types_by_opcode = ArrowProtocolHandler.message_types_by_opcode | {
        _Result.opcode: _Result
    }


def open_cassarrow(job: Job) -> AbstractContextManager[Client]:
    def arrays(page: pa.RecordBatch) -> Batch:
        return stacked(job.workload, lambda field: _view(page.column(field.name), field))

    return open_driver(job, _Handler, arrays)


def _view(column: pa.Array, field: Field) -> Any:
    """Of Arrow's own memory: nothing is copied."""
    if field.kind == "blob":
        values = np.frombuffer(column.buffers()[2] or b"", "uint8", len(column) * field.length)
    elif field.kind == "list":
        values = column.flatten().to_numpy()
    else:
        return column.to_numpy()
    return values.reshape(len(column), field.length)
