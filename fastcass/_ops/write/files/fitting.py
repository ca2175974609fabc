"""Fits a column of a file to the table, by a plan that is made from the first batch.

A file says less than an array does. Its times are often in a finer unit than they need, and its
vectors are lists that happen to have one length. Such columns are narrowed, unless their type is
given. A later value that does not fit is an error, and is never cut.
"""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fastcass._cql.types import CqlType
from fastcass._ops.write.arrow import values_of
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.files import texts
from fastcass._ops.write.frames import any_series
from fastcass._ops.write.series import Series, UnfitError
from fastcass._spec.columns import Column

_SCALARS = {
    "bool": "boolean",
    "int8": "tinyint",
    "int16": "smallint",
    "uint8": "smallint",
    "int32": "int",
    "uint16": "int",
    "int64": "bigint",
    "uint32": "bigint",
    "uint64": "varint",
    "float": "float",
    "double": "double",
    "string": "text",
    "binary": "blob",
    "date32[day]": "date",
    "timestamp[ms]": "timestamp",
    "extension<arrow.uuid>": "uuid",
}


class Plan(NamedTuple):
    """How to convert one column of each batch."""

    name: str
    from_text: CqlType | None = None  # What its text stands for.
    is_given: bool = False  # The user or the table has decided that, and not the first batch.
    narrowed: Any = None  # The Arrow type to which it is cast.
    chosen: CqlType | None = None  # Its type in a new table, where `design` cannot tell.
    decimal: str = "."
    is_hex: bool = False  # Its text spells bytes.
    is_parsed: bool = False  # Its floats were decimal digits in the file.

    def series(self, column: Any) -> Series:
        if types.is_null(column.type):
            column = column.cast(pa.string())
        if not _is_text(column.type):
            self._check_parsed(column)
        if self.is_hex and _is_text(column.type):
            column = texts.from_hex(column)
        elif self.from_text and _is_text(column.type):
            column = texts.convert(
                column, self.from_text, self.decimal, is_chosen=not self.is_given
            )
        elif self.from_text and self.from_text.kind == "map" and types.is_struct(column.type):
            # pyarrow gives each JSON object the keys of all the others too, as nulls.
            column = [
                row and {key: value for key, value in row.items() if value is not None}
                for row in values_of(column)
            ]
        if self.narrowed is not None and column.null_count < len(column):
            column = _cast(column, self.narrowed)
        chosen = TableColumn(self.chosen, Column(self.name)) if self.chosen else None
        return any_series(column)._replace(chosen=chosen)

    def _check_parsed(self, column: Any) -> None:
        """Refuse numbers that would be taken for times, or may have been rounded on the way."""
        kind = self.from_text.kind if self.from_text else None
        if kind in texts.TIMES and not self.is_given:
            raise UnfitError(f"it held times as text, and now holds {column.type}")
        if kind == "decimal" and self.is_parsed and types.is_floating(column.type):
            for value in column.drop_null().to_pylist():
                if float(f"{value:.{sys.float_info.dig}g}") != value:
                    raise UnfitError(f"{value} may have lost digits. Put such values in quotes")

    @property
    def advice(self) -> str:
        if self.is_given:
            return "Correct the file, or write a new table with another type in types=."
        kind = self.from_text.kind if self.from_text else None
        if self.narrowed is None:
            other = types_for(self.name, "timestamp" if kind == "date" else "double")
            other += " or 'text'" * (kind not in (None, "text"))
        elif types.is_timestamp(self.narrowed):
            other = f"{types_for(self.name, 'blob')}, which keeps every digit of a time"
        else:
            other = f"{types_for(self.name, 'blob')} for lists of any length, or 'list<double>'"
        return f"The first rows chose its type. Name another, as in {other}."


