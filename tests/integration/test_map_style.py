import multiprocessing
import pickle
import uuid

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, WeightedRandomSampler, random_split

import fastcass
from fastcass._sources.cassandra.node import Node
from fastcass.errors import ConfigError, DataError, StoppedError
from fastcass.torch import CassandraDataset, DataLoader
from tests.support.database import Database
from tests.support.together import on_threads

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
LOADERS = pytest.mark.parametrize("loader", [torch.utils.data.DataLoader, DataLoader])


@pytest.fixture(scope="module")
def table(db):
    rows = ((i, [i, -i], i % 3) for i in range(1000))
    name = db.create(
        "id int PRIMARY KEY, features list<float>, label int", "id, features, label", rows
    )
    return db.table(name, ["id", "features"])


@pytest.fixture(scope="module")
def dataset(table):
    with CassandraDataset(table, keys=range(1000)) as made:
        yield made


@pytest.fixture(scope="module")
def events(db):
    """Composite keys of varying length, a null, and a partition with only a static value."""
    rows = [(f"u{'x' * (i % 4)}", i % 2, uuid.UUID(int=i), i or None) for i in range(200)]
    definition = "who text, day int, at uuid, n int, note text STATIC, PRIMARY KEY ((who, day), at)"
    name = db.create(definition, "who, day, at, n", rows)
    db.insert(name, "who, day, note", [("alone", 0, "static")])
    return name, rows


def ids_of(batches):
    batches = list(batches)
    ids, features = (torch.cat(column) for column in zip(*batches, strict=True))
    assert torch.equal(features, torch.stack([ids, -ids], 1).float())
    return ids.tolist()


def test_scanned_keys_are_in_the_order_of_read(table):
    dataset = CassandraDataset(table)
    assert ids_of(torch.utils.data.DataLoader(dataset, 300)) == table.read()[0].tolist()
    assert dataset[-1][0] == table.read()[0][-1]


def test_rows_come_in_the_order_asked_with_repeats(dataset):
    indices = [5, 999, 5, -1, 0, *range(300, 100, -1)]
    samples = dataset.__getitems__(indices)
    assert [int(key) for key, _ in samples] == [index % 1000 for index in indices]
    samples[0][1].zero_()
    assert samples[2][1].tolist() == dataset[torch.tensor(5)][1].tolist() == [5, -5]
    assert dataset.__getitems__([]) == []
    with pytest.raises(IndexError, match="1000"):
        dataset[1000]
    with pytest.raises(TypeError, match="whole number"):
        dataset[1.5]


@LOADERS
def test_samplers_subsets_and_weights(dataset, loader):
    train, test = random_split(dataset, [0.8, 0.2])
    assert ids_of(loader(test, 64)) == list(test.indices)
    assert ids_of(loader(Subset(train, [3, 3, 1]), 2)) == [train.indices[i] for i in (3, 3, 1)]
    sampler = WeightedRandomSampler([0] * 998 + [1, 1], 100)
    assert set(ids_of(loader(dataset, 32, sampler=sampler))) == {998, 999}
    assert ids_of(loader(dataset, batch_sampler=[[7, 2], [9]])) == [7, 2, 9]
    assert [int(key) for key, _ in loader(Subset(dataset, [4, 2]), None)] == [4, 2]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_under_torchs_workers_while_the_parent_is_connected(dataset, method):
    assert dataset[1][0] == 1
    loader = torch.utils.data.DataLoader(
        dataset, 32, shuffle=True, num_workers=2, multiprocessing_context=method
    )
    assert sorted(ids_of(loader)) == list(range(1000))
    assert dataset[2][0] == 2


def test_our_loader_gives_torchs_order_and_transforms_alike_with_any_workers(table, dataset):
    def shuffled(loader, source, **options):
        generator = torch.Generator().manual_seed(3)
        return loader(source, 100, shuffle=True, generator=generator, **options)

    order = ids_of(shuffled(torch.utils.data.DataLoader, dataset))
    assert ids_of(shuffled(DataLoader, dataset)) == order
    assert ids_of(DataLoader(dataset, 100, shuffle=True, seed=3)) == order
    noisy = CassandraDataset(table, keys=range(1000), transform=lambda s: s[0] + torch.rand(()) / 2)
    runs = [
        torch.cat(list(shuffled(DataLoader, noisy, num_workers=n, batch_transform=torch.neg)))
        for n in (0, 2)
    ]
    assert torch.equal(*runs)
    assert (-runs[0]).int().tolist() == order


