"""Matches a column of the data to one of the table, or says how to add it."""

from collections.abc import Sequence

from fastcass._cql.statements import TableName, quote
from fastcass._ops.write.design import declared, design
from fastcass._ops.write.series import Series, UnfitError
from fastcass._spec.columns import match_name
from fastcass._spec.recorded import spelled_out
from fastcass._util.suggest import nearest
from fastcass.errors import SchemaError

_ANY_TYPE = "<type>"


def column_for(name: str, series: Series, known: Sequence[str], table: TableName) -> str:
    """Return the table's spelling of `name`."""
    try:
        return match_name(name, known, table)
    except SchemaError:
        if name.strip().lower() in map(str.lower, known):  # Several differ only in case.
            raise
    guess = f" Did you mean {similar!r}?" if (similar := nearest(name, known)) else ""
    cql_type, reading = _to_add(name, series)
    raise SchemaError(
        f"{table} has no column {name!r}, and if_exists='upsert' adds none.{guess} Leave it out "
        f"of data, or first run `ALTER TABLE {table.quoted} ADD {quote(name)} {cql_type}`.{reading}"
    )


def _to_add(name: str, series: Series) -> tuple[str, str]:
    """Return a type that takes the column, and a sentence on reading it where one is needed."""
    try:
        cql_type, column = design(name, series)
    except UnfitError:
        return _ANY_TYPE, ""
    if cql_type.kind != "blob" or not column.dtype:
        return declared(cql_type), ""
    if column.shape or column.ragged or column.pad_to:
        return "blob", f" Its arrays are then read with {spelled_out(column)}."
    # A blob takes single numbers only where the table's comment describes it.
    return ("timestamp" if "M8" in column.dtype else _ANY_TYPE), ""
