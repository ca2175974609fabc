"""Loaders under several threads, with batches large enough for the decoder to release the GIL."""

import asyncio
import gc
import os
import threading

import numpy as np
import pytest

from fastcass import Column, Loader, Table
from fastcass._util.process_lock import ProcessLock
from tests.support.scripted import ScriptedNode, ScriptedTable
from tests.support.together import on_threads
from tests.support.waiting import eventually, fastcass_threads

ROWS = 3000
COLUMNS = ["id", Column("payload", dtype="uint8"), Column("payload", ragged=True)]


@pytest.fixture(scope="module")
def images():
    with ScriptedNode(ScriptedTable.counting(ROWS, payload_bytes=8000)) as node:
        yield Table("ks.t", COLUMNS, cluster=node.address)


def checked_ids(batch):
    ids, pixels, ragged = batch
    assert (pixels == (ids % 251)[:, None]).all()
    assert np.array_equal(ragged.values, pixels.ravel())
    return ids.tolist()


def epoch(batches):
    return sorted(key for batch in batches for key in checked_ids(batch))


@pytest.mark.parametrize("cached", [False, True])
def test_epochs_of_one_loader_on_several_threads(images, tmp_path, cached):
    with Loader(images, 500, shuffle=True, cache=tmp_path if cached else None) as loader:
        for _ in range(3):
            assert on_threads(epoch, [loader] * 4) == [list(range(ROWS))] * 4


async def test_two_async_epochs_gathered(images, tmp_path):
    async def gathered(loader):
        return epoch([batch async for batch in loader])

    with Loader(images, 500, cache=tmp_path) as loader:
        for _ in range(8):
            epochs = await asyncio.gather(gathered(loader), gathered(loader))
            assert epochs == [list(range(ROWS))] * 2


def test_threads_that_share_an_iterator_share_its_batches(images):
    with Loader(images, 100) as loader:
        shares = on_threads(epoch, [iter(loader)] * 4)
    assert sorted(key for share in shares for key in share) == list(range(ROWS))


def test_threads_that_open_a_loader_together_leave_one_engine_to_close(ids):
    before = fastcass_threads()

    def begin(loader):
        next(batches := iter(loader))
        return batches

    for _ in range(10):
        with Loader(ids, 10) as loader:
            running = on_threads(begin, [loader] * 8)
            names = [thread.name for thread in fastcass_threads() - before]
            assert names.count("fastcass-engine") == 1
        del running


async def test_closing_after_a_wait_that_timed_out_reports_nothing(node, ids, caplog):
    release, before = threading.Event(), fastcass_threads()
    node.script = lambda request: not release.wait(20)
    loader = Loader(ids, 10)
    batches = aiter(loader)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(batches), 0.2)
    loader.close()
    release.set()
    del batches
    gc.collect()
    await asyncio.to_thread(eventually, lambda: fastcass_threads() <= before)
    gc.collect()
    assert "never retrieved" not in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.timeout(30)
def test_a_lock_that_another_thread_held_is_free_in_a_forked_child():
    lock = ProcessLock()
    on_threads(lambda held: held.current.acquire(), [lock])
    if (child := os.fork()) == 0:
        with lock.current:
            os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
