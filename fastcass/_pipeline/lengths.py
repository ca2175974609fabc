"""`length="count"`: an epoch's steps from counts of its shards, and an epoch of that many."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

from fastcass._pipeline.counting import all_slices, page_counts
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.rows import BatchRows
from fastcass._pipeline.state import EpochState
from fastcass._plan.mixing import Schedule, whole_weights
from fastcass._plan.shards import Shard
from fastcass._spec.mix import Data, Mix
from fastcass._spec.options import EvenMode, LoaderOptions
from fastcass._util.progress import progress_bar

# Given an epoch, some readers and a function that counts one's shard, returns all of their counts.
# It may share the work with other ranks.
CountAll = Callable[[int, Sequence[int], Callable[[int], int]], Mapping[int, int]]


def count_alone(
    epoch: int, readers: Sequence[int], count: Callable[[int], int]
) -> Mapping[int, int]:
    return {reader: count(reader) for reader in readers}


def count_shard(
    data: Data,
    tables: Sequence[OpenTable],
    shard: Shard,
    options: LoaderOptions,
    *,
    epoch: int,
    is_own: bool,
) -> int:
    """Return the rows in an epoch of `shard`. Counting a rank's own shard fills its cache."""
    counts = []
    with progress_bar(f"Counting {data.name}") as bar:
        for table in tables:
            counts.append(0)
            slices = all_slices(table, shard, options.virtual_ranks)
            for rows in page_counts(table, slices, fills_cache=is_own, epoch=epoch):
                counts[-1] += rows
                bar.update(rows)
    if not (isinstance(data, Mix) and data.weights):
        return sum(counts)
    schedule = Schedule(whole_weights(data.weights), shard.reader)
    ends = [schedule.draws_through(table, rows) for table, rows in enumerate(counts) if rows]
    return (max if data.stop == "all" else min)(ends, default=0)


def steps_for(
    counts: Sequence[int], step_rows: int, options: LoaderOptions, even: EvenMode | None
) -> int:
    """Return the steps of shards that have `counts` rows, and give `step_rows` at each step."""
    is_filled = options.virtual_ranks and even == "pad"
    drops_last = options.drop_last and not is_filled
    steps = [rows // step_rows if drops_last else -(-rows // step_rows) for rows in counts]
    return min(steps) if even == "drop" or (options.virtual_ranks and drops_last) else max(steps)


def fitted(
    own: Iterator[BatchRows],
    padding: Iterator[BatchRows],
    steps: int,
    state: EpochState,
    on_surplus: Callable[[], object],
) -> Iterator[BatchRows]:
    """Yield `steps` batches: those of `own`, and `padding` if they run out. Any more are counted.

    A trainer may leave at the last batch, so `on_surplus` is called before that is given.
    """
    for batch in islice(own, max(steps - 1, 0)):
        steps -= 1
        yield batch
    last = list(islice(own, min(steps, 1)))
    if surplus := next(own, None):
        on_surplus()
        state.meter.dropped_rows += surplus[1].rows
    yield from last
    yield from islice(padding, steps - len(last))
    for _, step in own if surplus else ():
        state.meter.dropped_rows += step.rows


def note_growth(name: str, state: EpochState) -> None:
    state.learn(has_grown=True)
    warnings.warn(
        f"{name} has grown since it was counted, so this epoch ends at len(loader) and leaves out "
        "the rows in loader.stats.dropped_rows. Later epochs leave out others. For all rows, leave "
        "length= out, or count again with a new loader when an epoch begins.",
        stacklevel=1,
    )
