"""The timed reads of `fastcass tune`.

A trial lasts hardly longer than a page. If it abandoned the pages in flight, small pages and a low
concurrency would seem fastest, and the server would still be at work in the next trial. So it stops
asking in time, and then waits for those pages and counts them.
"""

import time
from contextlib import ExitStack, closing
from copy import copy
from itertools import chain, takewhile
from statistics import fmean
from typing import Any

from fastcass._ops.count import RowsOnly, slices_of
from fastcass._pipeline.runner import Feed
from fastcass._pipeline.stats import Meter, Stats
from fastcass._sources.cassandra.scan import Read
from fastcass._sources.cassandra.source import Source
from fastcass._spec.options import Options
from fastcass._table import Table
from fastcass.cli._sweep import Changes

_REST_SECONDS = 0.1  # For a trial's last pages, which would count against no rate cap afterwards.


class OutOfTimeError(Exception):
    pass


class _ReadUntil(Read[float]):
    """Its tag is the time from which it asks for no further page."""

    def following(self, paging_state: bytes) -> Read[float]:
        query = self.query if time.monotonic() < self.tag else None
        return _ReadUntil(query, self.tag, paging_state)


class Trials(ExitStack):
    """Reads of one table, one at a time, which share a budget of seconds. Connecting is free."""

    def __init__(self, table: Table, settings: dict[str, Any], seconds: float) -> None:
        super().__init__()
        self._table, self._settings = table, settings
        self._deadline, self._patience = time.monotonic() + seconds, seconds / 4
        self._sources: dict[frozenset[tuple[str, str]], Source] = {}
        self._overruns: list[float] = []  # The seconds that each trial took besides its asking.

    def source(self, changes: Changes) -> Source:
        """It decodes nothing, so it reads any table. The tuned settings only govern fetching."""
        key = frozenset(changes.items())
        if key not in self._sources:
            begun = time.monotonic()
            feed = Feed(self._table, Options(None), self._settings | changes, RowsOnly)
            source = self._sources[key] = self.enter_context(closing(feed)).open()
            if "page_bytes" not in changes:  # Or a rival would spend its trial on growing pages.
                source.pace.page = copy(self.source({}).pace.page)
            self._deadline += time.monotonic() - begun
        return self._sources[key]

    def run(self, changes: Changes, trials_left: int) -> Stats:
        """Pass after pass from the table's start. `StoppedError` says that a page took too long."""
        source = self.source(changes)
        time.sleep(_REST_SECONDS)
        meter, now = Meter(0), time.monotonic()
        if now >= self._deadline:
            raise OutOfTimeError
        asking = max((self._deadline - now) / trials_left - fmean(self._overruns or [0]), 0)
        self._pass(source, meter, until := now + asking)
        while meter.rows and time.monotonic() < until:
            self._pass(source, meter, until)
        self._overruns.append(max(time.monotonic() - until, 0) + _REST_SECONDS)
        return meter.snapshot()

    def _pass(self, source: Source, meter: Meter, until: float) -> None:
        slices = takewhile(lambda _: not meter.rows or time.monotonic() < until, slices_of(source))
        queries = chain.from_iterable(map(source.selection.queries, slices))
        reads = (_ReadUntil(query, until) for query in queries)
        pages = source.pages(reads, meter, in_order=False, timeout=self._patience, window_bytes=0)
        with closing(pages):
            for _, page in pages:
                meter.rows += page.row_count
                meter.batches += 1
