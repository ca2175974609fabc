"""Replies that are too large, or that make no sense."""

import random
import sys
from functools import cache
from itertools import count

import lz4.block
import pytest

import fastcass
from fastcass.errors import ClusterError, SchemaError
from tests.support import encoding
from tests.support.encoding import RESULT, int32
from tests.support.epochs import flat
from tests.support.scripted import Answer, ScriptedNode, ScriptedTable, error
from tests.support.waiting import start_python

ALL = list(range(5000))


def test_a_page_too_large_for_the_queue_is_asked_for_again_with_fewer_rows():
    table = ScriptedTable.counting(600)
    for row in table.rows[300:]:
        row[1] = bytes(100_000)
    table.rows[400][1] = bytes(5 << 20)  # One row may be larger than the whole queue.
    with ScriptedNode(table) as node:
        rows = fastcass.Table("ks.t", ["id", "payload"], cluster=node.address)
        loader = fastcass.Loader(rows, 7, queue_bytes="4MiB")
        assert flat(keys for keys, _ in loader) == list(range(600))
        assert loader.stats.retries > 0


def test_five_thousand_empty_pages_and_then_one_row():
    with ScriptedNode(ScriptedTable.counting(1)) as node:
        loader = fastcass.Loader(fastcass.Table("ks.t", "id", cluster=node.address), 10)
        list(loader)
        turns, scan = count(), [(-(2**63)).to_bytes(8, signed=True), b"\x7f" + b"\xff" * 7]
        node.script = lambda request: (
            request.values == scan and node.page(request, 1 if next(turns) in (3, 5004) else 0)
        )
        assert flat(loader) == [0]
        assert loader.stats.pages == 5005


@pytest.mark.parametrize("rows", [[], [[int32(1)]]], ids=["empty", "repeating"])
def test_pages_that_never_move_on_are_an_error(node, ids, rows):
    loader = fastcass.Loader(ids, 10, concurrency=1)
    list(loader)
    node.script = lambda request: Answer(RESULT, encoding.rows_body([("id", "int")], rows, b"same"))
    with pytest.raises(ClusterError, match="do not move on"):
        list(loader)


def test_a_selected_column_that_changes_its_type_is_an_error(node, ids):
    loader = fastcass.Loader(ids, 10)
    list(loader)
    node.table.columns["id"] = "float"
    with pytest.raises(SchemaError, match="changed"):
        list(loader)


def test_compressed_pages(node, ids):
    node.script = lambda request: Answer(RESULT, compressed(node.page(request).body), flags=1)
    assert ids.read(compression="lz4").tolist() == ALL


def compressed(body, size=None):
    return int32(len(body) if size is None else size) + lz4.block.compress(body, store_size=False)


@cache
def bomb():
    return compressed(bytes(300 << 20))


def announce(size):
    def script(request):
        request.socket.sendall(encoding.header(request.stream, RESULT, size))
        request.socket.recv(1)
        raise ConnectionError

    return script


HOSTILE = {
    "a frame of 2 GiB": (announce(2**31 - 1), "over the limit"),
    "an LZ4 bomb": (lambda _: Answer(RESULT, compressed(bytes(9), 2**31 - 1), 1), "cannot hold"),
    "a real 300 MiB of zeros": (lambda _: Answer(RESULT, bomb(), 1), "over the limit"),
    "damaged LZ4": (lambda _: Answer(RESULT, int32(900) + b"\xff" * 9, 1), "damaged"),
    "two billion rows": (
        lambda _: Answer(RESULT, encoding.rows_body([("id", "int")], [])[:-4] + int32(2**31 - 1)),
        "rows are announced",
    ),
    "a cell of 2 GiB": (
        lambda _: Answer(
            RESULT, encoding.rows_body([("id", "int")], [[b""]])[:-4] + int32(2**31 - 1)
        ),
        "malformed",
    ),
    "endless nesting": (
        lambda _: Answer(RESULT, int32(2) + int32(1) + int32(1) + bytes(6) + b"\0\x20" * 99_999),
        "nested",
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_limits_hold_under_a_cap_on_memory_and_time(node):
    program = """
        import resource, sys, psutil, fastcass
        table = fastcass.Table("ks.t", "id", cluster=sys.argv[1])
        loader = fastcass.Loader(table, 10, concurrency=1)
        list(loader)
        room = psutil.Process().memory_info().vms + (200 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        print(flush=True)
        for _ in sys.stdin:
            try:
                print(len(list(loader)), flush=True)
            except fastcass.Error as error:
                print(error, flush=True)
    """
    with start_python(program, node.address) as child:
        child.stdout.readline()
        for name, (script, words) in HOSTILE.items():
            node.script = script
            print(file=child.stdin, flush=True)
            assert words in child.stdout.readline(), name


def test_damage_anywhere_in_any_reply_gives_rows_or_an_error_of_ours(node, ids):
    chance, true_answer = random.Random(0), node._answer

    def damaged(*request):
        answer = true_answer(*request)
        if answer.body and next(turns) == victim:
            body = bytearray(answer.body)
            body[chance.randrange(min(len(body), 200))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF])
            return answer._replace(body=bytes(body))
        return answer

    node._answer, errors = damaged, 0
    node.script = lambda request: not (request.paging_state or b"0").isdigit() and error(0x000A)
    for turn in range(300):
        turns, victim = count(), turn % 20
        try:
            next(iter(fastcass.Loader(ids, 10, request_timeout=0.05, concurrency=1)))
        except fastcass.Error:
            errors += 1
    assert errors > 50


def test_a_process_without_free_descriptors_is_told_so(node):
    program = """
        import os, resource, sys, fastcass
        table = fastcass.Table("ks.t", "id", cluster=sys.argv[1])
        table.read()
        # The engine's loop takes two.
        room = len(os.listdir("/dev/fd")) - 1 + 2
        resource.setrlimit(resource.RLIMIT_NOFILE, (room, room))
        try:
            table.read()
        except fastcass.Error as error:
            print(error)
    """
    with start_python(program, node.address) as child:
        message = child.stdout.read()
    assert "no free file descriptor" in message
    assert "TLS" not in message
