"""A table's `columns`, matched with its schema: what to select, and what each entry is made of."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.fields import Selected
from fastcass._decode.forms import refusal
from fastcass._spec.columns import Builder, Column, Stack, WriteTime, flatten, match_name, names_of
from fastcass._spec.recorded import read_comment, with_defaults
from fastcass._spec.schema import Schema, write_time_of
from fastcass._spec.stages import Grouping
from fastcass._spec.table import NullPolicy, TableSpec, stages_of
from fastcass.errors import SchemaError


class Projection(NamedTuple):
    names: tuple[str, ...]  # The columns to select, each once: a repeat slows the server.
    # Each entry of `columns`, with the defaults that `write` has recorded, and the columns in it.
    entries: Sequence[tuple[Column | Stack, Sequence[Selected]]]
    build: Builder
    nulls: NullPolicy
    schema: Schema
    grouping: Grouping | None  # What makes samples of the rows.


def project(
    table: TableSpec,
    schema: Schema,
    describe: Callable[[tuple[str, ...]], Sequence[ColumnSpec]],
    *,
    leading: Sequence[str] = (),
) -> Projection:
    """Match the table's `columns` with its schema. `describe` returns the named columns' types.

    Each row begins with the `leading` columns, whether or not a batch holds those.
    """
    entries, build = flatten(table.columns, [n for n in schema.columns if n not in schema.implicit])
    wanted = [[_stored_name(e, name, schema, table.name) for name in names_of(e)] for e in entries]
    recorded = read_comment(schema.comment, schema.types, table.name)
    names = tuple(dict.fromkeys(name for own in (leading, *wanted) for name in own))
    selected = {
        name: _selected(index, spec._replace(name=name), schema)
        for index, (name, spec) in enumerate(zip(names, describe(names), strict=True))
    }
    matched = []
    for entry, own in zip(entries, wanted, strict=True):
        columns = [selected[name] for name in own]
        if isinstance(entry, Column) and entry.field is not None:
            steps = entry.field if isinstance(entry.field, tuple) else (entry.field,)
            columns = [reduce(_member, steps, columns[0])]
        default = None if isinstance(entry, WriteTime) else recorded.get(own[0])
        matched.append((with_defaults(entry, default), columns))
    return Projection(names, matched, build, table.nulls, schema, stages_of(table).grouping)


def _stored_name(entry: Column | Stack, typed: str, schema: Schema, table: str) -> str:
    if not isinstance(entry, WriteTime):
        return match_name(typed, schema.columns, table)
    if (copied := write_time_of(typed)) in schema.columns:  # As it is in a packed copy.
        return copied
    name = match_name(typed, schema.columns, table)
    if name in schema.primary_key:
        others = ", ".join(schema.static_columns + schema.regular_columns) or "it has none"
        raise SchemaError(
            f"{name!r} is in the primary key of {table}, so it has no write time. Give WriteTime "
            f"another column: {others}."
        )
    return write_time_of(name)


def _selected(index: int, spec: ColumnSpec, schema: Schema) -> Selected:
    # A partition that holds only static values comes as one row without a clustering key.
    is_always_there = spec.name in (*schema.partition_key, *schema.never_null) or (
        spec.name in schema.clustering_key and not schema.static_columns
    )
    is_non_frozen = schema.declared_type(spec.name).startswith(("list<", "set<"))
    return Selected(index, spec, can_be_null=not is_always_there, empty_is_null=is_non_frozen)


def _member(outer: Selected, step: str | int) -> Selected:
    """Return the field of `outer` that has this name or number."""
    record, names = outer.spec.type, outer.spec.type.member_names
    if record.kind not in ("udt", "tuple"):
        remedy = "Choose its values with keys=" if record.kind == "map" else "Remove it"
        raise refusal(outer.spec, f"field={step!r} is for user types and tuples. {remedy}.")
    alike = [n for n, name in enumerate(names) if step in (n, name)]
    alike = alike or [n for n, name in enumerate(names) if name.lower() == str(step).lower()]
    if len(alike) != 1:
        choices = ", ".join(record.field_names or map(str, range(len(names))))
        raise refusal(outer.spec, f"it has no field {step!r}. Give field= one of {choices}.")
    (number,) = alike
    spec = ColumnSpec(f"{outer.spec.name}.{names[number]}", record.members[number])
    return Selected(outer.index, spec, path=(*outer.path, number), whole=outer.whole or outer.spec)
