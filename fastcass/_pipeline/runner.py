"""The core of every scanning loader: it runs epochs, and saves and loads their state."""

import logging
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial

from fastcass._decode.base import Slab
from fastcass._decode.slabs import Slabs, Tagged
from fastcass._pipeline.decoding import Decoding, Prepared
from fastcass._pipeline.identity import reads_of
from fastcass._pipeline.lengths import CountAll, count_alone, count_shard, steps_for
from fastcass._pipeline.opening import OpenRequest, TableHandle
from fastcass._pipeline.ranks import EvenSteps, Levelling
from fastcass._pipeline.reading import EpochRequest, EpochRows
from fastcass._pipeline.rows import Step
from fastcass._pipeline.start import begin_epoch
from fastcass._pipeline.state import EpochCounter, EpochState
from fastcass._pipeline.stats import Stats, stats_of
from fastcass._pipeline.transforms import Finish, Seed, Transforms
from fastcass._plan import checkpoint
from fastcass._plan.order import step_seeds
from fastcass._plan.positions import Json
from fastcass._plan.shards import Shard
from fastcass._spec.columns import Batch
from fastcass._spec.mix import Data, Mix, tables_of, varies_by_epoch
from fastcass._spec.options import EvenMode, LoaderOptions
from fastcass._spec.settings import Settings
from fastcass._util.lookahead import Peekable
from fastcass.errors import ConfigError

_log = logging.getLogger("fastcass")

LARGE_IMBALANCE = 0.1


