"""Order, resume and ranks over many random tables, and a stage of the tests' own."""

from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcass import Loader
from fastcass._pipeline import opening
from fastcass._pipeline.stages.planning import RowStages
from tests.support.encoding import int32
from tests.support.epochs import flat, interrupted, listed, resumed
from tests.support.memory import in_memory
from tests.support.scripted import ScriptedTable


@st.composite
def cases(draw):
    """A table with uneven tokens and some nulls, the values that are not null, and options."""
    random = Random(draw(st.integers(0, 2**32)))
    count, null_share = random.choice([0, 1, 7, 90, 700]), random.choice([0, 0.3, 0.95])
    values = [None if random.random() < null_share else i for i in range(count)]
    rows = [[int32(i), None if value is None else int32(value)] for i, value in enumerate(values)]
    table = ScriptedTable({"id": "int", "value": "int"}, rows)
    table.tokens = sorted(random.randrange(1 - 2**63, random.choice([0, 2**63])) for _ in rows)
    options = {
        "batch_size": random.choice([1, 5, 64]),
        "shuffle": random.random() < 0.7,
        "seed": random.randrange(100),
        "shuffle_bytes": random.choice([100, 3000, 1 << 20]),
    }
    return table, [value for value in values if value is not None], options, random


def values_of(table, page_rows):
    return in_memory(table, "value", page_rows, nulls="skip")


@settings(max_examples=150)
@given(cases())
def test_the_ranks_hold_each_row_once_however_pages_end(case):
    table, values, options, random = case
    size, orders = random.randint(1, 5), []
    for page_rows in (random.randint(1, 9), 1000):
        with values_of(table, page_rows) as source:
            loaders = [Loader(source, rank=r, world_size=size, **options) for r in range(size)]
            orders.append([flat(loader) for loader in loaders])
    assert orders[0] == orders[1]
    rows = [row for own in orders[0] for row in own]
    assert (sorted(rows) if options["shuffle"] else rows) == values


@settings(max_examples=150)
@given(cases())
def test_an_epoch_that_is_resumed_again_and_again_equals_a_whole_one(case):
    table, values, options, random = case
    options["steps_per_epoch"] = random.choice([None, 3, 40]) if values else None
    epoch = random.randrange(3)
    with values_of(table, 50) as source:
        whole, loader = Loader(source, **options), Loader(source, **options)
        whole.set_epoch(epoch)
        loader.set_epoch(epoch)
        expected, batches = listed(whole), []
    for stop in sorted(random.sample(range(1, len(expected) + 1), min(3, len(expected)))):
        with values_of(table, random.randint(1, 80)) as source:
            some, state = interrupted(loader, stop - len(batches))
            batches, loader = batches + some, resumed(Loader(source, **options), state)
    with values_of(table, 50):
        assert batches + listed(loader) == expected


@settings(max_examples=150)
@given(cases())
def test_another_world_size_gets_each_remaining_row_once(case):
    table, values, options, random = case
    before, after, rows, states = random.randint(1, 4), random.randint(1, 5), [], []
    with values_of(table, random.randint(1, 80)) as source:
        for rank in range(before):
            shard = {"rank": rank, "world_size": before}
            loader = Loader(source, **options, **shard)
            steps = random.randint(0, len(list(loader)))
            batches, state = interrupted(Loader(source, **options, **shard), steps)
            rows += [row for batch in batches for row in batch]
            states.append(state)
        for rank in range(after):
            rows += flat(resumed(Loader(source, rank=rank, world_size=after, **options), states))
    assert sorted(rows) == values


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_cache_wraps_any_source(tmp_path, shuffle):
    with in_memory(ScriptedTable.counting(3000), "id") as ids:
        plain = flat(Loader(ids, 64, shuffle=shuffle))
        for cached_rows in (0, 3000):
            loader = Loader(ids, 64, shuffle=shuffle, cache=tmp_path)
            assert (flat(loader), loader.stats.cached_rows) == (plain, cached_rows)


class EvenIds:
    """A row stage that reads a column which the batches do not hold."""

    columns = ("id",)

    def apply(self, rows, names, epoch):
        ids = rows.values(0, len(rows), names.index("id"), False)
        rows.select([row for row, key in enumerate(ids) if key[-1] % 2 == 0])

    def fingerprint(self, kept, names):
        return b"even"


def test_loaders_counts_and_arrow_obey_a_new_row_stage(monkeypatch):
    monkeypatch.setattr(opening, "row_stages", lambda table, context: RowStages([EvenIds()], []))
    rows = [[int32(i), int32(-i)] for i in range(1000)]
    kept = list(range(0, -1000, -2))
    with in_memory(ScriptedTable({"id": "int", "value": "int"}, rows), "value") as table:
        table = table.filter(bool, "id")  # It selects the column, and is replaced by the new stage.
        batches, state = interrupted(Loader(table, 50, shuffle=True), 3)
        batches += listed(resumed(Loader(table, 50, shuffle=True), state))
        assert set(map(len, batches)) == {50}
        assert Counter(row for batch in batches for row in batch) == Counter(kept)
        assert (table.count(), table.to_arrow()["value"].to_pylist()) == (500, kept)
