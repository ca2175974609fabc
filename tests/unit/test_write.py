"""Writing to scripted nodes: routing, retries, pacing and failures."""

import asyncio
import struct
import sys
import time
import tracemalloc
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pytest
from cassandra.metadata import Murmur3Token

import fastcass
from fastcass._cql.types import CqlType
from fastcass._ops.write import keys
from fastcass._ops.write.batches import batches_of
from fastcass._ops.write.cells import TableColumn
from fastcass._sources.cassandra.connection import Connection
from fastcass._sources.cassandra.writing import WritingClient
from fastcass._util import progress
from fastcass.errors import AuthenticationError, ClusterError, ConfigError, DataError
from tests.support import encoding
from tests.support.scripted import Answer, ScriptedNode, ScriptedTable, error

DONE = Answer(encoding.RESULT, encoding.int32(1))


class Insert(NamedTuple):
    key: int
    consistency: int
    timestamp: int


class Sink(ScriptedNode):
    """Has the table `(id bigint PRIMARY KEY, value ...)`. `script` is given each `Insert`."""

    def __init__(self, value_type="blob", **options):
        super().__init__(ScriptedTable({"id": "bigint", "value": value_type}, []), **options)
        self.stored = []

    def _answer(self, opcode, body, connection, stream):
        if opcode == 0x09 and b"INSERT" in body:
            prepared = encoding.prepared_body(b"in", self.table.columns.items(), [])
            return Answer(encoding.RESULT, prepared)
        if opcode != 0x0A or not body.startswith(b"\0\2in"):
            return super()._answer(opcode, body, connection, stream)
        consistency, key = struct.unpack_from(">4xH7xq", body)
        self.requests.append(insert := Insert(key, consistency, int.from_bytes(body[-8:])))
        if refusal := self.script and self.script(insert):
            return refusal
        self.stored.append(key)
        return DONE


@pytest.fixture
def node():
    with Sink() as node:
        yield node


def rows(start, stop):
    return {"id": np.arange(start, stop), "value": np.zeros((stop - start, 2), "float32")}


def upsert(node, data, **options):
    return fastcass.write("ks.t", data, if_exists="upsert", cluster=node.address, **options)


def test_each_row_goes_to_its_replica():
    with ExitStack() as stack:
        low, high = (stack.enter_context(Sink(tokens=[token])) for token in (0, 2**63 - 1))
        low.peers, high.peers = [high], [low]
        upsert(low, rows(0, 500))
    is_low = {key: Murmur3Token.hash_fn(key.to_bytes(8)) <= 0 for key in range(500)}
    assert sorted(low.stored) == [key for key in is_low if is_low[key]]
    assert sorted(high.stored) == [key for key in is_low if not is_low[key]]


def test_consistency_is_local_quorum_unless_it_is_set(node, monkeypatch):
    upsert(node, rows(0, 1))
    monkeypatch.setenv("FASTCASS_CONSISTENCY", "ONE")
    upsert(node, rows(0, 1))
    upsert(node, rows(0, 1), consistency="ALL")
    cluster = fastcass.ClusterConfig(node.address, consistency="TWO")
    fastcass.write("ks.t", rows(0, 1), if_exists="upsert", cluster=cluster)
    assert [insert.consistency for insert in node.requests] == [6, 1, 5, 2]


