"""`fastcass import`."""

import re
import shlex
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from fastcass._ops.count import undecoded
from fastcass._ops.write import Written, write
from fastcass._ops.write.files.listing import format_of
from fastcass._spec.cluster import settings_for
from fastcass._table import Table
from fastcass.cli._options import (
    CONNECTION,
    LOGIN_HELP,
    columns_option,
    setting_options,
    with_password,
)
from fastcass.cli._output import counted, echo_json, echo_table, json_option
from fastcass.errors import ConfigError, Error

_SETTINGS = (*CONNECTION, "concurrency", "max_rows_per_s", "max_bytes_per_s")
_NAME = r'"(?:[^"]|"")+"|[^,]+'
# A keyword of `write` in a message, with the value that it is shown with. It is no part of a path.
_KEYWORD = re.compile(
    r"(?<!\S)(add_columns|columns|decimal|delimiter|encoding|if_exists|key|packed|quote|"
    r"replication|skip_rows|ttl|types)=(?!\S*/)(?:\{'([^']*)': '([^']*)'\}|'([^']*)'|(\w+))?"
)


def _parse_key(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> Any:
    """Parse `user,time` or `(site,day),time`."""
    if not typed:
        return None
    text = ",".join(typed).strip()
    match = re.fullmatch(r"(?:\((?P<first>[^()]+)\))?(?P<rest>[^()]*)", text)
    if not match:
        raise click.BadParameter("give columns as in id, user,time or '(site,day),time'.")
    first, rest = (
        [name.strip() for name in re.findall(_NAME, match[part] or "") if name.strip()]
        for part in ("first", "rest")
    )
    return [first, *rest] if first else rest


def _parse_types(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> Any:
    pairs = [text.rpartition("=") for text in typed]
    if not all(name.strip() for name, _, _ in pairs):
        raise click.BadParameter("give a column and its type, as in id=uuid.")
    return {name.strip(): cql_type for name, _, cql_type in pairs}


@click.command("import", epilog=LOGIN_HELP)
@click.argument("source")
@click.argument("table")
@click.option(
    "--key",
    multiple=True,
    metavar="A,B",
    callback=_parse_key,
    help="The primary key, as in id, user,time or '(site,day),time'.  [default: generated]",
)
@click.option("--packed", is_flag=True, help="Store many samples in each row, for faster reading.")
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="COLUMN=TYPE",
    callback=_parse_types,
    help="A column's CQL type, as in id=uuid or 'emb=vector<float, 384>'. Repeat it for others.",
)
@columns_option
@click.option(
    "--if-exists",
    type=click.Choice(["fail", "upsert"], case_sensitive=False),
    default="fail",
    show_default=True,
    help="What to do if TABLE exists. upsert adds and replaces rows by their keys.",
)
@click.option("--add-columns", is_flag=True, help="In an upsert, add columns that TABLE lacks.")
@click.option("--ttl", metavar="TIME", help="Let the rows expire, as in 3600 or 30d.")
@click.option("--replication", type=int, metavar="N", help="Create a missing keyspace.")
@click.option("--delimiter", metavar="CHAR", help="Between the cells of CSV, as in ';' or tab.")
@click.option("--quote", metavar="CHAR", help='Around the cells of CSV, or none.  [default: "]')
@click.option("--decimal", metavar="CHAR", help="The decimal mark of CSV.  [default: .]")
@click.option("--encoding", metavar="NAME", help="Of CSV or JSON Lines.  [default: utf-8]")
@click.option("--skip-rows", type=int, metavar="N", help="The lines above the header of CSV.")
@setting_options(*_SETTINGS)
@json_option
def import_(source: str, table: str, as_json: bool, **options: Any) -> None:
    """Store files, or a copy of another table, in a table.

    SOURCE is a Parquet, CSV or JSON Lines file, a folder or a quoted pattern of those, a folder
    with a folder of images for each class, or keyspace.table. TABLE is keyspace.table.
    """
    settings = with_password({name: options.pop(name) for name in _SETTINGS})
    try:
        data = _source(source, options)
        written = write(table, data, **options, **settings)
    except Error as error:
        raise click.ClickException(_KEYWORD.sub(_as_option, str(error))) from error
    except (KeyboardInterrupt, OSError) as error:
        for note in getattr(error, "__notes__", ()):  # What was stored. Click would not show it.
            click.echo(_KEYWORD.sub(_as_option, note), err=True)
        raise
    if as_json:
        echo_json(asdict(written))
        return
    click.echo(f"Stored {counted(written.rows, 'row')} in {written.table}.")
    if written.created:
        with suppress(Error):  # The rows are stored, even if the table cannot be read now.
            _echo_columns(written, settings)


def _source(text: str, options: dict[str, Any]) -> Table | str:
    """Return a table if the text names one. A name such as data.csv is always a file's."""
    path = Path(text).expanduser()
    if path.exists() or format_of(path) or "://" in text:
        return text
    with suppress(ConfigError):
        return Table(Table(text).name, options.pop("columns"))
    return text


def _as_option(keyword: re.Match[str]) -> str:
    name, column, cql_type, quoted, word = keyword.groups()
    option = "--type" if name == "types" else f"--{name.replace('_', '-')}"
    value = f"{column}={cql_type}" if column else quoted or word
    if value in (None, "True"):
        return option
    return f"{option} {shlex.quote(value)}".replace(r"'\t'", "tab")


def _echo_columns(written: Written, settings: dict[str, Any]) -> None:
    with closing(undecoded(Table(written.table), settings_for(None, settings))) as handle:
        schema = handle.open().projection.schema
    rows = [[name, schema.types[name], "yes" * (name in written.key)] for name in schema.columns]
    echo_table(["COLUMN", "TYPE", "KEY"], rows)
