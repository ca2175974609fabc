"""The core of every loader: it keeps a table open between epochs, and runs each epoch."""

import logging
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

import xxhash

from fastcass._cql.conditions import quoted_with_spaces
from fastcass._decode.faults import CellError
from fastcass._decode.layout import Decoded
from fastcass._decode.projection import BatchPlan, Planner
from fastcass._decode.slabs import NumpySlabs, Slabs
from fastcass._pipeline.diagnosis import timed
from fastcass._pipeline.ranks import EvenSteps, Exchange
from fastcass._pipeline.reader import Cut
from fastcass._pipeline.start import CheckedStream
from fastcass._pipeline.state import Progress, Schedule
from fastcass._pipeline.stats import Meter, Stats
from fastcass._pipeline.transforms import Finish
from fastcass._plan import checkpoint
from fastcass._plan.checkpoint import Json
from fastcass._plan.order import step_seeds
from fastcass._plan.shards import Shard, stored_name
from fastcass._sources.cassandra.source import Source
from fastcass._spec.cluster import settings_for
from fastcass._spec.columns import flatten, names_of
from fastcass._spec.options import Options
from fastcass._spec.settings import Settings
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import ConfigError, StateError

if TYPE_CHECKING:
    from fastcass._table import Table

Even = tuple[str, Callable[[], Exchange]]

_log = logging.getLogger("fastcass")

LARGE_IMBALANCE = 0.1


