"""The guarantee of `shuffle="stable"`, and of a scan without a shuffle, on tables that change."""

import json
import shutil
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np
import pytest

import fastcass
from fastcass import Loader
from fastcass._native.decoder import Rows, key_hash, sort_by_key
from fastcass.errors import ConfigError, DataError, StateError
from tests.support.encoding import cell, int32
from tests.support.epochs import flat, interrupted, listed, positions_in, resumed, saved
from tests.support.live import LiveTable, live
from tests.support.scripted import ScriptedNode, ScriptedTable

pytestmark = pytest.mark.filterwarnings("ignore:This split")


def random_table(random, first_id):
    partitions, width = random.choice([(0, 1), (1, 90), (3, 40), (25, 4), (120, 1)])
    keys = [(k, 2 * c) for k in range(partitions) for c in range(random.randint(1, width))]
    table = LiveTable(keys, descending=random.random() < 0.5, first_id=first_id)
    return table, lambda: (random.randrange(partitions + 3), random.randrange(2 * width))


def write_at_random(random, table, any_key, lasting):
    """Insert, update, delete and expire some rows. `lasting` loses those that cease to exist."""
    for _ in range(random.choice([0, 1, 5, 60])):
        key, kind = any_key(), random.random()
        if kind < 0.55:
            table.versions[key] = random.randrange(9)
        elif kind < 0.97:
            table.versions.pop(key, None)
        else:
            table.versions = {own: v for own, v in table.versions.items() if own[0] != key[0]}
        lasting &= {*table.ids}
    table.commit()


