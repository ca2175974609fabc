"""Each part in turn is made far slower than all the others."""

import logging
import time

import pytest

import fastcass
from fastcass import Loader
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.diagnosis import diagnose
from fastcass._pipeline.ranks import Levelling
from fastcass._sources.cache.generation import Generation
from fastcass._util.metrics import Traffic, Waits
from tests.support import encoding
from tests.support.proxy import Proxy
from tests.support.scripted import Answer

PAUSE = 0.1


def stats_of(loader, step=lambda: None):
    for _ in loader:
        step()
    return loader.stats


def slowed(function):
    def slow(*arguments):
        time.sleep(PAUSE)
        return function(*arguments)

    return slow


def test_the_server(node, ids):
    node.script = slowed(lambda request: None)
    stats = stats_of(Loader(ids, 500))
    assert (stats.limit, stats.verdict[:24]) == ("server", "The server is the limit:")
    assert stats.latencies.keys() == {node.address}
    assert stats.latencies[node.address] >= PAUSE
    assert stats.waited_seconds > stats.seconds / 2


def test_a_cache_is_advised_only_where_there_is_none(node, ids, tmp_path):
    node.script = slowed(lambda request: None)
    assert "With cache=" in stats_of(Loader(ids, 500)).verdict
    assert "Later epochs read" in stats_of(Loader(ids, 500, cache=tmp_path)).verdict


def test_a_distant_network(node):
    with Proxy(node.address, latency=PAUSE) as proxy:
        loader = Loader(fastcass.Table("ks.t", "id", cluster=proxy.address), 500, concurrency=2)
        assert stats_of(loader).limit == "network"


def test_a_narrow_network(node, ids):
    def trickle(request):
        """Sends the true page in two parts, and leaves the node's own answer to nobody."""
        page = node.page(request)
        frame = encoding.header(request.stream, page.opcode, len(page.body), 0) + page.body
        request.socket.sendall(frame[:12])
        time.sleep(PAUSE)
        request.socket.sendall(frame[12:])
        request.socket.sendall(encoding.header(-1, 0x0C, 9, 0))  # An event that swallows it.
        return Answer(0x0C, b"")

    list(loader := Loader(ids, 500))
    node.script = trickle
    assert stats_of(loader).limit == "network"


def test_a_rate_cap(ids):
    assert stats_of(Loader(ids, 500, max_rows_per_s=4000)).limit == "rate cap"


def test_decoding(ids, monkeypatch):
    monkeypatch.setattr(ArrayFormat, "decode_all", slowed(ArrayFormat.decode_all))
    assert stats_of(Loader(ids, 300)).limit == "decoding"


def test_the_caches_disk(ids, tmp_path, monkeypatch):
    list(loader := Loader(ids, 500, cache=tmp_path))
    monkeypatch.setattr(Generation, "load", slowed(Generation.load))
    assert stats_of(loader).limit == "disk"
    assert "5,000 rows from a cache of age 0:00:" in str(loader.stats)


def test_transforms(ids):
    assert stats_of(Loader(ids, 300, batch_transform=slowed(abs))).limit == "transforms"


def test_other_ranks(ids):
    class Late:
        swap = staticmethod(slowed(slowed(lambda message: [message])))

    loader = Loader(ids, 50)
    list(loader._runner.batches(loader._shard, NumpySlabs(), levelling=Levelling("pad", Late)))
    assert loader.stats.limit == "other ranks"


def test_the_model_leaves_the_queue_full(ids, caplog):
    loader = Loader(ids, 250, queue_bytes=30_000, batch_transform=abs)
    assert (loader.stats.limit, loader.stats.rows_per_s) == (None, 0)
    with caplog.at_level(logging.INFO, "fastcass"):
        stats = stats_of(loader, lambda: time.sleep(PAUSE))
    assert stats.limit == "model"
    assert stats.waited_seconds < stats.seconds / 2
    assert 0.1 < stats.queue_fill <= 1
    assert stats.bytes_per_s == pytest.approx(8 * stats.rows_per_s)
    assert "ks.t: Epoch 0: 5,000 rows in" in caplog.text
    assert "The model is the limit" in caplog.text


@pytest.mark.parametrize(
    ("waits", "limit"),
    [
        (Waits(total=14, pages=14), "model"),
        (Waits(total=16, pages=16), "server"),
        (Waits(total=60, pages=10, opening=50), "server"),
        (Waits(total=80, pages=20), "decoding"),
    ],
)
def test_a_wait_is_the_limit_from_15_percent_of_the_time_after_connecting(waits, limit):
    assert diagnose(100, waits, Traffic(server_seconds=1), False)[0] == limit
