"""`fastcass.mix`: proportions, the end of an epoch, resuming, and what is refused."""

import pickle
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from random import Random

import numpy as np
import pytest

import fastcass
from fastcass import Column, Loader, Table, mix
from fastcass._plan.mixing import Schedule
from fastcass.errors import ConfigError, DataError, StateError
from fastcass.torch import CassandraDataset, CassandraIterableDataset, DataLoader
from tests.support.encoding import collection, int32
from tests.support.epochs import flat, interrupted, listed, resumed, saved
from tests.support.live import LiveTable, live
from tests.support.scripted import ScriptedNode, ScriptedTable

MILLION = 10**6


def tables_of(*sizes):
    return [LiveTable.counting(size, number * MILLION) for number, size in enumerate(sizes)]


def by_table(rows, count):
    return [[row for row in rows if row // MILLION == table] for table in range(count)]


@pytest.mark.parametrize("seed", range(20))
def test_the_schedule_is_that_of_sorting_all_draws_by_their_times(seed):
    random = Random(seed)
    weights = [1, *(random.choice([0, 1, 2, 7, 100]) for _ in range(random.randrange(4)))]
    schedule = Schedule(weights, random.choice([0, seed]))
    times = [
        (Fraction(draw * 2**16 + schedule._phases[table], weight), table)
        for table, weight in enumerate(weights)
        for draw in range(200 if weight else 0)
    ]
    counts = [0] * len(weights)
    for draws, (_, table) in enumerate(sorted(times)[:200], start=1):
        counts[table] += 1
        assert schedule.given(draws) == counts
        assert schedule.draws_through(table, counts[table]) == draws


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_batch_has_the_proportions_and_all_stops_with_the_last_table(shuffle):
    with live(*(tables := tables_of(500, 30, 200))) as sources:
        loader = Loader(mix(sources, [5, 3, 2]), 20, shuffle=shuffle)
        batches = listed(loader)
    assert {tuple(map(len, by_table(batch, 3))) for batch in batches[:-1]} == {(10, 6, 4)}
    first, small, third = by_table([row for batch in batches for row in batch], 3)
    assert (sorted(first), sorted(third), sorted(small[:30])) == tuple(
        tables[n].ids for n in (0, 2, 1)
    )
    assert set(Counter(small).values()) == {10}
    stats = loader.stats
    assert [(each.rows, each.repeated_rows) for each in stats.tables] == [
        (500, 0),
        (300, 270),
        (200, 0),
    ]
    assert (stats.rows, stats.padded_rows, stats.repeated_rows) == (1000, 0, 270)


def test_first_stops_with_the_last_row_of_the_table_that_runs_out():
    with live(*(tables := tables_of(500, 33))) as sources:
        large, small = by_table(flat(Loader(mix(sources, [2, 1], stop="first"), 16)), 2)
    assert (sorted(small), len(large), len({*large})) == (tables[1].ids, 65, 65)


@pytest.mark.parametrize("probe_seed", [None, 1, 2, 3])
def test_without_weights_each_row_comes_once_however_wrong_the_estimate(probe_seed):
    with live(*(tables := tables_of(600, 0, 200)), probe_seed=probe_seed) as sources:
        batches = listed(Loader(mix(sources), 16, shuffle=True))
    assert sorted(row for batch in batches for row in batch) == tables[0].ids + tables[2].ids
    assert set(map(len, batches)) == {16}
    if probe_seed is None:
        assert {len(by_table(batch, 3)[2]) for batch in batches} <= {3, 4, 5}


def test_the_proportions_are_estimated_once_and_kept_in_the_state():
    with live(*(tables := tables_of(300, 100))) as sources:
        list(loader := Loader(mix(sources), 20))
        tables[1].versions |= {(k, 0): 0 for k in range(900)}
        tables[1].commit()
        for each in (resumed(Loader(mix(sources), 20), saved(loader)), loader):
            assert list(map(len, by_table(next(iter(each)).tolist(), 2))) == [15, 5]


@pytest.mark.parametrize("seed", range(24))
def test_a_mix_resumes_from_every_batch_and_knows_its_length(seed):
    random = Random(seed)
    sizes = [random.choice([3, 20, 70]) for _ in range(random.randint(1, 3))]
    weights = random.choice([None, [random.choice([0.1, 1, 3]) for _ in sizes]])
    stop = random.choice(["all", "first"]) if weights else "all"
    options = {"shuffle": random.random() < 0.6, "shuffle_bytes": random.choice([500, 1 << 20])}
    options |= random.choice([{}, {"rank": 1, "world_size": 3}, {"virtual_ranks": 4}])
    options |= {"drop_last": random.random() < 0.3}
    with live(*tables_of(*sizes)) as sources:

        def make(**more):
            return Loader(mix(sources, weights, stop=stop), 24, **options, **more)

        whole = listed(make())
        assert (len(counted := make(length="count")), listed(counted)) == (len(whole), whole)
        for step in random.sample(range(1, len(whole) + 1), min(len(whole), 8)):
            before, state = interrupted(make(), step)
            assert before + listed(resumed(make(), state)) == whole


@pytest.mark.parametrize("stop", ["all", "first"])
def test_an_empty_shard_borrows_and_an_empty_table_is_an_error(stop):
    with live(*(tables := tables_of(400, 1, 0))) as sources:
        for rank in range(4):
            loader = Loader(mix(sources[:2], [1, 1], stop=stop), 10, rank=rank, world_size=4)
            large, small = by_table(flat(loader), 2)
            assert (set(small), abs(len(large) - len(small)) <= 1) == ({*tables[1].ids}, True)
        with pytest.raises(DataError, match=r"ks\.t2 has no rows"):
            list(Loader(mix(sources[::2], [1, 1], stop=stop), 10))


def test_ranks_draw_from_a_rare_table_at_different_steps():
    with live(*tables_of(900, 40)) as sources:
        batches = listed(Loader(mix(sources, [99, 1]), 20, virtual_ranks=20))
    assert max(len(by_table(batch, 2)[1]) for batch in batches) <= 2


@pytest.fixture
def two_clusters():
    """Their tables differ in the names, types and order of their columns."""
    first = [[int32(i), collection([int32(i)] * (i % 3)), b"a%d" % i] for i in range(90)]
    second = [[b"b%d" % i, bytes([i] * (i % 4)), (-i).to_bytes(8, signed=True)] for i in range(45)]
    with (
        ScriptedNode(
            ScriptedTable({"id": "int", "ids": "list<int>", "note": "text"}, first)
        ) as one,
        ScriptedNode(ScriptedTable({"name": "text", "data": "blob", "n": "bigint"}, second)) as two,
    ):
        columns = {"x": Column("id", dtype="int64"), "r": Column("ids", ragged=True, dtype="uint8")}
        others = {"text": "name", "r": Column("data", ragged=True), "x": "n"}
        yield (
            Table("ks.t", columns | {"text": "note"}, cluster=one.address),
            Table("ks.t", others, cluster=two.address),
        )


@pytest.mark.parametrize("virtual_ranks", [None, 3])
def test_tables_of_other_layouts_on_other_clusters_fill_one_batch(two_clusters, virtual_ranks):
    found = []
    with Loader(mix(two_clusters), 12, shuffle=True, virtual_ranks=virtual_ranks) as loader:
        for batch in loader:
            rows = np.split(batch["r"].values, batch["r"].offsets[1:-1])
            found += zip(batch["text"], batch["x"].tolist(), map(list, rows), strict=True)
    expected = [(f"a{i}", i, [i] * (i % 3)) for i in range(90)]
    assert sorted(found) == sorted(expected + [(f"b{i}", -i, [i] * (i % 4)) for i in range(45)])
    assert sum(each.bytes for each in loader.stats.tables) == loader.stats.bytes > 0


def test_a_changed_copy_of_a_dataset_keeps_each_tables_cluster(two_clusters, tmp_path):
    dataset = pickle.loads(pickle.dumps(CassandraIterableDataset(mix(two_clusters))))
    loader = DataLoader(dataset, 200, cache=tmp_path, queue_bytes="8MiB")
    for cached_rows in (0, 135):
        assert [len(batch["x"]) for batch in loader] == [135]
        assert loader.stats.cached_rows == cached_rows
    handles = loader.dataset._runner.handles
    assert [handle.request.settings.queue_bytes for handle in handles] == [4 << 20] * 2


def test_a_bad_cell_names_its_own_table(two_clusters):
    one, two = two_clusters
    tables = (
        replace(one, columns=Column("id", dtype="uint8")),
        replace(two, columns=Column("n", dtype="uint8")),
    )
    with pytest.raises(DataError, match=r"'n' holds -1.* name='b1'"):
        list(Loader(mix(tables), 8))


def test_tables_whose_batches_differ_are_refused_with_both_structures(two_clusters):
    one, two = two_clusters
    with pytest.raises(ConfigError, match=r"gives \(int32 \(B\), a list\) and .* \(int64 \(B\), a"):
        list(
            Loader(
                mix([replace(one, columns=["id", "note"]), replace(two, columns=["n", "name"])]), 8
            )
        )
    with pytest.raises(
        ConfigError, match=r"gives a dict of \['x', 'r', 'text'\] and .* one column"
    ):
        mix([one, replace(two, columns="n")])


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, -2], [1, float("nan")], "12", 3, [1, "x"]])
def test_wrong_weights_are_refused_with_some_that_work(weights):
    with pytest.raises(ConfigError, match=r"2 numbers above 0.*\[1, 1\]"):
        mix([Table("a.b"), Table("a.c")], weights)


def test_other_mistakes_are_refused():
    both = mix([table := Table("a.b"), Table("a.c")], np.array([0.25, 0.75]))
    for make, words in [
        (lambda: mix([]), "a list of tables"),
        (lambda: mix(table), "a list of tables"),
        (lambda: mix([table, "a.c"]), "not a table"),
        (lambda: mix([table, both]), "cannot hold another"),
        (lambda: mix([table], stop="first"), "needs weights"),
        (lambda: mix([table], [1], stop="last"), "one of all, first"),
        (lambda: CassandraDataset(both), "Only loaders take a mix"),
    ]:
        with pytest.raises(ConfigError, match=words):
            make()
    state = Loader(both, 1).state_dict()
    Loader(fastcass.mix(both.tables, [1, 3]), 1).load_state_dict(state)
    with pytest.raises(StateError, match="weights is '1/4, 3/4, until all' in the state"):
        Loader(mix(both.tables, [1, 1]), 1).load_state_dict(state)
    with pytest.raises(StateError, match="table of table 2"):
        Loader(table, 1).load_state_dict(state)
