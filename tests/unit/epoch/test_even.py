"""Equal steps, with a thread for each rank and messages in memory."""

import json
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcass
from fastcass._pipeline.ranks import Report
from fastcass.errors import ClusterError, DataError, RankError
from tests.support.boards import Board, levelled
from tests.support.encoding import int32
from tests.support.epochs import saved
from tests.support.scripted import ScriptedNode, ScriptedTable, error

pytestmark = pytest.mark.filterwarnings("ignore:The shards of")


@dataclass
class Outcome:
    states: list  # Before the first batch, and after each.
    batches: list = field(default_factory=list)
    error: Exception | None = None
    stats: object = None

    def rows(self, steps=None):
        return [row for batch in self.batches[:steps] for row in batch]


def shards_of(lengths):
    """A table in which rank r owns `lengths[r]` rows, and each rank's ids."""
    table = ScriptedTable({"id": "int", "value": "int"}, [])
    owned, arc = [], 2**64 // len(lengths)
    for rank, length in enumerate(lengths):
        owned.append(list(range(len(table.rows), len(table.rows) + length)))
        table.rows += [[int32(i), int32(i)] for i in owned[-1]]
        table.tokens += [
            -(2**63) + rank * arc + arc * (i + 1) // (length + 1) for i in range(length)
        ]
    return table, owned


def epoch(node, size, even, batch_size, *, state=None, breaks=None, seeds=None, **options):
    """What each rank saw. `breaks` maps a rank to the step after which it leaves."""
    board, table = Board(size), fastcass.Table("ks.t", "value", cluster=node.address)

    def run(rank):
        seed = seeds[rank] if seeds else 0
        shard = {"rank": rank, "world_size": size}
        with fastcass.Loader(table, batch_size, seed=seed, **shard, **options) as loader:
            if state:
                loader.load_state_dict(state)
            outcome = Outcome([saved(loader)])
            try:
                with closing(levelled(loader, even, board)) as batches:
                    for batch in batches:
                        outcome.batches.append(batch.tolist())
                        outcome.states.append(saved(loader))
                        if len(outcome.batches) == (breaks or {}).get(rank):
                            break
            except fastcass.Error as raised:
                outcome.error = raised
            outcome.stats = loader.stats
            return outcome

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


def steps_for(rows, batch_size, drop_last=False):
    return rows // batch_size if drop_last else -(-rows // batch_size)


def shard_lengths(least):
    length = st.integers(least, 6) | st.integers(least, 120)
    return st.lists(length, min_size=2, max_size=4).filter(any)


batch_sizes = st.integers(1, 7)
orders = st.sampled_from([{}, {"shuffle": True}, {"shuffle": True, "shuffle_bytes": 500}])
examples = settings(max_examples=30)


@examples
@given(shard_lengths(0), batch_sizes, orders)
def test_pad_loses_no_row_and_counts_the_repeats(lengths, batch_size, order):
    table, owned = shards_of(lengths)
    with ScriptedNode(table) as node:
        outcomes = epoch(node, len(lengths), "pad", batch_size, **order)
    for outcome, own in zip(outcomes, owned, strict=True):
        rows = outcome.rows()
        assert outcome.error is None
        assert len(outcome.batches) == steps_for(max(lengths), batch_size)
        assert sorted(rows[: len(own)]) == own
        assert not own or set(rows) == set(own)
        assert outcome.stats.padded_rows == len(rows) - len(own)
        assert outcome.stats.dropped_rows == 0


@examples
@given(shard_lengths(3), st.integers(1, 3), st.booleans(), orders)
def test_drop_stops_at_the_shortest_and_counts_the_rest(lengths, batch_size, drop_last, order):
    table, owned = shards_of(lengths)
    with ScriptedNode(table) as node:
        outcomes = epoch(node, len(lengths), "drop", batch_size, drop_last=drop_last, **order)
    for outcome, own in zip(outcomes, owned, strict=True):
        rows = outcome.rows()
        assert outcome.error is None
        assert len(outcome.batches) == steps_for(min(lengths), batch_size, drop_last)
        assert Counter(rows) <= Counter(own)
        assert (outcome.stats.padded_rows, outcome.stats.dropped_rows) == (0, len(own) - len(rows))


@examples
@given(shard_lengths(0), batch_sizes, st.integers(1, 90), orders)
def test_steps_per_epoch_repeats_only_after_the_whole_shard(lengths, batch_size, steps, order):
    table, owned = shards_of(lengths)
    with ScriptedNode(table) as node:
        outcomes = epoch(node, len(lengths), "pad", batch_size, steps_per_epoch=steps, **order)
    for outcome, own in zip(outcomes, owned, strict=True):
        assert [len(batch) for batch in outcome.batches] == [batch_size] * steps
        assert Counter(outcome.rows()[: len(own)]) <= Counter(own)
        assert outcome.stats.padded_rows == max(steps * batch_size - len(own), 0)


@examples
@given(shard_lengths(0), batch_sizes, orders, st.data())
def test_any_ranks_state_at_any_step_restores_all(lengths, batch_size, order, data):
    even = data.draw(st.sampled_from(["pad", "drop"] if all(lengths) else ["pad"]))
    options = order | {"steps_per_epoch": data.draw(st.none() | st.integers(1, 40))}
    with ScriptedNode(shards_of(lengths)[0]) as node:
        outcomes = epoch(node, len(lengths), even, batch_size, **options)
        for _ in range(2):
            step = data.draw(st.integers(0, len(outcomes[0].batches)))
            state = data.draw(st.sampled_from(outcomes)).states[step]
            rest = [outcome.batches[step:] for outcome in outcomes]
            outcomes = epoch(node, len(lengths), even, batch_size, state=state, **options)
            assert [(each.batches, each.error) for each in outcomes] == [(r, None) for r in rest]


