"""Adds to a table the columns of the data that it lacks."""

import json
from collections.abc import Mapping

from fastcass._cql import statements
from fastcass._ops.write.batches import InputBatch
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.creation import designed
from fastcass._sources.cassandra.contact import Contact
from fastcass._sources.cassandra.creating import add_column, alter_table
from fastcass._sources.cassandra.engine import Engine
from fastcass._spec.recorded import make_comment, read_comment
from fastcass._spec.schema import Schema


def add_columns(
    engine: Engine,
    contact: Contact,
    schema: Schema,
    new: InputBatch,
    types: Mapping[str, TableColumn],
) -> dict[str, TableColumn]:
    """Add a column for each in `new`, and return them.

    The comment is changed first. A record of a column that does not exist is ignored, so a crash
    between the two steps does no harm. A comment that somebody else has written is left alone.
    """
    table, columns = contact.table, designed(new, types)
    if any(each.column.dtype for each in columns.values()) and _is_ours(schema.comment):
        recorded = read_comment(schema.comment, schema.types, table)
        comment = make_comment(recorded | {name: each.recorded for name, each in columns.items()})
        engine.run(alter_table(contact, statements.set_comment(table, comment)))
    for name, column in columns.items():
        engine.run(add_column(contact, name, column.declared))
    return columns


def _is_ours(comment: str) -> bool:
    try:
        return not comment or json.loads(comment).keys() == {"fastcass", "columns"}
    except (ValueError, AttributeError, RecursionError):
        return False
