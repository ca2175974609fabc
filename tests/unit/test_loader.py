"""Who owns a batch, and what a loader leaves behind."""

import asyncio
import gc
import os
import pickle
import signal
import threading

import numpy as np
import psutil
import pytest

import fastcass
from fastcass import errors
from tests.support.waiting import eventually, fastcass_threads, start_python

ALL = list(range(5000))


def test_a_kept_slice_is_never_overwritten(ids):
    corners = [batch[3:5] for batch in fastcass.Loader(ids, 10)]
    assert np.concatenate(corners).tolist() == [i for i in ALL if i % 10 in (3, 4)]


def test_dropped_batches_share_a_few_slabs(ids):
    loader = fastcass.Loader(ids, 10, queue_bytes="16KiB")  # Nine batches fill its read-ahead.
    assert len({batch.ctypes.data for batch in loader}) <= 12


def test_samples_and_a_dropped_tail(ids):
    assert list(fastcass.Loader(ids, None)) == ALL
    loader = fastcass.Loader(ids, 1024, drop_last=True)
    assert [len(batch) for batch in loader] == [1024] * 4
    stats = loader.stats
    assert (stats.rows, stats.batches, stats.dropped_rows) == (4096, 4, 904)


def test_a_later_epoch_neither_connects_nor_probes(node, ids):
    loader = fastcass.Loader(ids, 100, concurrency=1)
    list(loader), list(loader)  # The check at the start of the second may take a connection.
    accepted = node.accepted
    node.requests.clear()
    list(loader)
    assert (node.accepted, len(node.requests)) == (accepted, loader.stats.pages)


def test_two_epochs_can_run_at_once(ids):
    loader = fastcass.Loader(ids, 100)
    pairs = np.array(list(zip(loader, loader, strict=True)))
    assert pairs[:, 0].ravel().tolist() == pairs[:, 1].ravel().tolist() == ALL


async def test_for_and_async_for_work_inside_a_running_loop(ids):
    async with fastcass.Loader(ids, 64) as loader:
        assert np.concatenate([batch async for batch in loader]).tolist() == ALL
        assert np.concatenate(list(loader)).tolist() == ALL


async def test_the_users_loop_runs_meanwhile_and_a_cancelled_wait_loses_nothing(node, ids):
    release = threading.Event()
    node.script = lambda request: not release.wait(20)
    batches = aiter(fastcass.Loader(ids, 64))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(batches), 0.1)
    release.set()
    assert np.concatenate([batch async for batch in batches]).tolist() == ALL


async def test_async_for_raises_errors(node):
    with pytest.raises(errors.SchemaError, match="idd"):
        await anext(aiter(fastcass.Loader(fastcass.Table("ks.t", "idd", cluster=node.address), 1)))


def test_abandoned_iterators_accumulate_nothing(ids):
    loader = fastcass.Loader(ids, 10)

    def abandon(times):
        for _ in range(times):
            next(iter(loader))
        list(loader)
        gc.collect()
        return len(fastcass_threads()), len(gc.get_objects())

    threads, objects = abandon(20)
    later_threads, later_objects = abandon(200)
    assert later_threads <= threads
    eventually(lambda: len(loader._runner.handle.kept.lifetime._stops) == 1)
    assert later_objects - objects < 200 * 40  # The scripted node keeps a record of each request.


@pytest.mark.parametrize("release", ["close", "collect"])
def test_release_ends_the_thread_and_the_connections(node, ids, release):
    before = fastcass_threads()
    loader = fastcass.Loader(ids, 10)
    batch = next(iter(loader))
    assert node.connections
    if release == "close":
        loader.close()
    else:
        del loader
    eventually(lambda: not node.connections and fastcass_threads() <= before)
    assert batch.tolist() == ALL[:10]


def test_loaders_leave_no_descriptors(node, ids):
    gc.collect()
    before = psutil.Process().num_fds()
    for _ in range(20):
        ids.read()
    eventually(lambda: psutil.Process().num_fds() <= before)


