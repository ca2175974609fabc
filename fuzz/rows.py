"""Pages through the row index and the decoder. The input's first bytes choose the layout.

Pages and slabs are heap blocks of their exact size, so that ASan sees an overrun of one byte.
"""

import io
import sys
from contextlib import suppress
from random import Random

import numpy as np

from fastcass import Column, Stack
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.base import Placement
from fastcass._decode.fields import Selected, plan_output
from fastcass._native.decoder import NUMBERS, CellError, Rows
from fastcass._spec.columns import UNSET
from fastcass.errors import Error
from tests.support.encoding import cell, collection

_WIDTHS = {"boolean": 1, "tinyint": 1, "smallint": 2, "int": 4, "bigint": 8, "float": 4}
_WIDTHS |= {"double": 8, "date": 4, "time": 8, "timestamp": 8, "uuid": 16, "varint": 3}
_FORMS = ["scalar", "stack", "list", "vector", "blob", "text"]
_DTYPES = [None] * 10 + [*NUMBERS, ">i2", ">f4", ">f8"]
_EXTENTS = [{}, {}, {"ragged": True}, {"pad_to": 5, "pad_value": 1}, {"pad_to": 40}]


class _Case:
    """The layout, and the way to read the page, that the input's first bytes stand for."""

    def __init__(self, data: bytes) -> None:
        self._input = io.BytesIO(data)
        self.specs: list[ColumnSpec] = []
        self.lengths: list[int] = []
        nulls = self._pick(["raise", "mask", "skip"])
        self.row_count, self.cut = self._pick(range(70)), self._pick(range(70))
        outputs = [self._output(nulls) for _ in range(self._pick([1, 1, 2, 3]))]
        self.layout, self.skips_nulls = ArrayFormat(outputs, list, nulls), nulls == "skip"
        self.header_bytes = self._input.tell()

    def _pick(self, choices):
        return choices[sum(self._input.read(1)) % len(choices)]

    def _output(self, nulls):
        form, element = self._pick(_FORMS), CqlType(self._pick(list(_WIDTHS)))
        length = self._pick(range(1, 41))
        options = {"dtype": self._pick(_DTYPES), "fill": self._pick([UNSET, UNSET, 1])}
        if form == "stack":
            columns = [self._select(element, 1) for _ in range(length % 12 + 1)]
            return plan_output(Stack(["c"] * len(columns), **options), columns, nulls)
        cql_type = {
            "scalar": element,
            "list": CqlType("list", (element,)),
            "vector": CqlType("vector", (element,), length),
        }.get(form, CqlType(form))
        if form in ("list", "blob"):
            extent = self._pick(_EXTENTS)
            options |= extent | {"shape": self._pick([None, 2] if extent else [length, None])}
        return plan_output(Column("c", **options), [self._select(cql_type, length)], nulls)

    def _select(self, cql_type, length):
        if self._pick(range(4)) or not self.specs or self.specs[-1].type != cql_type:
            self.specs.append(ColumnSpec("c", cql_type))
            self.lengths.append(length)
        thawed = self._pick([False, cql_type.kind == "list"])
        return Selected(len(self.specs) - 1, self.specs[-1], empty_is_null=thawed)


def seeds():
    """Well-formed pages, which mutation alone would take long to find."""
    random = Random(0)
    for _ in range(1500):
        header = bytes([random.randrange(3), random.choice([1, 2, 34])]) + random.randbytes(120)
        with suppress(Error):
            case = _Case(header)
            row = b"".join(map(cell, map(_valid_cell, case.specs, case.lengths)))
            if len(page := row * case.row_count) < 3000:
                yield header[: case.header_bytes] + page


def _valid_cell(spec, length):
    kind = (spec.type.members or [spec.type])[0].kind
    if kind not in _WIDTHS:
        return bytes(length)
    number = bytes(_WIDTHS[kind])
    if spec.type.kind == "list":
        return collection([number] * length)
    if spec.type.kind == "vector":
        return (number if spec.type.fixed_width else bytes([len(number)]) + number) * length
    return number


def run(data: bytes) -> None:
    try:
        case = _Case(data)
    except Error:
        return
    page = memoryview(np.frombuffer(data[case.header_bytes :], "uint8").copy())
    rows = Rows(len(case.specs))
    if rows.extend(page, case.row_count, sys.maxsize, "origin") is None:
        return
    if case.skips_nulls:
        rows.drop_nulls(list(case.layout.refuses_nulls.items()))
    rows.shuffle(case.cut)
    cut = min(case.cut, len(rows))
    spans = [(rows, 0, cut), (rows, cut, len(rows))]
    try:
        _decode_twice(case.layout, spans, None if len(rows) == cut == 1 else len(rows))
    except CellError as error:
        fault = case.layout.explain(error, case.specs)
        assert fault.origin == "origin"
        assert isinstance(fault.error("a row"), Error)


def _decode_twice(layout, spans, row_count):
    """Into zeros, and then into ones: every byte of the arrays is written, and none between."""
    first = layout.decode(spans, row_count, lambda size: (np.zeros(size, "uint8"),) * 2)
    first.batch(lambda slab, part: np.ndarray(part.shape, part.storage, slab, part.offset))
    arrays = [slice(p.offset, p.offset + p.size) for p in first.parts if type(p) is Placement]
    slab = np.full(max((array.stop for array in arrays), default=0), 0xFF, "uint8")
    expected = slab.copy()
    for array in arrays:
        expected[array] = first.slab[array]
    layout.decode(spans, row_count, lambda size: (slab, slab))
    assert slab.tobytes() == expected.tobytes()
