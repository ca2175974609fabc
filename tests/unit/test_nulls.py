"""Null policies and rows of varying length, from the table to the batch."""

import numpy as np
import pytest
import torch

from fastcass import Column, Loader, Masked, Padded, Ragged, Stack, Table
from fastcass.errors import ConfigError, DataError, SchemaError, StateError
from fastcass.torch import CassandraIterableDataset, DataLoader
from fastcass.torch._pinned import PinnedSlabs
from tests.support.encoding import collection, int32
from tests.support.epochs import saved
from tests.support.scripted import ScriptedNode, ScriptedTable

COUNT = 900
KEPT = [i for i in range(COUNT) if i % 3 and not 200 <= i < 600]


@pytest.fixture
def table():
    """`n` is null outside KEPT. Row i has i % 4 tokens and bytes, with a null in place of none."""
    rows = [
        [
            int32(i),
            int32(i) if i in KEPT else None,
            collection([int32(i)] * (i % 4)) if i % 4 else None,
            bytes([7]) * (i % 4) or None,
            b"bad" if i == 5 else None,
        ]
        for i in range(COUNT)
    ]
    columns = {"id": "int", "n": "int", "tokens": "list<int>", "raw": "blob", "host": "inet"}
    with ScriptedNode(ScriptedTable(columns, rows)) as node:
        yield lambda columns, **options: Table("ks.t", columns, cluster=node.address, **options)


def plain(part):
    return tuple(map(plain, part)) if isinstance(part, tuple) else part.tolist()


def keys(batches):
    return [batch[0].tolist() for batch in batches]


@pytest.mark.parametrize("loader", [Loader, DataLoader])
def test_containers(table, loader):
    columns = [
        Column("tokens", ragged=True),
        Column("tokens", pad_to=3, pad_value=-1, dtype="int64"),
        Column("raw", ragged=True),
        Column("raw", pad_to=3, fill=[1, 2]),
        Stack(["id", "n"]),
        Column("n", fill=9),
        "id",
    ]
    batch = next(iter(loader(table(columns, nulls="mask"), 3)))
    assert [type(part) for part in batch[:5]] == [Ragged, Padded, Masked, Padded, Masked]
    assert type(batch[2].values) is Ragged
    assert plain(tuple(batch)) == (
        ([1, 2, 2], [0, 0, 1, 3]),
        ([[-1, -1, -1], [1, -1, -1], [2, 2, -1]], [0, 1, 2]),
        (([7, 7, 7], [0, 0, 1, 3]), [False, True, True]),
        ([[1, 2, 0], [7, 0, 0], [7, 7, 0]], [2, 1, 2]),
        ([[0, 0], [1, 1], [2, 2]], [[True, False], [True, True], [True, True]]),
        [9, 1, 2],
        [0, 1, 2],
    )


def test_offsets_lengths_and_pad_to_count_items():
    rows = [[int32(0), collection([*map(int32, range(12))])]]
    columns = (Column("v", ragged=True, shape=3), Column("v", pad_to=5, shape=3))
    with ScriptedNode(ScriptedTable({"id": "int", "v": "list<int>"}, rows)) as node:
        batch = Table("ks.t", columns, cluster=node.address).read()
    ragged, padded = batch
    assert (type(batch), ragged.values.shape, padded.values.shape) == (tuple, (4, 3), (1, 5, 3))
    assert (ragged.offsets.tolist(), padded.lengths.tolist()) == ([0, 4], [4])
    assert ragged.offsets.dtype == padded.lengths.dtype == "int64"


@pytest.mark.parametrize("nulls", ["raise", "mask", "skip"])
def test_a_number_of_no_bytes_in_a_list_needs_a_fixed_shape_and_a_fill(nulls):
    rows = [[int32(0), collection([int32(1), b""])]]
    with ScriptedNode(ScriptedTable({"id": "int", "v": "list<int>"}, rows)) as node:

        def read(**options):
            return Table("ks.t", Column("v", **options), nulls=nulls, cluster=node.address).read()

        assert read(fill=9).tolist() == [[1, 9]]
        for options in [{}, {"ragged": True, "fill": [9]}, {"pad_to": 2, "fill": [9]}]:
            with pytest.raises(DataError, match=r"'v'.*id=0"):
                read(**options)


