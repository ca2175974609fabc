"""The core of every scanning loader: it runs epochs, and saves and loads their state."""

import logging
import time
import warnings
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import cached_property, partial

import xxhash

from fastcass._cql.conditions import quoted_with_spaces
from fastcass._decode.base import Slab
from fastcass._decode.slabs import Slabs, Tagged
from fastcass._pipeline.decoding import Decoding, Prepared
from fastcass._pipeline.opening import OpenRequest, TableHandle
from fastcass._pipeline.ranks import EvenSteps, Levelling
from fastcass._pipeline.rows import Step
from fastcass._pipeline.start import begin_epoch
from fastcass._pipeline.state import EpochCounter, EpochState
from fastcass._pipeline.stats import Stats, stats_of
from fastcass._pipeline.transforms import Finish, Transforms
from fastcass._plan import checkpoint
from fastcass._plan.checkpoint import Json
from fastcass._plan.order import step_seeds
from fastcass._plan.shards import Shard, stored_name
from fastcass._spec.columns import Batch, flatten, names_of
from fastcass._spec.options import LoaderOptions
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass._util.lookahead import Peekable
from fastcass.errors import ConfigError, StateError

_log = logging.getLogger("fastcass")

LARGE_IMBALANCE = 0.1


class EpochRunner:
    """Keeps a table open between epochs, and counts them. The shard is given with each call.

    Runners that share a `counter` share their epoch number and their position.
    """

    def __init__(
        self,
        table: TableSpec,
        options: LoaderOptions,
        settings: Settings,
        counter: EpochCounter | None = None,
    ) -> None:
        self.table = table
        self.options = options
        self.settings = settings
        self.counter = counter or EpochCounter()
        self.handle = TableHandle(
            OpenRequest(table, settings, sharding=options.sharding, cache=options.cache)
        )

    @property
    def stats(self) -> Stats:
        latest = self.counter.latest
        return stats_of(latest.meter) if latest else Stats()

    @property
    def transforms(self) -> Transforms:
        options = self.options
        batched = options.batch_size is not None
        if options.batch_transform is not None and not batched:
            raise ConfigError("batch_transform= needs a batch_size. For samples, use transform=.")
        return Transforms(options.transform, options.collate_fn, options.batch_transform, batched)

    def batches(
        self,
        shard: Shard,
        slabs: Slabs[Slab],
        *,
        levelling: Levelling | None = None,
        finish: Finish | None = None,
        received: Callable[[], int] | None = None,
    ) -> Generator[Batch, None, None]:
        """Yield the batches of one epoch.

        Args:
            shard: Which rows to read.
            slabs: The memory that batches are decoded into.
            levelling: How to take the same number of steps as other ranks.
            finish: Runs the transforms. Left out, they run on this thread.
            received: Returns how many batches the user has, if that is not how many were yielded.
        """
        if not finish and (transforms := self.transforms):
            finish = transforms.run
        state = self.counter.begin(shard, received)
        meter, waits, clock = state.meter, state.meter.waits, time.perf_counter
        asked = clock()
        try:
            with ExitStack() as stack:
                # Each stage is lazy: nothing is opened or read before the first batch is asked for.
                decoded = self._decoded(slabs, levelling, state, stack)
                delivered, state.has_more = slabs.deliver(decoded), decoded.has_more
                if finish:
                    place = self.options.seed, state.epoch, shard.reader
                    delivered = _tracked(delivered, state)
                    delivered = waits.timed(delivered, "before_transforms")
                    delivered = finish(delivered, step_seeds(place, state.first_step))
                for step, batch in delivered:
                    state.count(step)
                    waits.total += clock() - asked
                    yield batch
                    asked = clock()
            waits.total += clock() - asked
            state.finish()
        finally:
            self.counter.end(state)
        if _log.isEnabledFor(logging.INFO):
            _log.info("%s: %s", self.table.name, stats_of(meter))
        if levelling and not self.options.steps_per_epoch:
            self._warn_of_imbalance(state)

    def state_dict(self, shard: Shard, steps: int | None) -> Json:
        return self.counter.state(self._reads, shard, steps)

    def load_state_dict(self, shard: Shard, state: object, *, strict: bool) -> None:
        self.counter.load(checkpoint.load(state, self._reads), shard, strict)

    def refresh_cache(self) -> None:
        if not self.options.cache or not (cache := self.handle.open().cache):
            raise ConfigError("This loader has no cache to refresh. Give it cache=.")
        cache.discard()

    def _decoded(
        self, slabs: Slabs[Slab], levelling: Levelling | None, state: EpochState, stack: ExitStack
    ) -> Peekable[Prepared]:
        begin = partial(begin_epoch, self.handle, self.options, state)
        decoding = Decoding(begin, slabs, self.options, self.settings, state)
        stack.callback(decoding.close)
        if levelling is None:
            return decoding.queue
        return stack.enter_context(closing(EvenSteps(levelling, self.options, state, decoding)))

    @cached_property
    def _reads(self) -> Json:
        """The arguments that decide the rows and their order, as a state stores them.

        Bound values are stored only as digests.
        """
        table, options, sharding = self.table, self.options, self.options.sharding
        if not options.in_order:
            raise StateError("A loader with in_order=False cannot resume. Leave in_order out.")
        params = bounds = None
        if table.params or sharding:  # Only the server can tell how the values are encoded.
            info = self.handle.info or self.handle.open().source.info
            params = _digest(info.params) if table.params else None
            bounds = _digest(info.bounds) if sharding else None
        entries, _ = flatten(table.columns, ())
        names = dict.fromkeys(name.lower() for entry in entries for name in names_of(entry))
        kind = f"{stored_name(sharding)} on {sharding.column.lower()}" if sharding else "hash"
        reads = {
            "table": table.name,
            "columns": ", ".join(names) or "*",
            "where": table.where and " ".join(table.where.split()),
            "params": params,
            "nulls": table.nulls,
            "split": checkpoint.dump_splits(table._splits),
            "sharding": kind,
            "bounds": bounds,
            "shuffle": options.shuffle,
            "seed": str(options.seed),
        }
        # The text above has lost the spacing inside quotes too, where it does matter.
        if spaced := quoted_with_spaces(table.where or ""):
            reads["where_literals"] = _digest(tuple(text.encode() for text in spaced))
        return reads

    def _warn_of_imbalance(self, state: EpochState) -> None:
        meter = state.meter
        surplus = meter.padded_rows or meter.dropped_rows
        if surplus > max(LARGE_IMBALANCE * meter.rows, self.options.rows_per_step):
            warnings.warn(
                f"The shards of {self.table.name} are far from equal: rank {state.shard.rank} "
                f"{'repeated' if meter.padded_rows else 'dropped'} {surplus:,} rows in an epoch of "
                f"{meter.rows:,}. Use fewer ranks, or a sharding= that cuts wide partitions.",
                stacklevel=4,
            )


def _tracked(batches: Tagged[Step], state: EpochState) -> Tagged[Step]:
    """Yield `batches` to the transforms, and let `state.has_more` count those that they hold."""
    taken, has_more = 0, state.has_more
    state.has_more = lambda: taken > state.meter.batches or has_more()
    for batch in batches:
        taken += 1
        yield batch


def _digest(values: tuple[bytes, ...]) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(len(value).to_bytes(4) + value for value in values))