@examples
@given(shard_lengths(0), batch_sizes, orders, st.integers(1, 5), st.data())
def test_another_world_size_gets_each_remaining_row_once(lengths, batch_size, order, size, data):
    table, owned = shards_of(lengths)
    with ScriptedNode(table) as node:
        before = epoch(node, len(lengths), "pad", batch_size, **order)
        step = data.draw(st.integers(0, len(before[0].batches)))
        state = data.draw(st.sampled_from(before)).states[step]
        after = epoch(node, size, "pad", batch_size, state=state, **order)
    rows = [
        row for old, own in zip(before, owned, strict=True) for row in old.rows(step)[: len(own)]
    ]
    for new in after:
        assert (len(new.batches), new.error) == (len(after[0].batches), None)
        rows += new.rows()[: new.stats.rows - new.stats.padded_rows]
    assert sorted(rows) == list(range(sum(lengths)))


@examples
@given(shard_lengths(1), batch_sizes, st.data())
def test_a_failure_ends_all_ranks_at_its_step(lengths, batch_size, data):
    table, owned = shards_of(lengths)
    failing = data.draw(st.integers(0, len(lengths) - 1))
    place = data.draw(st.integers(0, lengths[failing] - 1))
    table.rows[owned[failing][place]][1] = None
    with ScriptedNode(table) as node:
        outcomes = epoch(node, len(lengths), "pad", batch_size)
    for rank, outcome in enumerate(outcomes):
        assert len(outcome.batches) == place // batch_size
        assert type(outcome.error) is (DataError if rank == failing else RankError)
        assert rank == failing or f"Rank {failing} stopped" in str(outcome.error)


@examples
@given(st.integers(1, 150), st.sets(st.integers(0, 2), min_size=1))
def test_ranks_that_stay_hear_of_those_that_left(step, leaving):
    with ScriptedNode(shards_of([150, 20, 0])[0]) as node:
        outcomes = epoch(node, 3, "pad", 1, breaks=dict.fromkeys(leaving, step))
    for rank, outcome in enumerate(outcomes):
        if rank in leaving:
            assert (len(outcome.batches), outcome.error) == (step, None)
        else:
            assert step <= len(outcome.batches) < step + 64
            assert f"Rank {min(leaving)} stopped" in str(outcome.error)


def test_a_failure_to_count_dropped_rows_reaches_all_ranks():
    table, _ = shards_of([2, 3000])
    with ScriptedNode(table) as node:

        def refuse_the_last_row(request):
            if request.paging_state and int32(3001) in node.page(request).body:
                return error(0x000A)
            return None

        node.script = refuse_the_last_row
        short, long = epoch(node, 2, "drop", 1, page_bytes=1024)
    assert (len(short.batches), len(long.batches)) == (2, 2)
    assert (type(short.error), type(long.error)) == (RankError, ClusterError)


@pytest.mark.parametrize("even", ["pad", "drop"])
def test_an_empty_table_gives_an_empty_epoch(even):
    with ScriptedNode(shards_of([0, 0])[0]) as node:
        assert [(each.batches, each.error) for each in epoch(node, 2, even, 4)] == [([], None)] * 2


def test_ranks_that_disagree_all_say_how():
    with ScriptedNode(shards_of([9, 9])[0]) as node:
        for outcome in epoch(node, 2, "pad", 4, seeds=[1, 2]):
            assert "seed is 1 on rank 0 and 2 on rank 1" in str(outcome.error)


@pytest.mark.parametrize(("lengths", "count"), [([100, 95], 0), ([100, 50], 1)])
def test_only_a_large_imbalance_warns(lengths, count):
    with ScriptedNode(shards_of(lengths)[0]) as node, warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        epoch(node, 2, "pad", 2)
    assert sum("rank 1 repeated" in str(warning.message) for warning in seen) == count


def test_ranks_that_read_ahead_differently_are_refused(ids):
    board = Board(2)

    def run(rank):
        loader = fastcass.Loader(ids, 10, rank=rank, world_size=2)
        with pytest.raises(RankError, match=r"num_workers.* is 0 on rank 0 and 4 on rank 1"):
            next(levelled(loader, "pad", board, ahead=4 * rank))

    with ThreadPoolExecutor(2) as ranks:
        list(ranks.map(run, range(2)))


@pytest.mark.parametrize(("row_bytes", "most_held"), [(8, 64), (2 << 20, 16)])
def test_a_rank_holds_at_most_64_batches_or_32_mib(row_bytes, most_held):
    board, value = Board(1), bytes(row_bytes)
    rows = [[int32(i), value] for i in range(3 * most_held)]
    with ScriptedNode(ScriptedTable({"id": "int", "value": "blob"}, rows)) as node:
        loader = fastcass.Loader(fastcass.Table("ks.t", "value", cluster=node.address), 1)
        steps = levelled(loader, "pad", board)
        assert sum(1 for _ in steps) == len(rows)
    reports = [Report(*json.loads(sent[0])) for sent in board.rounds.values()]
    assert most_held // 2 < max(report.held for report in reports) <= most_held


def test_the_bound_on_held_batches_counts_their_padding():
    board, padded = Board(1), fastcass.Column("payload", dtype="int64", pad_to=4096)
    with ScriptedNode(ScriptedTable.counting(10_000)) as node:
        loader = fastcass.Loader(fastcass.Table("ks.t", padded, cluster=node.address), 64)
        steps = levelled(loader, "pad", board)
        assert sum(len(batch.lengths) for batch in steps) == 10_000
    reports = [Report(*json.loads(sent[0])) for sent in board.rounds.values()]
    assert 1 < max(report.held for report in reports) <= (32 << 20) // (64 * 4096 * 8)
