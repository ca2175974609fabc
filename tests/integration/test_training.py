"""Shards, splits and resume on a real node."""

import uuid
from collections import Counter

import pytest

from fastcass import CompositeShards, Loader, RangeShards, Stack
from fastcass.errors import ConfigError, StateError
from tests.support.epochs import flat, interrupted, listed, resumed, saved

KEY = Stack(["id", "step"], dtype="int32")
DEFINITION = "id int, step int, value int, PRIMARY KEY (id, step)"
ROWS = [[0, step] for step in range(900)] + [[i, step] for i in range(1, 150) for step in range(4)]
ORDERS = {"plain": {}, "shuffled": {"shuffle": True, "seed": 3, "shuffle_bytes": 6000}}


@pytest.fixture(scope="module")
def skewed(db):
    """One partition holds most rows, and is several windows and pages long."""
    return db.create(DEFINITION, "id, step", ROWS)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.slow
def test_resume_from_every_batch_twice_and_with_other_tuning(db, skewed, order):
    def make(**tuning):
        return Loader(db.table(skewed, KEY), 32, **ORDERS[order] | tuning)

    loader = make(page_bytes=1600)
    expected, states = zip(*((batch.tolist(), saved(loader)) for batch in loader), strict=True)
    next_epoch = listed(loader)
    assert sorted(row for batch in expected for row in batch) == ROWS
    second, third = make(page_bytes=700, concurrency=1), make(concurrency=9, shuffle_bytes=900)
    for step, state in enumerate(states, start=1):
        some, again = interrupted(resumed(second, state), min(2, len(expected) - step))
        assert some + listed(resumed(third, again)) == list(expected[step:])
    assert listed(resumed(second, states[20])) + listed(second) == [*expected[21:], *next_epoch]


@pytest.mark.parametrize("order", ORDERS)
def test_a_resume_deep_in_a_partition_reads_one_window_again(db, skewed, order):
    table = db.table(skewed, KEY, where="step >= 4", allow_filtering=True)
    _, state = interrupted(Loader(table, 32, page_bytes=800, **ORDERS[order]), 24)
    loader = resumed(Loader(table, 32, page_bytes=800, **ORDERS[order]), state)
    rest = flat(loader)
    assert len(rest) == 896 - 24 * 32
    assert (
        loader.stats.bytes // 16 <= len(rest) + 6000 // 32 + 50
    )  # A window, and a page before it.


SHARDINGS = {
    "hash": None,
    "range": RangeShards("step", [2, 300, 600]),
    "composite": CompositeShards("STEP", [450]),
}