def test_close_from_another_thread_wakes_a_waiting_epoch_with_an_error(node, ids):
    loader = fastcass.Loader(ids, 100)
    list(loader)
    release = threading.Event()
    node.script = lambda request: not release.wait(20)
    threading.Timer(0.2, loader.close).start()
    with pytest.raises(errors.StoppedError, match="closed"):
        list(loader)
    release.set()
    assert sum(map(len, loader)) == 5000


PROGRAM = """
    import sys, fastcass
    loader = fastcass.Loader(fastcass.Table("ks.t", "id", cluster=sys.argv[1]), 10, page_bytes=80)
    batches = iter(loader)
    next(batches)
"""


def test_exit_in_mid_epoch_is_quiet(node):
    with start_python(PROGRAM, node.address) as child:
        assert (*child.communicate(timeout=60), child.returncode) == ("", "", 0)


def test_ctrl_c_ends_a_wait_on_a_frozen_node(node):
    frozen, release = threading.Event(), threading.Event()
    program = PROGRAM + "    print(flush=True)\n    while True: list(loader)"
    handler = "\n    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with start_python(handler + program, node.address) as child:
        child.stdout.readline()
        node.script = lambda request: frozen.set() or not release.wait(60)
        assert frozen.wait(20)
        child.send_signal(signal.SIGINT)
        _, report = child.communicate(timeout=15)
    release.set()
    assert report.rstrip().endswith("KeyboardInterrupt")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_and_leaves_the_parents_epoch_alone(ids):
    loader = fastcass.Loader(ids, 10, page_bytes=400, queue_bytes=20_000)
    batches = iter(loader)
    first = next(batches)
    if not (child := os.fork()):
        try:
            del batches
            gc.collect()
            os._exit(np.concatenate(list(loader)).tolist() != ALL)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert np.concatenate([first, *batches]).tolist() == ALL
    assert loader.stats.retries == 0


def test_a_used_loader_pickles(ids):
    loader = fastcass.Loader(ids, 100)
    list(loader)
    assert sum(map(len, pickle.loads(pickle.dumps(loader)))) == 5000


@pytest.mark.parametrize("name", errors.__all__)
def test_errors_share_a_root_and_pickle(name):
    copy = pickle.loads(pickle.dumps(getattr(errors, name)("what to do")))
    assert isinstance(copy, fastcass.Error)
    assert (type(copy).__name__, str(copy)) == (name, "what to do")


def test_importing_loads_no_framework():
    program = (
        "import sys, fastcass; print({'torch', 'tensorflow', 'pandas', 'ray'} & {*sys.modules})"
    )
    with start_python(program) as child:
        assert child.communicate(timeout=60)[0] == "set()\n"


def test_a_missing_framework_names_its_extra():
    with start_python("import sys; sys.modules['torch'] = None; import fastcass.torch") as child:
        assert "pip install '.[torch]'" in child.communicate(timeout=60)[1]


def test_close_interrupts_a_loader_that_is_still_connecting(node, ids):
    loader, release = fastcass.Loader(ids, 100), threading.Event()
    node.script = lambda request: loader.close() or not release.wait(20)
    with pytest.raises(errors.StoppedError, match="closed"):
        list(loader)
    release.set()


async def test_tasks_can_share_an_async_iterator(ids):
    batches = aiter(fastcass.Loader(ids, 100))

    async def drain():
        return [row async for batch in batches for row in batch.tolist()]

    first, second = await asyncio.gather(drain(), drain())
    assert sorted(first + second) == ALL


def test_every_array_is_aligned_to_64_bytes(node):
    forms = [{"dtype": "uint8"}, {"ragged": True}, {"pad_to": 9}]
    columns = ["id", *(fastcass.Column("payload", **form) for form in forms)]
    table = fastcass.Table("ks.t", columns, cluster=node.address)
    for keys, plain, ragged, padded in fastcass.Loader(table, 333):
        assert {array.ctypes.data % 64 for array in (keys, plain, *ragged, *padded)} == {0}
