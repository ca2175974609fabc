"""A table's `columns`, matched with its schema: what to select, and what each entry is made of."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.fields import Selected
from fastcass._spec.columns import Builder, Column, Stack, flatten, match_name, names_of
from fastcass._spec.recorded import read_comment, with_defaults
from fastcass._spec.schema import Schema
from fastcass._spec.table import NullPolicy, TableSpec


class Projection(NamedTuple):
    names: tuple[str, ...]  # The columns to select, each once: a repeat slows the server.
    # Each entry of `columns`, with the defaults that `write` has recorded, and the columns in it.
    entries: Sequence[tuple[Column | Stack, Sequence[Selected]]]
    build: Builder
    nulls: NullPolicy
    schema: Schema


def project(
    table: TableSpec,
    schema: Schema,
    describe: Callable[[tuple[str, ...]], Sequence[ColumnSpec]],
    *,
    key_first: bool = False,
) -> Projection:
    """Match the table's `columns` with its schema. `describe` returns the named columns' types.

    With `key_first`, each row begins with its primary key, whether or not a batch holds that.
    """
    entries, build = flatten(table.columns, [n for n in schema.columns if n not in schema.implicit])
    wanted = [[match_name(n, schema.columns, table.name) for n in names_of(e)] for e in entries]
    recorded = read_comment(schema.comment, schema.types, table.name)
    leading = schema.primary_key if key_first else ()
    names = tuple(dict.fromkeys(name for own in (leading, *wanted) for name in own))
    selected = {
        name: _selected(index, spec._replace(name=name), schema)
        for index, (name, spec) in enumerate(zip(names, describe(names), strict=True))
    }
    matched = [
        (with_defaults(entry, recorded.get(own[0])), [selected[name] for name in own])
        for entry, own in zip(entries, wanted, strict=True)
    ]
    return Projection(names, matched, build, table.nulls, schema)


def _selected(index: int, spec: ColumnSpec, schema: Schema) -> Selected:
    # A partition that holds only static values comes as one row without a clustering key.
    is_always_there = spec.name in (*schema.partition_key, *schema.never_null) or (
        spec.name in schema.clustering_key and not schema.static_columns
    )
    is_non_frozen = schema.types[spec.name].startswith(("list<", "set<"))
    return Selected(index, spec, can_be_null=not is_always_there, empty_is_null=is_non_frozen)
