"""Parquet through pyarrow, laid out for nothing but the speed of a shuffled read.

It has no compression, dictionaries or statistics. A row of an array is one fixed-size binary
value, which NumPy views without a copy, and so needs no stacking of columns.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from bench.harness.timing import Client
from bench.harness.workloads import SEED, Workload
from bench.peers.exports import arrays
from bench.peers.exports.copies import Batch, LocalJob, fingerprint, row_types

GROUP_BYTES, WINDOW_GROUPS = 2 << 20, 32  # As in a shuffle of fastcass.

_FILE = "table.parquet"


def convert(workload: Workload, source: Path, folder: Path) -> None:
    columns = {str(i): _column(array) for i, array in enumerate(arrays.load(workload, source, "r"))}
    schema = pa.schema(pa.field(name, each.type, nullable=False) for name, each in columns.items())
    batch_bytes = workload.batch_size * sum(row.itemsize for row in row_types(workload))
    pq.write_table(
        pa.table(columns, schema),
        folder / _FILE,
        row_group_size=max(GROUP_BYTES // batch_bytes, 1) * workload.batch_size,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
    )


@contextmanager
def open_client(job: LocalJob) -> Iterator[Client]:
    workload, random = job.workload, np.random.default_rng(SEED)
    types, size = row_types(workload), workload.batch_size
    file = pq.ParquetFile(job.folder / _FILE, memory_map=True)

    def read(groups: list[int]) -> Batch:
        table = file.read_row_groups(groups).combine_chunks()
        return [_array(column.chunk(0), row) for column, row in zip(table, types, strict=True)]

    def batches() -> Iterator[Batch]:
        """Row groups hold whole batches, but for the file's last, so one batch may be short."""
        order = random.permutation(file.num_row_groups).tolist()
        windows = [order[i : i + WINDOW_GROUPS] for i in range(0, len(order), WINDOW_GROUPS)]
        coming = ahead.submit(read, windows[0])
        try:
            for following in [*windows[1:], None]:
                window = coming.result()
                if following:
                    coming = ahead.submit(read, following)
                places = random.permutation(len(window[0]))
                for start in range(0, len(places), size):
                    yield [array.take(places[start : start + size], axis=0) for array in window]
        finally:
            wait([coming])  # Or an abandoned pass would read on while the next client is timed.

    with file, ThreadPoolExecutor(1) as ahead:
        details = {
            "shuffle": f"row groups, then the rows of {WINDOW_GROUPS} groups",
            "fingerprint": fingerprint(workload, batches()),
            "pyarrow": pa.__version__,
        }
        yield Client.of(batches, workload.rows, details=details)


def _column(array: NDArray[Any]) -> Any:
    if array.ndim == 1:
        return pa.array(array)
    return pa.Array.from_buffers(
        pa.binary(array[0].nbytes), len(array), [None, pa.py_buffer(array)]
    )


def _array(column: Any, row: np.dtype[Any]) -> NDArray[Any]:
    return np.frombuffer(column.buffers()[1], row, len(column), column.offset * row.itemsize)
