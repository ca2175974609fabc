"""Pages through the row index and the decoder. The input's first bytes choose the layout.

Pages and slabs are heap blocks of their exact size, so that ASan sees an overrun of one byte.
"""

import io
import sys
from contextlib import suppress
from functools import lru_cache
from random import Random

import numpy as np

from fastcass import Column, Stack
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.base import Placement
from fastcass._decode.fields import Selected, plan_output
from fastcass._native import decoder
from fastcass._native.decoder import NUMBERS, CellError, Rows
from fastcass._spec.columns import UNSET
from fastcass.errors import Error
from tests.support.encoding import cell, collection

_HEADER_BYTES = 64
_WIDTHS = {"boolean": 1, "tinyint": 1, "smallint": 2, "int": 4, "bigint": 8, "float": 4}
_WIDTHS |= {"double": 8, "date": 4, "time": 8, "timestamp": 8, "uuid": 16, "varint": 3}
_WIDTHS |= {"decimal": 7, "text": 2, "timeuuid": 16}
_FORMS = ["scalar", "stack", "list", "vector", "blob", "text", "map"]
_CODINGS = [{}] * 4 + [{"hash_buckets": 7}, {"categories": ["\0\0", "", "a word of many bytes"]}]
_DTYPES = [None] * 10 + [*NUMBERS, ">i2", ">f4", ">f8"]
_EXTENTS = [{}, {}, {"ragged": True}, {"pad_to": 5, "pad_value": 1}, {"pad_to": 40}]
_EXTENTS += [{"pad_to": "longest", "pad_value": 1}]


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

    def _pick(self, choices):
        return choices[sum(self._input.read(1)) % len(choices)]

    def _output(self, nulls):
        form, element = self._pick(_FORMS), CqlType(self._pick(list(_WIDTHS)))
        length = self._pick(range(1, 41))
        options = {"dtype": self._pick(_DTYPES), "fill": self._pick([UNSET, UNSET, 1])}
        if element.kind == "timeuuid":
            options["dtype"] = "datetime64[ms]"
        if form == "stack":
            columns = [self._select(element, 1) for _ in range(length % 12 + 1)]
            return plan_output(Stack(["c"] * len(columns), **options), columns, nulls)
        cql_type = {
            "scalar": element,
            "list": CqlType("list", (element,)),
            "vector": CqlType("vector", (element,), length),
            "map": CqlType("map", (CqlType("tinyint"), element)),
        }.get(form, CqlType(form))
        if form in ("list", "blob"):
            extent = self._pick(_EXTENTS)
            options |= extent | {"shape": self._pick([None, 2] if extent else [length, None])}
        if form in ("list", "blob", "vector"):
            options["truncate"] = self._pick([None, None, None, 1, 9])
        if form == "map":
            options["keys"] = list(range(length))[:: self._pick([1, -1, 3])]
        options |= {"cast": self._pick(_DTYPES)} if form == "blob" else self._pick(_CODINGS)
        column = self._select(cql_type, length)
        if self._pick(range(5)) == 0:  # It is the second member of a tuple.
            self.specs.append(ColumnSpec("c", CqlType("tuple", (element, cql_type))))
            self.lengths.append(length)
            column = Selected(len(self.specs) - 1, column.spec, path=(1,))
        return plan_output(Column("c", **options), [column], nulls)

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
        header = bytes([random.randrange(3), random.choice([1, 2, 34])]) + random.randbytes(
            _HEADER_BYTES - 2
        )
        with suppress(Error):
            case = _Case(header)
            row = b"".join(map(cell, map(_valid_cell, case.specs, case.lengths)))
            if len(page := row * case.row_count) < 3000:
                yield header + page


def _valid_cell(spec, length):
    if spec.type.kind == "tuple":
        return cell(None) + cell(_valid_cell(spec._replace(type=spec.type.members[1]), length))
    kind = (spec.type.members or [spec.type])[-1].kind
    if kind not in _WIDTHS:
        return bytes(length)
    number = bytes(_WIDTHS[kind])
    if spec.type.kind == "list":
        return collection([number] * length)
    if spec.type.kind == "map":
        return collection(
            [part for key in range(length) for part in (bytes([key]), number)], length
        )
    if spec.type.kind == "vector":
        return (number if spec.type.fixed_width else bytes([len(number)]) + number) * length
    return number


@lru_cache(4096)
def _case_of(header: bytes) -> _Case:
    """Most mutations change only the page, and planning a layout takes longer than decoding it."""
    return _Case(header)


def run(data: bytes) -> None:
    try:
        case = _case_of(data[:_HEADER_BYTES])
    except Error:
        return
    page = memoryview(np.frombuffer(data[_HEADER_BYTES:], "uint8").copy())
    rows = Rows(len(case.specs))
    if rows.extend(page, case.row_count, sys.maxsize, "origin") is None:
        return
    if case.skips_nulls:
        rows.drop_nulls(list(case.layout.refuses_nulls.items()))
    _group(rows, case.cut % 5 + 1)
    rows.shuffle(case.cut)
    cut = min(case.cut, len(rows))
    spans = [(rows, 0, cut), (rows, cut, len(rows))]
    try:
        _decode_twice(case.layout, spans, None if len(rows) == cut == 1 else len(rows))
    except CellError as error:
        fault = case.layout.explain(error, case.specs)
        assert fault.origin == "origin"
        assert isinstance(fault.error("a row"), Error)


def _group(rows, length):
    """Make sequences of the rows, and find each one's members again."""
    decoder.key_hashes(rows, range(rows.columns), 0)
    decoder.change_flags(rows, rows.columns)
    data = decoder.joined_rows(rows)
    assert len(decoder.reordered_rows(rows, range(rows.columns)[::-1])) == len(data)
    starts = np.arange(len(rows) - length + 1)
    if len(starts):
        written, copies, count, _ = decoder.write_samples(rows, starts, starts + length, 1, 0, 0)
        samples, members = Rows(2), Rows(rows.columns)
        samples.extend(memoryview(written), len(starts), sys.maxsize, None)
        members.extend(memoryview(copies), count, sys.maxsize, None)
        links = decoder.Links(members, np.int64([0]), np.int64([0]))
        found, _ = links.expand(samples, len(starts) - 1, len(starts))
        assert data.endswith(decoder.joined_rows(found))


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
