"""Begins an epoch on a table that was opened earlier, and may have changed since.

The check runs while the first rows are fetched, so it adds no round trip to the start. No batch
is given before it has passed. If it fails, which is rare, those rows are dropped and the epoch is
planned again.
"""

import logging
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import closing
from itertools import islice

from fastcass._pipeline.reader import Cut, Stream
from fastcass._pipeline.state import Progress
from fastcass._sources.cassandra.source import Source
from fastcass._spec.options import Options
from fastcass.errors import ClusterError, DataError, SchemaError, StateError, StoppedError

_log = logging.getLogger("fastcass")

# A table of fewer rows is cut into fewer slices than a scan has use for, should it grow.
_SMALL_TABLE_ROWS = 4096
_CACHED_CHECK_SECONDS = 1  # A warm cache goes on serving while the cluster is away.


class CheckedStream:
    """A `Stream` that opens its table when the first batch is asked for.

    Args:
        kept: The source of the last epoch. If `open_source` gives another, that needs no check.
        open_source: Gives the current source, opening one if need be.
        retire: Makes `open_source` replace a source.
    """

    source: Source
    _stream: Stream

    def __init__(
        self,
        kept: Source | None,
        open_source: Callable[[], Source],
        retire: Callable[[Source], None],
        options: Options,
        progress: Progress,
    ) -> None:
        self._kept, self._open_source, self._retire = kept, open_source, retire
        self._options, self._progress = options, progress

    def own_batches(self) -> Generator[Cut, None, None]:
        self.source = self._open_source()
        if self.source is self._kept and (yield from self._if_unchanged()):
            return
        yield from self._planned()

    def padding_batches(self) -> Generator[Cut, None, None]:
        """For after `own_batches` has ended."""
        yield from self._stream.padding_batches()

    def _if_unchanged(self) -> Generator[Cut, None, bool]:
        """The epoch as the kept source plans it. Gives nothing, and False, if that was wrong."""
        source, options = self.source, self._options
        planned_by = source.density
        # A new loader would probe the table, and a resumed epoch must have the order of this one.
        order_needs_probe = bool(options.shuffle or options.steps_per_epoch)
        is_small = planned_by.rows < _SMALL_TABLE_ROWS
        check = source.start_check(probe_again=order_needs_probe or is_small)

        def plan_holds() -> bool:
            if not self._passed(check):
                self._retire(source)
                return False
            return source.density == planned_by

        try:
            with closing(self._planned()) as batches:
                try:
                    first = list(islice(batches, 1))
                except (DataError, SchemaError, StateError):
                    if plan_holds():
                        raise
                else:
                    if plan_holds():
                        if first:
                            yield first.pop()
                            yield from batches
                        return True
        finally:
            if source.alive:
                check.cancel()
        meter = self._progress.meter
        meter.skipped_rows = meter.dropped_rows = meter.cached_rows = 0
        self.source = self._open_source()
        return False

    def _planned(self) -> Generator[Cut, None, None]:
        self._stream = Stream(self.source, self._options, self._progress)
        yield from self._stream.own_batches()

    def _passed(self, check: Future[bool]) -> bool:
        source = self.source
        seconds = _CACHED_CHECK_SECONDS if source.cache else self._options.timeout
        try:
            with self._progress.meter.waits.timing("opening"):
                return source.runner.wait(check, seconds)
        except TimeoutError:
            if not source.cache:
                raise StoppedError(
                    f"The cluster did not describe {source.table.name} within the timeout of "
                    f"{seconds:g} s. Check its nodes, or raise timeout=."
                ) from None
        except ClusterError:
            if not source.cache:
                raise
        _log.info("%s could not be checked, so its cache is taken as it is", source.table.name)
        return True
