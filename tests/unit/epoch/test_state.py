import asyncio
import dataclasses
import json
from pathlib import Path

import pytest

import fastcass
from fastcass import Loader
from fastcass._sources import cluster
from fastcass.errors import ClusterError, StateError
from fastcass.torch import CassandraIterableDataset, DataLoader
from tests.support.encoding import int32
from tests.support.epochs import flat, interrupted, listed, positions_in, resumed, saved
from tests.support.scripted import ScriptedNode, error
from tests.support.waiting import eventually

ALL = list(range(5000))
SHUFFLED = {"shuffle": True, "shuffle_bytes": 5000}


@pytest.mark.parametrize("options", [{}, SHUFFLED], ids=["plain", "shuffled"])
def test_the_borders_of_an_epoch(ids, options):
    loader = Loader(ids, 1000, **options)
    before = saved(loader)
    first, at_last_batch = interrupted(loader, 5)
    second = listed(loader)
    after = saved(loader)
    third = listed(loader)
    assert listed(resumed(loader, before)) == first
    assert [listed(resumed(loader, at_last_batch)), listed(loader)] == [[], second]
    assert listed(resumed(loader, after)) == third


def test_saving_right_after_loading_changes_nothing(ids):
    _, state = interrupted(Loader(ids, 64, **SHUFFLED), 9)
    loader = resumed(Loader(ids, 64, **SHUFFLED), state)
    iter(loader)
    assert saved(loader) == state


@pytest.mark.filterwarnings("ignore:The loaded state")
def test_set_epoch_keeps_a_resume_of_the_same_epoch_only(ids):
    loader = Loader(ids, 1000, **SHUFFLED)
    _, state = interrupted(loader, 2)
    for epoch, steps in [(0, 3), (1, 5)]:
        resumed(loader, state).set_epoch(epoch)
        assert len(list(loader)) == steps


def test_a_state_after_break_is_the_position_and_the_next_epoch_is_whole(ids):
    loader = Loader(ids, 1000)
    for _ in loader:
        break
    assert flat(resumed(Loader(ids, 1000), saved(loader))) == ALL[1000:]
    assert flat(loader) == ALL


def test_the_state_of_an_earlier_step_serves_a_loop_that_reads_ahead(ids):
    loader = Loader(ids, 1000, **SHUFFLED)
    expected = listed(loader)
    assert (
        listed(resumed(Loader(ids, 1000, **SHUFFLED), loader.state_dict(steps=4))) == expected[4:]
    )
    with pytest.raises(StateError, match="steps=1"):
        loader.state_dict(steps=1)


@pytest.mark.parametrize("options", [{}, SHUFFLED], ids=["plain", "shuffled"])
def test_fixed_steps_resume_inside_their_rows_and_inside_their_padding(ids, options):
    def make():
        return Loader(ids, 400, steps_per_epoch=30, **options)

    loader = make()
    loader.set_epoch(2)
    states = [(batch.tolist(), saved(loader)) for batch in loader]
    for step in (0, 11, 12, 20, 26, 29):
        assert listed(resumed(make(), states[step][1])) == [
            batch for batch, _ in states[step + 1 :]
        ]


def test_the_state_after_a_failure_resumes(node, ids):
    loader = Loader(ids, 100, request_timeout=0.1)
    list(loader)
    node.script = lambda request: request.values[0][0] < 0x80 and error(0x1000)
    seen = []
    with pytest.raises(ClusterError):
        seen.extend(loader)
    state = saved(loader)
    with pytest.raises(ClusterError):
        list(resumed(loader, state))
    node.script = None
    assert flat(seen) + flat(loader) == ALL  # A failure before any batch does not spend the resume.


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        ({"name": "ks.other"}, {}, "table is 'ks.t' in the state and 'ks.other' here"),
        ({"columns": "payload"}, {}, "columns is 'id'"),
        ({"where": "id > 0"}, {}, "where is None"),
        ({"nulls": "skip"}, {}, "nulls is 'raise'"),
        ({}, {"seed": 1}, "seed is '0' in the state and '1' here"),
        ({}, {"shuffle": True}, "shuffle is False"),
        ({}, {"rank": 1}, "lacks the position of rank 1 of 2.*own state"),
        ({}, {"world_size": 3}, "lacks the position of rank 1 of 2.*list of all"),
    ],
)
def test_another_loaders_state_is_refused_by_name(ids, table, options, words):
    _, state = interrupted(Loader(ids, 10, world_size=2), 1)
    other = Loader(dataclasses.replace(ids, **table), 10, **{"world_size": 2} | options)
    with pytest.raises(StateError, match=words):
        other.load_state_dict(state)


def test_damaged_future_mixed_and_other_splits_states_are_refused(ids):
    loader = Loader(ids, 10)
    (_, state), (_, later) = interrupted(loader, 1), interrupted(resumed(loader, saved(loader)), 1)
    impossible = state | {"progress": state["progress"].replace('"first":0', '"first":99')}
    for wrong, words in [
        ({}, "not a whole"),
        ([], "not a whole"),
        (json.dumps(state), "not a whole"),
        (impossible, "impossible"),
        (state | {"fastcass_format": 99}, "Upgrade"),
        (state | {"fastcass_format": "1"}, "not a whole"),
        ([state, later], "one step"),
    ]:
        with pytest.raises(StateError, match=words):
            loader.load_state_dict(wrong)
    with pytest.raises(StateError, match="split is None"):
        Loader(ids.split([0.5, 0.5])[0], 10).load_state_dict(state)


