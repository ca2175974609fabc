"""What a loader has done in its latest epoch."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from fastcass._pipeline.diagnosis import Limit, diagnose
from fastcass._util.metrics import Meter, Traffic


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The figures of the epoch that is running, or else of the last one. Print it for a summary.

    Attributes:
        epoch: Which epoch, from 0.
        rows: Rows delivered, padding included.
        batches: Batches delivered.
        padded_rows: Rows that were repeats, to fill this rank's steps.
        dropped_rows: Rows that `drop_last`, `even="drop"` or `length="count"` left out.
        skipped_rows: Rows that `nulls="skip"`, `filter`, `sample` or a split by row left out, among
            those read so far.
        pages: Pages received from the server.
        bytes: Their size.
        retries: Requests that were sent again, after a failure or because a node was slow.
        seconds: From the request for the first batch to the end of the epoch, or to now.
        cached_rows: Rows that came from the cache, among those read so far.
        cache_age: The age of the cache in seconds, when the epoch began. None without a cache.
        waited_seconds: The part of `seconds` in which the loop waited for a batch.
        queue_fill: The share of `queue_bytes` that held pages ready for use, on average.
        latencies: The mean seconds from request to page, by the address of each node.
        limit: What sets the pace: "server", "network", "rate cap", "snapshot", "disk",
            "decoding", "transforms", "other ranks" or "model". None before the first batch.
        verdict: A sentence that says so, and what would help.
        tables: In a mix, the figures of each table.
        repeated_rows: In a mix, the rows that came from a table after it had been given whole.

    Example:
        >>> loader = fastcass.Loader(table, 256)
        >>> _ = list(loader)
        >>> loader.stats.rows, loader.stats.batches
        (600, 3)
    """

    epoch: int = 0
    rows: int = 0
    batches: int = 0
    padded_rows: int = 0
    dropped_rows: int = 0
    skipped_rows: int = 0
    pages: int = 0
    bytes: int = 0
    retries: int = 0
    seconds: float = 0.0
    cached_rows: int = 0
    cache_age: float | None = None
    waited_seconds: float = 0.0
    queue_fill: float = 0.0
    latencies: Mapping[str, float] = field(default_factory=dict, hash=False)
    limit: Limit | None = None
    verdict: str = "No batch has been delivered yet."
    tables: tuple["Stats", ...] = ()
    repeated_rows: int = 0

    @property
    def rows_per_s(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0

    @property
    def bytes_per_s(self) -> float:
        return self.bytes / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        cached = ""
        if self.cache_age is not None:
            age = timedelta(seconds=round(self.cache_age))
            cached = f", and {self.cached_rows:,} rows from a cache of age {age}"
        return (
            f"Epoch {self.epoch}: {self.rows:,} rows in {self.seconds:.1f} s, "
            f"{self.rows_per_s:,.0f} rows/s. {self.bytes_per_s / 1e6:,.1f} MB/s from the server "
            f"with {self.retries:,} retries{cached}. {self.verdict}"
        )


def combined(each: Sequence[Stats]) -> Stats:
    """Add up the counts of loaders that one loop reads in turn. Other fields are the slowest's."""
    counts = ["rows", "batches", "pages", "bytes", "retries", "waited_seconds"]
    counts += ["padded_rows", "dropped_rows", "skipped_rows", "cached_rows", "repeated_rows"]
    totals: dict[str, Any] = {name: sum(getattr(stats, name) for stats in each) for name in counts}
    return replace(max(each, key=lambda stats: stats.waited_seconds), **totals)


def stats_of(meter: Meter) -> Stats:
    if not (tables := meter.tables):
        return _stats_of(meter)
    ages = [table.cache_age for table in tables if table.cache_age is not None]
    whole = replace(
        meter,
        skipped_rows=sum(table.skipped_rows for table in tables),
        cached_rows=sum(table.cached_rows for table in tables),
        repeated_rows=sum(table.repeated_rows for table in tables),
        cache_age=max(ages, default=None),
        traffic=Traffic.total([table.traffic for table in tables]),
    )
    each = (_stats_of(replace(own, batches=meter.batches, ended=meter.ended)) for own in tables)
    return replace(_stats_of(whole), tables=tuple(each))


def _stats_of(meter: Meter) -> Stats:
    traffic, seconds = meter.traffic, (meter.ended or time.perf_counter()) - meter.started
    nodes = dict(traffic.nodes)
    limit, verdict = None, Stats.verdict
    if meter.batches:
        limit, verdict = diagnose(
            seconds, meter.waits, traffic, meter.cache_age is not None, meter.python_columns
        )
    return Stats(
        epoch=meter.epoch,
        rows=meter.rows,
        batches=meter.batches,
        padded_rows=meter.padded_rows,
        dropped_rows=meter.dropped_rows,
        skipped_rows=meter.skipped_rows,
        pages=traffic.pages,
        bytes=traffic.bytes,
        retries=traffic.retries,
        seconds=seconds,
        cached_rows=meter.cached_rows,
        cache_age=meter.cache_age,
        waited_seconds=meter.waits.total,
        queue_fill=traffic.queue_fills / max(traffic.takes, 1),
        latencies={str(node): total / pages for node, (pages, total) in nodes.items()},
        limit=limit,
        verdict=verdict,
        repeated_rows=meter.repeated_rows,
    )
