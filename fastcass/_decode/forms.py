"""Which CQL types become arrays, and how their numbers are laid out in a cell."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import FIXED_WIDTHS, CqlType
from fastcass._decode.outputs import storage_dtype
from fastcass.errors import SchemaError

NUMBER_DTYPES = {
    "boolean": "bool",
    "tinyint": "int8",
    "smallint": "int16",
    "int": "int32",
    "bigint": "int64",
    "counter": "int64",
    "float": "float32",
    "double": "float64",
}
_TIMES = {
    "timestamp": ("int64", "datetime64[ms]"),
    "date": ("date", "datetime64[D]"),
    "time": ("int64", "timedelta64[ns]"),
}
UUIDS = ("uuid", "timeuuid")
BIG_NUMBERS = ("varint", "decimal")  # They have no dtype of their own.


class Form(NamedTuple):
    """The layout of a type's numbers in a cell. `shape` is None if it varies from cell to cell."""

    encoding: str  # One of the encodings in csrc/fields.pxd.
    source: str  # The type of each number on the wire.
    dtype: str  # The array's default dtype.
    shape: tuple[int, ...] | None
    details: Mapping[str, Any] = {}  # Further members of the decoder's `Field`.


def form_of(spec: ColumnSpec, dtype: str | None) -> Form | None:
    """Return the column's form, or None if it becomes a list of Python values."""
    kind = spec.type.kind
    if kind == "blob" and dtype is not None:
        stored = storage_dtype(dtype)
        swapped = "uint8" if stored.isnative else f"int{8 * stored.itemsize}"
        source = "bool" if stored.kind == "b" else swapped
        return Form("raw", source, dtype, None, {"takes_empty": True})
    if kind == "timeuuid" and dtype == "datetime64[ms]":
        return Form("single", "timeuuid", dtype, ())
    if kind in UUIDS:
        if dtype not in (None, "uint8"):
            time = ", or give 'datetime64[ms]' for its time" * (kind == "timeuuid")
            raise refusal(spec, f"it becomes 16 uint8, and not {dtype}. Leave dtype= out{time}.")
        return Form("dense", "uint8", "uint8", (16,))
    if kind in _TIMES:
        return Form("dense", *_TIMES[kind], ())
    if kind == "bigint" and dtype and storage_dtype(dtype).kind in "mM":
        return Form("dense", "int64", dtype, ())
    return _numeric_form(spec.type, dtype)


def refusal(spec: ColumnSpec, reason: str) -> SchemaError:
    return SchemaError(f"The column {spec.name!r} has the type {spec.type}: {reason}")


def _numeric_form(cql_type: CqlType, dtype: str | None) -> Form | None:
    if cql_type.kind in BIG_NUMBERS and dtype:
        return Form("single", cql_type.kind, "float64", ())
    if number := NUMBER_DTYPES.get(cql_type.kind):
        return Form("dense", number, number, ())
    if cql_type.kind not in ("list", "set", "vector"):
        return None
    (element,) = cql_type.members
    if element.kind in BIG_NUMBERS and dtype and cql_type.kind != "vector":
        return Form("listed", element.kind, "float64", None)
    if not (number := NUMBER_DTYPES.get(element.kind)):
        return None
    if cql_type.kind != "vector":
        return Form("listed", number, number, None)
    encoding = "dense" if element.kind in FIXED_WIDTHS else "spaced"
    return Form(encoding, number, number, (cql_type.dimension,))
