"""`fastcass cache list|clear`."""

import os
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import click

from fastcass._cql.statements import TableName
from fastcass._sources.cache.entry import CacheEntry, entries_in
from fastcass._sources.cache.piece import DamagedError
from fastcass._util import parsing
from fastcass._util.suggest import suggest
from fastcass.cli._output import counted, echo_json, echo_table, in_bytes, json_option, shortened
from fastcass.errors import ConfigError

_folder_argument = click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


class _Entry(NamedTuple):
    """One cache entry, as it is listed. The optional fields are set only if `state` is "ok"."""

    path: str
    state: str
    bytes: int
    table: str | None = None
    columns: list[str] | None = None
    where: str | None = None
    age_seconds: float | None = None


@click.group()
def cache() -> None:
    """List and clear the copies that cache= has made."""


@cache.command("list")
@_folder_argument
@json_option
def list_copies(folder: Path, as_json: bool) -> None:
    """Show your copies in FOLDER: table, columns, size and age."""
    entries = _entries_in(folder)
    if as_json:
        echo_json([entry._asdict() for entry in entries])
    elif entries:
        echo_table(["TABLE", "COLUMNS", "SIZE", "AGE", "DIRECTORY"], map(_row, entries))
        click.echo(f"{_total(entries)} in all.")
    else:
        click.echo(f"You have no cached copies in {folder}.")


@cache.command()
@_folder_argument
@click.option("--table", metavar="KEYSPACE.TABLE", help="Only the copies of this table.")
@click.option("--older-than", metavar="AGE", help="Only those filled longer ago, as in 12h or 7d.")
@json_option
def clear(folder: Path, table: str | None, older_than: str | None, as_json: bool) -> None:
    """Delete your copies in FOLDER, and no other file.

    Loaders that are using one fetch its rows again. A copy that is damaged or has a newer format
    tells neither its table nor its age, so --table and --older-than pass over it.
    """
    # An empty filter is refused: a script's unset variable must not clear everything.
    name = None if table is None else str(TableName.parse(table))
    age = parsing.argument("--older-than", older_than, parsing.optional(parsing.seconds))
    entries = _entries_in(folder)
    if name:
        known = {entry.table for entry in entries if entry.table}
        if name not in known:
            click.echo(f"No copy of {name} is in {folder}. {suggest(name, known)}", err=True)
        entries = [entry for entry in entries if entry.table == name]
    if age:
        entries = [entry for entry in entries if (entry.age_seconds or 0) > age]
    for entry in entries:
        CacheEntry(Path(entry.path)).remove()
    if as_json:
        echo_json([entry._asdict() for entry in entries])
    else:
        click.echo(f"Removed {_total(entries)}.")


def _entries_in(folder: Path) -> list[_Entry]:
    entries = map(_entry_of, entries_in(folder))
    return sorted(entries, key=lambda each: (not each.table, each.table or "", each.path))


def _entry_of(copy: CacheEntry) -> _Entry:
    path, size = str(copy.path), copy.size()
    try:
        manifest = copy.read()
    except (DamagedError, OSError):
        return _Entry(path, "damaged", size)
    except ConfigError:
        is_ours = copy.path.stat().st_uid == os.getuid()
        return _Entry(path, "newer format" if is_ours else "another user's", size)
    if manifest is None:
        return _Entry(path, "damaged" if size else "empty", size)
    about = manifest.about
    return _Entry(path, "ok", size, about["table"], about["columns"], about["where"], manifest.age)


def _row(entry: _Entry) -> list[str]:
    age = entry.age_seconds
    table = f"{entry.table} where {shortened(entry.where, 30)}" if entry.where else entry.table
    return [
        table or f"({entry.state})",
        shortened(", ".join(entry.columns or "-"), 40),
        in_bytes(entry.bytes),
        "-" if age is None else str(timedelta(seconds=round(age))),
        Path(entry.path).name,
    ]


def _total(entries: list[_Entry]) -> str:
    size = in_bytes(sum(entry.bytes for entry in entries))
    return f"{counted(len(entries), 'copy', 'copies')}, {size}"
