"""Mode `decoder`: from pages in memory to batches, against a plain copy of the same bytes."""

import ctypes
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

import fastcass
from bench.harness.options import Options
from bench.harness.replayer import ReplayNode
from bench.harness.timing import Client, count_rows, time_rounds
from bench.harness.workloads import SEED, Workload
from bench.reports.report import Section, Spread, Target, ratio
from fastcass._cql.page import Page
from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.reading import EpochRequest, read_rows
from fastcass._pipeline.state import EpochState
from fastcass._plan.checkpoint import Checkpoint
from fastcass._plan.runs import Position, Run
from fastcass._plan.shards import WHOLE
from fastcass._spec.options import LoaderOptions
from tests.support import encoding

SHARE_OF_MEMCPY = {"vector": 0.5, "blob3k": 0.5, "blob110k": 0.5}
THREADS = (1, 2)
# A page and a window are those of a shuffled loader. The source is far beyond a core's caches.
PAGES, PAGE_BYTES, WINDOW_PAGES = 128, 2 << 20, 32

_MOST_LAPS, _LAP_ROWS = 4, 2_000_000  # A pass goes over the source again while it has few rows.
_MOST_ROUNDS = 5
_DISTINCT_ROWS = 64

_log = logging.getLogger(__name__)

Work = Callable[[Sequence[Page]], int]


class _Given(NamedTuple):
    """A source in which each page is a slice."""

    given: Sequence[Page]

    def pages(self, slices: object, options: object) -> Iterator[Page]:
        yield from self.given


def run(options: Options) -> Section:
    section = Section(
        "Pages in memory into batches, against memcpy: medians, with the lowest and the highest",
        {"source_bytes": PAGES * PAGE_BYTES, "window_bytes": WINDOW_PAGES * PAGE_BYTES},
    )
    for workload in options.workloads():
        _log.info("decoder: %s", workload.name)
        with ThreadPoolExecutor(max(THREADS)) as pool:
            passes = time_rounds(_clients(workload, pool), min(options.rounds, _MOST_ROUNDS))
        for name, timed in passes.items():
            work, threads = name.split(" on ")
            share = ratio(timed, passes[f"memcpy on {threads}"])
            section.rows.append(
                {
                    "Table": workload.name,
                    "Work": work,
                    "Threads": int(threads),
                    "GB/s": Spread.of(p.rows_per_s * workload.row_bytes / 1e9 for p in timed),
                    "Rows/s": Spread.of(each.rows_per_s for each in timed),
                    "Share of memcpy": share,
                    "Times one thread": ratio(timed, passes[f"{work} on 1"]),
                }
            )
            if work != "memcpy" and threads == "1" and workload.name in SHARE_OF_MEMCPY:
                bound = SHARE_OF_MEMCPY[workload.name]
                section.targets.append(Target(workload.name, f"{work}: of memcpy", share, bound))
    return section


def make_pages(workload: Workload, count: int, page_bytes: int) -> list[Page]:
    """They hold the same rows, each in memory of its own."""
    rows = workload.random_rows(_DISTINCT_ROWS, np.random.default_rng(SEED))
    encoded = [b"".join(map(encoding.cell, row)) for row in rows]
    size = page_bytes // workload.row_bytes
    page = b"".join(encoded[row % len(encoded)] for row in range(size))
    columns = len(workload.fields)
    return [Page(memoryview(bytearray(page)), size, columns, ends_slice=True) for _ in range(count)]


def opened(workload: Workload) -> OpenTable:
    with (
        ReplayNode(workload, workload.partitions) as node,
        fastcass.Loader(workload.table(node.address), workload.batch_size) as loader,
    ):
        return loader._runner.handle.open()


def decoding(workload: Workload, shuffle: bool) -> Work:
    """All that a loader does to a page that has arrived: find its rows, shuffle and decode."""
    table, slabs, options = opened(workload), NumpySlabs(), LoaderOptions(workload.batch_size)
    order, window = (SEED, WINDOW_PAGES) if shuffle else (None, 1)

    def decode(pages: Sequence[Page]) -> int:
        plan = Position((Run(WHOLE, len(pages), order, window, 2**62, 0, len(pages)),))
        state = EpochState(0, WHOLE, Checkpoint(0, 1, {0: plan}))
        with ExitStack() as stack:
            request = EpochRequest(table.spec, options, state, resumes=False)
            batches = read_rows([replace(table, pages=_Given(pages))], request, stack).own
            return count_rows(
                table.decode(spans, step.rows, slabs.take).batch(slabs.view)
                for spans, step in batches
            )

    return decode


def copying(workload: Workload) -> Work:
    """In order, a batch's bytes at a time, into one buffer: as a loader reuses its own."""
    step = workload.batch_size * workload.row_bytes
    buffer = ctypes.create_string_buffer(step)

    def copy(pages: Sequence[Page]) -> int:
        target, filled, copied = ctypes.addressof(buffer), 0, 0
        for page in pages:
            source = ctypes.addressof(ctypes.c_char.from_buffer(page.data))
            end = source + len(page.data)
            while size := min(step - filled, end - source):
                ctypes.memmove(target + filled, source, size)  # It releases the GIL.
                source, filled, copied = source + size, (filled + size) % step, copied + size
        return copied // workload.row_bytes

    return copy


def _clients(workload: Workload, pool: ThreadPoolExecutor) -> dict[str, Client]:
    pages = make_pages(workload, PAGES, PAGE_BYTES)
    lap = sum(page.row_count for page in pages)
    laps = min(max(_LAP_ROWS // lap, 1), _MOST_LAPS)
    makers = {
        "memcpy": partial(copying, workload),
        "in order": partial(decoding, workload, shuffle=False),
        "shuffled": partial(decoding, workload, shuffle=True),
    }

    def read(works: Sequence[Work]) -> int:
        shares = [pages[first :: len(works)] * laps for first in range(len(works))]
        return sum(pool.map(lambda work, share: work(share), works, shares))

    clients = {}
    for name, make in makers.items():
        works = [make() for _ in range(max(THREADS))]
        for work in works:
            work(pages[:8])  # Touches its buffers.
        for threads in THREADS:
            clients[f"{name} on {threads}"] = Client(partial(read, works[:threads]), lap * laps)
    return clients