def plan(name: str, first: Any, given: CqlType | None, *, holds: str, decimal: str) -> Plan:
    """Plan a column. `holds` says what its strings may stand for: "anything", "times" or "text"."""
    is_text = _is_text(first.type) or types.is_null(first.type)
    if given and given.kind != "blob":
        return Plan(name, given, is_given=True, decimal=decimal, is_parsed=holds != "text")
    if given and is_text and holds != "text" and texts.is_hex(first.cast(pa.string())):
        return Plan(name, is_given=True, is_hex=True)
    found = None
    if is_text:
        found = CqlType(_meaning(first.cast(pa.string()), given, holds, decimal))
        if found.kind != "timestamp" or given:
            chosen = found if found.kind in ("text", "varint") else None
            return Plan(name, found, bool(given), chosen=chosen, decimal=decimal)
        first = texts.convert(first, found, decimal, is_chosen=True)
    if given:
        return Plan(name, is_given=True)
    narrowed = _narrowed(first)
    chosen = None if _is_numeric(first.type) else _cql_type(first.type)
    return Plan(name, found, narrowed=None if narrowed == first.type else narrowed, chosen=chosen)


def types_for(name: str, cql_type: str) -> str:
    return f"types={{{name!r}: {cql_type!r}}}"


def _meaning(strings: Any, given: CqlType | None, holds: str, decimal: str) -> str:
    if given:  # A blob keeps all digits of a time, and the bytes of any other text.
        is_time = holds != "text" and texts.choose_time(strings) == "timestamp"
        return "timestamp" if is_time else "blob"
    if holds == "anything":
        return texts.choose(strings, decimal)
    return texts.choose_time(strings) if holds == "times" else "text"


def _narrowed(column: Any) -> Any:
    """Return the narrowest Arrow type that holds all of the column."""
    kind = column.type
    if types.is_timestamp(kind):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.timestamp("ms", kind.tz)).type
    return _with_sizes(column) if _is_list(kind) and _is_numeric(kind) else kind


def _with_sizes(column: Any) -> Any:
    """Return the type in which the innermost lists have fixed sizes, as far as they have one."""
    if not _is_list(column.type):
        return column.type
    item = _with_sizes(pc.list_flatten(column))
    lengths = pc.unique(pc.list_value_length(column).drop_null()).to_pylist()
    if len(lengths) == 1 and lengths[0] and not _is_list(item):
        return pa.list_(item, lengths[0])
    return column.type if item == column.type.value_type else pa.list_(item)


def _cast(column: Any, narrowed: Any) -> Any:
    """Narrow the unit or the shape. Numbers keep their type, since `casts.py` checks those."""
    if types.is_timestamp(narrowed):
        if not types.is_timestamp(column.type):
            return column
        try:
            return column.cast(pa.timestamp("ms", column.type.tz))
        except pa.ArrowInvalid:
            raise UnfitError("a time is finer than the milliseconds of a timestamp") from None
    try:
        return column.cast(_shaped_like(narrowed, column.type))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise UnfitError("a list has another length than those of the first rows") from None


def _shaped_like(model: Any, kind: Any) -> Any:
    if not (_is_any_list(model) and _is_any_list(kind)):
        return kind
    item = _shaped_like(model.value_type, kind.value_type)
    return pa.list_(item, model.list_size) if types.is_fixed_size_list(model) else pa.list_(item)


def _cql_type(kind: Any) -> CqlType | None:
    """Return the CQL type that holds any value of an Arrow type, if there is one."""
    if types.is_dictionary(kind):
        return _cql_type(kind.value_type)
    if types.is_decimal(kind):
        return CqlType("decimal")
    if types.is_fixed_size_binary(kind):
        return CqlType("blob")
    if types.is_map(kind):
        key, item = _cql_type(kind.key_type), _cql_type(kind.item_type)
        return CqlType("map", (key, item)) if key and item else None
    if _is_any_list(kind):
        if types.is_null(kind.value_type):
            raise UnfitError("its first lists are all empty, so they show no type")
        member = _cql_type(kind.value_type)
        return CqlType("list", (member,)) if member else None
    name = _SCALARS.get(str(kind).removeprefix("large_").removesuffix("_view"))
    return CqlType(name) if name else None


def _is_numeric(kind: Any) -> bool:
    """Return whether it holds numbers or times, at any depth of lists."""
    while _is_any_list(kind) or types.is_dictionary(kind):
        kind = kind.value_type
    return bool(types.is_primitive(kind)) and not types.is_null(kind)


def _is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind))


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind))


def _is_any_list(kind: Any) -> bool:
    return _is_list(kind) or bool(types.is_fixed_size_list(kind))
