"""What `write` adds to an error: how far it has come, and how to go on."""

from fastcass._cql.statements import TableName
from fastcass._ops.write.creation import Creation
from fastcass._ops.write.inserter import Inserter
from fastcass.errors import DataError, Error


def explain(
    error: BaseException,
    table: TableName,
    creation: Creation | None,
    inserter: Inserter | None,
    *,
    is_import: bool,
) -> None:
    """Add to `error` how far the write has come, and how to go on."""
    rows, done, complete = (
        (inserter.rows, inserter.outflow.stored, inserter.outflow.complete)
        if inserter
        else (0, 0, 0)
    )
    if not creation and not rows:
        return
    if creation and creation.generates_keys:
        remedy = (
            f"Its keys are generated, so start over: run `DROP TABLE {table}`, or choose another "
            "name, and write all of the data again."
        )
    elif is_import:
        remedy = (
            "To go on, import it again with if_exists='upsert': writing a row twice does no harm."
        )
        if creation and isinstance(error, DataError):
            remedy += f" To change a column's type, first run `DROP TABLE {table}`."
    else:
        remedy = (
            f"To go on, write again with if_exists='upsert', from row {complete:,} (counting from "
            "0) or any earlier one: writing a row twice does no harm."
        )
    amount = f"{done:,} rows were written to {table}"
    if rows and not done:
        amount = f"No row was confirmed, but some may be in {table}"
    elif complete < rows:
        amount = f"At least {amount}, with no gap in the first {complete:,}"
    append_to(error, f"{amount}. {remedy}")


def append_to(error: BaseException, text: str) -> None:
    """Add `text` to the message of a fastcass error, or as a note to any other error."""
    if isinstance(error, Error):
        error.args = (f"{error} {text}",)
    else:
        error.add_note(text)