def test_a_terminal_shows_progress_and_the_result_says_what_was_done(node, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert upsert(node, rows(0, 3)) == fastcass.Written("ks.t", 3, ("id",), False, None)
    assert "Writing ks.t" in capsys.readouterr().err


@pytest.mark.parametrize("code", [0x1001, 0x1100, 0x1500, 0x2500, None])
def test_what_failed_is_sent_again_with_its_timestamp(node, code):
    unlucky = {3, 200}

    def fail_once(insert):
        if insert.key in unlucky:
            unlucky.remove(insert.key)
            if code is None:
                raise ConnectionError
            return error(code)
        return None

    node.script = fail_once
    assert upsert(node, rows(0, 300)).rows == 300
    assert set(node.stored) == set(range(300))
    assert len({insert.timestamp for insert in node.requests}) == 1
    assert code is None or len(node.requests) == 302


def test_a_list_that_is_not_frozen_is_sent_again_with_a_later_timestamp():
    with Sink("list<float>") as node:
        node.script = lambda insert: error(0x1100) if len(node.requests) == 1 else None
        upsert(node, rows(0, 1))
    first, second = node.requests
    assert second.timestamp > first.timestamp


@pytest.fixture
def in_flight(monkeypatch):
    """For each burst, how many were in flight as it left."""
    counts, active, store = [], set(), WritingClient.store

    async def counted(*arguments):
        active.add(task := asyncio.current_task())
        counts.append(len(active))
        await store(*arguments)
        active.remove(task)

    monkeypatch.setattr(WritingClient, "store", counted)
    # With no time on the wire, the default does not grow.
    monkeypatch.setattr("fastcass._sources.cassandra.pacing.Concurrency.observe", lambda *_: None)
    return counts


@pytest.mark.parametrize(("options", "most"), [({}, 8), ({"concurrency": 3}, 3)])
def test_four_bursts_for_each_node_are_in_flight_unless_it_is_set(in_flight, options, most):
    with Sink() as node, Sink(tokens=[2**63 - 1]) as other:
        node.peers, other.peers = [other], [node]
        upsert(node, rows(0, 1500), **options)
    assert max(in_flight) == most


@pytest.mark.parametrize("code", [0x1001, 0x1100], ids=["overloaded", "timeout"])
def test_overload_halves_the_bursts_in_flight(node, in_flight, code):
    refusals = dict.fromkeys(range(0, 4 * 128, 128), error(code))  # One in each of four bursts.
    node.script = lambda insert: refusals.pop(insert.key, None)
    upsert(node, rows(0, 8 * 128))
    assert (max(in_flight[:4]), max(in_flight[4:])) == (4, 2)


def test_batches_with_a_list_that_is_not_frozen_do_not_overlap(in_flight):
    with Sink("list<float>") as node:
        node.script = lambda insert: time.sleep(0.3) if insert.key == 0 else None
        upsert(node, [rows(0, 1), rows(1, 2)])
    assert in_flight == [1, 1]


@pytest.mark.parametrize("code", [0x1001, 0x1100], ids=["overloaded", "timeout"])
def test_overload_makes_bursts_smaller(node, monkeypatch, code):
    sizes, send = [], Connection.send_burst
    monkeypatch.setattr(Connection, "send_burst", lambda c, r: sizes.append(len(r)) or send(c, r))
    node.script = lambda insert: error(code) if len(sizes) < 3 else None
    upsert(node, rows(0, 64))
    assert sizes == [64, 32, 16, 16, 16, 16]
    assert sorted(node.stored) == list(range(64))


@pytest.mark.parametrize("cap", [{"max_rows_per_s": 1000}, {"max_bytes_per_s": 26_000}])
def test_a_rate_cap_holds(node, cap):
    started = time.monotonic()
    upsert(node, rows(0, 400), **cap)
    assert time.monotonic() - started > 0.25  # A lower bound, which a slow machine cannot break.


def test_a_refusal_says_where_to_go_on(node):
    answers = {25: error(0x2100), 5: error(0x1100)}  # The first batch is done after the refusal.
    node.script = lambda insert: answers.pop(insert.key, None)
    with pytest.raises(AuthenticationError, match=r"MODIFY.*no gap in the first 20\..*row 20 "):
        upsert(node, [rows(start, start + 10) for start in range(0, 50, 10)])
    assert set(range(20)) <= set(node.stored)


def test_a_silent_node_ends_in_an_error(node):
    node.script = lambda insert: time.sleep(2)
    with pytest.raises(ClusterError, match=r"no answer.*No row was confirmed"):
        upsert(node, rows(0, 3), request_timeout=0.3)


@pytest.mark.parametrize("failure", [KeyError, KeyboardInterrupt])
def test_the_users_own_exception_keeps_its_type_and_gains_a_note(node, failure):
    def batches():
        yield rows(0, 10)
        raise failure

    with pytest.raises(failure) as caught:
        upsert(node, batches())
    (note,) = caught.value.__notes__
    assert "if_exists='upsert'" in note
    assert failure is KeyboardInterrupt or note.startswith("10 rows were written to ks.t")


def test_memory_does_not_grow_with_the_batch(node):
    values = np.broadcast_to(np.zeros(1 << 18, "uint8"), (512, 1 << 18))  # 128 MiB as rows.
    tracemalloc.start()
    try:
        upsert(node, {"id": np.arange(512), "value": values})
        assert tracemalloc.get_traced_memory()[1] < 48 << 20
    finally:
        tracemalloc.stop()
    assert len(node.stored) == 512


def test_checking_keys_takes_17_bytes_a_row():
    (batch,) = batches_of({"id": np.arange(count := 200_000)})
    targets = {"id": TableColumn(CqlType("bigint"), fastcass.Column("id"))}
    tracemalloc.start()
    try:
        keys.check_keys(batch, keys.PrimaryKey(("id",)), targets, 0)
        assert tracemalloc.get_traced_memory()[1] / count == pytest.approx(17, abs=1)
    finally:
        tracemalloc.stop()


def test_generated_blocks_are_bounded_and_do_not_depend_on_batching():
    sizes = np.array([10] * 300 + [100_000] * 7 + [1 << 20, 5])

    def blocks(pieces):
        numbering = keys.Numbering()
        return [cell for piece in pieces for cell in numbering.keys(piece)[keys.BLOCK].heads]

    whole = blocks([sizes])
    assert blocks(np.array_split(sizes, 41)) == whole
    assert [whole.count(block) for block in dict.fromkeys(whole)] == [128, 128, 46, 2, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"id": [1, 2, 1], "value": [b""] * 3}, "Rows 0 and 2 have the same key, id=1"),
        ({"id": [1, None], "value": [b""] * 2}, "null in row 1"),
        ({"id": [1.5], "value": [b""]}, "1.5 does not fit"),
        ({"id": np.array([2**63], "uint64"), "value": [b""]}, "does not fit"),
        ({"id": [1], "value": ["text"]}, "not a valid blob"),
        ({"id": [1], "value": []}, "differ in rows"),
        ({"id": [1], "value": 5}, "Give an array"),
        ({"id": [1], "value": np.ones((1, 2), complex)}, "complex128 cannot be stored"),
        ({"id": [1], "value": np.ma.array([[1, 2]], mask=[[0, 1]])}, "masked in part"),
        ({"id": [1], "value": fastcass.Ragged(np.ones(2), [0, 3])}, "offsets"),
        ({"id": [1], "value": fastcass.Padded(np.ones((1, 2)), [3])}, "lengths"),
    ],
)
def test_bad_data_is_refused_before_it_is_sent(node, data, message):
    with pytest.raises(DataError, match=message):
        upsert(node, data)
    assert not node.requests


@pytest.mark.parametrize(
    "options",
    [{"if_exists": "replace"}, {"key": []}, {"key": ["a", "a"]}, {"replication": 0}, {"data": 5}],
)
def test_bad_arguments_are_refused(node, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        fastcass.write("ks.t", **{"data": rows(0, 1), "cluster": node.address} | options)
    assert not node.accepted