def test_ranks_that_have_finished_or_not_begun_are_shared_out_too(ids):
    done, begun, waiting = (Loader(ids, 100, rank=rank, world_size=3) for rank in range(3))
    seen = flat(done) + [row for batch in interrupted(begun, 4)[0] for row in batch]
    states = [saved(loader) for loader in (done, begun, waiting)]
    for world_size in (2, 3):
        new = [Loader(ids, 100, rank=rank, world_size=world_size) for rank in range(world_size)]
        assert sorted(seen + [row for each in new for row in flat(resumed(each, states))]) == ALL


def test_a_state_is_small_and_holds_no_password(node):
    cluster = fastcass.ClusterConfig(node.address, username="trainer", password="hunter2")
    _, state = interrupted(
        Loader(fastcass.Table("ks.t", "id", cluster=cluster), 10, **SHUFFLED), 99
    )
    assert len(json.dumps(state)) < 1000
    assert "hunter2" not in json.dumps(state)


@pytest.mark.parametrize("name", ["plain", "shuffled", "two ranks to one"])
def test_states_stored_in_format_1_resume_as_they_did(ids, name):
    sample = json.loads((Path(__file__).parents[2] / "samples/state-1.json").read_text())[name]
    rest = flat(resumed(Loader(ids, 64, **sample["options"]), sample["state"]))
    assert (len(rest), rest[:8], rest[-8:]) == (sample["rows"], sample["first"], sample["last"])


async def test_a_batch_whose_wait_was_cancelled_is_not_counted(ids):
    loader = Loader(ids, 10)
    batches = aiter(loader)
    await anext(batches)
    waiting = asyncio.ensure_future(anext(batches))
    await asyncio.sleep(0)
    waiting.cancel()
    eventually(lambda: loader.stats.batches == 2)
    assert flat(resumed(Loader(ids, 10), saved(loader))) == ALL[10:]


def test_saving_needs_no_cluster(node, ids):
    with Loader(ids, 10, sharding=fastcass.CompositeShards("id", [])) as loader:
        next(iter(loader))
    node.close()
    assert positions_in(saved(loader))["0"]["steps"] == 1


def test_a_loader_that_batches_a_dataset_shares_its_state(ids):
    dataset = CassandraIterableDataset(ids)
    dataset.load_state_dict(interrupted(Loader(ids, 4), 2)[1])
    assert next(iter(DataLoader(dataset, 4))).tolist() == ALL[8:12]
    assert flat(resumed(Loader(ids, 4), saved(dataset))) == ALL[12:]


def test_the_size_of_a_state_for_each_rank_and_no_address(node, ids):
    _, state = interrupted(Loader(ids, 10, world_size=2, **SHUFFLED), 9)
    assert len(json.dumps(state)) == pytest.approx(500, rel=0.2)
    assert len(json.dumps(positions_in(state))) == pytest.approx(250, rel=0.2)
    assert "127.0.0.1" not in json.dumps(state)


def test_a_change_outside_the_window_is_no_error(node, ids):
    _, state = interrupted(Loader(ids, 100), 25)
    node.table.rows[0][0] = node.table.rows[-1][0] = int32(-1)
    assert flat(resumed(Loader(ids, 100), state)) == [*ALL[2500:-1], -1]


def test_a_state_resumes_on_a_ring_that_has_changed(node, ids):
    _, state = interrupted(Loader(ids, 10, page_bytes=80, shuffle_bytes=240), 20)
    assert positions_in(state)["0"]["runs"][0]["bookmark"]
    same = resumed(Loader(ids, 10), state)
    assert flat(same) == ALL[200:]
    with ScriptedNode(node.table, [node.table.tokens[100]]) as joined:
        node.peers = [joined]
        changed = resumed(Loader(ids, 10), state)
        assert flat(changed) == ALL[200:]
    assert same.stats.bytes < changed.stats.bytes == 8 * 5000


def test_spacing_in_where_matters_only_inside_quotes(ids):
    def loader(where):
        return Loader(dataclasses.replace(ids, where=where), 10)

    state = saved(loader("payload = 'a b'"))
    assert saved(resumed(loader("payload  =\n'a b'"), state)) == state
    with pytest.raises(StateError, match="where_literals"):
        loader("payload = 'a  b'").load_state_dict(state)
    first = {"fastcass_format": 1, "epoch": 3, "readers": 1, "positions": {"0": None}}
    first["reads"] = json.loads(state["reads"])
    del first["reads"]["where_literals"]  # As the first release wrote it, for either text.
    assert saved(resumed(loader("payload = 'a  b'"), first))["epoch"] == 3


def test_another_partitioner_refuses_a_state_and_does_not_use_the_cache(ids, tmp_path, monkeypatch):
    with Loader(ids, 100, cache=tmp_path) as loader:
        list(loader)
        _, state = interrupted(loader, 3)
    open_plain = cluster.open_plain

    def renamed(table, sharding, info, *others):
        return open_plain(table, sharding, info._replace(partitioner="RandomPartitioner"), *others)

    monkeypatch.setattr(cluster, "open_plain", renamed)
    with pytest.raises(StateError, match=r"came from .*Murmur3.*now come from .*Random"):
        list(resumed(Loader(ids, 100), state))
    with Loader(ids, 100, cache=tmp_path) as loader:
        list(loader)
    assert not loader.stats.cached_rows