class EpochRunner:
    """Keeps tables open between epochs, and counts those. The shard is given with each call.

    `settings` has those of each table. The tables of a mix get equal shares of their limits.
    Runners that share a `counter` share their epoch number and their position.
    """

    def __init__(
        self,
        data: Data,
        options: LoaderOptions,
        settings: Sequence[Settings],
        counter: EpochCounter | None = None,
    ) -> None:
        has_stages = any(table._stages for table in tables_of(data))
        if (isinstance(data, Mix) or has_stages) and options.shuffle and options.in_order:
            options = replace(options, shuffle="stable")
        self.data = data
        self.options = options
        self.table_settings = settings
        self.settings = settings[0]
        self.counter = counter or EpochCounter()
        self.handles = [
            TableHandle(
                OpenRequest(
                    table,
                    own.for_one_of(len(settings)),
                    sharding=options.sharding,
                    cache=options.cache,
                    key_first=options.shuffle == "stable",
                )
            )
            for table, own in zip(tables_of(data), settings, strict=True)
        ]

    @property
    def handle(self) -> TableHandle:
        """That of the first table. The batches of any others have the same structure."""
        return self.handles[0]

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
        even: EvenMode | None = None,
        levelling: Levelling | None = None,
        count_all: CountAll = count_alone,
        finish: Finish | None = None,
        received: Callable[[], int] | None = None,
    ) -> Generator[Batch, None, None]:
        """Yield the batches of one epoch.

        Args:
            shard: Which rows to read.
            slabs: The memory that batches are decoded into.
            even: What becomes of shards that are shorter than others.
            levelling: How to take the same number of steps as other ranks.
            count_all: Counts shards, for `length="count"`.
            finish: Runs the transforms. Left out, they run on this thread.
            received: Returns how many batches the user has, if that is not how many were yielded.
        """
        if not finish and (transforms := self.transforms):
            finish = transforms.run
        state = self.counter.begin(shard, self.options.shards_of(shard), received)
        meter, waits, clock = state.meter, state.meter.waits, time.perf_counter
        asked = clock()
        try:
            with ExitStack() as stack:
                # Each stage is lazy: nothing is opened or read before the first batch is asked for.
                begin = partial(
                    self._begin, state, levelling.mode if levelling else even, count_all
                )
                decoded = self._decoded(begin, slabs, levelling, state, stack)
                delivered, state.has_more = slabs.deliver(decoded), decoded.has_more
                if finish:
                    delivered = finish(self._seeded(delivered, state))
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
            _log.info("%s: %s", self.data.name, stats_of(meter))
        if levelling and not self.options.steps_per_epoch:
            self._warn_of_imbalance(state)

    def length(
        self,
        shard: Shard,
        even: EvenMode | None = None,
        count_all: CountAll = count_alone,
        epoch: int | None = None,
    ) -> int:
        """Return the steps in an epoch: by default, the one that is running or else the next.

        Shards are counted only if no count of them is known.
        """
        options = self.options
        if not options.length:
            if options.steps_per_epoch is None:
                raise TypeError(
                    'A scan has no len(), as its rows are not counted. Pass length="count" to '
                    "count them once, or steps_per_epoch= to choose the length. An epoch then "
                    "ends at that length, even if the table has grown."
                )
            return options.steps_per_epoch
        shards, known = options.shards_of(shard), self.counter.findings
        own, readers = [each.reader for each in shards], shards[0].readers
        wanted = [(own[0] + turn) % readers for turn in range(readers)] if even else own
        counted = self.counter.present_epoch if epoch is None else epoch
        if not varies_by_epoch(self.data):
            counted = 0  # One count holds for all epochs.
        is_known = (known.counted_readers, known.counted_epoch) == (readers, counted)
        counts = dict(known.counts) if is_known else {}
        if missing := [reader for reader in wanted if reader not in counts]:
            counts |= count_all(
                counted, missing, lambda n: self.count(shards[0].of_reader(n), n in own, counted)
            )
            self.counter.learn(counts=counts, counted_readers=readers, counted_epoch=counted)
        step_rows = options.rows_per_step // len(shards)
        return steps_for([counts[reader] for reader in wanted], step_rows, options, even)

    def count(self, shard: Shard, is_own: bool = True, epoch: int = 0) -> int:
        tables = [handle.open() for handle in self.handles]
        return count_shard(self.data, tables, shard, self.options, epoch=epoch, is_own=is_own)

    def state_dict(self, shard: Shard, steps: int | None) -> Json:
        return self.counter.state(self._reads, self.options.shards_of(shard), steps)

    def load_state_dict(self, shard: Shard, state: object, *, strict: bool) -> None:
        saved = checkpoint.load(state, self._reads)
        self.counter.load(saved, self.options.shards_of(shard), strict)

    def reseed(self, seed: int) -> None:
        self.options = replace(self.options, seed=seed)
        vars(self).pop("_reads", None)

    def refresh_cache(self) -> None:
        caches = [handle.open().cache for handle in self.handles] if self.options.cache else []
        if not any(caches):
            raise ConfigError("This loader has no cache to refresh. Give it cache=.")
        for cache in filter(None, caches):
            cache.discard()

    def close(self) -> None:
        for handle in self.handles:
            handle.close()

    def _begin(
        self, state: EpochState, even: EvenMode | None, count_all: CountAll, stack: ExitStack
    ) -> EpochRows:
        length = None
        if self.options.length:
            with state.meter.waits.timing("opening"):
                length = self.length(state.shard, even, count_all, state.epoch)
            step_rows = self.options.rows_per_step // len(state.shards)
            if not state.has_steps_of(step_rows):
                length = None  # The rows that are left take another number of steps.
            state.learn(step_rows=0 if length is None else step_rows)
        request = EpochRequest(self.data, self.options, state, even, length)
        return begin_epoch(self.handles, request, stack)

    def _decoded(
        self,
        begin: Callable[[ExitStack], EpochRows],
        slabs: Slabs[Slab],
        levelling: Levelling | None,
        state: EpochState,
        stack: ExitStack,
    ) -> Peekable[Prepared]:
        decoding = Decoding(begin, slabs, self.options, self.settings, state)
        stack.callback(decoding.close)
        if levelling is None:
            return decoding.queue
        return stack.enter_context(closing(EvenSteps(levelling, self.options, state, decoding)))

    def _seeded(
        self, batches: Tagged[Step], state: EpochState
    ) -> Iterator[tuple[Step, Batch, Seed]]:
        """Yield each batch with the seed of its transforms, or with one for each shard's part."""
        places = [(self.options.seed, state.epoch, each.reader) for each in state.shards]
        seeds = zip(*(step_seeds(place, state.first_step) for place in places), strict=True)
        taken, has_more = 0, state.has_more
        state.has_more = lambda: taken > state.meter.batches or has_more()  # Transforms hold some.
        for step, batch in state.meter.waits.timed(batches, "before_transforms"):
            taken += 1
            own = next(seeds)
            yield (
                step,
                batch,
                [*zip(step.shard_rows, own, strict=True)] if step.shard_rows else own[0],
            )

    @cached_property
    def _reads(self) -> Json:
        return reads_of(self.data, self.handles, self.options)

    def _warn_of_imbalance(self, state: EpochState) -> None:
        meter = state.meter
        surplus = meter.padded_rows or meter.dropped_rows
        if surplus > max(LARGE_IMBALANCE * meter.rows, self.options.rows_per_step):
            warnings.warn(
                f"The shards of {self.data.name} are far from equal: rank {state.shard.rank} "
                f"{'repeated' if meter.padded_rows else 'dropped'} {surplus:,} rows in an epoch of "
                f"{meter.rows:,}. Use fewer ranks, or a sharding= that cuts wide partitions.",
                stacklevel=4,
            )
