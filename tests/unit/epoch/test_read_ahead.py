"""The read-ahead alone, and what a loader promises while it runs."""

import gc
import os
import signal
import threading
import time
from contextlib import closing
from functools import partial
from random import Random

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcass import Column, Loader, Table
from fastcass._decode.arrays import ArrayFormat
from fastcass._pipeline.read_ahead import Job, ReadAhead
from fastcass._util.metrics import Stopwatch
from fastcass.errors import DataError, StoppedError
from fastcass.torch import DataLoader
from tests.support.epochs import flat, resumed, saved
from tests.support.memory import in_memory
from tests.support.scripted import ScriptedNode, ScriptedTable
from tests.support.waiting import eventually, fastcass_threads, settled, start_python

ALL = list(range(5000))


def read_ahead(jobs, threads=3):
    return closing(ReadAhead(lambda stack: jobs, threads, Stopwatch(), lambda: None))


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 4))
def test_items_and_errors_keep_their_places_whichever_job_ends_first(seed, threads):
    random = Random(seed)
    sizes = [random.randint(1, 6) for _ in range(random.randint(0, 25))]
    total = sum(sizes)
    failing = random.choice([None, random.randint(0, total)])

    def run(items, pause):
        time.sleep(pause)
        for item in items:
            if item == failing:
                raise KeyError(item)
            yield item

    def jobs():
        for place, size in enumerate(sizes):
            items = range(sum(sizes[:place]), sum(sizes[:place]) + size)
            yield Job(partial(run, items, random.choice([0, 0, 0.002])), random.choice([0.05, 1]))
        if failing == total:
            raise KeyError(total)

    seen, error = [], None
    with read_ahead(jobs(), threads) as queue:
        try:
            for item in queue:
                seen.append(item)
                coming = queue.peek(3)
                assert coming == list(range(item + 1, item + 1 + len(coming)))
                assert queue.has_more() == (item + 1 < total or failing is not None)
        except KeyError as raised:
            (error,) = raised.args
    assert (seen, error) == (list(range(total if failing is None else failing)), failing)


def test_it_stops_when_it_is_full_and_goes_on_when_there_is_room():
    begun = []

    def jobs():
        for number in range(100):
            begun.append(number)
            yield Job(partial(list, [number]), 1 / 8)

    with read_ahead(jobs()) as queue:
        items = iter(queue)
        assert next(items) == 0
        assert settled(lambda: len(begun), 0.1) == 1 + 7
        assert list(items) == list(range(1, 100))


def test_jobs_run_side_by_side():
    both = threading.Barrier(2, timeout=20)
    with read_ahead(Job(lambda: [both.wait()], 0.1) for _ in range(2)) as queue:
        assert sorted(queue) == [0, 1]


def test_batches_are_decoded_on_other_threads_before_they_are_asked_for(ids, monkeypatch):
    decoded, decode_all = [], ArrayFormat.decode_all

    def noting(self, batches, take):
        decoded.extend([threading.current_thread().name] * len(batches))
        return decode_all(self, batches, take)

    monkeypatch.setattr(ArrayFormat, "decode_all", noting)
    loader = Loader(ids, 100)
    batches = iter(loader)
    first = next(batches).tolist()
    eventually(lambda: len(decoded) == 50)
    assert set(decoded) == {"fastcass-decode"}
    assert loader.stats.batches == 1
    assert first + flat(resumed(Loader(ids, 100), saved(loader))) == ALL


@pytest.mark.parametrize(("pad_to", "most"), [(1, 512), (1024, 16)])
def test_decoded_batches_stay_within_their_share_of_queue_bytes(monkeypatch, pad_to, most):
    decoded, decode_all = [], ArrayFormat.decode_all

    def noting(self, batches, take):
        decoded.extend(batches)
        return decode_all(self, batches, take)

    monkeypatch.setattr(ArrayFormat, "decode_all", noting)
    column = Column("payload", dtype="int64", pad_to=pad_to)
    with in_memory(ScriptedTable.counting(20_000), column, page_rows=5000) as table:
        next(batches := iter(Loader(table, 8, queue_bytes="8MiB")))
        assert most // 2 < settled(lambda: len(decoded)) - 1 <= most
        batches.close()


def test_no_batch_waits_for_the_page_of_a_later_one(node, ids):
    release = threading.Event()
    loader = DataLoader(ids, 10, concurrency=1, timeout=10)
    list(loader)
    node.script = lambda request: request.paging_state and not release.wait(20)
    batches = iter(loader)
    assert [next(batches)[0] for _ in range(3)] == [0, 10, 20]  # The first page has 32 rows.
    release.set()


