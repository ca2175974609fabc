"""The comment that `write` leaves, as a reader meets it."""

import struct
from pathlib import Path

import numpy as np
import pytest

from fastcass import Column, Padded, Ragged, Table
from fastcass._ops.write.batches import batches_of
from fastcass._ops.write.design import design
from fastcass._spec.recorded import Recorded, make_comment
from fastcass.errors import SchemaError
from tests.support.encoding import int32
from tests.support.scripted import ScriptedNode, ScriptedTable

SAMPLE = (Path(__file__).parents[1] / "samples" / "comment-1.json").read_text().strip()
CELLS = {
    "id": ("int", int32(1)),
    "image": ("blob", bytes(range(6))),
    "small": ("smallint", struct.pack(">h", 200)),
    "seen": ("blob", struct.pack(">q", 1_000_001)),
    "points": ("blob", struct.pack("<4f", 1, 2, 3, 4)),
    "tokens": ("blob", struct.pack("<2h", 7, 8)),
}
BATCH = {
    "id": np.array([1], "int32"),
    "image": np.arange(6, dtype="uint8").reshape(1, 2, 3),
    "small": np.array([200], "uint8"),
    "seen": np.array([1_000_001], "datetime64[us]"),
    "points": Ragged(np.array([[1, 2], [3, 4]], "float32"), np.array([0, 2])),
    "tokens": Padded(np.array([[7, 8, -1]], "int16"), np.array([2])),
}


def read(columns=None, comment=SAMPLE):
    types = {name: kind for name, (kind, _) in CELLS.items()}
    table = ScriptedTable(types, [[cell for _, cell in CELLS.values()]])
    table.comment = comment
    with ScriptedNode(table) as node:
        return Table("ks.t", columns, cluster=node.address).read()


def test_the_stored_sample_is_read_and_is_what_would_be_written():
    assert repr(sorted(read().items())) == repr(sorted(BATCH.items()))
    targets = {name: design(name, series) for name, series in next(batches_of(BATCH)).items()}
    assert make_comment({n: Recorded(str(t.type), t.column) for n, t in targets.items()}) == SAMPLE


def test_a_columns_own_options_win():
    small, flat, rows, padded, ragged, fixed, raw = read(
        [
            Column("SMALL", dtype="float32"),
            Column("image", shape=6),
            Column("image", ragged=True),
            Column("points", pad_to=3),
            Column("tokens", ragged=True),
            Column("tokens", shape=2),
            Column("tokens", dtype="uint8", shape=4),
        ]
    )
    assert (small.dtype, flat.shape, rows.values.shape) == ("float32", (1, 6), (2, 3))
    assert padded.values.tolist() == [[[1, 2], [3, 4], [0, 0]]]
    assert (ragged.values.tolist(), fixed.tolist()) == ([7, 8], [[7, 8]])
    assert raw.tolist() == [[7, 0, 8, 0]]


def test_a_dtype_that_looks_like_a_cast_of_a_blob_is_refused():
    with pytest.raises(SchemaError, match="bytes of float32 arrays"):
        read(Column("points", dtype="int32"))


@pytest.mark.parametrize(
    "comment", ["", "photos", "[1]", '{"fastcass": "yes"}', SAMPLE.replace('"blob"', '"text"')]
)
def test_other_comments_and_records_of_other_types_are_ignored(comment):
    assert read("image", comment) == [bytes(range(6))]


@pytest.mark.parametrize(
    ("comment", "message"),
    [('{"fastcass": 3}', "Upgrade fastcass"), (SAMPLE.replace("uint8", "huge"), "damaged")],
)
def test_a_newer_or_damaged_record_is_refused(comment, message):
    with pytest.raises(SchemaError, match=message):
        read("id", comment)
