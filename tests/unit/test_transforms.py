import random
import time
from collections import UserDict

import numpy as np
import pytest

import fastcass
from fastcass._pipeline.transforms import collate, samples_of
from fastcass.errors import ConfigError, DataError, StoppedError
from tests.support.encoding import int32
from tests.support.epochs import flat, interrupted, listed, resumed
from tests.support.scripted import ScriptedNode, ScriptedTable
from tests.support.together import on_threads


def noisy(sample):
    return sample + random.random() + np.random.random()


def test_transform_takes_samples_and_batch_transform_their_stack(node):
    columns = {"n": "id", "raw": "payload"}
    loader = fastcass.Loader(
        fastcass.Table("ks.t", columns, cluster=node.address),
        3,
        transform=lambda row: {"n": 2 * row["n"], "pair": (row["raw"][0], str(row["n"]))},
        batch_transform=lambda batch: batch | {"sum": batch["n"].sum()},
    )
    batch = next(iter(loader))
    assert (batch["n"].tolist(), batch["n"].dtype, batch["sum"]) == ([0, 2, 4], "int32", 6)
    assert (batch["pair"][0].tolist(), batch["pair"][1]) == ([0, 1, 2], ["0", "1", "2"])


def test_samples_of_a_batch_are_those_of_a_loader_without_a_batch_size(node):
    forms = [{"ragged": True}, {"pad_to": 9}, {"dtype": "uint16"}, {}]
    columns = ["id", *(fastcass.Column("payload", **form) for form in forms)]
    table = fastcass.Table("ks.t", columns, nulls="mask", cluster=node.address)
    singles = iter(fastcass.Loader(table, None))
    for sample in samples_of(next(iter(fastcass.Loader(table, 7)))):
        assert repr(sample) == repr(next(singles))


def test_random_transforms_repeat_and_resume_and_differ_by_epoch_rank_and_seed(ids):
    def make(**options):
        return fastcass.Loader(ids, 500, transform=noisy, **options)

    def noise(loader):
        return tuple(np.round(np.array(flat(loader)[:3]) % 1, 6))

    whole = listed(make())
    before, state = interrupted(make(), 3)
    assert before + listed(resumed(make(), state)) == whole
    loader = make()
    others = [loader, loader, make(seed=1), make(rank=1, world_size=2)]
    assert len({noise(each) for each in others}) == 4
    assert whole[0][0] % 1 != pytest.approx(whole[1][0] % 1)


def test_the_trainings_own_random_numbers_are_left_alone(ids):
    def draws(batches):
        random.seed(5)
        np.random.seed(5)
        return [(random.random(), np.random.random()) for _ in batches]

    assert draws(fastcass.Loader(ids, 1000, transform=noisy)) == draws(range(5))


@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_a_failing_transform_never_looks_like_the_end(ids, raised, seen):
    def fail(sample):
        raise raised

    batches = iter(fastcass.Loader(ids, 10, transform=fail))
    with pytest.raises(seen):
        next(batches)
    with pytest.raises(StoppedError):
        next(batches)


@pytest.mark.parametrize(
    "samples", [[np.zeros(2), np.zeros(3)], [(1, 2), (1,)], [{"a": 1}, {"b": 1}]]
)
def test_samples_that_differ_are_refused(samples):
    with pytest.raises(DataError, match="differ"):
        collate(samples, np.stack)


def test_any_mapping_is_a_record_and_a_list_of_text_is_a_value():
    batch = collate([UserDict(n=1, words=["a", "b"]), UserDict(n=2, words=["c", "d"])], np.stack)
    assert (batch["n"].tolist(), batch["words"]) == ([1, 2], [["a", "b"], ["c", "d"]])
    assert collate([["a", "b"], ["c", "d"]], np.stack) == [["a", "b"], ["c", "d"]]


def test_mistakes(ids):
    with pytest.raises(ConfigError, match=r"transform=.* a function"):
        fastcass.Loader(ids, 10, transform=[abs])
    with pytest.raises(ConfigError, match="needs a batch_size"):
        list(fastcass.Loader(ids, None, batch_transform=abs))


@pytest.mark.parametrize(
    ("batch_size", "argument", "function"),
    [
        (10, "transform", lambda sample: None),
        (10, "transform", lambda sample: sample if sample % 7 else None),
        (None, "transform", lambda sample: None),
        (10, "batch_transform", lambda batch: None),
    ],
)
def test_a_transform_that_returns_none_is_refused(ids, batch_size, argument, function):
    with pytest.raises(DataError, match=f"^{argument}= returned None"):
        next(iter(fastcass.Loader(ids, batch_size, **{argument: function})))


def test_a_transform_may_pass_a_null_on():
    rows = [[int32(0), b"a"], [int32(1), None]]
    with ScriptedNode(ScriptedTable({"id": "int", "note": "text"}, rows)) as node:
        table = fastcass.Table("ks.t", ["id", "note"], cluster=node.address)
        assert list(fastcass.Loader(table, 2, transform=lambda row: row[1])) == [["a", None]]


def slowly_noisy(batch):
    first = random.random()
    time.sleep(0.001)
    return batch + first + np.random.random()


def test_loaders_on_several_threads_keep_their_own_random_numbers(ids):
    def epoch(seed):
        return listed(fastcass.Loader(ids, 100, seed=seed, batch_transform=slowly_noisy))

    expected, before = [epoch(seed) for seed in range(3)], random.getstate()
    assert on_threads(epoch, range(3)) == expected
    assert random.getstate() == before


def test_a_transform_may_wait_for_a_loader_on_another_thread(ids, monkeypatch):
    def first_of_another(batch):
        inner = fastcass.Loader(ids, 3, batch_transform=abs)
        return on_threads(lambda loader: next(iter(loader)), [inner])[0]

    monkeypatch.setattr("fastcass._pipeline.transforms._GENERATORS_TIMEOUT_SECONDS", 0.01)
    with pytest.warns(UserWarning, match="random numbers may not repeat"):
        batch = next(iter(fastcass.Loader(ids, 10, batch_transform=first_of_another)))
    assert batch.tolist() == [0, 1, 2]