@pytest.mark.parametrize("sharding", SHARDINGS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("sizes", [(3, 2), (3, 5), (3, 5, 2)], ids=str)
def test_another_world_size_gets_each_remaining_row_once(db, skewed, sharding, order, sizes):
    seen, states = [], None
    for turn, world_size in enumerate(sizes, start=1):
        options = {"world_size": world_size, "sharding": SHARDINGS[sharding], **ORDERS[order]}
        loaders = [Loader(db.table(skewed, KEY), 16, rank=r, **options) for r in range(world_size)]
        for rank, loader in enumerate(loaders):
            if states:
                loader.load_state_dict(states)
            batches, _ = interrupted(loader, None if turn == len(sizes) else 3 + rank)
            seen += [row for batch in batches for row in batch]
        states = [saved(loader) for loader in loaders]
    assert sorted(seen) == ROWS


def test_changed_rows_are_reported(db):
    name = db.create(DEFINITION, "id, step", [(0, step) for step in range(100)])
    loader = Loader(db.table(name, "step"), 10, shuffle=True)
    _, state = interrupted(loader, 2)
    db.session.execute(f"DELETE FROM {name} WHERE id = 0 AND step = 5")
    with pytest.raises(StateError, match=r"changed.*20 rows.*strict=False"):
        list(resumed(loader, state))
    with pytest.warns(UserWarning, match="changed"):
        rest = flat(resumed(loader, state, strict=False))
    assert sorted(rest) == [step for step in range(100) if step != 5]


def test_a_state_with_other_values_or_bounds_is_refused(db, skewed):
    def make(value, bound):
        table = db.table(skewed, KEY, where="value = ?", params=[value], allow_filtering=True)
        return Loader(table, 10, sharding=RangeShards("step", [bound]))

    state = make(1, 1).state_dict()
    with pytest.raises(StateError, match="params is"):
        make(2, 1).load_state_dict(state)
    with pytest.raises(StateError, match="bounds is"):
        make(1, 2).load_state_dict(state)


def shards(table, sharding, world_size):
    options = {"sharding": sharding, "world_size": world_size}
    return [flat(Loader(table, 500, rank=rank, **options)) for rank in range(world_size)]


@pytest.mark.parametrize("sharding", SHARDINGS)
@pytest.mark.parametrize("world_size", [1, 4, 7])
def test_shards_are_disjoint_and_complete(db, skewed, sharding, world_size):
    owned = shards(db.table(skewed, KEY), SHARDINGS[sharding], world_size)
    assert sorted(row for shard in owned for row in shard) == ROWS


def test_ranges_of_a_clustering_column_slice_each_partition_in_either_order(db):
    rows = [(key, step) for key in range(2) for step in range(40)]
    name = db.create(DEFINITION, "id, step", rows, "WITH CLUSTERING ORDER BY (step DESC)")
    owned = shards(db.table(name, "step"), RangeShards("step", [10, 25]), 3)
    assert [sorted(set(shard)) for shard in owned] == [
        [*range(10)],
        [*range(10, 25)],
        [*range(25, 40)],
    ]


def test_ranges_of_a_partition_key_need_allow_filtering(db, skewed):
    sharding = RangeShards("id", [50])
    with pytest.raises(ConfigError, match=r"allow_filtering=True.*whole table once for each range"):
        shards(db.table(skewed, "id"), sharding, 2)
    low, high = shards(db.table(skewed, "id", allow_filtering=True), sharding, 2)
    assert (set(low), set(high), len(low + high)) == ({*range(50)}, {*range(50, 150)}, len(ROWS))


@pytest.mark.parametrize(
    ("sharding", "words"),
    [
        (RangeShards("value", [1]), "'value' is not in the primary key"),
        (RangeShards("step", [5, 5]), "not ascending"),
        (RangeShards("step", ["5"]), "'5'.*bounds="),
    ],
)
def test_ranges_that_would_lose_or_repeat_rows_are_refused(db, skewed, sharding, words):
    with pytest.raises(ConfigError, match=words):
        shards(db.table(skewed, KEY), sharding, 2)


def test_timeuuid_bounds_ascend_by_time(db):
    early, late = (
        uuid.UUID(f"{low}-0000-{high}-8000-000000000000")
        for low, high in [("ffffffff", "1000"), ("00000000", "1001")]
    )
    name = db.create("id int, at timeuuid, PRIMARY KEY (id, at)", "id, at", [(1, early), (2, late)])
    assert shards(db.table(name, "id"), RangeShards("at", [early, late]), 3) == [[], [1], [2]]


def test_splits_share_no_partition_and_keep_their_rows_under_shards(db, large, skewed):
    name, order = large
    train, test = db.table(name, "id").split([0.9, 0.1], seed=4)
    train_ids, test_ids = train.read().tolist(), test.read().tolist()
    assert sorted(train_ids + test_ids) == sorted(order)
    assert len(test_ids) == pytest.approx(3000, rel=0.1)
    assert [row for shard in shards(train, None, 3) for row in shard] == train_ids
    assert sorted(row for half in test.split([0.5, 0.5]) for row in half.read()) == sorted(test_ids)
    assert db.table(name, "id").split([0.9, 0.1], seed=5)[1].read().tolist() != test_ids

    parts = [set(part.read().tolist()) for part in db.table(skewed, "id").split([0.5, 0, 0.5])]
    assert Counter(key for part in parts for key in part) == Counter(range(150))
    with pytest.raises(ConfigError, match="add up to 1"):
        train.split([0.8, 0.1])
