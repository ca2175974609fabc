"""Order, bounds, routing and faults, through the public loader and scripted nodes."""

import logging
import random
import threading
import time
from itertools import count

import numpy as np
import pytest
from cassandra.auth import Authenticator, AuthProvider

import fastcass
from fastcass.errors import AuthenticationError, ClusterError, StoppedError
from tests.support import encoding
from tests.support.scripted import Answer, ScriptedNode, ScriptedTable, error
from tests.support.waiting import settled

ALL = list(range(5000))


def epoch(loader):
    return np.concatenate(list(loader)).tolist()


def warmed(table, batch_size=100, **settings):
    """A loader that has connected and probed, so that a script meets only the scan."""
    loader = fastcass.Loader(table, batch_size, **settings)
    list(loader)
    return loader


def test_rows_come_in_plan_order_however_pages_are_delayed(node, ids):
    delays = random.Random(0)
    node.script = lambda request: time.sleep(delays.random() / 100)
    assert epoch(fastcass.Loader(ids, 64, concurrency=8, page_bytes=800)) == ALL


def test_pages_out_of_order_are_taken_as_they_come(node, ids):
    loader = warmed(ids, in_order=False, concurrency=4)
    release = threading.Event()
    first = (-(2**63)).to_bytes(8, signed=True)
    node.script = lambda request: request.values[0] == first and not release.wait(20)
    batches = iter(loader)
    early = next(batches).tolist()
    release.set()
    assert 0 not in early
    assert sorted(early + epoch(batches)) == ALL


def test_as_many_pages_are_in_flight_as_concurrency_says(node, ids):
    loader = warmed(ids, concurrency=5)
    together, running, most = threading.Barrier(5, timeout=20), set(), []

    def script(request):
        running.add(id(request))
        most.append(len(running))
        if len(most) <= 5:
            together.wait()
        running.discard(id(request))

    node.script = script
    assert epoch(loader) == ALL
    assert max(most) == 5


def test_empty_and_short_pages_do_not_end_a_slice_or_a_batch(node, ids):
    sizes = random.Random(0)
    node.script = lambda request: node.page(request, rows=sizes.choice([0, 0, 1, 40]))
    batches = list(fastcass.Loader(ids, 300))
    assert [len(batch) for batch in batches] == [300] * 16 + [200]
    assert epoch(batches) == ALL


def test_pages_are_sized_in_bytes():
    with ScriptedNode(ScriptedTable.counting(600, payload_bytes=10_000)) as node:
        loader = warmed(fastcass.Table("ks.t", cluster=node.address), page_bytes="100kB")
        node.requests.clear()
        list(loader)
        assert max(request.page_rows for request in node.requests) == 9


def test_an_epochs_first_pages_grow_by_steps_from_one_batch():
    with ScriptedNode(ScriptedTable.counting(40_000)) as node:
        loader = warmed(fastcass.Table("ks.t", "id", cluster=node.address), 32, concurrency=1)
        node.requests.clear()
        assert epoch(loader) == list(range(40_000))
        assert [request.page_rows for request in node.requests[:4]] == [32, 128, 512, 2048]


def test_a_consumer_that_stops_asking_stops_the_scan():
    with ScriptedNode(ScriptedTable.counting(4000, payload_bytes=10_000)) as node:
        table = fastcass.Table("ks.t", ["id", "payload"], cluster=node.address)
        loader = fastcass.Loader(table, 10, queue_bytes="8MiB")
        batches = iter(loader)
        first = next(batches)
        assert 2 << 20 < settled(lambda: loader.stats.bytes) <= 8 << 20
        assert epoch(ids for ids, _ in [first, *batches]) == list(range(4000))


def test_memory_kept_for_later_pages_leaves_room_for_the_read_ahead():
    with ScriptedNode(ScriptedTable.counting(4000, payload_bytes=10_000)) as node:
        table = fastcass.Table("ks.t", ["id", "payload"], cluster=node.address)
        with fastcass.Loader(table, 10, queue_bytes="8MiB") as loader:
            pool = loader._runner.handle.open().source.client.buffers
            pages = [pool.take(1 << 18) for _ in range(32)]
            pages.clear()
            assert pool.total_bytes == (8 - 1) << 20


@pytest.mark.parametrize("batch_size", [1, 600])
def test_a_queue_smaller_than_a_row_or_a_batch_still_ends(batch_size):
    with ScriptedNode(ScriptedTable.counting(700, payload_bytes=2000)) as node:
        table = fastcass.Table("ks.t", ["id", "payload"], cluster=node.address)
        loader = fastcass.Loader(table, batch_size, queue_bytes=1000)
        assert epoch(ids for ids, _ in loader) == list(range(700))


def test_each_slice_goes_to_its_replica():
    rows = ScriptedTable.counting(5000)
    border = 12345
    with ScriptedNode(rows, [border]) as low, ScriptedNode(rows, [2**63 - 1]) as high:
        low.peers = [high]
        assert epoch(fastcass.Loader(fastcass.Table("ks.t", "id", cluster=low.address), 50)) == ALL

    def bounds(node, side):
        return [int.from_bytes(request.values[side], signed=True) for request in node.requests]

    assert max(bounds(low, 1)) == border == min(bounds(high, 0))


def cut_in_mid_page(request):
    request.socket.sendall(encoding.header(request.stream, encoding.RESULT, 5000) + bytes(100))
    raise ConnectionError


