"""Packed tables on a real node."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import count
from random import Random

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import fastcass
from fastcass import Column, Loader, Stack
from fastcass.cli import main
from fastcass.errors import ConfigError, DataError, SchemaError
from fastcass.torch import CassandraDataset, DataLoader
from tests.support.arrays import every_column, rows_of
from tests.support.generated import SCALARS, generate_type, scalar
from tests.support.packed import small_packs

_numbers = count()


def pack(db, data, **options):
    name = f"test.p{next(_numbers)}"
    assert fastcass.write(name, data, packed=True, cluster=db.address, **options).table == name
    return name


@pytest.fixture(scope="module")
def sorted_table(db):
    """Ten classes of 6,000 samples each, written in the order of their labels."""
    random, labels = np.random.default_rng(0), np.repeat(np.arange(10), 6000)
    features = 0.25 * random.normal(size=(10, 32))[labels] + random.normal(size=(60_000, 32))
    data = {"x": features.astype("float32"), "label": labels}
    with small_packs(16 << 10, 1 << 20):
        return pack(db, data), data


def test_every_form_of_array_comes_back(db):
    columns = every_column(np.random.default_rng(1), 30, 0.2)
    with small_packs(20_000, 100_000):
        table = db.table(pack(db, columns), nulls="mask")
    batch, order = table.read(), np.argsort(replace(table, columns="row_number").read())
    for name, column in columns.items():
        found = rows_of(batch[name])
        assert [found[place] for place in order] == rows_of(column), name


def test_a_copy_of_a_table_of_any_types_reads_as_that_table_does(db):
    random = Random(4)
    types = [*map(scalar, SCALARS), *(generate_type(random, db, 2) for _ in range(12))]
    names = [f"c{place}" for place in range(len(types))]
    definition = ", ".join(f"{name} {each.cql}" for name, each in zip(names, types, strict=True))
    rows = [
        (i // 5, i, *(each.value(random) if random.random() < 0.8 else None for each in types))
        for i in range(60)
    ]
    key = "part int, id int"
    name = db.create(
        f"{key}, {definition}, PRIMARY KEY (part, id)", f"part, id, {', '.join(names)}", rows
    )
    columns = {
        n: Column(n, ragged=each.is_numeric_collection)
        for n, each in zip(names, types, strict=True)
    }
    source = db.table(name, columns | {"id": "id"}, nulls="mask")
    copy = replace(source, name=f"{name}_packed")
    with small_packs(4000, 20_000):
        assert fastcass.write(copy.name, source, packed=True).rows == 60  # On the table's cluster.

    def samples(table):
        return sorted((int(sample["id"]), repr(sample)) for sample in Loader(table, None))

    assert samples(copy) == samples(source)
    plain = [replace(each, columns=["id", *names[:15]]).to_arrow() for each in (copy, source)]
    assert plain[0].sort_by("id") == plain[1].sort_by("id")
    with pytest.warns(UserWarning, match="one partition may land in two splits"):
        copy.split([0.5, 0.5])[0].count()


def test_a_copy_holds_the_chosen_rows_and_records_the_options_of_columns(db):
    rows = [(i, i % 2, bytes([i] * 6) if i % 10 else None, i / 2) for i in range(100)]
    name = db.create("id int PRIMARY KEY, odd int, image blob, b float", "id, odd, image, b", rows)
    columns = [Column("image", dtype="uint8", shape=(2, 3)), Stack(["id", "b"])]
    source = db.table(name, columns, where="odd = 0", allow_filtering=True, nulls="skip")
    part = source.split([0.5, 0.5])[0]
    batch = db.table(pack(db, part)).read()
    assert list(batch) == ["image", "id", "b"]
    assert sorted(batch["id"]) == sorted(part.read()[1][:, 0])
    assert batch["image"].tolist() == [[[i] * 3] * 2 for i in batch["id"]]


def test_a_model_learns_as_well_as_from_a_uniform_shuffle(db, sorted_table):
    name, data = sorted_table
    features, labels = map(torch.from_numpy, data.values())

    def accuracy(epochs):
        model = torch.nn.Linear(32, 10)
        torch.nn.init.zeros_(model.weight), torch.nn.init.zeros_(model.bias)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
        for batches in epochs:
            for x, y in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
        return 100 * (model(features).argmax(1) == labels).float().mean().item()

    def in_order(order):
        return [(features[some], labels[some]) for some in order.split(128)]

    generator = torch.Generator().manual_seed(0)
    uniform = accuracy(in_order(torch.randperm(60_000, generator=generator)) for _ in range(2))
    # The buffer holds a third of the table, and as many packs as it does at the default sizes.
    with DataLoader(
        db.table(name, ["x", "label"]), 128, shuffle=True, shuffle_bytes="4MiB"
    ) as ours:
        assert accuracy([ours] * 2) > uniform - 1
    assert accuracy([in_order(torch.arange(60_000))] * 2) < uniform - 5


def test_only_the_selected_columns_are_fetched(db, sorted_table):
    loader = Loader(db.table(sorted_table[0], "label"), 1000, shuffle=True)
    assert sum(map(len, loader)) == 60_000
    assert 8 * 60_000 < loader.stats.bytes < 9 * 60_000


def test_the_cap_on_rows_counts_samples(db, sorted_table):
    loader = Loader(db.table(sorted_table[0], "label"), 1000, max_rows_per_s=40_000)
    assert sum(map(len, loader)) == 60_000
    assert loader.stats.seconds > 1.2


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("cached", [False, True])
def test_a_dataset_serves_workers(db, sorted_table, tmp_path, cached):
    name, data = sorted_table
    options = {"cache": tmp_path} if cached else {}
    dataset = CassandraDataset(db.table(name, ["row_number", "x"]), **options)
    some = torch.utils.data.Subset(dataset, range(0, 60_000, 97))
    for ordinals, features in torch.utils.data.DataLoader(some, 64, shuffle=True, num_workers=2):
        assert np.array_equal(features, data["x"][ordinals])
    assert len(dataset) == 60_000


def test_inspect_describes_the_samples(db, sorted_table):
    result = CliRunner().invoke(main, ["inspect", sorted_table[0], "--hosts", db.address, "--json"])
    report = json.loads(result.output)
    assert report["estimate"]["rows"] == 60_000
    assert [column["becomes"] for column in report["columns"]] == ["float32 (B, 32)", "int64 (B,)"]
    assert report["advice"] == []


def test_a_failed_write_leaves_a_table_that_is_known_to_be_half_written(db):
    def batches():
        yield {"x": np.arange(50_000)}
        raise OSError("the disk is gone")

    with small_packs(10_000, 100_000), pytest.raises(OSError, match=r"half written.*DROP TABLE"):
        fastcass.write("test.half", batches(), packed=True, cluster=db.address)
    assert db.select("test.half", "fastcass_pack")
    with pytest.raises(SchemaError, match="only half written"):
        db.table("test.half").read()


def test_damage_on_the_server_is_found_and_a_new_comment_does_no_harm(db):
    with small_packs(1000, 100_000):
        name = pack(db, {"x": np.arange(500)})
    db.session.execute(f"ALTER TABLE {name} WITH comment = 'owned by the ranking team'")
    assert sorted(db.table(name, "x").read()) == list(range(500))
    db.session.execute(f"UPDATE {name} SET x = 0x{'00' * 40} WHERE fastcass_pack = 2")
    with pytest.raises(DataError, match=r"Pack 2 .* is damaged"):
        db.table(name).read()
    db.session.execute(f"DELETE FROM {name} WHERE fastcass_pack = 2")
    with pytest.raises(DataError, match=r"Pack 2 .* is missing"):
        db.table(name).read()


def test_what_cannot_work_is_refused_with_the_reason(db, sorted_table):
    name, data, to = sorted_table[0], {"label": [1]}, {"cluster": db.address}
    with pytest.raises(SchemaError, match="is packed, so it takes no upserts"):
        fastcass.write(name, data, if_exists="upsert", **to)
    with pytest.raises(SchemaError, match=r"exists.*Choose another name\.$"):
        fastcass.write(name, data, packed=True, **to)
    for options, reason in [
        ({"if_exists": "upsert"}, "cannot add"),
        ({"key": "label"}, "its number"),
        ({"ttl": 60}, "expire one by one"),
    ]:
        with pytest.raises(ConfigError, match=reason):
            fastcass.write("test.never", data, packed=True, **options, **to)
    with pytest.raises(ConfigError, match="where= cannot choose"):
        db.table(name, where="label = ?", params=[1]).read()


def test_the_comment_makes_the_first_release_refuse_the_table(db, sorted_table):
    query = "SELECT comment FROM system_schema.tables WHERE keyspace_name='test' AND table_name=%s"
    (row,) = db.session.execute(query, [sorted_table[0].removeprefix("test.")])
    assert json.loads(row.comment)["fastcass"] == 2


@pytest.mark.slow
def test_writing_and_reading_ten_times_the_data_takes_no_more_memory(db):
    program = """
import resource, sys, numpy as np, fastcass
name, address, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
batches = ({"x": np.full((1000, 1000), i, "float32")} for i in range(count))
fastcass.write(name, batches, packed=True, cluster=address)
limits = {"shuffle_bytes": "16MiB", "queue_bytes": "32MiB"}
table = fastcass.Table(name, "x", cluster=address)
assert sum(map(len, fastcass.Loader(table, 256, shuffle=True, **limits))) == 1000 * count
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""

    def peak_kib(batches):
        arguments = [f"test.p{next(_numbers)}", db.address, str(batches)]
        return int(subprocess.check_output([sys.executable, "-c", program, *arguments]))

    assert peak_kib(250) < peak_kib(25) + (64 << 10)
