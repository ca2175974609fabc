"""Writing to scripted nodes that differ from Cassandra, and the advice for a wrong request."""

import struct
import warnings

import numpy as np
import pytest

import fastcass
from fastcass.errors import ClusterError, SchemaError
from tests.support import encoding
from tests.support.scripted import error
from tests.unit.test_write import DONE, Sink, rows, upsert

QUERY, PREPARE, BATCH = 0x07, 0x09, 0x0D


class Creating(Sink):
    """Has no table until it is asked for one, and does not keep comments."""

    def __init__(self, **options):
        super().__init__(**options)
        self.created, self.inserts = set(), []

    def _answer(self, opcode, body, connection, stream):
        if opcode == QUERY and b"CREATE" in body:
            self.created.add("tables" if b"CREATE TABLE" in body else "keyspaces")
            return DONE
        if body.startswith(b"\0\2in"):
            self.inserts.append(body)
        return super()._answer(opcode, body, connection, stream)

    def _system_table(self, text):
        if "system_schema.views" in text:
            return [("id", "uuid")], []
        columns, found = super()._system_table(text)
        missing = {"tables", "keyspaces"} - self.created
        return columns, [] if any(f"system_schema.{each}" in text for each in missing) else found


class Keyspaces(Creating):
    """Makes a keyspace or a table ready only once it has been asked `delay` times."""

    def __init__(self, delay):
        super().__init__(value_type="bigint")
        self.polls_left = {"keyspaces": delay, "tables": delay}

    def _answer(self, opcode, body, connection, stream):
        needed = {b"CREATE TABLE": "keyspaces", b"INSERT": "tables"}
        if any(words in body and self.polls_left[each] > 0 for words, each in needed.items()):
            return error(0x2200, "It does not exist")
        self._is_poll = opcode != PREPARE
        return super()._answer(opcode, body, connection, stream)

    def _system_table(self, text):
        for listing in self.polls_left:
            if f"system_schema_mcs.{listing}" in text:
                self.polls_left[listing] -= self._is_poll
                is_ready = self.polls_left[listing] <= 0
                pending = [[b"CREATING"]] if listing == "tables" else []
                return [("status", "text")], [[b"ACTIVE"]] if is_ready else pending
        return super()._system_table(text)


def create(node, data, **options):
    return fastcass.write("ks.t", data, key="id", replication=1, cluster=node.address, **options)


def test_a_keyspace_and_a_table_that_are_created_in_the_background_are_waited_for():
    with Keyspaces(delay=3) as node:
        assert create(node, {"id": [1, 2], "value": [3, 4]}).created
    assert sorted(node.stored) == [1, 2]


def test_the_wait_for_a_new_table_ends():
    with Keyspaces(delay=1) as node:
        node.polls_left["tables"] = 10**6
        with pytest.raises(ClusterError, match=r"still creating ks\.t.*no row was written"):
            create(node, {"id": [1], "value": [3]}, request_timeout=0.3)


class ShortBatches(Sink):
    """Has the key `(id, value)`. It refuses a batch of over 30 rows as Amazon Keyspaces does."""

    def __init__(self):
        super().__init__(value_type="bigint")
        self.batches = []

    def _answer(self, opcode, body, connection, stream):
        if opcode != BATCH:
            return super()._answer(opcode, body, connection, stream)
        self.batches.append(count := int.from_bytes(body[1:3]))
        if count > 30:
            return error(0x2200, "Batches with more than 30 statements are not supported.")
        self.stored += (value for (value,) in struct.iter_unpack(">23xq", body[3:-11]))
        return DONE

    def _system_table(self, text):
        columns, found = super()._system_table(text)
        if "system_schema.columns" in text:
            found[1][1:3] = b"clustering", encoding.int32(0)
        return columns, found


def test_batches_shrink_to_the_length_that_the_server_takes():
    data = [{"id": np.arange(500) // 100, "value": np.arange(500) + n} for n in (0, 500, 1000)]
    with ShortBatches() as node:
        assert upsert(node, data, concurrency=1).rows == 1500
    assert sorted(node.stored) == list(range(1500))
    assert [count for count in node.batches if count > 30] == [100] * 5  # Only the first burst.


@pytest.mark.filterwarnings("ignore:3 of the 3 rows")  # A scan of this node finds none.
def test_a_server_that_drops_the_comment_is_noticed_and_the_arrays_are_still_checked():
    wider = rows(2, 3) | {"value": np.zeros((1, 2), "float64")}
    column = r"Column\('value', dtype='float32', shape=\(2,\)\)"
    with Creating() as node, pytest.warns(UserWarning, match=f"comment.*{column}") as caught:
        create(node, [rows(0, 2), wider])
    assert caught[0].filename == __file__
    assert len(node.inserts) == 3
    assert len(set(map(len, node.inserts))) == 1


def test_a_dropped_comment_that_recorded_nothing_gives_no_warning():
    with Creating(value_type="bigint") as node, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert create(node, {"id": [1], "value": [2]}).created


@pytest.mark.parametrize(
    ("column", "advice"),
    [
        ({"score": [0.5]}, r'add_columns=True, or .*ALTER TABLE "ks"."t" ADD "score" double`'),
        ({"values": ["a"]}, r"Did you mean 'value'\?.*ADD \"values\" text`"),
        ({"emb": np.ones((1, 3), "float32")}, r"blob`.*dtype='float32', shape=\(3,\)"),
        ({"at": np.zeros(1, "M8[us]")}, r"timestamp`"),
        ({"counts": [{"a": 1}]}, r"<type>`"),
    ],
)
def test_an_unknown_column_is_answered_with_the_statement_that_adds_it(column, advice):
    with Sink() as node, pytest.raises(SchemaError, match=advice):
        upsert(node, rows(0, 1) | column)