def check_history(seed):
    """One epoch, with writes, checkpoints, resumes and changes of world size all through it."""
    random = Random(seed)
    made = [random_table(random, 10**6 * n) for n in range(random.choice([1, 1, 1, 2]))]
    tables, lasting = [table for table, _ in made], [{*table.ids} for table, _ in made]
    shuffle, virtual_ranks = (
        random.choice(["stable", "stable", False]),
        random.choice([None, None, 6]),
    )
    options = {
        "shuffle": shuffle,
        "seed": seed,
        "virtual_ranks": virtual_ranks,
        "decode_threads": 1,
    }
    options["shuffle_bytes"] = random.choice([1, 300, 2000, 1 << 20])
    is_cached, seen, states = random.random() < 0.25, [], None
    columns = ["id", "k", "c"] if is_cached and not shuffle else ["id"]
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(6):
            size = random.choice([1, 2, 3] if virtual_ranks else [1, 1, 2, 5])
            cache = (
                f"{folder}/{random.randrange(2)}" if is_cached and random.random() < 0.8 else None
            )
            paging = {"page_rows": random.choice([1, 7, 500]), "probe_seed": random.random()}
            with live(*tables, columns=columns, **paging) as sources:
                data = fastcass.mix(sources) if len(sources) > 1 else sources[0]
                batch_size = random.choice([1, 4]) * (6 // size if virtual_ranks else 3)
                earlier, states = states, []
                for rank in range(size):
                    loader = Loader(
                        data, batch_size, rank=rank, world_size=size, cache=cache, **options
                    )
                    if earlier:
                        loader.load_state_dict(earlier)
                    steps = random.randint(1, 5) if turn < 5 else None
                    for step, batch in enumerate(islice(loader, steps)):
                        seen += batch[0].tolist()
                        if step < 2 and random.random() < 0.3:
                            write_at_random(random, *made[0], lasting[0])
                    states.append(saved(loader))
            if all(state["epoch"] for state in states):
                break
            for (table, any_key), own in zip(made, lasting, strict=True):
                write_at_random(random, table, any_key, own)
            if is_cached and random.random() < 0.3:
                shutil.rmtree(f"{folder}/0", ignore_errors=True)
    assert not [row for row, times in Counter(seen).items() if times > 1], seed
    assert not set().union(*lasting) - {*seen}, seed


MORE_SEEDS = [
    pytest.param(range(n, n + 250), marks=pytest.mark.slow) for n in range(250, 5000, 250)
]


@pytest.mark.parametrize("seeds", [range(250), *MORE_SEEDS], ids=str)
def test_each_row_that_lasts_comes_once_and_no_key_twice(seeds):
    for seed in seeds:
        check_history(seed)


@pytest.mark.parametrize("seed", range(12))
def test_an_unchanged_table_resumes_with_the_very_same_batches(seed, tmp_path):
    random = Random(seed)
    table = LiveTable.counting(240, width=random.choice([1, 8, 60]))
    options = {"shuffle": "stable", "shuffle_bytes": random.choice([200, 1500, 1 << 20])}
    options |= {"steps_per_epoch": random.choice([None, 25])}

    def make(cache=None):
        (loader := Loader(source.split([0.9, 0.1], seed)[0], 16, cache=cache, **options)).set_epoch(
            1
        )
        return loader

    with live(table, page_rows=7) as (source,):
        whole = listed(make())
    with live(table, page_rows=100) as (source,):
        for step in range(1, len(whole) + 1):
            before, state = interrupted(make(), step)
            assert before + listed(resumed(make(tmp_path if step % 2 else None), state)) == whole


def test_the_order_follows_from_keys_seed_and_epoch_alone():
    with live(table := LiveTable.counting(300)) as (source,):
        loader = Loader(source, 50, shuffle="stable", seed=7)
        first, second = flat(loader), flat(loader)
        assert first != second != flat(Loader(source, 50, shuffle="stable", seed=8))
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.2
        assert flat(Loader(replace(source, columns="k"), 9, shuffle="stable", seed=7)) == [
            row // 1000 for row in first
        ]
        del table.versions[first[3] // 1000, 0]
        table.commit()
        assert flat(Loader(source, 50, shuffle="stable", seed=7)) == first[:3] + first[4:]


def test_fixed_steps_reach_every_row_of_a_partition_that_is_wider_than_a_window():
    with live(table := LiveTable.counting(200, width=200)) as (source,):
        loader = Loader(source, 10, shuffle="stable", steps_per_epoch=5, shuffle_bytes=400)
        assert sorted({row for _ in range(20) for row in flat(loader)}) == table.ids


def test_a_resume_deep_in_a_wide_partition_reads_neither_its_start_nor_anything_twice():
    with live(table := LiveTable.counting(1000, width=1000), page_rows=10) as (source,):
        options = {"shuffle": "stable", "shuffle_bytes": 2000}
        _, state = interrupted(Loader(source, 10, **options), 52)
        table.requests = 0
        assert len(flat(resumed(Loader(source, 10, **options), state))) == 480
    assert table.requests < 48 + 10


def test_skipped_rows_are_counted_once_and_may_come_to_exist():
    table = LiveTable.counting(100)
    table.versions |= {(k, 0): None for k in range(0, 100, 2)}
    table.commit()
    with live(table, columns=["id", "version"], nulls="skip") as (source,):
        loader = Loader(source, 10, shuffle="stable")
        next(iter(loader))
        later = resumed(Loader(source, 10, shuffle="stable"), saved(loader))
        assert sum(len(ids) for ids, _ in later) == 40
    assert (loader.stats.skipped_rows, later.stats.skipped_rows) == (50, 0)


def test_the_plain_shuffle_names_the_stable_one_as_its_remedy():
    with live(table := LiveTable.counting(100)) as (source,):
        _, state = interrupted(Loader(source, 10, shuffle=True), 2)
        table.versions[500, 0] = 0
        table.commit()
        with pytest.raises(StateError, match='shuffle="stable"'):
            list(resumed(Loader(source, 10, shuffle=True), state))
        with pytest.raises(StateError, match="shuffle is True in the state and 'stable' here"):
            Loader(source, 10, shuffle="stable").load_state_dict(state)


@pytest.mark.parametrize("is_saved_with_cache", [False, True])
def test_an_unshuffled_state_passes_between_loaders_with_and_without_a_cache(
    tmp_path, is_saved_with_cache
):
    with live(LiveTable.counting(3000)) as (source,):
        whole = listed(Loader(source, 100, cache=tmp_path))
        first, second = (tmp_path, None) if is_saved_with_cache else (None, tmp_path)
        before, state = interrupted(Loader(source, 100, cache=first), 7)
        assert ("last" in positions_in(state)["0"]["runs"][0]) != is_saved_with_cache
        assert before + listed(resumed(Loader(source, 100, cache=second), state)) == whole


def test_masked_keys_are_refused_and_never_lose_rows():
    rows = [[int32(0), int32(i)] for i in range(50)]
    with ScriptedNode(ScriptedTable({"id": "int", "value": "int"}, rows)) as node:
        table = fastcass.Table("ks.t", "value", cluster=node.address)
        with pytest.raises(DataError, match=r"key is masked.*UNMASK"):
            list(Loader(table, 10, shuffle="stable"))
        _, state = interrupted(Loader(table, 10), 2)
        rows[3][1] = int32(-1)
        with pytest.raises(StateError, match="have changed"):
            list(resumed(Loader(table, 10), state))


def test_an_order_cannot_be_both_stable_and_given_up():
    with pytest.raises(ConfigError, match="in_order=False"):
        Loader(fastcass.Table("a.b"), 1, shuffle="stable", in_order=False)
    with pytest.raises(ConfigError, match='True, False or "stable"'):
        Loader(fastcass.Table("a.b"), 1, shuffle="stabel")


def slow_hash(key, seed):
    for start in range(0, len(key), 8):
        bits = seed ^ int.from_bytes(key[start : start + 8], "little")
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        seed = bits ^ bits >> 31
    return seed


@pytest.mark.parametrize("count", [0, 1, 2, 3000])
def test_sorting_matches_a_slow_reference(count):
    random = Random(count)
    keys = [
        cell(int32(i)) + cell(random.choice([None, random.randbytes(i % 23)])) for i in range(count)
    ]
    data = memoryview(b"".join(key + cell(b"value") for key in keys))
    hashes = sorted(slow_hash(key, 99) for key in keys)
    for above in (None, 0, *hashes[count // 2 :][:1], *hashes[-2:], 2**64 - 1):
        (rows := Rows(3)).extend(data, count, 2**62, None)
        assert sort_by_key(rows, 2, 99, above)
        found = [key_hash(rows, row, 2, 99) for row in range(len(rows))]
        assert found == [bits for bits in hashes if above is None or bits > above]


def test_a_state_stays_small_through_many_resumes_of_a_growing_window():
    table, state = LiveTable([(0, 2 * c) for c in range(300)]), None
    with live(table) as (source,):
        for turn in range(30):
            loader = Loader(source, 1, shuffle="stable", shuffle_bytes=2000)
            _, state = interrupted(resumed(loader, state) if state else loader, 3)
            table.versions[0, 2 * turn + 1] = 0
            table.commit()
    assert len(json.dumps(state)) < 1800
