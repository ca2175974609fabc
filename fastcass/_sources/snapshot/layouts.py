"""Tells the merger the columns of the table and of each file, and refuses what does not match."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from fastcass._cql.ordering import sort_key
from fastcass._cql.types import CqlType, parse_class, parse_classes
from fastcass._native.sstable import FileLayout, TableLayout
from fastcass._sources.base import Names
from fastcass._sources.snapshot.definition import Definition
from fastcass._sources.snapshot.statistics import Statistics
from fastcass._sources.snapshot.storage import File
from fastcass.errors import SchemaError

if TYPE_CHECKING:
    from fastcass._native.sstable import Order

_NEVER_DROPPED = -(2**63)
_INTEGERS = ("tinyint", "smallint", "int", "bigint", "varint", "timestamp")
_BYTES = ("text", "ascii", "blob", "inet", "date", "time")
_OWN_ORDERS = ("float", "double", "boolean", "uuid", "timeuuid")
_COMPLEX_CLASS = re.compile(r"[\w.]*\b(List|Set|Map|User)Type\(")


def table_layout(definition: Definition, names: Names, now: int) -> TableLayout:
    """Return the layout for pages of the columns `names`."""
    schema, types = definition.schema, definition.types
    clustering = [_order(types[n], descends=n in schema.descending) for n in schema.clustering_key]
    others, columns = _others(definition), []
    for name in others:
        own = types[name]
        kind = own.kind if schema.is_multi_cell(name) or own.kind == "counter" else "simple"
        path = {"list": CqlType("timeuuid"), "udt": CqlType("smallint")}.get(kind)
        path = path or (own.members[0] if kind in ("set", "map") else CqlType("blob"))
        columns.append((kind, name in schema.static_columns, _order(path), len(own.members)))

    def output(name: str) -> tuple[str, int]:
        if name in schema.partition_key:
            return "key", schema.partition_key.index(name)
        if name in schema.clustering_key:
            return "clustering", schema.clustering_key.index(name)
        timed = schema.timed_column(name)
        return ("write time", others.index(timed)) if timed else ("cell", others.index(name))

    return TableLayout(len(schema.partition_key), clustering, columns, [*map(output, names)], now)


def file_layout(
    definition: Definition, found: Statistics, file: File, *, is_nb: bool
) -> FileLayout:
    schema, others = definition.schema, _others(definition)
    with file.parsing():
        key, clustering = parse_classes(found.key_type), [*map(parse_class, found.clustering_types)]
    wanted = [definition.types[name] for name in schema.primary_key]
    turned = [bool(re.match(r"[\w.]*ReversedType", each)) for each in found.clustering_types]
    for cql_type in (*key, *clustering):
        _check_known(cql_type, file)
    if (
        len(key) != len(schema.partition_key)
        or turned != [name in schema.descending for name in schema.clustering_key]
        or not all(map(_can_become, (*key, *clustering), wanted))
    ):
        raise _of_another_table(file, definition, "its primary key differs")

    def stored(name: str, java: str, own_kind: Sequence[str]) -> tuple[int, int, bool, int]:
        with file.parsing():
            cql_type, is_complex = parse_class(java), bool(_COMPLEX_CLASS.match(java))
        _check_known(cql_type, file)
        is_same = name in own_kind and is_complex == schema.is_multi_cell(name)
        is_same = is_same and _can_become(cql_type, definition.types[name])
        if not is_same and name not in definition.dropped_at:
            raise _of_another_table(file, definition, f"it has a column {name!r} of {cql_type}")
        column, width = others.index(name) if is_same else -1, min(cql_type.fixed_width, 1 << 31)
        return column, width, is_complex, definition.dropped_at.get(name, _NEVER_DROPPED)

    return FileLayout(
        is_nb,
        found.bases,
        [min(each.fixed_width, 1 << 31) for each in clustering],
        [stored(*each, schema.regular_columns) for each in found.regular_columns],
        [stored(*each, schema.static_columns) for each in found.static_columns],
    )


def _others(definition: Definition) -> Names:
    return definition.schema.static_columns + definition.schema.regular_columns


def _order(cql_type: CqlType, *, descends: bool = False) -> "Order":
    kind = cql_type.kind if cql_type.kind in _OWN_ORDERS else "other"
    kind = "integer" if cql_type.kind in _INTEGERS else "bytes" if cql_type.kind in _BYTES else kind
    return kind, descends, partial(sort_key, cql_type)


def _can_become(old: CqlType, new: CqlType) -> bool:
    """A user type can gain fields, and a column can be added again with a wider type."""
    if new.kind == "blob" or (old.kind, new.kind) in _WIDENINGS:
        return True
    grows = {old.kind, new.kind} <= {"udt", "tuple"}
    if not grows and (old.kind, old.dimension) != (new.kind, new.dimension):
        return False
    return len(old.members) <= len(new.members) and all(map(_can_become, old.members, new.members))


_WIDENINGS = {
    ("ascii", "text"),
    ("timeuuid", "uuid"),
    ("int", "varint"),
    ("bigint", "varint"),
    ("bigint", "timestamp"),
    ("timestamp", "bigint"),
}


def _check_known(cql_type: CqlType, file: File) -> None:
    if cql_type.holds("custom"):
        raise SchemaError(
            f"{file} has the unknown type {cql_type}, so its rows cannot be parsed. Read this "
            "table from the server."
        )


def _of_another_table(file: File, definition: Definition, finding: str) -> SchemaError:
    return SchemaError(
        f"{file} is of another table than {definition.name} in schema.cql: {finding}. Keep the "
        "files of each table in a folder of their own."
    )
