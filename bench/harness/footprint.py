"""The child process of mode `memory`: it runs one epoch and prints its memory growth as JSON."""

import json
import re
import resource
import sys
import time
from pathlib import Path

import psutil

import fastcass
from bench.harness.workloads import WORKLOADS, Workload

_STILL_SECONDS = 0.15


def measure(
    workload: Workload, address: str, rows_between_sleeps: int, virtual_ranks: int
) -> dict[str, int]:
    """With 0 for `rows_between_sleeps`, the consumer never sleeps."""
    batch_size = workload.batch_size - workload.batch_size % (virtual_ranks or 1)
    baseline = psutil.Process().memory_info().rss
    rows = batch_bytes = next_sleep = 0
    table = workload.table(address)
    with fastcass.Loader(table, batch_size, virtual_ranks=virtual_ranks or None) as loader:
        for batch in loader:
            rows += len(batch[0])
            batch_bytes = batch_bytes or sum(array.nbytes for array in batch)
            if rows_between_sleeps and rows > next_sleep:
                next_sleep += rows_between_sleeps
                _sleep_until_full(loader)
    return {"rows": rows, "batch_bytes": batch_bytes, "growth_bytes": peak_rss() - baseline}


def _sleep_until_full(loader: fastcass.Loader) -> None:
    """This fills the queue as a slow model would, in far less time than a sleep at every batch."""
    received = None
    while received != (received := loader.stats.bytes):
        time.sleep(_STILL_SECONDS)


def peak_rss() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # In bytes on macOS.
    # On Linux, ru_maxrss starts from the parent's peak.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


if __name__ == "__main__":
    print(json.dumps(measure(WORKLOADS[sys.argv[1]], sys.argv[2], *map(int, sys.argv[3:]))))
