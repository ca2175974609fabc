"""What a cache gives, against a scripted node that counts its requests."""

import json
import os
import shutil
import stat
import threading
import time
from functools import partial
from itertools import islice
from pathlib import Path

import pytest
import torch
from cassandra.auth import AuthProvider

import fastcass
from fastcass import Loader
from fastcass.errors import ConfigError, DataError, StoppedError
from fastcass.torch import CassandraIterableDataset, DataLoader
from tests.support.caches import SAMPLE_ID, pieces
from tests.support.encoding import int32
from tests.support.epochs import flat, interrupted, listed, resumed
from tests.support.scripted import ScriptedNode, ScriptedTable
from tests.support.waiting import settled

ALL = list(range(5000))
SMALL = {"shuffle_bytes": 20_000, "page_bytes": 900}


def thin_out(folder, state):
    if state == "partial":
        for piece in pieces(folder)[::3]:
            piece.unlink()
    elif state == "empty":
        shutil.rmtree(folder)


@pytest.mark.parametrize("state", ["empty", "partial", "full"])
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True}, {"shuffle": True, "rank": 1, "world_size": 3, "steps_per_epoch": 40}],
)
def test_rows_order_and_checkpoints_are_those_without_a_cache(ids, tmp_path, state, options):
    plain = partial(Loader, ids, 64, **options, **SMALL)

    def cached():
        list(plain(cache=tmp_path / "c"))
        thin_out(tmp_path / "c", state)
        return plain(cache=tmp_path / "c")

    reference, loader = plain(), cached()
    whole = listed(reference)
    assert [listed(loader), listed(loader)] == [whole, listed(reference)]
    for steps in (1, 23, 39):
        for first, second in ((plain, cached), (cached, plain)):
            before, saved = interrupted(first(), steps)
            assert before + listed(resumed(second(), saved)) == whole


def test_a_warm_epoch_sends_no_row_query_whatever_its_order_or_batch_size(node, tmp_path):
    table = fastcass.Table(
        "ks.t", ["id", fastcass.Column("payload", dtype="uint16")], cluster=node.address
    )
    filling = Loader(table, 100, cache=tmp_path)
    list(filling)
    assert (filling.stats.cached_rows, filling.stats.pages > 0) == (0, True)
    node.requests.clear()
    for loader in (filling, Loader(table, 7, shuffle=True, in_order=False, cache=tmp_path)):
        keys, payloads = zip(*loader, strict=True)
        assert (sorted(flat(keys)), payloads[0].shape[1]) == (ALL, 4)
        assert (loader.stats.cached_rows, loader.stats.pages) == (5000, 0)
    assert node.requests == []


def test_an_abandoned_epoch_keeps_its_finished_pieces(ids, tmp_path):
    # The small queue keeps the read-ahead within a batch or two of the loop.
    loader = Loader(ids, 100, cache=tmp_path, queue_bytes=16_000, **SMALL)
    batches = iter(loader)
    list(islice(batches, 25))
    settled(lambda: loader.stats.pages)
    batches.close()
    assert flat(loader) == ALL
    assert 2000 < loader.stats.cached_rows < 3000
    assert not list(tmp_path.rglob("*.unfinished"))


def test_it_is_a_copy_until_it_is_refreshed_or_too_old(node, ids, tmp_path, monkeypatch):
    def change_first_row(value):
        node.table.rows[0][0] = int32(value)

    loader = Loader(ids, 5000, cache=tmp_path, cache_max_age="1h")
    list(loader)
    change_first_row(-1)
    assert flat(loader)[0] == 0
    loader.refresh_cache()
    assert flat(loader)[0] == -1
    change_first_row(-2)
    now = time.time()
    for minutes, first in ((59, -1), (61, -2)):
        monkeypatch.setattr(time, "time", lambda later=60 * minutes: now + later)
        assert flat(loader)[0] == first
        assert loader.stats.cache_age == pytest.approx(3540 if minutes == 59 else 0, abs=30)
    assert len({piece.parent for piece in pieces(tmp_path)}) == 1


@pytest.mark.parametrize("warm", [False, True])
def test_a_refresh_in_mid_epoch_loses_no_row_and_lets_no_old_one_in(node, ids, tmp_path, warm):
    loader, other = (Loader(ids, 100, cache=tmp_path) for _ in range(2))
    if warm:
        list(loader)
    batches = iter(loader)
    first = flat(islice(batches, 10))
    other.refresh_cache()
    next(iter(other))
    assert first + flat(batches) == ALL
    node.table.rows[-1][0] = int32(-1)
    assert flat(other)[-1] == -1


def test_a_refresh_probes_the_table_again(node, tmp_path):
    table = fastcass.Table("ks.t", fastcass.Column("payload", dtype="uint8"), cluster=node.address)
    make = partial(Loader, table, 100, shuffle=True)
    node.table = ScriptedTable.counting(10, payload_bytes=3)
    list(old := make(cache=tmp_path))
    grown = ScriptedTable.counting(4000, payload_bytes=5)
    node.table, grown.id = grown, node.table.id
    (new := make(cache=tmp_path)).refresh_cache()
    old.set_epoch(0)
    assert listed(new) == listed(old) == listed(make())


def test_closing_ends_a_warm_epoch_too(ids, tmp_path):
    list(loader := Loader(ids, 100, cache=tmp_path))
    next(batches := iter(loader))
    loader.close()
    with pytest.raises(StoppedError, match="closed"):
        list(batches)


