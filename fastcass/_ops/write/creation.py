"""Designing a new table from the first batch, and creating it."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from fastcass._cql import statements
from fastcass._cql.statements import TableName
from fastcass._cql.types import CqlType
from fastcass._cql.writes import NULL
from fastcass._ops.write.batches import InputBatch, blaming
from fastcass._ops.write.cells import encode
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.design import design, design_as
from fastcass._ops.write.feed import KeyLayout
from fastcass._ops.write.keys import GENERATED, PrimaryKey, check_keys
from fastcass._ops.write.notices import warn
from fastcass._ops.write.request import WriteRequest
from fastcass._ops.write.series import chunks
from fastcass._sources.cassandra.contact import Contact
from fastcass._sources.cassandra.creating import create_table
from fastcass._sources.cassandra.engine import Engine
from fastcass._spec.columns import Column, match_name
from fastcass._spec.recorded import make_comment
from fastcass.errors import ConfigError, SchemaError


class Creation(NamedTuple):
    """Facts about a table that this call of `write` has created."""

    generates_keys: bool
    columns: dict[str, TableColumn]
    may_repeat_keys: bool  # The keys are neither generated nor those of a copied table.


def create(
    engine: Engine,
    contact: Contact,
    first: InputBatch,
    request: WriteRequest,
    copied: KeyLayout | None,
) -> Creation | None:
    """Create the table, and check the keys in `first`. None if another writer has just made it."""
    table, key = contact.table, _key(first, request, copied)
    columns = designed(first, chosen := request.types_of(list(first)))
    if key:
        check_keys(first, key, columns, 0)
        _warn_of_uuids({name: columns[name] for name in key.names if name not in chosen}, first)
    else:
        generated = {name: TableColumn(CqlType("bigint"), Column(name)) for name in GENERATED.names}
        columns = generated | columns
    layout = copied if copied and copied.key == key else KeyLayout(key or GENERATED)
    text = statements.create_table(
        table,
        {
            name: each.declared + " STATIC" * (name in layout.static)
            for name, each in columns.items()
        },
        *layout.key,
        make_comment({name: each.recorded for name, each in columns.items()}),
        layout.descending,
    )
    if engine.run(create_table(contact, text, request.replication)):
        return Creation(not key, columns, may_repeat_keys=bool(key) and layout is not copied)
    if not request.upsert:
        raise already_exists(table)
    return None


def designed(first: InputBatch, types: Mapping[str, TableColumn]) -> dict[str, TableColumn]:
    """Return a new column for each of the batch.

    A type from `types` is tried on the first rows, so that a wrong one leaves no table behind.
    """
    columns = {}
    for name, series in first.items():
        with blaming(name, advice=series.advice):
            if name not in types:
                columns[name] = design(name, series)
                continue
            columns[name] = design_as(name, series, types[name])
            for start, stop in islice(chunks([series]), 1):
                encode(series.take(start, stop), columns[name], NULL)
    return columns


def already_exists(table: TableName, *, can_upsert: bool = True) -> SchemaError:
    upsert = ", or pass if_exists='upsert' to add and replace rows by their keys" * can_upsert
    return SchemaError(
        f"{table} exists, and fastcass never drops a table. Choose another name{upsert}."
    )


def _key(first: InputBatch, request: WriteRequest, copied: KeyLayout | None) -> PrimaryKey | None:
    """Return the key as the data spells it, or None if keys are to be generated."""
    if key := request.key or (copied.key if copied else None):
        own = [tuple(match_name(name, list(first), "data") for name in part) for part in key]
        return PrimaryKey(*own)
    if request.upsert:
        raise ConfigError(
            f"There is no table {request.table}, and if_exists='upsert' cannot generate keys. Name "
            "the key's columns in key=."
        )
    if taken := [name for name in GENERATED.names if name in first]:
        raise ConfigError(
            f"data has a column {taken[0]!r}, which is the name of a generated key. Rename it "
            f"or leave it out, or pass key={list(GENERATED.names)} to keep those keys."
        )
    return None


def _warn_of_uuids(keys: Mapping[str, TableColumn], first: InputBatch) -> None:
    for name, each in keys.items():
        if (each.column.dtype, each.column.shape) == ("uint8", (16,)) and not first[name].chosen:
            warn(
                f"The key {name!r} has 16 uint8 in each row, as a loader gives a UUID, but it is "
                f"stored as a blob. Pass types={{{name!r}: 'uuid'}} or 'timeuuid' for a new table "
                "of that type, or 'blob' to silence this warning."
            )