class Feed:
    """Connects on first use, and again in another process or after `close`."""

    def __init__(
        self,
        table: "Table",
        options: Options,
        settings: Settings | Mapping[str, object],
        planner: Planner = BatchPlan,
    ) -> None:
        self.table, self.options, self._planner = table, options, planner
        if not isinstance(settings, Settings):
            settings = settings_for(table.cluster, settings)
        self.settings = settings
        self.shard = Shard()
        self.schedule = Schedule()
        self._source: Source | None = None
        self._outdated = list[weakref.ref[Source]]()  # Each lives while an epoch needs it.
        self._values: tuple[tuple[bytes, ...], ...] = ()
        self._lock = ProcessLock()  # For `_source` and `_outdated`. No request runs under it.

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_source": None, "_outdated": []}

    @property
    def stats(self) -> Stats:
        latest = self.schedule.latest
        return latest.meter.snapshot() if latest else Stats()

    def close(self) -> None:
        with self._lock.current:
            sources = [self._source, *(old() for old in self._outdated)]
            self._source = None
        for source in filter(None, sources):
            source.close()

    def state_dict(self, steps: int | None) -> Json:
        return self.schedule.state(self._reads, self.shard, steps)

    def load_state_dict(self, state: object, strict: bool) -> None:
        self.schedule.load(checkpoint.load(state, self._reads), self.shard, strict)

    def refresh_cache(self) -> None:
        if not self.options.cache or not (cache := self.open().cache):
            raise ConfigError("This loader has no cache to refresh. Give it cache=.")
        cache.discard()

    def batches(
        self,
        slabs: Slabs,
        even: Even | None = None,
        received: Callable[[], int] | None = None,
        finish: Finish | None = None,
        ahead: int = 0,
    ) -> Generator[Any, None, None]:
        """One epoch.

        Args:
            slabs: Where batches are decoded to.
            even: How to level the epoch with other ranks, and how to reach them.
            received: How many batches the user has, if that is not how many were yielded.
            finish: Runs the transforms, in place of this thread.
            ahead: How many batches `slabs` and `finish` take before they give the first.
        """
        if not finish and (transforms := self.options.transforms):
            finish = transforms.run
        progress = self.schedule.begin(self.shard)
        progress.received = received
        meter, remember, clock = progress.meter, progress.recent.append, time.perf_counter
        waits, asked = meter.waits, clock()
        try:
            with closing(self._decode(progress, slabs, even, ahead)) as decoded:
                delivered = slabs.deliver(decoded)
                if finish:
                    place = self.options.seed, progress.epoch, self.shard.reader
                    delivered = timed(delivered, waits, "before_transforms")
                    delivered = finish(delivered, step_seeds(place, progress.first_step))
                for step, batch in delivered:
                    meter.rows += step.rows
                    meter.padded_rows += step.padded_rows
                    meter.batches += 1
                    remember((meter.batches, step))
                    waits.total += clock() - asked
                    yield batch
                    asked = clock()
            waits.total += clock() - asked
            progress.finished = True
        finally:
            self.schedule.end(progress)
        if _log.isEnabledFor(logging.INFO):
            _log.info("%s: %s", self.table.name, meter.snapshot())
        if even and not self.options.steps_per_epoch:
            self._warn_of_imbalance(meter)

    def read_all(self) -> Any:
        """Every row as one batch, which has its arrays even if there are no rows."""
        self.options = Options(batch_size=sys.maxsize)
        slabs = NumpySlabs()
        for batch in list(self.batches(slabs)):
            return batch
        return self.open().layout.decode([], 0, slabs.take).batch(slabs.view)

    def open(self) -> Source:
        options = self.options
        with self._lock.current:
            source = self._source
            if source is None or not source.alive:
                # It is kept before it is opened, so that `close` can interrupt that.
                source = self._source = Source(
                    self.table, options.sharding, self.settings, self._planner, options.cache
                )
        source.open()
        # Kept apart from the source, so that saving a state never needs the cluster.
        self._values = source.selection.params, source.selection.bounds
        return source

    def _retire(self, source: Source) -> None:
        """Make the next epoch open the table anew. Epochs that are running keep `source`."""
        with self._lock.current:
            if self._source is source:
                self._outdated = [*(old for old in self._outdated if old()), weakref.ref(source)]
                self._source = None

    def _decode(
        self, progress: Progress, slabs: Slabs, even: Even | None, ahead: int
    ) -> Generator[Decoded, None, None]:
        options, take = self.options, slabs.take
        if (kept := self._source) and kept.is_outdated:
            self._retire(kept)
        # Connecting waits for the first batch, so that other ranks hear of a failure to connect.
        open_source = progress.meter.waits.timing("opening")(self.open)
        stream = CheckedStream(kept, open_source, self._retire, options, progress)

        def decode(cut: Cut) -> Decoded:
            spans, step = cut
            try:
                rows = options.batch_size and step.rows
                return stream.source.layout.decode(spans, rows, take, step)
            except CellError as error:
                raise stream.source.explain(error) from None

        with closing(stream.own_batches()) as own, closing(stream.padding_batches()) as padding:
            if even is None:
                yield from map(decode, own)
            else:
                mode, connect = even
                terms = {
                    name: getattr(options, name) for name in ("shuffle", "seed", "steps_per_epoch")
                }
                # A rank that is further ahead would wait for a round while the others wait for it.
                terms["The read-ahead of num_workers and prefetching"] = ahead
                yield from EvenSteps(connect(), mode, progress, terms).run(own, padding, decode)

    @cached_property
    def _reads(self) -> Json:
        """What decides the rows and their order. Values are kept only as digests."""
        table, options, sharding = self.table, self.options, self.options.sharding
        if not options.in_order:
            raise StateError("A loader with in_order=False cannot resume. Leave in_order out.")
        if (table.params or sharding) and not self._values:
            self.open()  # Only the server can tell how the values are encoded.
        entries, _ = flatten(table.columns, ())
        names = dict.fromkeys(name.lower() for entry in entries for name in names_of(entry))
        # The text below has lost the spacing inside quotes too, where it does matter.
        spaced = tuple(text.encode() for text in quoted_with_spaces(table.where or ""))
        return {
            "table": table.name,
            "columns": ", ".join(names) or "*",
            "where": table.where and " ".join(table.where.split()),
            "params": _digest(self._values[0]) if table.params else None,
            "nulls": table.nulls,
            "split": checkpoint.dump_splits(table._splits),
            "sharding": f"{stored_name(sharding)} on {sharding.column.lower()}"
            if sharding
            else "hash",
            "bounds": _digest(self._values[1]) if sharding else None,
            "shuffle": options.shuffle,
            "seed": str(options.seed),
        } | ({"where_literals": _digest(spaced)} if spaced else {})

    def _warn_of_imbalance(self, meter: Meter) -> None:
        surplus = meter.padded_rows or meter.dropped_rows
        if surplus > max(LARGE_IMBALANCE * meter.rows, self.options.rows_per_step):
            warnings.warn(
                f"The shards of {self.table.name} are far from equal: rank {self.shard.rank} "
                f"{'repeated' if meter.padded_rows else 'dropped'} {surplus:,} rows in an epoch of "
                f"{meter.rows:,}. Use fewer ranks, or a sharding= that cuts wide partitions.",
                stacklevel=4,
            )


def _digest(values: tuple[bytes, ...]) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(len(value).to_bytes(4) + value for value in values))
