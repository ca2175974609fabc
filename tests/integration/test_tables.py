"""Keys, views, drivers' own objects, and changes under a running scan."""

import pickle

import pytest
from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import DCAwareRoundRobinPolicy, TokenAwarePolicy

from fastcass import Loader, RangeShards, Stack, Table
from fastcass._sources.cassandra.client import Client
from fastcass.errors import ConfigError, SchemaError
from tests.support.epochs import flat, interrupted, listed, resumed
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

CITIES = ["Oslo", "a AND b = ?", "é"]


@pytest.fixture(scope="module")
def visits(db):
    rows = [
        (n, city, step, n * 10 + step) for n in range(60) for city in CITIES for step in range(3)
    ]
    definition = 'n int, "City" text, step int, v int, PRIMARY KEY ((n, "City"), step)'
    return db.create(definition, 'n, "City", step, v', rows)


@pytest.mark.parametrize(
    ("where", "params", "wanted"),
    [
        ('n = ? AND "City" = ?', [7, "é"], lambda n, city, step: (n, city) == (7, "é")),
        (
            '"City" IN ? and step >= ? AND N in (?, ?, 5, 5, 999)',
            [CITIES[1:], 1, 40, 3],
            lambda n, city, step: city != "Oslo" and step >= 1 and n in (3, 5, 40),
        ),
        (
            "n IN ? AND \"City\" = 'a AND b = ?'",
            [range(100)],
            lambda n, city, step: city == CITIES[1],
        ),
        ('n IN ? AND "City" = ?', [[], "Oslo"], lambda n, city, step: False),
    ],
)
def test_a_where_that_fixes_the_partition_key(db, visits, where, params, wanted):
    expected = [v for *key, v in db.select(visits, 'n, "City", step, v') if wanted(*key)]
    table = db.table(visits, "v", where=where, params=params)
    assert table.read().tolist() == expected
    shards = [flat(Loader(table, 4, rank=rank, world_size=3)) for rank in range(3)]
    assert [row for shard in shards for row in shard] == expected
    assert sorted(v for part in table.split([0.5, 0.5]) for v in part.read()) == sorted(expected)


def test_listed_partitions_are_the_only_ones_read_with_a_query_each(db, large, monkeypatch):
    queries, fetch, ids = set(), Client.fetch, [5, 70, 900]

    def recorded(client, query, *rest):
        queries.add((query.statement.text, query.values))
        return fetch(client, query, *rest)

    monkeypatch.setattr(Client, "fetch", recorded)
    assert sorted(db.table(large[0], "id", where="id IN ?", params=[ids]).read()) == ids
    assert sorted(values for _, values in queries) == [(key.to_bytes(4),) for key in ids]


def test_listed_keys_shuffle_resume_and_shard_by_range(db, visits):
    table = db.table(visits, "v", where='n IN ? AND "City" = ?', params=[range(50), "é"])
    options = {"shuffle": True, "shuffle_bytes": 500}
    whole = listed(Loader(table, 8, **options))
    first, state = interrupted(Loader(table, 8, **options), 7)
    assert first + listed(resumed(Loader(table, 8, **options), state)) == whole
    late = Loader(table, 8, rank=1, world_size=2, sharding=RangeShards("step", [2]))
    assert sorted(flat(late)) == [n * 10 + 2 for n in range(50)]


def test_part_of_a_partition_key_is_a_filter(db, visits):
    with pytest.raises(ConfigError, match="allow_filtering=True"):
        db.table(visits, "v", where="n = 7").read()
    assert len(db.table(visits, "v", where="n = 7", allow_filtering=True).read()) == 9


def test_a_materialized_view(db):
    name = db.create("id int PRIMARY KEY, label int")
    db.session.execute(
        f"CREATE MATERIALIZED VIEW {name}_by_label AS SELECT * FROM {name} "
        "WHERE label IS NOT NULL AND id IS NOT NULL PRIMARY KEY (label, id)"
    )
    db.insert(name, "id, label", [(key, key % 7) for key in range(200)])
    eventually(lambda: len(db.select(f"{name}_by_label", "id")) == 200)
    rows = db.table(f"{name}_by_label", Stack(["label", "id"], dtype="int32")).read()
    assert list(map(tuple, rows.tolist())) == db.select(f"{name}_by_label", "label, id")


def test_the_users_session_is_copied_and_left_open(db, large):
    name, order = large
    table = pickle.loads(pickle.dumps(Table(name, "id", cluster=db.session)))
    assert table.read().tolist() == order
    assert db.session.execute("SELECT key FROM system.local").one()


def test_the_users_cluster_gives_its_level_and_data_centre(db, large):
    host, port = db.address.split(":")
    policy = TokenAwarePolicy(DCAwareRoundRobinPolicy("datacenter1"))
    profile = ExecutionProfile(policy, consistency_level=ConsistencyLevel.LOCAL_QUORUM)
    with Cluster([host], int(port), execution_profiles={EXEC_PROFILE_DEFAULT: profile}) as cluster:
        table = Table(large[0], "id", cluster=cluster)
        assert (table.cluster.consistency, table.cluster.local_dc) == (
            "LOCAL_QUORUM",
            "datacenter1",
        )
        assert table.read().tolist() == large[1]
        assert not cluster.is_shutdown


def test_lz4_through_a_forwarded_port(db, large):
    name, order = large
    sizes = {}
    for compression in ("none", "lz4"):
        with Proxy(db.address) as proxy:
            table = Table(name, ["id", "half"], cluster=proxy.address)
            assert table.read(compression=compression)[0].tolist() == order
            sizes[compression] = proxy.reply_bytes
    assert sizes["none"] > 16 * len(order) > 1.2 * sizes["lz4"]


def test_columns_that_are_added_and_dropped_between_pages(db):
    name = db.create(
        "id int PRIMARY KEY, m int, z int", "id, m, z", [(i, i, -i) for i in range(900)]
    )
    loaders = [Loader(db.table(name), 10, queue_bytes=4000, concurrency=1) for _ in range(2)]
    first, second = map(iter, loaders)
    seen = [next(first)]
    next(second)
    db.session.execute(f"ALTER TABLE {name} ADD a int")
    db.table(name, ["id", "m", "z"]).read()  # Prepares the same text again, elsewhere.
    seen += first
    assert all(
        list(batch) == ["id", "m", "z"] and (batch["z"] == -batch["id"]).all() for batch in seen
    )
    assert sorted(flat(batch["m"] for batch in seen)) == list(range(900))
    db.session.execute(f"ALTER TABLE {name} DROP m")
    with pytest.raises(SchemaError, match=r"changed.*Undefined column name m"):
        list(second)