def test_closing_ends_the_threads_of_a_filling_epoch_and_of_an_outdated_one(ids, tmp_path):
    before = set(threading.enumerate())
    loader = Loader(ids, 100, cache=tmp_path, **SMALL)
    next(outdated := iter(loader))
    loader.refresh_cache()
    next(filling := iter(loader))
    ours = {thread for thread in set(threading.enumerate()) - before if "fastcass" in thread.name}
    assert sum(thread.name != "fastcass-decode" for thread in ours) >= 3
    loader.close()
    assert not any(thread.is_alive() for thread in ours)
    assert not list(tmp_path.rglob("*.unfinished"))
    for batches in (outdated, filling):
        with pytest.raises(StoppedError, match="closed"):
            list(batches)


def test_ranks_and_workers_share_a_folder(node, ids, tmp_path):
    def epochs():
        ranks = [
            DataLoader(ids, 99, rank=r, world_size=2, even=None, cache=tmp_path) for r in (0, 1)
        ]
        dataset = CassandraIterableDataset(ids, 99, cache=tmp_path)
        workers = torch.utils.data.DataLoader(dataset, None, num_workers=2)
        return flat(ranks[0]) + flat(ranks[1]), sorted(flat(workers))

    assert epochs() == (ALL, ALL)
    node.requests.clear()
    assert (epochs(), node.requests) == ((ALL, ALL), [])


def test_a_bad_row_is_still_named(node, tmp_path):
    table = fastcass.Table("ks.t", fastcass.Column("id", dtype="uint8"), cluster=node.address)
    for _ in range(2):
        with pytest.raises(DataError, match="in the row with id=256"):
            list(Loader(table, 64, cache=tmp_path))


def test_files_are_private_and_only_ours_are_removed(node, tmp_path):
    cluster = fastcass.ClusterConfig(node.address, username="reader", password="hunter2")
    loader = Loader(fastcass.Table("ks.t", "id", cluster=cluster), 100, cache=tmp_path / "c")
    list(loader)
    for path in tmp_path.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or not any(
            word in path.read_bytes() for word in (b"hunter2", b"reader")
        )
    theirs = [folder / "notes.piece" for folder in pieces(tmp_path)[0].parents[:3]]
    for path in theirs:
        path.write_text("mine")
    loader.refresh_cache()
    assert sorted(pieces(tmp_path)) == sorted(theirs)


def test_a_directory_of_another_user_is_refused(ids, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(ConfigError, match="another user"):
        list(Loader(ids, 100, cache=tmp_path))


def test_mistakes(ids, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="cannot be used"):
        list(Loader(ids, 100, cache=tmp_path / "file"))
    with pytest.raises(ConfigError, match="give a path"):
        Loader(ids, 100, cache=True)
    with pytest.raises(ConfigError, match="no cache"):
        Loader(ids, 100).refresh_cache()


@pytest.mark.parametrize("version", [1, 2])
def test_the_stored_sample_of_each_format_is_read_without_a_row_query(tmp_path, version):
    """That of format 2 was filled with its columns in the other order."""
    (sample,) = (Path(__file__).parents[2] / f"samples/cache-{version}").iterdir()
    shutil.copytree(sample, tmp_path / f"{sample.name}-{os.getuid()}")
    assert json.loads((sample / "copy.json").read_text())["fastcass_cache_format"] == version
    empty = ScriptedTable.counting(0)
    empty.id = SAMPLE_ID
    with ScriptedNode(empty) as node:
        columns = ["id", fastcass.Column("payload", dtype="uint8")]
        (batch,) = Loader(
            fastcass.Table("ks.t", columns, cluster=node.address), 999, cache=tmp_path
        )
        assert node.requests == []
    assert batch[0].tolist() == list(range(500))
    assert batch[1].tolist() == [[row % 251] * 2 for row in range(500)]


def test_a_role_has_its_own_copy_and_a_seed_or_transform_does_not(ids, tmp_path):
    def cached_rows(**options):
        list(loader := Loader(ids, 100, cache=tmp_path, password="pw", **options))
        return loader.stats.cached_rows

    assert [cached_rows(username=role) for role in ("ann", "bob")] == [0, 0]
    assert cached_rows(username="ann", shuffle=True, seed=7, batch_transform=abs) == 5000


def test_a_copy_takes_its_values_and_four_bytes_for_each_cell(node, tmp_path):
    list(Loader(fastcass.Table("ks.t", cluster=node.address), 100, cache=tmp_path))
    size = sum(piece.stat().st_size for piece in pieces(tmp_path))
    assert size == pytest.approx(5000 * (4 + 4 + 4 + 8), rel=0.01)


def test_a_login_that_names_no_role_is_given_no_cached_rows(ids, tmp_path):
    class Ticket(AuthProvider):
        pass

    def cached_rows(**login):
        list(loader := Loader(ids, 100, cache=tmp_path, auth_provider=Ticket(), **login))
        return loader.stats.cached_rows

    with pytest.warns(UserWarning, match="cache= is not used.*Ticket.*username="):
        assert [cached_rows(), cached_rows()] == [0, 0]
    assert [cached_rows(username=role) for role in ("ann", "bob", "ann")] == [0, 0, 5000]
