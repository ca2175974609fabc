"""The core of every loader: it keeps a table open between epochs, and runs each epoch."""

import sys
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fastcass import _parse
from fastcass._batch.faults import CellError
from fastcass._batch.layout import Decoded
from fastcass._batch.slabs import NumpySlabs, Slabs
from fastcass._batch.windows import cut_batches, index_page
from fastcass._cluster import as_cluster_config, cluster_keywords
from fastcass._engine.scan import Read
from fastcass._plan.runs import Shard, whole_shard
from fastcass._settings import Settings, parse_keywords
from fastcass._source import Source
from fastcass._stats import Meter, Stats

if TYPE_CHECKING:
    from fastcass._table import Table


@dataclass(frozen=True)
class Options:
    """The arguments that all loaders share, apart from the settings."""

    batch_size: int | None
    drop_last: bool = False
    in_order: bool = True
    timeout: float | None = None

    def __post_init__(self) -> None:
        _parse.normalize(
            self,
            batch_size=_parse.optional(_parse.integer(1)),
            drop_last=_parse.flag,
            in_order=_parse.flag,
            timeout=_parse.optional(_parse.seconds),
        )


class Feed:
    """Connects on first use, and again in another process or after `close`."""

    def __init__(self, table: "Table", options: Options, keywords: Mapping[str, object]) -> None:
        self.table = table
        self.options = options
        keywords = parse_keywords(keywords)
        self.settings = Settings.resolve(
            cluster_keywords(as_cluster_config(table.cluster)) | keywords
        )
        self.shard = Shard(0, 1)
        self._next_epoch = 0
        self._meter: Meter | None = None
        self._source: Source | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_source": None, "_meter": None}

    @property
    def stats(self) -> Stats:
        return self._meter.snapshot() if self._meter else Stats()

    def close(self) -> None:
        source, self._source = self._source, None
        if source:
            source.close()

    def batches(self, slabs: Slabs) -> Generator[Any, None, None]:
        """One epoch."""
        meter = self._meter = Meter(self._next_epoch)
        self._next_epoch += 1
        try:
            with closing(self._decode(self._open(), slabs, meter)) as decoded:
                for step, batch in slabs.deliver(decoded):
                    meter.rows += step.rows
                    meter.batches += 1
                    yield batch
        finally:
            meter.ended = time.perf_counter()

    def read_all(self) -> Any:
        """Every row as one batch, which has its arrays even if there are no rows."""
        self.options = Options(batch_size=sys.maxsize)
        slabs = NumpySlabs()
        for batch in self.batches(slabs):
            return batch
        return self._open().layout.decode([], 0, slabs.take).batch(slabs.view)

    def _open(self) -> Source:
        if self._source is None or not self._source.alive:
            self._source = Source(self.table, self.settings)
        return self._source

    def _decode(self, source: Source, slabs: Slabs, meter: Meter) -> Generator[Decoded, None, None]:
        options, decode = self.options, source.layout.decode
        run = whole_shard(self.shard, source.density)
        arcs = run.arcs(source.arc.part(*self.shard))
        reads = (Read(query, None) for arc in arcs for query in source.queries(arc.ranges))
        with closing(
            source.pages(reads, meter.traffic, options.in_order, options.timeout)
        ) as pages:
            windows = (index_page(page.rows, page.read) for page in pages)
            for spans, rows in cut_batches(windows, options.batch_size or 1):
                if options.drop_last and rows < (options.batch_size or 1):
                    meter.dropped_rows += rows
                    return
                try:
                    decoded = decode(spans, options.batch_size and rows, slabs.take)
                except CellError as error:
                    raise source.explain(error) from None
                yield decoded
