"""Epochs on a real node, while a writer that never pauses changes the table."""

import threading
import uuid
from collections import Counter
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from random import Random

import pytest

import fastcass
from fastcass import CompositeShards, Loader, RangeShards
from tests.support.epochs import flat, interrupted, resumed, saved

KEYED = "k text, c int, id int, version int, PRIMARY KEY (k, c)"
DESCENDING = "WITH CLUSTERING ORDER BY (c DESC)"


def row(k, c):
    return f"user {k}", c, 10_000 * k + c


@contextmanager
def writer(db, name, partitions, width, seed):
    """Updates any row, and inserts, deletes and lets expire only those with an odd `c`."""
    prepare = db.session.prepare
    insert = prepare(f"INSERT INTO {name} (k, c, id) VALUES (?, ?, ?) USING TTL ?")
    update = prepare(f"UPDATE {name} SET version = ? WHERE k = ? AND c = ?")
    delete = prepare(f"DELETE FROM {name} WHERE k = ? AND c = ?")
    stop, writes, random = threading.Event(), [], Random(seed)

    def write():
        while not stop.is_set():
            k, c = random.randrange(partitions), 2 * random.randrange(width)
            db.session.execute(update, (len(writes), *row(k, c)[:2]))
            db.session.execute(insert, (*row(k + random.choice([0, partitions]), c + 1), c % 4))
            db.session.execute(delete, row(k, 2 * random.randrange(width) + 1)[:2])
            writes.append(k)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield writes
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("shuffle", ["stable", False])
@pytest.mark.parametrize(
    ("partitions", "width", "table_options", "sharding"),
    [
        (600, 1, "", None),
        (2, 300, DESCENDING, None),
        (6, 100, "", RangeShards("c", [50, 120])),
        (6, 100, DESCENDING, CompositeShards("c", [77])),
    ],
    ids=["narrow", "wide", "ranges", "composite"],
)
def test_each_row_that_lasts_comes_once(db, shuffle, partitions, width, table_options, sharding):
    rows = [row(k, c) for k in range(partitions) for c in range(2 * width)]
    name = db.create(KEYED, "k, c, id", rows, table_options)
    options = {"shuffle": shuffle, "sharding": sharding, "shuffle_bytes": 4000, "page_bytes": 1500}
    random, seen, states, resumes = Random(width), [], None, 0
    with writer(db, name, partitions, width, seed=width) as writes:
        while not (states and all(state["epoch"] for state in states)):
            size, earlier, states = random.choice([1, 2, 3]), states, []
            for rank in range(size):
                with Loader(db.table(name, "id"), 16, rank=rank, world_size=size, **options) as own:
                    if earlier:
                        own.load_state_dict(earlier)
                    seen += flat(islice(own, random.randint(1, 12) if resumes < 6 else None))
                    states.append(saved(own))
            resumes += 1
    assert resumes > 3
    assert len(writes) > resumes
    assert max(Counter(seen).values()) == 1
    assert {key for _, c, key in rows if c % 2 == 0} <= {*seen} != {key for *_, key in rows}


ORDERED = {
    "text": ["", "a", "ab", "b", "z", "é", "\uffff", "😀"],
    "blob": [b"", b"\x00", b"\x00\x00", b"\x7f", b"\x80", b"\xff"],
    "boolean": [False, True],
    "tinyint": [-128, -1, 0, 127],
    "bigint": [-(2**63), -1, 0, 2**40],
    "varint": [-(2**70), -129, -1, 0, 128, 2**70],
    "decimal": [*map(Decimal, ["-1e30", "-0.5", "0", "0.05", "0.5", "12", "1e30"])],
    "double": [float("-inf"), -1.5, -0.0, 0.0, 2.0, float("inf"), float("nan")],
    "timestamp": [datetime(1950, 1, 1), datetime(1970, 1, 1), datetime(2030, 1, 1)],
    "date": [date(1, 1, 1), date(1969, 12, 31), date(1970, 1, 1), date(9999, 1, 1)],
    "time": [time(0), time(1, 2, 3), time(23, 59)],
    "inet": ["0.0.0.1", "10.0.0.1", "200.0.0.1", "::2", "fe80::1"],
    "uuid": [uuid.UUID(int=Random(n).getrandbits(128), version=1 + n % 2 * 3) for n in range(8)],
    "timeuuid": [
        uuid.UUID(int=Random(n // 2).getrandbits(64) << 64 | n << 55 ^ n % 2 << 7, version=1)
        for n in range(8)
    ],
    "frozen<list<int>>": [[], [-1], [-1, 0], [0], [1, -5]],
    "frozen<tuple<int, text>>": [(None, "a"), (-1, None), (-1, "a"), (3, "")],
}


@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_a_resume_finds_its_place_after_a_deleted_key_of_any_type(db, order):
    for cql_type, values in ORDERED.items():
        name = db.create(
            f"k int, c {cql_type}, id int, PRIMARY KEY (k, c)",
            options=f"WITH CLUSTERING ORDER BY (c {order})",
        )
        rows = [(0, value, number) for number, value in enumerate(values)]
        delete = db.session.prepare(f"DELETE FROM {name} WHERE k = 0 AND c = ?")
        db.insert(name, "k, c, id", rows)
        with Loader(db.table(name, "id"), 1) as loader:
            batches = [(batch.item(), saved(loader)) for batch in loader]
            for step, (number, state) in enumerate(batches):
                db.session.execute(delete, [values[number]])
                later = [number for number, _ in batches[step + 1 :]]
                assert flat(resumed(loader, state)) == later, (cql_type, step)
                db.insert(name, "k, c, id", rows[number : number + 1])


def test_a_mix_of_two_keyspaces_and_a_packed_copy_resumes_with_the_same_batches(db, large):
    db.session.execute(
        "CREATE KEYSPACE IF NOT EXISTS other WITH replication = "
        "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    fastcass.write("other.mixed", {"n": range(-500, 0)}, packed=True, cluster=db.address)
    packed = db.table("other.mixed", fastcass.Column("n", dtype="int64"))
    plain = db.table(large[0], fastcass.Column("id", dtype="int64"))

    def make():
        mixed = fastcass.mix([plain, packed], [3, 1], stop="first")
        return Loader(mixed, 100, shuffle=True, length="count")

    with make() as loader, make() as first, make() as second:
        whole = [batch.tolist() for batch in loader]
        before, state = interrupted(first, 7)
        assert before + [batch.tolist() for batch in resumed(second, state)] == whole
        assert len(loader) == len(whole) == 20
    assert {sum(key < 0 for key in batch) for batch in whole[:-1]} == {25}
    assert sorted(key for batch in whole for key in batch if key < 0) == [*range(-500, 0)]