def test_a_bad_cell_is_raised_after_every_batch_before_it(node):
    table = Table("ks.t", Column("id", dtype="uint8"), cluster=node.address)
    seen = []
    with pytest.raises(DataError, match="holds 256"):
        seen.extend(Loader(table, 2))
    assert len(seen) == 128


def test_the_timeout_runs_only_while_the_loop_waits(node, ids):
    release = threading.Event()
    loader = DataLoader(ids, 10, concurrency=1, timeout=0.5)
    node.script = lambda request: (
        request.paging_state and loader.stats.batches and not release.wait(20)
    )
    batches = iter(loader)
    first = next(batches).tolist()
    time.sleep(1.2)  # A validation pass, during which the node is slow.
    release.set()
    assert first + flat(batches) == ALL


@pytest.mark.parametrize("is_stuck", [False, True], ids=["full", "waiting for a page"])
@pytest.mark.parametrize("way", ["loader", "iterator", "dropped"])
def test_closing_ends_the_threads_in_the_middle_of_a_read_ahead(node, ids, way, is_stuck):
    release, before = threading.Event(), fastcass_threads()
    loader = Loader(ids, 1)
    next(batches := iter(loader))
    if is_stuck:
        node.script = lambda request: request.paging_state and not release.wait(20)
        next(batches := iter(loader))
    ours = {each for each in fastcass_threads() - before if each.name == "fastcass-decode"}
    assert len(ours) == 2
    if way == "dropped":
        del batches
    else:
        (loader if way == "loader" else batches).close()
        with pytest.raises(StoppedError, match="close"):
            list(batches)
    assert not any(thread.is_alive() for thread in ours)
    release.set()
    assert flat(loader) == ALL


def test_an_iterator_may_be_collected_on_a_thread_of_its_own_read_ahead(ids, monkeypatch):
    go_on, decode_all, before = threading.Event(), ArrayFormat.decode_all, fastcass_threads()

    def collecting(self, batches, take):
        if len(batches) > 1 and go_on.wait(20):
            gc.collect()
        return decode_all(self, batches, take)

    monkeypatch.setattr(ArrayFormat, "decode_all", collecting)
    with Loader(ids, 1) as loader:
        cycle = [iter(loader)]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        go_on.set()
        eventually(
            lambda: {each.name for each in fastcass_threads() - before} == {"fastcass-engine"}
        )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_in_the_middle_of_a_read_ahead_harms_neither_process(ids):
    loader = Loader(ids, 1)
    batches = iter(loader)
    first = next(batches).tolist()
    if (child := os.fork()) == 0:
        code = 1
        try:
            signal.alarm(30)
            with pytest.raises(StoppedError, match="another process"):
                list(batches)
            code = int(flat(loader) != ALL)
        finally:
            os._exit(code)
    assert first + flat(batches) == ALL
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("place", ["in a step", "in next()"])
def test_ctrl_c_ends_the_program_in_the_middle_of_a_read_ahead(node, place):
    program = """
        import signal, sys, time, fastcass
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        loader = fastcass.Loader(fastcass.Table("ks.t", "id", cluster=sys.argv[1]), 1)
        list(loader)
        print("opened", flush=True)
        sys.stdin.readline()
        for number, _ in enumerate(loader):
            if number == 0:
                print("begun", flush=True)
                time.sleep(60 * (sys.argv[2] == "in a step"))
    """
    release = threading.Event()
    with start_python(program, node.address, place) as process:
        assert process.stdout.readline() == "opened\n"
        if place == "in next()":
            node.script = lambda request: request.paging_state and not release.wait(60)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "begun\n"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=20)
    release.set()
    assert errors.endswith("KeyboardInterrupt\n")
    assert "Exception" not in errors


def test_threads_descriptors_and_memory_stay_flat_over_200_epochs(tmp_path):
    def footprint():
        me = psutil.Process()
        return len(fastcass_threads()), me.num_fds(), me.memory_info().rss

    with ScriptedNode(ScriptedTable.counting(2000, 4096)) as node:
        table = Table("ks.t", Column("payload", dtype="uint8"), cluster=node.address)
        with Loader(table, 64, shuffle=True, cache=tmp_path, concurrency=1) as loader:
            for epoch in range(220):
                if epoch == 20:
                    threads, descriptors, memory = footprint()
                for number, _ in enumerate(loader):
                    if epoch % 2 and number == 3:
                        break
            after = footprint()
    assert after[0] <= threads
    assert after[1] <= descriptors + 4  # A check of the table may open another connection.
    assert after[2] < memory + (32 << 20)  # One epoch's batches have 8 MB.
