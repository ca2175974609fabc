"""Converts cells to Arrow arrays, for the types that the native decoder does not handle.

A container is cut into its members' cells, which are then converted as a column of their own. So
dates and times never pass through Python's types, which hold fewer years than Cassandra's.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from fastcass._cql.cells import member_cells
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._cql.values import value_decoder
from fastcass._decode.arrow import arrays
from fastcass._decode.forms import UUIDS, form_of
from fastcass._util.containers import Masked

RawCells = Sequence[bytes | None]

STRINGS = {
    "text": pa.large_string(),
    "ascii": pa.large_string(),
    "blob": pa.large_binary(),
    "custom": pa.large_binary(),
}
TIMES = {"timestamp": pa.timestamp("ms", "UTC"), "date": pa.date32(), "time": pa.time64("ns")}

# Only text holds every varint and decimal. Python's `str(int)` refuses a very long integer.
_BY_DRIVER: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "varint": (pa.large_string(), lambda number: str(Decimal(number))),
    "decimal": (pa.large_string(), str),
    "inet": (pa.large_string(), str),
    "duration": (pa.month_day_nano_interval(), lambda d: (d.months, d.days, d.nanoseconds)),
}


def from_cells(cql_type: CqlType, cells: RawCells) -> Any:
    kind = cql_type.kind
    if kind in STRINGS:
        return pa.array(cells, pa.large_binary()).cast(STRINGS[kind])
    if kind in _BY_DRIVER:
        (arrow_type, plain), decode = _BY_DRIVER[kind], value_decoder(cql_type)
        return pa.array([plain(decode(cell)) if cell else None for cell in cells], arrow_type)
    valid = np.fromiter(map(bool, cells), bool, len(cells))  # A cell of no bytes is a null too.
    if kind == "vector":
        return _vectors(cql_type, cells, valid)
    if kind in ("tuple", "udt"):
        return _records(cql_type, cells, valid)
    if cql_type.members:
        return _collections(cql_type, cells, valid)
    return _scalars(cql_type, cells, valid)


def _scalars(cql_type: CqlType, cells: RawCells, valid: Any) -> Any:
    kind, form = cql_type.kind, form_of(ColumnSpec("", cql_type), None)
    assert form is not None
    stored = np.dtype("uint32" if kind == "date" else form.source).newbyteorder(">")
    width = 16 if kind in UUIDS else stored.itemsize
    if any(cell and len(cell) != width for cell in cells):
        raise ValueError(f"a {cql_type} must have {width} bytes")
    values = np.frombuffer(b"".join(cell or bytes(width) for cell in cells), stored)
    if kind in UUIDS:
        return arrays.uuids(Masked(values.reshape(-1, 16), valid))
    if kind == "date":
        values = values.astype(np.int64) - (1 << 31)
    element = TIMES[kind] if kind in TIMES else arrays.number_type(form.dtype)
    return arrays.numbers(Masked(values.astype(form.dtype), valid), element, nat_is_null=False)


def _vectors(vector: CqlType, cells: RawCells, valid: Any) -> Any:
    elements: list[bytes | None] = []
    for cell in cells:
        elements += member_cells(vector, cell) if cell else [None] * vector.dimension
    items = from_cells(vector.members[0], elements)
    return arrays.fixed_lists(items, len(cells), vector.dimension, valid)


def _records(record: CqlType, cells: RawCells, valid: Any) -> Any:
    parts = [part for cell in cells for part in member_cells(record, cell or b"")]
    fields = _member_arrays(record, parts)
    return pa.StructArray.from_arrays(fields, record.member_names, mask=pa.array(~valid))


def _collections(collection: CqlType, cells: RawCells, valid: Any) -> Any:
    parts: list[bytes | None] = []
    offsets = [0]
    for cell in cells:
        if cell:
            parts += member_cells(collection, cell)
        offsets.append(len(parts) // len(collection.members))
    members = _member_arrays(collection, parts)
    if collection.kind != "map":
        return arrays.lists(members[0], np.array(offsets, np.int64), valid)
    if members[0].null_count:
        raise ValueError("a key of the map has no bytes")
    return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), *members, mask=pa.array(~valid))


def _member_arrays(container: CqlType, parts: RawCells) -> list[Any]:
    """Return an array for each member of `container`. Their cells alternate in `parts`."""
    step = len(container.members)
    return [from_cells(member, parts[at::step]) for at, member in enumerate(container.members)]
