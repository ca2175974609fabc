"""Designing a new table from the first batch, and creating it."""

from collections.abc import Mapping
from typing import NamedTuple

from fastcass._cql import statements
from fastcass._cql.statements import TableName
from fastcass._cql.types import CqlType
from fastcass._ops.write.batches import Batch, blaming
from fastcass._ops.write.cells import TableColumn
from fastcass._ops.write.design import declared, design
from fastcass._ops.write.keys import GENERATED, PrimaryKey, check_keys
from fastcass._sources.cassandra.contact import Contact
from fastcass._sources.cassandra.creating import create_table
from fastcass._sources.cassandra.engine import Engine
from fastcass._spec.columns import Column, match_name
from fastcass._spec.recorded import Recorded, make_comment
from fastcass.errors import ConfigError, SchemaError


class Creation(NamedTuple):
    """Facts about a table that this call of `write` has created."""

    generates_keys: bool
    arrays: dict[str, Column]  # The dtypes and shapes that its comment was to record.


def create(
    engine: Engine,
    contact: Contact,
    first: Batch,
    key: PrimaryKey | None,
    replication: Mapping[str, str] | None,
    *,
    upsert: bool,
) -> Creation | None:
    """Create the table, and check the keys in `first`. None if another writer has just made it."""
    table, columns = contact.table, {}
    if key:
        own = [tuple(match_name(name, list(first), "data") for name in part) for part in key]
        key = PrimaryKey(*own)
    elif upsert:
        raise ConfigError(
            f"There is no table {table}, and if_exists='upsert' cannot generate keys. Name the "
            "key's columns in key=."
        )
    elif taken := [name for name in GENERATED.names if name in first]:
        raise ConfigError(
            f"data has a column {taken[0]!r}, which is the name of a generated key. Rename it "
            f"or leave it out, or pass key={list(GENERATED.names)} to keep those keys."
        )
    else:
        columns = {name: TableColumn(CqlType("bigint"), Column(name)) for name in GENERATED.names}
    for name, series in first.items():
        with blaming(name):
            columns[name] = design(name, series)
    if key:
        check_keys(first, key, columns, 0)
    types = {name: declared(column.type) for name, column in columns.items()}
    comment = make_comment({n: Recorded(types[n], each.column) for n, each in columns.items()})
    text = statements.create_table(table, types, *(key or GENERATED), comment)
    if engine.run(create_table(contact, text, replication)):
        return Creation(
            not key, {n: each.column for n, each in columns.items() if each.column.dtype}
        )
    if not upsert:
        raise already_exists(table)
    return None


def already_exists(table: TableName, *, can_upsert: bool = True) -> SchemaError:
    upsert = ", or pass if_exists='upsert' to add and replace rows by their keys" * can_upsert
    return SchemaError(
        f"{table} exists, and fastcass never drops a table. Choose another name{upsert}."
    )
