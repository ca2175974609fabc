"""Packed tables in memory: every form, the order, splits, shards and damage."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcass import Column, Loader, RangeShards, Stack
from fastcass._ops.write import packing
from fastcass._plan.order import mix
from fastcass._sources.packed import MANIFEST, MANIFEST_PACK, layout
from fastcass.errors import ConfigError, DataError, SchemaError
from fastcass.torch import CassandraDataset
from tests.support.arrays import every_column, rows_of
from tests.support.epochs import flat, interrupted, listed, resumed
from tests.support.packed import MemoryStore, served, small_packs

SAMPLE = Path(__file__).parents[2] / "samples/packed-2.json"


def counting(count, pack_bytes=2000, stripe_bytes=20_000, **others):
    with small_packs(pack_bytes, stripe_bytes):
        return MemoryStore.of({"id": np.arange(count)} | others)


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([0, 1, 9, 40]), st.sampled_from([0, 0.3]))
def test_every_form_comes_back_as_it_was_written(seed, size, null_share):
    random = np.random.default_rng(seed)
    columns = every_column(random, size, null_share)
    texts = np.array([None if random.random() < null_share else "é" * i for i in range(size)], "O")
    with small_packs(int(random.choice([1, 50_000, 1 << 20])), int(random.choice([1, 200_000]))):
        store = MemoryStore.of(columns | ({"text": [*texts[:-1], "last"]} if size else {}))
    with served(store, nulls="mask") as table:
        batch, order = table.read(), np.argsort(replace(table, columns="row_number").read())
    for name, column in columns.items():
        found = rows_of(batch[name])
        assert [found[place] for place in order] == rows_of(column), name
    assert [batch["text"][place] for place in order] == [*texts[:-1], "last"][:size]


def test_the_packs_do_not_depend_on_how_the_data_was_batched():
    data = {"id": np.arange(3000), "text": ["x" * (i % 17) for i in range(3000)]}
    batches = ({n: v[i : i + 71] for n, v in data.items()} for i in range(0, 3000, 71))
    with small_packs(2000, 20_000):
        assert MemoryStore.of(batches).rows == MemoryStore.of(data).rows


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_shards_are_equal_and_resume_on_any_world_size(seed):
    random = Random(seed)
    count, size = random.choice([0, 1, 5, 300, 2500]), random.randint(1, 7)
    store = counting(count, random.choice([30, 2000, 1 << 20]), random.choice([500, 20_000]))
    options = {"batch_size": random.choice([3, 64]), "shuffle": random.random() < 0.7}
    options["shuffle_bytes"] = random.choice([3000, 1 << 20])
    with served(store, "id") as table:

        def ranks(size):
            return [Loader(table, rank=r, world_size=size, **options) for r in range(size)]

        epochs = [listed(loader) for loader in ranks(size)]
        assert {sum(map(len, own)) for own in epochs} <= {count // size, -(-count // size)}
        assert len(store.fetched) < len(store.rows) - 1 + size  # Only a shard's ends cut a pack.
        stops = [
            interrupted(a, random.randint(0, len(b)))
            for a, b in zip(ranks(size), epochs, strict=True)
        ]
        for loader, own, (before, state) in zip(ranks(size), epochs, stops, strict=True):
            assert before + listed(resumed(loader, state)) == own
        rows = [row for before, _ in stops for batch in before for row in batch]
        for loader in ranks(random.randint(1, 4)):
            rows += flat(resumed(loader, [state for _, state in stops]))
    assert sorted(rows) == list(range(count))


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_cache_gives_the_same_order(tmp_path, shuffle):
    with served(store := counting(5000), "id") as table:
        part = table.split([0.7, 0.3])[0]
        options = {"shuffle": shuffle, "rank": 1, "world_size": 3}
        expected = flat(Loader(part, 64, **options))
        assert flat(Loader(part, 64, cache=tmp_path, **options)) == expected
        store.fetched.clear()
        assert flat(Loader(part, 64, cache=tmp_path, **options)) == expected
    assert not store.fetched


def test_splits_choose_samples_and_counts_need_no_pack():
    with served(store := counting(10_000, 1 << 20, 1 << 20), "id") as table:
        parts = [
            *table.split([0.5, 0.5], seed=3)[0].split([0.6, 0.4]),
            table.split([0.5, 0.5], 3)[1],
        ]
        counts = [part.count() for part in parts]
        assert (table.count(), table.estimate(), store.fetched) == (10_000, (10_000, 120_000), [])
        rows = [part.read().tolist() for part in parts]
    assert len(store.rows) == 2
    assert counts == [*map(len, rows)] == pytest.approx([3000, 2000, 5000], abs=150)
    assert sorted(row for own in rows for row in own) == list(range(10_000))


def test_a_split_does_not_depend_on_the_size_of_packs():
    found = []
    for pack_bytes in (100, 1 << 20):
        with served(counting(1000, pack_bytes), "id") as table:
            found.append(sorted(table.split([0.9, 0.1], seed=5)[1].read()))
    assert found[0] == found[1]


def test_batches_mix_data_that_was_written_sorted():
    labels = np.repeat(np.arange(200), 500)
    with served(counting(100_000, 16_000, 500_000, label=labels), "label") as table:
        for rank in range(4):
            loader = Loader(table, 64, shuffle=True, shuffle_bytes=200_000, rank=rank, world_size=4)
            variety = np.mean([len(set(batch)) for batch in loader if len(batch) == 64])
            assert variety > 0.85 * 200 * (1 - (1 - 1 / 200) ** 64)  # That of a uniform shuffle.


def test_only_the_selected_columns_are_fetched_and_options_apply():
    store = counting(500, a=np.arange(500, dtype="int8"), b=np.ones(500), c=np.zeros((500, 4)))
    with served(store, [Stack(["b", "id"]), Column("row_number", dtype="int32")]) as table:
        matrix, ordinals = table.read()
    assert {names for _, names in store.fetched} == {("b", "id")}
    assert matrix.tolist() == [[1, ordinal] for ordinal in ordinals]


def test_the_ordinal_gives_way_to_a_column_of_its_name():
    with served(counting(5, row_number=np.arange(5) * 2)) as table:
        assert list(table.read()) == ["id", "row_number"]
        own, ordinals = replace(table, columns=["row_number", "row_number_"]).read()
    assert own.tolist() == (2 * ordinals).tolist()


def test_a_bad_sample_is_named_by_its_ordinal(tmp_path):
    store = counting(900, value=[None if i == 617 else i for i in range(900)])
    with served(store, "value") as table:
        for options in ({}, {"cache": tmp_path}):
            with pytest.raises(DataError, match="is null in the row with row_number=617 of"):
                list(Loader(table, 10, shuffle=True, **options))
        assert replace(table, nulls="skip").count() == 899


def test_a_shape_comes_from_the_first_value_that_there_is():
    values = [None] * 400 + [b"\1\2\3"]
    with served(counting(401, value=values), Column("value", dtype="uint8", fill=0)) as table:
        assert table.split([0.5, 0.5])[0].read().shape[1:] == (3,)


def test_large_samples_that_meet_in_one_pack_are_dealt_apart(monkeypatch):
    monkeypatch.setattr(packing, "_MAX_PACK_BYTES", 30_000)
    values = [bytes(10_000 if i % 7 == 0 else 1) for i in range(49)]
    store = counting(49, 10_500, 1 << 20, value=values)
    assert max(len(row.get("value", b"")) for row in store.rows.values()) < 30_000


def test_a_dataset_looks_samples_up_by_index_and_by_ordinal():
    with served(store := counting(3000), "id") as table:
        order, indices = table.read(), Random(0).choices(range(3000), k=500)
        dataset = CassandraDataset(table)
        store.fetched.clear()
        for _ in range(2):
            assert torch.stack(dataset.__getitems__(indices)).tolist() == order[indices].tolist()
        assert set(Counter(store.fetched).values()) == {1}
        chosen = CassandraDataset(table, keys=[2999, 4, 3000], queue_bytes=1)
        with pytest.warns(UserWarning, match="fetch a whole pack for one sample.*cache="):
            assert chosen.__getitems__([1, 0, 1]) == [4, 2999, 4]
        with pytest.raises(DataError, match="no row with row_number=3000"):
            chosen[2]


def _flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        (lambda rows: rows.pop(3), "Pack 3 of the packed table ks.packed is missing"),
        (lambda rows: rows[3].pop("id"), "Pack 3 .* its column 'id' is missing"),
        (lambda rows: rows[3].update(id=b"\0"), "its column 'id' is cut short"),
        (lambda rows: rows[3].update(id=rows[3]["id"][:-8]), "its column 'id' fails its checksum"),
        (lambda rows: rows[3].update(id=_flipped(rows[3]["id"], 3)), "fails its checksum"),
        (lambda rows: rows[3].update(id=_flipped(rows[3]["id"], 99)), "fails its checksum"),
        (lambda rows: rows[3].update(id=rows[3]["twin"]), "fails its checksum"),
        (lambda rows: rows[3].update(rows[4]), "fails its checksum"),
        (lambda rows: rows[-1].update({MANIFEST: b"{"}), "manifest .* cannot be read"),
        (
            lambda rows: rows[-1].update({MANIFEST: rows[-1][MANIFEST].replace(b",10,", b",9,")}),
            "manifest .* fails its checksum",
        ),
    ],
)
def test_damage_is_an_error_that_says_where_it_is(damage, finding):
    damage((store := counting(2000, 2001, twin=np.arange(2000))).rows)
    with served(store, "id") as table, pytest.raises(DataError, match=f"{finding}.*write it again"):
        table.read()


def test_a_table_without_its_manifest_is_half_written():
    del (store := counting(100)).rows[MANIFEST_PACK]
    with served(store) as table, pytest.raises(SchemaError, match=r"half written.*DROP TABLE"):
        table.count()


def test_a_newer_format_is_refused():
    (store := counting(1)).rows[MANIFEST_PACK][MANIFEST] = b'{"fastcass": 3}'
    with served(store) as table, pytest.raises(SchemaError, match=r"format 3.*Upgrade fastcass"):
        table.count()


def test_what_needs_the_server_to_see_samples_is_refused():
    with served(counting(10)) as table:
        with pytest.raises(ConfigError, match=r"is packed.*where= cannot choose"):
            replace(table, where="id = 3").read()
        with pytest.raises(ConfigError, match=r"is packed.*Leave sharding= out"):
            list(Loader(table, 4, sharding=RangeShards("id", [5])))


def test_the_hash_of_arrays_is_that_of_orders():
    assert layout._hashed(np.array([0, 7, 2**40])).tolist() == [mix(0), mix(7), mix(2**40)]


def test_the_stored_sample_opens_and_keeps_its_orders():
    stored = json.loads(SAMPLE.read_text())
    rows = {
        int(key): {n: v.encode() if n == MANIFEST else bytes.fromhex(v) for n, v in row.items()}
        for key, row in stored["rows"].items()
    }
    with served(MemoryStore(rows), nulls="mask") as table:
        batch, ids = table.read(), replace(table, columns="id", nulls="raise")
        assert batch["id"].values.tolist() == stored["order"]
        assert batch["pair"].values.tolist() == [[i / 2, -i] for i in stored["order"]]
        assert batch["pair"].values.dtype == "float16"
        assert batch["note"] == [None if i % 5 == 1 else "n" * (i % 3) for i in stored["order"]]
        assert np.diff(batch["tokens"].values.offsets).tolist() == [i % 4 for i in stored["order"]]
        assert flat(Loader(ids, 8, shuffle=True, seed=1)) == stored["shuffled"]
        assert flat(Loader(ids, 8, rank=1, world_size=3)) == stored["second_of_three"]
        assert ids.split([0.7, 0.3], seed=2)[1].read().tolist() == stored["split"]