FAULTS = {
    "cut": cut_in_mid_page,
    "silence": lambda request: time.sleep(1),
    "overloaded": lambda request: error(0x1001),
    "unavailable": lambda request: error(0x1000),
    "read timeout": lambda request: error(0x1200),
    "unprepared": lambda request: error(0x2500),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_page_is_asked_for_again_from_its_paging_state(node, ids, fault):
    loader = warmed(ids, page_bytes=800, request_timeout=0.5)
    later_pages, failed = count(), []

    def script(request):
        if request.paging_state and next(later_pages) in (3, 20):
            failed.append((request.values, request.paging_state))
            return FAULTS[fault](request)
        return None

    node.requests.clear()
    node.script = script
    assert epoch(loader) == ALL
    asked = [(request.values, request.paging_state) for request in node.requests]
    assert len(failed) == 2
    assert all(asked.count(page) >= 2 for page in failed)


def test_a_lasting_failure_comes_after_the_rows_before_it_and_names_its_place(node, ids):
    loader = warmed(ids, request_timeout=0.2)
    node.script = lambda request: request.values[0][0] < 0x80 and error(0x1000, "all gone")
    batches, seen = iter(loader), []
    with pytest.raises(
        ClusterError, match=rf"tokens \(\d+, \d+\] of ks.t.*{node.address}.*all gone"
    ):
        seen.extend(batches)
    assert epoch(seen) == ALL[: 100 * len(seen)]
    assert len(seen) >= 25
    with pytest.raises(StoppedError, match="all gone"):
        next(batches)


def test_a_denial_is_not_retried(node, ids):
    loader = warmed(ids, concurrency=1)
    node.requests.clear()
    node.script = lambda request: error(0x2100, "no SELECT permission")
    with pytest.raises(AuthenticationError, match="no SELECT permission"):
        list(loader)
    assert len(node.requests) == 1


def test_a_page_that_ends_inside_a_row_is_an_error(node, ids):
    loader = warmed(ids)
    node.script = lambda request: Answer(encoding.RESULT, node.page(request).body[:-1])
    with pytest.raises(ClusterError, match="malformed"):
        list(loader)


def test_the_second_host_is_tried_when_the_first_is_down(node):
    with ScriptedNode(node.table) as gone:
        pass
    table = fastcass.Table("ks.t", "id", cluster=f"{gone.address},{node.address}")
    assert table.read().tolist() == ALL


@pytest.mark.parametrize(("timeout", "seconds"), [(0.2, 0.2), (None, 5)])
def test_a_host_that_never_answers_is_named_and_not_tried_again(node, ids, timeout, seconds):
    node.handshake = lambda opcode, body: time.sleep(seconds + 2) or error(0)
    with pytest.raises(ClusterError, match=f"{node.address} .no answer within {seconds} s"):
        ids.read(request_timeout=timeout)
    assert node.accepted == 1


def test_the_users_provider_answers_challenges(node, ids):
    heard = []

    class TwoSteps(AuthProvider, Authenticator):
        def new_authenticator(self, host):
            return self

        def initial_response(self):
            return self.server_authenticator_class

        def evaluate_challenge(self, challenge):
            return challenge[::-1]

        def on_authentication_success(self, token):
            heard.append(token)

    answers = {
        b"Scheme": Answer(encoding.AUTH_CHALLENGE, encoding.cell(b"abc")),
        b"cba": Answer(encoding.AUTH_SUCCESS, encoding.cell(b"welcome")),
    }
    greeting = Answer(encoding.AUTHENTICATE, encoding.string("Scheme"))
    node.handshake = lambda opcode, body: answers[body[4:]] if opcode == 0x0F else greeting
    assert ids.read(auth_provider=TwoSteps()).tolist() == ALL
    assert heard == [b"welcome"] * node.accepted


def test_a_timeout_also_drops_idle_connections_that_may_be_dead(node, ids):
    node.script = lambda request: time.sleep(0.05)
    loader = warmed(ids, concurrency=6, request_timeout=1)
    forgotten = set(node.connections)
    node.script = lambda request: request.socket in forgotten and time.sleep(3)
    loader._runner.handle.kept.source.pace.concurrency._fixed = 1
    assert (len(forgotten) >= 6, epoch(loader), loader.stats.retries) == (True, ALL, 1)


def test_a_read_failure_that_passes_is_waited_out(node, ids):
    loader, turns = warmed(ids, concurrency=1), count()
    node.script = lambda request: next(turns) < 9 and error(0x1300)
    assert epoch(loader) == ALL


def test_a_retry_is_counted_and_logged_without_the_password(node, ids, caplog):
    loader, turns = warmed(ids, username="trainer", password="hunter2"), count()
    node.script = lambda request: next(turns) == 3 and error(0x1001, "too busy")
    with caplog.at_level(logging.DEBUG, "fastcass"):
        assert (epoch(loader), loader.stats.retries) == (ALL, 1)
    (record,) = (record for record in caplog.records if "too busy" in record.getMessage())
    assert (record.name, record.levelname) == ("fastcass", "INFO")
    assert "hunter2" not in caplog.text


def test_a_first_connection_is_not_retried(node, ids):
    node.handshake = lambda opcode, body: error(0x1001, "too busy")
    with pytest.raises(ClusterError, match="too busy"):
        ids.read()
    assert node.accepted == 1


def test_a_malformed_reply_is_not_retried(node, ids):
    loader = warmed(ids, concurrency=1)
    node.requests.clear()
    node.script = lambda request: Answer(encoding.RESULT, b"\0")
    with pytest.raises(ClusterError, match="malformed"):
        list(loader)
    assert len(node.requests) == 1


def test_reads_are_at_local_one(node, ids):
    ids.read()
    assert {request.consistency for request in node.requests} == {0x0A}
