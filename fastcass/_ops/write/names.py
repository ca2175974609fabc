"""Matches the columns of the data to those of the table, or says how to add them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from fastcass._cql import statements
from fastcass._cql.statements import TableName
from fastcass._ops.write.batches import InputBatch
from fastcass._ops.write.design import design
from fastcass._ops.write.keys import PrimaryKey
from fastcass._ops.write.series import Series, UnfitError
from fastcass._spec.columns import match_name
from fastcass._spec.recorded import spelled_out
from fastcass._spec.schema import Schema
from fastcass._util.suggest import nearest
from fastcass.errors import SchemaError

_ANY_TYPE = "<type>"


def column_for(name: str, series: Series, known: Sequence[str], table: TableName) -> str:
    """Return the table's spelling of `name`."""
    if _is_known(name, known):
        return match_name(name, known, table)
    guess = f" Did you mean {similar!r}?" if (similar := nearest(name, known)) else ""
    cql_type, reading = _to_add(name, series)
    raise SchemaError(
        f"{table} has no column {name!r}.{guess} Leave it out of data, or pass add_columns=True, "
        f"or first run `{statements.add_column(table, name, cql_type)}`.{reading}"
    )


def unknown_columns(batch: InputBatch, known: Sequence[str]) -> InputBatch:
    return {name: series for name, series in batch.items() if not _is_known(name, known)}


def check_key_is_given(names: Iterable[str], schema: Schema, table: TableName) -> None:
    known = schema.columns
    given = {match_name(name, known, table) for name in names if _is_known(name, known)}
    if missing := [name for name in schema.primary_key if name not in given]:
        key = PrimaryKey.of(schema)
        raise SchemaError(
            f"data lacks {', '.join(map(repr, missing))}, and if_exists='upsert' needs the whole "
            f"key of {table}, which is {key}. Add that, or write a new table."
        )


def _is_known(name: str, known: Sequence[str]) -> bool:
    """It is also true of a name that fits several columns, which differ only in case."""
    with suppress(SchemaError):
        return bool(match_name(name, known, "The table"))
    return name.strip().lower() in map(str.lower, known)


def _to_add(name: str, series: Series) -> tuple[str, str]:
    """Return a type that takes the column, and a sentence on reading it where one is needed."""
    try:
        designed = design(name, series)
    except UnfitError:
        return _ANY_TYPE, ""
    column = designed.column
    if designed.type.kind != "blob" or not column.dtype:
        return designed.declared, ""
    if column.shape or column.ragged or column.pad_to:
        return "blob", f" Its arrays are then read with {spelled_out(column)}."
    # A blob takes single numbers only where the table's comment describes it.
    return ("timestamp" if "M8" in column.dtype else _ANY_TYPE), ""
