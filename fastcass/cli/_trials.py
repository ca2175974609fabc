"""The timed reads of `fastcass tune`.

A trial lasts hardly longer than a page. If it abandoned the pages in flight, small pages and a low
concurrency would seem fastest, and the server would still be at work in the next trial. So it stops
asking in time, and then waits for those pages and counts them.
"""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import fmean
from typing import Any, Self

from fastcass._ops.count import undecoded
from fastcass._pipeline.counting import all_slices
from fastcass._pipeline.opening import OpenTable, cluster_of
from fastcass._pipeline.stats import Stats, stats_of
from fastcass._sources.base import ScanOptions
from fastcass._sources.cassandra.scan import PageRequest
from fastcass._spec.cluster import settings_for
from fastcass._table import Table
from fastcass._util.metrics import Meter
from fastcass.cli._sweep import Changes

_REST_SECONDS = 0.1  # A pause between trials, so that the last pages of one keep to the rate cap.


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class _RequestUntil(PageRequest):
    until: float = 0  # From this time on, the query is asked for no further page.
    may_wait = False  # A backlog of queries would outlast the trial.

    def following(self, paging_state: bytes) -> Self:
        following = super().following(paging_state)
        return following if time.monotonic() < self.until else replace(following, query=None)


class Trials(ExitStack):
    """Timed reads of one table, which share a budget of seconds. Connecting is not counted."""

    def __init__(self, table: Table, settings: dict[str, Any], seconds: float) -> None:
        super().__init__()
        self._table, self._settings = table, settings
        self._deadline, self._patience = time.monotonic() + seconds, seconds / 4
        self._opened: dict[frozenset[tuple[str, str]], OpenTable] = {}
        self._overruns: list[float] = []  # The seconds by which each trial overran its time.

    def table(self, changes: Changes) -> OpenTable:
        """Return the table under these settings. It decodes nothing, so any table will do."""
        key = frozenset(changes.items())
        if key not in self._opened:
            begun = time.monotonic()
            handle = undecoded(
                self._table, settings_for(self._table.cluster, self._settings | changes)
            )
            table = self._opened[key] = self.enter_context(closing(handle)).open()
            if "page_bytes" not in changes:  # Otherwise this trial would be spent on growing pages.
                cluster_of(table).pace.start_like(cluster_of(self.table({})).pace)
            self._deadline += time.monotonic() - begun
        return self._opened[key]

    def run(self, changes: Changes, trials_left: int) -> Stats:
        """Read pass after pass from the table's start. A slow page raises `StoppedError`."""
        table = self.table(changes)
        time.sleep(_REST_SECONDS)
        meter, now = Meter(0), time.monotonic()
        if now >= self._deadline:
            raise OutOfTimeError
        asking = max((self._deadline - now) / trials_left - fmean(self._overruns or [0]), 0)
        self._pass(table, meter, until := now + asking)
        while meter.rows and time.monotonic() < until:
            self._pass(table, meter, until)
        self._overruns.append(max(time.monotonic() - until, 0) + _REST_SECONDS)
        return stats_of(meter)

    def _pass(self, table: OpenTable, meter: Meter, until: float) -> None:
        source = cluster_of(table)
        options = ScanOptions(table.row_filter.names, meter, in_order=False, timeout=self._patience)
        slices = takewhile(
            lambda _: not meter.rows or time.monotonic() < until, all_slices(table)()
        )
        requests = (
            _RequestUntil(**vars(request), until=until)
            for request in source.requests(slices, options)
        )
        with closing(source.scan(requests, options)) as pages:
            for page in pages:
                meter.rows += page.row_count
                meter.batches += 1