def test_all_arrays_share_one_slab_even_when_empty(table, monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda size, pin_memory, **rest: empty(size, **rest))
    loader = Loader(table([Column("tokens", ragged=True), "n"], nulls="mask"), 1)
    tokens, n = next(loader._runner.batches(loader._shard, PinnedSlabs()))
    assert len({part.untyped_storage().data_ptr() for part in (*tokens, *n)}) == 1
    assert plain((tokens, n)) == (([], [0, 0]), ([0], [False]))


def test_a_sample_has_no_batch_axis_and_no_offsets(table):
    columns = [
        Column("tokens", ragged=True),
        Column("tokens", pad_to=3),
        Column("raw", ragged=True),
    ]
    samples = list(Loader(table(columns, nulls="mask"), None))
    assert plain(samples[0]) == ([], ([0, 0, 0], 0), ([], False))
    assert plain(samples[2]) == ([2, 2], ([2, 2, 0], 2), ([7, 7], True))


def test_workers_keep_the_containers(table):
    dataset = CassandraIterableDataset(table([Column("tokens", ragged=True), "n"], nulls="mask"), 3)
    tokens, n = next(iter(torch.utils.data.DataLoader(dataset, None, num_workers=1)))
    assert (type(tokens), type(n), tokens.offsets.tolist()) == (Ragged, Masked, [0, 0, 1, 3])


def test_an_empty_result_keeps_its_structure(table):
    columns = [Column("tokens", ragged=True), "n"]
    tokens, n = table(columns, nulls="mask").split([1e-9, 1 - 1e-9])[0].read()
    assert (plain(tokens), tokens.values.dtype, plain(n)) == (([], [0]), np.int32, ([], []))


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shuffle_bytes": 3000}], ids=str)
def test_skipping_gives_full_batches_in_one_order_and_resumes_at_every_step(table, options):
    source = table(["id", "n", Column("tokens", ragged=True), "raw"], nulls="skip")
    loader = Loader(source, 32, **options)
    batches, states = zip(*((batch, saved(loader)) for batch in loader), strict=True)
    order = keys(batches)
    assert sorted(key for batch in order for key in batch) == KEPT
    assert {len(batch) for batch in order[:-1]} == {32}
    assert (loader.stats.rows, loader.stats.skipped_rows) == (len(KEPT), COUNT - len(KEPT))
    other = Loader(source, 32, page_bytes=300, **options)
    assert keys(other) == order
    for step, state in enumerate(states, start=1):
        other.load_state_dict(state)
        assert keys(other) == order[step:]


def test_a_fill_spares_its_rows_and_invalidates_a_state(table):
    loader = Loader(table(["id", "n"], nulls="skip"), 8)
    batches = iter(loader)
    next(batches)
    filled = Loader(table(["id", Column("n", fill=0)], nulls="skip"), 8)
    assert sum(map(len, keys(filled))) == COUNT
    filled.load_state_dict(saved(loader))
    with pytest.raises(StateError, match="cannot resume exactly"):
        list(filled)


@pytest.mark.parametrize(
    ("column", "error", "words"),
    [
        ("n", DataError, r"'n' is null.*id=0.*fill=.*nulls=\"mask\".*nulls=\"skip\""),
        (Column("raw", ragged=True), DataError, r"'raw' is null.*fill=\[\]"),
        (Column("tokens", fill=0), DataError, r"2 elements.*id=2.*ragged=True or pad_to="),
        (Column("tokens", pad_to=2), DataError, r"3 items.*pad_to=2.*id=3.*ragged=True"),
        (Column("tokens", ragged=True, shape=2), DataError, r"no whole number.*\(2,\).*id=1"),
        (Column("tokens", pad_to=1, fill=[1, 2]), SchemaError, "fill= is longer"),
        (Column("tokens", pad_to=4, pad_value=0.5), SchemaError, "pad_value=0.5"),
        (Column("n", ragged=True), SchemaError, "'n'.*ragged= is for"),
        ("host", DataError, "'host' cannot be decoded in the row with id=5.*inet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause_and_the_remedy(table, column, error, words):
    with pytest.raises(error, match=words):
        table(column).read()


@pytest.mark.parametrize(
    "options", [{"ragged": True, "pad_to": 3}, {"pad_to": 0}, {"pad_value": 1}, {"ragged": 3}]
)
def test_options_that_make_no_sense(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Column("c", **options)
