"""Backing off, self-tuning and rate caps. What they achieve in seconds is for the benchmarks."""

import asyncio
import threading
import time
from itertools import count
from types import SimpleNamespace

import pytest

import fastcass
from fastcass._sources.cassandra import pacing, retry
from fastcass._sources.cassandra.pacing import Concurrency, PageSize, RateCap
from fastcass._spec.settings import Settings
from fastcass.errors import ClusterError
from tests.support.epochs import flat
from tests.support.scripted import error

ALL = list(range(5000))


def scan_only(script):
    """Leaves the probe alone."""
    return lambda request: (
        "token" not in request.text[:22] and request.page_rows != 8 and script(request)
    )


@pytest.mark.parametrize("code", [0x1001, 0x1200], ids=["overloaded", "read timeout"])
@pytest.mark.slow
def test_concurrency_falls_to_what_a_throttling_server_takes(node, ids, code):
    places = threading.Semaphore(2)

    def script(request):
        if not places.acquire(blocking=False):
            return error(code)
        time.sleep(0.003)
        places.release()
        return None

    node.script = script
    loader = fastcass.Loader(ids, 100, page_bytes=400)
    assert flat(loader) == ALL
    assert 0 < loader.stats.retries < loader.stats.pages / 5


@pytest.mark.parametrize(
    "refusal",
    [
        error(0x1300, "tombstones"),
        error(0x2200, "Aborting query, page size 999 exceeds fail threshold"),
    ],
    ids=["read failure", "guardrail"],
)
def test_pages_shrink_until_they_pass_and_stay_small(node, ids, refusal):
    node.script = scan_only(lambda request: request.page_rows > 40 and refusal)
    loader = fastcass.Loader(ids, 100)
    assert flat(loader) == flat(loader) == ALL
    assert loader.stats.retries < loader.stats.pages / 10


def test_a_failure_at_one_row_ends_soon_and_names_the_likely_cause(node, ids):
    node.script = scan_only(lambda request: error(0x1300, "Operation failed"))
    with pytest.raises(ClusterError, match=rf"tokens \(.*{node.address}.*tombstone"):
        list(fastcass.Loader(ids, 100, request_timeout=3600))


def test_a_permission_look_up_that_times_out_is_retried(node, ids):
    turns = count()
    late = "Unable to perform authorization of permissions: Operation timed out"
    node.script = lambda request: next(turns) == 15 and error(0x2100, late)
    loader = fastcass.Loader(ids, 100)
    assert (flat(loader), loader.stats.retries) == (ALL, 1)


@pytest.mark.parametrize(
    ("seconds", "round_trip", "limit"), [(0.02, 0.0002, 4), (2.0, 0.0002, 4), (0.125, 0.1, 36)]
)
def test_distance_raises_concurrency_and_slowness_does_not(seconds, round_trip, limit):
    tuned, fixed = Concurrency(None, nodes=1), Concurrency(3, nodes=1)
    for concurrency in (tuned, fixed):
        concurrency.observe(seconds, seconds - round_trip)
    assert (tuned.limit, fixed.limit) == (limit, 3)


def test_one_overload_halves_concurrency_once_and_it_grows_back():
    concurrency, sent_at = Concurrency(None, nodes=4), time.monotonic()
    for _ in range(16):
        concurrency.back_off(sent_at)
    assert concurrency.limit == 8
    for _ in range(2000):
        concurrency.observe(1, 1)
    assert concurrency.limit == 16


@pytest.mark.parametrize(("rows_per_s", "rows"), [(1e9, 4096), (500, 500)])
def test_pages_grow_to_their_size_in_bytes_or_to_a_second(rows_per_s, rows):
    page = PageSize(Settings.resolve({}))
    page.expect(1024)
    for _ in range(10):
        page.observe(page.rows, page.rows * 1024, page.rows / rows_per_s)
    assert page.rows == pytest.approx(rows, rel=0.01)


@pytest.mark.parametrize("cap", [{"max_rows_per_s": 1000}, {"max_bytes_per_s": 50_000}])
@pytest.mark.parametrize("rows_found", [50, 7])
async def test_a_cap_holds_on_a_simulated_clock(monkeypatch, cap, rows_found):
    clock = SimpleNamespace(now=100.0)

    async def sleep(seconds):
        clock.now += seconds + 1e-9

    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(sleep=sleep, Lock=asyncio.Lock))
    rate = RateCap(Settings.resolve(cap))
    for _ in range(1000):
        await rate.admit(paid := rate.seconds_for(50, 2500))
        rate.settle(rate.seconds_for(rows_found, 50 * rows_found) - paid)
    assert 1000 * rows_found / (clock.now - 100) == pytest.approx(1000, rel=0.02)


def test_a_capped_loader_asks_for_small_pages(node, ids):
    node.script = scan_only(lambda request: request.page_rows > 1000 and error(0x2200, "too large"))
    assert flat(fastcass.Loader(ids, 100, max_rows_per_s=20_000)) == ALL


@pytest.mark.parametrize(("nodes", "near", "far"), [(1, 4, 64), (3, 12, 64), (100, 32, 64)])
def test_pages_in_flight_follow_the_nodes_up_to_a_bound(nodes, near, far):
    concurrency = Concurrency(None, nodes)
    assert concurrency.limit == near
    concurrency.observe(1, 0.01)
    assert concurrency.limit == far


@pytest.mark.parametrize(
    ("settings", "row_bytes", "first", "grown", "largest_reply"),
    [
        ({}, 8, 1024, 131_072, 16 << 20),
        ({}, 1 << 20, 4, 4, 16 << 20),
        ({"page_bytes": "64MiB"}, 1 << 20, 32, 32, 64 << 20),
        ({"page_bytes": "8KiB"}, 1024, 8, 8, 1 << 20),
    ],
)
def test_the_bounds_of_a_page(settings, row_bytes, first, grown, largest_reply):
    page = PageSize(Settings.resolve(settings))
    page.expect(row_bytes)
    assert page.rows == first
    for _ in range(10):
        page.observe(page.rows, page.rows * row_bytes, 0.001)
    assert (page.rows, page.max_bytes(2), page.max_bytes(1)) == (grown, largest_reply, 256 << 20)


def test_waits_grow_until_three_timeouts_and_three_attempts_have_passed(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(retry, "_jitter", SimpleNamespace(uniform=max))
    budget, slow = (retry.Retries("read", 20, "SELECT") for _ in range(2))
    clock.now = 59.9
    pauses = [budget.pause(retry.Remedy.WAIT, 1) for _ in range(9)]
    assert pauses == [0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2, 2]
    clock.now = 60
    assert budget.pause(retry.Remedy.WAIT, 1) is None
    assert [slow.pause(retry.Remedy.WAIT, 1) for _ in range(3)] == [0.02, 0.04, None]
