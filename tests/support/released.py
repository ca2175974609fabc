"""What a release has promised about real tables: orders, states and the names of cached files.

`tests/samples/released-1.json` holds the results of commit ad77ed3, and is never edited. It was
made there with `python -m tests.support.released FILE`. A later release adds a file of its own.
"""

import hashlib
import json
import random
import sys
import tempfile
import uuid
from pathlib import Path
from unittest import mock

import numpy as np
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.metadata import Murmur3Token

from fastcass import Column, CompositeShards, Loader, RangeShards, Table
from fastcass._sources.cache.entry import CacheEntry
from fastcass.local import LocalCassandra
from tests.support.epochs import interrupted, listed, resumed

SMALL = {"shuffle": True, "shuffle_bytes": 6000}
RANGES, COMPOSITE = RangeShards("c", [40, 90]), CompositeShards("c", [40, 90])


def create_tables(session, address):
    """The tables by name. Their ids are fixed, because a cache's key holds the id."""
    first = min(range(500), key=lambda key: Murmur3Token.hash_fn(key.to_bytes(4)))
    contents = {
        "narrow": (
            "id int PRIMARY KEY, v int, never text",
            "id, v",
            [(i, None if i % 7 == 0 else i) for i in range(5000)],
        ),
        "wide": (
            "k int, c int, id int, PRIMARY KEY (k, c)",
            "k, c, id",
            [(k, c, 150 * k + c) for k in range(20) for c in range(150)],
        ),
        "fat": (
            "id int PRIMARY KEY, image blob",
            "id, image",
            [(i, bytes([i % 251]) * 20_000) for i in range(1200)],
        ),
        "skewed": (
            "k int, c int, id int, image blob, PRIMARY KEY (k, c)",
            "k, c, id, image",
            [
                (k, c, 1000 * k + c, bytes(8000))
                for k in range(500)
                for c in range(300 if k == first else 1)
            ],
        ),
    }
    session.execute(
        "CREATE KEYSPACE released WITH replication = "
        "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    for number, (name, (definition, names, rows)) in enumerate(contents.items(), start=1):
        table_id = uuid.UUID(int=number, version=4)
        session.execute(f"CREATE TABLE released.{name} ({definition}) WITH ID = {table_id}")
        markers = ", ".join("?" * len(rows[0]))
        insert = session.prepare(f"INSERT INTO released.{name} ({names}) VALUES ({markers})")
        execute_concurrent_with_args(session, insert, rows)

    def table(name, columns="id", **options):
        return Table(f"released.{name}", columns, cluster=address, **options)

    narrow, images = table("narrow"), ["id", Column("image", dtype="uint8")]
    return {
        "narrow": narrow,
        "skipping": table("narrow", "v", nulls="skip"),
        "split": narrow.split([0.7, 0.3], seed=5)[1],
        "split twice": narrow.split([0.8, 0.2])[0].split([0.5, 0.5], seed=1)[0],
        "listed": table("narrow", where="id IN ?", params=[range(0, 6000, 20)]),
        "literals": table("wide", where="k IN (1, 2, 3, 999)  AND c >= ?", params=[10]),
        "filtered": table("narrow", where="v > ?", params=[3000], allow_filtering=True),
        "wide": table("wide"),
        "fat": table("fat", images),
        "skewed": table("skewed", images),
    }


def _drawn(sample):
    return [int(sample), random.getrandbits(30), int(np.random.randint(1 << 30))]


def _ids(batch):
    return batch[0]


# Each is a table, the arguments of its loaders, and their number of ranks.
ORDERS = {
    "token order": ("narrow", {}, 3),
    "seed 0": ("narrow", {"shuffle": True}, 1),
    "seed 7 on three ranks": ("narrow", {"shuffle": True, "seed": 7}, 3),
    "the largest seed": ("narrow", {"shuffle": True, "seed": 2**64 - 1}, 2),
    "small windows": ("narrow", SMALL, 2),
    "skipped nulls": ("skipping", SMALL, 2),
    "few steps": ("narrow", {"steps_per_epoch": 9}, 2),
    "few shuffled steps": ("narrow", {"steps_per_epoch": 9, **SMALL}, 2),
    "padded steps": ("wide", {"steps_per_epoch": 40, **SMALL}, 3),
    "transform seeds": ("split", {"shuffle": True, "seed": 3, "transform": _drawn}, 2),
    "a split": ("split", SMALL, 2),
    "a split of a split": ("split twice", {"shuffle": True}, 1),
    "listed keys": ("listed", {"shuffle": True}, 2),
    "literal keys": ("literals", SMALL, 1),
    "a filter": ("filtered", {"shuffle": True}, 2),
    "wide partitions": ("wide", {"shuffle": True}, 2),
    "partitions larger than a window": ("wide", {"shuffle": True, "shuffle_bytes": 1000}, 1),
    "ranges": ("wide", {"sharding": RANGES}, 2),
    "shuffled ranges": ("wide", {"sharding": RANGES, **SMALL}, 3),
    "composite ranges": ("wide", {"sharding": COMPOSITE}, 2),
    "shuffled composite ranges": ("wide", {"sharding": COMPOSITE, **SMALL}, 4),
    "large rows": ("fat", {"shuffle": True, "batch_transform": _ids}, 1),
    "a wide first partition": ("skewed", {"shuffle": True, "batch_transform": _ids}, 1),
    "steps from a wide first partition": (
        "skewed",
        {"steps_per_epoch": 3, "batch_transform": _ids},
        1,
    ),
}
STATES = [
    "skipped nulls",
    "few steps",
    "padded steps",
    "a split",
    "a split of a split",
    "literal keys",
    "partitions larger than a window",
    "shuffled ranges",
    "composite ranges",
    "seed 7 on three ranks",
]
CACHES = ["skipped nulls", "a split of a split", "literal keys", "composite ranges", "large rows"]


def loaders(tables, name, world_size=None, **more):
    table, options, size = ORDERS[name]
    size = world_size or size
    return [
        Loader(tables[table], 50, rank=rank, world_size=size, **options, **more)
        for rank in range(size)
    ]


def digest(loader):
    """Of its next epoch."""
    with loader:
        epoch = json.dumps(list(loader), default=np.ndarray.tolist)
    return hashlib.sha256(epoch.encode()).hexdigest()[:16]


def orders(tables, name):
    """For each rank, a digest of epochs 0, 1 and 5."""
    digests = []
    for loader in loaders(tables, name):
        own = [digest(loader), digest(loader)]
        loader.set_epoch(5)
        digests.append(" ".join([*own, digest(loader)]))
    return digests


def states(tables, name):
    """Each rank's state after five steps of epoch 1. Pages are fixed, as they end its window."""
    saved = []
    for loader in loaders(tables, name, page_bytes=800):
        with loader:
            loader.set_epoch(1)
            saved.append(interrupted(loader, 5)[1])
    return saved


def after(tables, name, saved):
    """Digests of the rest of that epoch: on as many ranks, and then on one more."""
    ranks = [*loaders(tables, name), *loaders(tables, name, len(saved) + 1)]
    return [digest(resumed(loader, saved)) for loader in ranks]


def cached_files(tables, name, folder):
    """The name that is tried for format 1, without its user, and a digest of the pieces' names."""
    with mock.patch.object(CacheEntry, "exists", autospec=True, return_value=False) as exists:
        for loader in loaders(tables, name, cache=folder):
            with loader:
                listed(loader)
    (tried,) = {call.args[0].path.name for call in exists.call_args_list}
    (copy,) = Path(folder).iterdir()
    names = " ".join(sorted(piece.name for piece in copy.rglob("*.piece")))
    return [tried.rpartition("-")[0], hashlib.sha256(names.encode()).hexdigest()[:16]]


def record(tables):
    results = {"orders": {name: orders(tables, name) for name in ORDERS}}
    results |= {"states": {}, "after": {}, "caches": {}}
    for name in STATES:
        results["states"][name] = saved = states(tables, name)
        results["after"][name] = after(tables, name, saved)
    for name in CACHES:
        with tempfile.TemporaryDirectory() as folder:
            results["caches"][name] = cached_files(tables, name, folder)
    return results


if __name__ == "__main__":
    with LocalCassandra(port=0) as server, server.connect() as session:
        recorded = record(create_tables(session, server.address))
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in each.items())
        + "\n}"
        for part, each in recorded.items()
    )
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(parts) + "\n}\n")