def test_a_trainer_that_remakes_the_loader_keeps_its_transforms(dataset):
    ours = DataLoader(dataset, 4, transform=lambda s: s[0] + 1, batch_transform=torch.neg)
    remade = torch.utils.data.DataLoader(ours.dataset, 4, collate_fn=ours.collate_fn)
    assert next(iter(remade)).tolist() == next(iter(ours)).tolist() == [-1, -2, -3, -4]


@LOADERS
def test_a_subclass_sees_every_index(table, loader):
    class WithIndex(CassandraDataset):
        def __getitem__(self, index):
            return index, super().__getitem__(index)[0]

    indices, keys = next(iter(loader(WithIndex(table, keys=[8, 6, 8]), batch_sampler=[[2, 1, 1]])))
    assert (indices.tolist(), keys.tolist()) == ([2, 1, 1], [8, 6, 6])


def test_a_subclass_may_have_indices_of_its_own(table):
    class Twice(CassandraDataset):
        def __len__(self):
            return 2 * super().__len__()

        def __getitem__(self, index):
            return super().__getitem__(index // 2)

    assert ids_of(DataLoader(Twice(table, keys=[8, 6]), 4)) == [8, 8, 6, 6]


def test_stop_iteration_in_a_transform_is_no_end(table):
    dataset = CassandraDataset(table, keys=[1, 2], transform=lambda sample: next(iter(())))
    with pytest.raises(StoppedError, match="StopIteration"):
        list(torch.utils.data.DataLoader(dataset, 2))


def test_composite_keys_given_and_scanned(db, events):
    name, rows = events
    table = db.table(name, fastcass.Column("n", fill=0))
    given = CassandraDataset(table, keys=[(who, day, str(at)) for who, day, at, _ in rows])
    assert next(iter(DataLoader(given, 200))).tolist() == list(range(200))
    with pytest.warns(UserWarning, match="1 partitions .* only static"):
        scanned = CassandraDataset(table)
    assert sorted(next(iter(DataLoader(scanned, 300))).tolist()) == list(range(200))


def test_scanned_keys_follow_where_split_and_skipped_nulls(db, events, table):
    chosen = db.table(events[0], "n", where="who = ? AND day = 0", params=["u"], nulls="skip")
    assert [int(n) for n in CassandraDataset(chosen)] == list(range(4, 200, 4))
    for part in table.split([0.3, 0.7]):
        assert ids_of(DataLoader(CassandraDataset(part), 500)) == part.read()[0].tolist()


def test_a_row_that_has_gone_or_is_null_is_named(db, events):
    name, rows = events
    keys = [rows[0][:3], ("u", 0, uuid.UUID(int=7))]
    dataset = CassandraDataset(db.table(name, "n"), keys=keys)
    with pytest.raises(DataError, match=r"'n' is null in the row with who='u', day=0, at=UUID"):
        dataset[0]
    with pytest.raises(DataError, match=r"no row with who='u', day=0, at=UUID\('0.*07'\)"):
        dataset[1]


def test_large_rows_and_small_pages(db):
    name = db.create(
        "id bigint PRIMARY KEY, raw blob", "id, raw", ((i, bytes([i]) * 300_000) for i in range(20))
    )
    for settings in ({}, {"page_bytes": 100, "concurrency": 1}):
        dataset = CassandraDataset(db.table(name, "raw"), keys=np.arange(20), **settings)
        assert dataset.__getitems__(range(20)) == [bytes([i]) * 300_000 for i in range(20)]


def test_keys_are_a_few_arrays_and_pickle(table):
    dataset = CassandraDataset(table)
    assert len(pickle.dumps(dataset)) < 4 * len(dataset) + 3000
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(len, [dataset]) == 1000


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([2**31], "2147483648 for 'id' is not a valid int"),
        (np.array([1.5]), "1.5.* is not a valid int"),
        ([None], "None for 'id'"),
        ("123", "keys is a str"),
    ],
)
def test_bad_keys(table, keys, message):
    with pytest.raises(ConfigError, match=message):
        CassandraDataset(table, keys=keys)


