"""Every kind of table under generated loader options, against a model in plain Python."""

from collections import Counter
from tempfile import TemporaryDirectory

import numpy as np
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcass
from fastcass import Column, Loader
from tests.support.application import AppTable, cql, enumerate_sequences, partitions_of, served
from tests.support.epochs import resumed, saved

TYPES = {"sensor": "int", "day": "int", "hour": "int", "id": "int"}
TYPES |= {"kind": "text", "feats": cql("map", "text", "int"), "tags": cql("list", "text")}


def rows_from(first_id):
    keys = [key for key in np.ndindex(5, 3, 5) if sum(key) % 7 and key[:2] != (2, 1)]
    return [
        (*key, n, "abc"[n % 3], {"id": n} | ({"b": 1} if n % 11 else {}), [str(n)] * (n % 3))
        for n, key in enumerate(keys, first_id)
    ]


ROWS = [rows_from(0), rows_from(1000)]


def single(rows, value=lambda row: row[3]):
    return [value(row) for row in rows]


def windows(rows, *arguments, **options):
    found = enumerate_sequences(partitions_of(rows, 2, 1), *arguments, **options)
    return [single(window) for window in found]


def whole(rows, last=0):
    return [single(own[-last:]) for own in partitions_of(rows, 2, 1).values()]


def buckets(row):
    return [xxhash.xxh3_64_intdigest(tag.encode()) % 997 for tag in row[6]]


def no_fifth(ids):
    return ids % 5 > 0


# How to make each kind of table, and its samples. Without a model, they are those of `read()`.
KINDS = {
    "categories": (
        lambda make: make(["id", Column("kind", categories=["c", "a"], unknown=9)]),
        lambda rows: single(rows, lambda row: [row[3], {"c": 0, "a": 1, "b": 9}[row[4]]]),
    ),
    "map": (
        lambda make: make(Column("feats", keys=["id", "b"]), nulls="skip"),
        lambda rows: [[row[3], 1] for row in rows if "b" in row[5]],
    ),
    "longest": (
        lambda make: make(["id", Column("tags", hash_buckets=997, pad_to="longest")]),
        lambda rows: single(rows, lambda row: [row[3], buckets(row)]),
    ),
    "filter": (
        lambda make: make("id").filter(no_fifth),
        lambda rows: [n for n in single(rows) if n % 5],
    ),
    "sample": (lambda make: make("id").sample({"a": 0.5, "b": 1, "c": 0.2}, by="kind"), None),
    "resample": (lambda make: make("id").sample(0.7, resample=True), None),
    "row split": (lambda make: make("id").split([0.7, 0.3], by="row")[0], None),
    "sequences": (lambda make: make("id").sequences(2), lambda rows: windows(rows, 2)),
    "across": (
        lambda make: make("id").sequences(6, stride=2, across="day"),
        lambda rows: windows(rows, 6, 2, 1),
    ),
    "gaps": (
        lambda make: make("id").filter(no_fifth).sequences(3, across="day"),
        lambda rows: windows(rows, 3, 1, 1, lambda row: row[3] % 5),
    ),
    "partitions": (lambda make: make("id").partitions(), whole),
    "last": (lambda make: make("id").partitions(last=3), lambda rows: whole(rows, 3)),
}


def samples(batch):
    if isinstance(batch, fastcass.Ragged | fastcass.Padded):
        return [row.tolist() for row in batch.rows()]
    if isinstance(batch, tuple):
        return [list(each) for each in zip(*map(samples, batch), strict=True)]
    return batch.tolist()


def counted(found):
    return Counter(map(repr, found))


@settings(max_examples=100)
@given(
    kind=st.sampled_from(list(KINDS)),
    shuffle=st.sampled_from([False, True, "stable"]),
    world_size=st.sampled_from([1, 2]),
    virtual_ranks=st.sampled_from([None, 2]),
    flags=st.fixed_dictionaries(dict.fromkeys(["mix", "cache", "desc", "count"], st.booleans())),
    seed=st.integers(0, 3),
)
def test_each_sample_comes_once_and_resumes_from_every_batch(
    kind, shuffle, world_size, virtual_ranks, flags, seed
):
    build, model = KINDS[kind]
    sources = [AppTable(TYPES, rows, 2, 1, ("hour",) * flags["desc"]) for rows in ROWS]
    with served(*sources) as make, TemporaryDirectory() as folder:
        numbers = range(1 + flags["mix"])
        tables = [build(lambda *a, n=n, **k: make(*a, number=n, **k)) for n in numbers]
        each = (model(ROWS[n]) if model else samples(tables[n].read()) for n in numbers)
        expected = [sample for own in each for sample in own]

        def loader(rank):
            return Loader(
                fastcass.mix(tables) if flags["mix"] else tables[0],
                12,
                shuffle=shuffle,
                seed=seed,
                rank=rank,
                world_size=world_size,
                virtual_ranks=virtual_ranks,
                cache=folder if flags["cache"] else None,
                length="count" if flags["count"] else None,
                shuffle_bytes=2000,
            )

        found = []
        for rank in range(world_size):
            with loader(rank) as first:
                steps = [(samples(batch), saved(first)) for batch in first]
                if flags["count"] and kind != "resample":
                    assert len(first) == len(steps)
            batches = [batch for batch, _ in steps]
            assert virtual_ranks or all(len(batch) == 12 for batch in batches[:-1])
            found += [sample for batch in batches for sample in batch]
            for done, (_, state) in enumerate(steps, start=1):
                with loader(rank) as second:
                    assert [*map(samples, resumed(second, state))] == batches[done:]
        assert counted(found) == counted(expected)
