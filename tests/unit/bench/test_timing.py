import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.harness.cores import pinned, two_cores
from bench.harness.processes import remote_client
from bench.harness.replayer import replayer
from bench.harness.timing import BenchError, Client, Training, time_pass, time_rounds, train
from bench.harness.workloads import WORKLOADS
from bench.reports.figures import measure
from tests.unit.bench.stand_ins import open_threaded


@pytest.mark.parametrize("wrong", [0, 999, 1001])
def test_a_wrong_row_count_in_any_round_fails_and_names_the_client(wrong):
    counts = iter([1000, wrong])
    clients = {"sound": Client(lambda: 1000, 1000), "faulty": Client(lambda: next(counts), 1000)}
    with pytest.raises(BenchError, match=f"faulty read {wrong:,} rows where 1,000 were due"):
        time_rounds(clients, 2)


def test_the_order_rotates_and_a_slow_client_stops_early(clock):
    order = []

    def client(name, most_rounds=None):
        return Client(lambda: order.append(name) or 1, 1, most_rounds=most_rounds)

    passes = time_rounds({"a": client("a"), "b": client("b"), "c": client("c", 2)}, 4)
    assert "".join(order) == "abc" + "bca" + "ab" + "ba"
    assert [len(timed) for timed in passes.values()] == [4, 4, 2]


@pytest.mark.parametrize("is_remote", [False, True])
def test_cpu_time_includes_every_thread(is_remote):
    remote = remote_client("tests.unit.bench.stand_ins:open_threaded", 0.05)
    with remote if is_remote else open_threaded(0.05) as client:
        assert time_pass("threaded", client).cpu_seconds >= 0.05


@pytest.mark.skipif(not two_cores(), reason="Pinning needs two cores.")
def test_a_pin_holds_earlier_and_later_threads_until_it_ends():
    def cores_of(pool):
        return pool.submit(os.sched_getaffinity, 0).result()

    cores = two_cores()
    with (
        replayer(WORKLOADS["list"], 1) as node,
        ThreadPoolExecutor(1) as earlier,
        ThreadPoolExecutor(1) as later,
    ):
        allowed = cores_of(earlier)
        with pinned(cores, node.pid):
            assert cores_of(earlier) == cores_of(later) == {cores[0]}
        assert cores_of(earlier) == cores_of(later) == allowed


def test_an_abandoned_pass_is_closed(clock):
    endless = (batch for batch in iter(list, None))
    train(lambda: endless)
    assert next(endless, "closed") == "closed"


def test_the_next_client_waits_for_the_work_that_an_abandoned_pass_left(clock):
    overlaps = []

    def read():
        clock.work(1)
        return 1

    def feed():
        overlaps.append(clock.now < clock.busy_until)
        clock.busy_until = clock.now + 1
        return Training(0, 0)

    measure({name: Client(read, 1, train=feed) for name in "ab"}, 1)
    assert overlaps == [False, False]