def test_other_mistakes(db, table, dataset, events):
    with pytest.raises(ConfigError, match=r"tuple of \(who, day, at\)"):
        CassandraDataset(db.table(events[0], "n"), keys=[("u", 0)])
    with pytest.raises(ConfigError, match="keys= names the rows"):
        CassandraDataset(table.split([0.5, 0.5])[0], keys=[1])
    with pytest.raises(ConfigError, match="DistributedSampler"):
        DataLoader(dataset, rank=1, world_size=2)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_keys_go_to_their_replicas_in_lists_that_a_guardrail_allows(cassandra, monkeypatch):
    guardrail = {"partition_keys_in_select_fail_threshold": 10}
    with cassandra(2, password="pw", options=guardrail) as cluster, cluster.connect() as session:
        db = Database(cluster.address, session)
        name = db.create("id int PRIMARY KEY", "id", [(key,) for key in range(500)])
        session.execute("CREATE ROLE plain WITH LOGIN = true AND PASSWORD = 'pw'")
        session.execute(f"GRANT SELECT ON {name} TO plain")  # Guardrails spare a superuser.
        asked, execute = {}, Node.execute

        async def recording(node, statement, values, *arguments, **options):
            answer = await execute(node, statement, values, *arguments, **options)
            page = answer.page
            if " IN " in statement.text:
                assert page.row_count <= 10
                asked.update({cell: node.endpoint.address.host for (cell,) in page.cells()})
            return answer

        monkeypatch.setattr(Node, "execute", recording)
        login = {"username": "plain", "password": "pw"}
        loader = DataLoader(CassandraDataset(db.table(name, "id"), keys=range(500), **login), 100)
        assert torch.cat(list(loader)).tolist() == list(range(500))
        owners = session.cluster.metadata.get_replicas
        assert asked == {key: owners("test", key)[0].address for key in asked}
        assert (len(asked), len(set(asked.values()))) == (500, 2)


def test_threads_look_up_large_batches_side_by_side(db):
    rows = [(key, bytes([key]) * 50_000) for key in range(200)]
    name = db.create("id int PRIMARY KEY, image blob", "id, image", rows)
    table = db.table(name, fastcass.Column("image", dtype="uint8"))
    with CassandraDataset(table, keys=range(200)) as shared:

        def are_right(first):
            keys = range(first, first + 50)
            batches = (torch.stack(shared.__getitems__(keys)) for _ in range(5))
            return all((batch == torch.tensor(keys)[:, None]).all() for batch in batches)

        shared.close()  # So that they also connect at once.
        assert all(on_threads(are_right, [0, 50, 100, 150]))


def test_rows_that_the_cache_lacks_are_fetched_by_their_keys(db, tmp_path):
    rows = [(i // 4, f"k{i}", bytes([i % 251]) * 100) for i in range(4000)]
    name = db.create("a int, b text, v blob, PRIMARY KEY (a, b)", "a, b, v", rows)
    table, indices = db.table(name, "v"), list(range(3999, 0, -7))
    expected = CassandraDataset(table).__getitems__(indices)
    with pytest.warns(UserWarning, match="takes no more rows"):
        partial = CassandraDataset(table, cache=tmp_path / "part", cache_max_bytes="200KB")
    assert 0 < sum(map(bool, partial._rows._pieces._mapped.values())) < 8
    assert partial.__getitems__(indices) == expected

    # A spawned worker maps the pieces later, when another process may have written other rows.
    stored = pickle.dumps(CassandraDataset(table, cache=tmp_path / "whole"))
    gone, replaced, other, *_ = (tmp_path / "whole").rglob("*.piece")
    gone.unlink()
    replaced.write_bytes(other.read_bytes() * 2)
    assert pickle.loads(stored).__getitems__(indices) == expected
