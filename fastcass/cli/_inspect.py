"""`fastcass inspect`."""

import textwrap
from contextlib import closing
from typing import Any

import click

from fastcass._cql.values import decode_value
from fastcass._ops.count import undecoded
from fastcass._pipeline.counting import estimate_of
from fastcass._spec.cluster import settings_for
from fastcass._spec.schema import Schema
from fastcass._table import Table
from fastcass.cli._advice import advise
from fastcass.cli._options import (
    CONNECTION,
    LOGIN_HELP,
    columns_option,
    setting_options,
    with_password,
)
from fastcass.cli._output import counted, echo_json, echo_table, in_bytes, json_option, shortened
from fastcass.cli._snippet import snippet
from fastcass.cli._survey import Seen, batch_forms, recipe_for, take_sample
from fastcass.errors import DataError

_CELL_WIDTH = 28
_TEXT_WIDTH = 96


@click.command(epilog=LOGIN_HELP)
@click.argument("table")
@columns_option
@click.option(
    "--rows", type=click.IntRange(0, 64), default=3, show_default=True, help="Rows to show."
)
@click.option(
    "--snapshot",
    multiple=True,
    metavar="FOLDER",
    help="Read this snapshot, and no server. Repeat it for each node. It may be a URL.",
)
@setting_options(*CONNECTION)
@json_option
def inspect(
    table: str,
    columns: list[str] | None,
    rows: int,
    snapshot: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Describe a table, and write the code that reads it.

    TABLE is keyspace.table. This shows its columns, the arrays that they become, its estimated
    size, a few rows and what would make it faster to read. It reads only a sample of bounded size.
    """
    connection = {} if snapshot else with_password(options)
    report = _examine(Table(table, columns, snapshot=snapshot or None), connection, rows)
    if as_json:
        echo_json(report)
    else:
        _echo(report)


def _examine(table: Table, connection: dict[str, Any], shown_rows: int) -> dict[str, Any]:
    with closing(undecoded(table, settings_for(table.cluster, connection))) as handle:
        opened = handle.open()
        estimate, sample = estimate_of(opened), take_sample(opened)
    schema, sampled = opened.projection.schema, len(sample[0].cells)
    recipe = recipe_for(sample, schema)
    forms = batch_forms(table.name, sample, recipe, schema)
    left_out = [
        f"{name!r} is left out of the code: {why}" for name, why in recipe.unreadable.items()
    ]
    density = None if table.snapshot or schema.implicit else opened.profile.density
    return {
        "table": table.name,
        "estimate": estimate._asdict(),
        "sampled_rows": sampled,
        "columns": [
            {
                "name": seen.name,
                "type": schema.types[seen.name],
                "kind": _kind(seen.name, schema),
                "becomes": forms.get(seen.name),
                "nulls": seen.nulls,
                "lengths": [min(lengths), max(lengths)] if (lengths := seen.lengths) else None,
            }
            for seen in sample
        ],
        "rows": [
            {seen.name: _preview(seen, seen.cells[row]) for seen in sample}
            for row in range(min(shown_rows, sampled))
        ],
        "snippet": snippet(table, recipe, connection) if recipe.options else None,
        "advice": [*left_out, *advise(sample, recipe, schema, density, estimate)],
    }


def _kind(name: str, schema: Schema) -> str:
    if name in schema.primary_key:
        return "partition key" if name in schema.partition_key else "clustering key"
    return "static" if name in schema.static_columns else "regular"


def _preview(seen: Seen, cell: bytes | None) -> str | None:
    if cell is None:
        return None
    try:
        value = decode_value(seen.spec.type, cell)
        if isinstance(value, bytes):
            text = f"0x{value[:_CELL_WIDTH].hex()}"
        elif isinstance(value, str):
            text = repr(value[:_CELL_WIDTH])
        elif seen.is_array and seen.spec.type.members:
            text = f"[{', '.join(map(_number, list(value)[:_CELL_WIDTH]))}]"
        else:
            text = str(value) if seen.spec.type.members else _number(value)
    except (DataError, ValueError):  # The latter for a varint too long to print.
        text = f"0x{cell[:_CELL_WIDTH].hex()}"
    return shortened(text, _CELL_WIDTH)


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _echo(report: dict[str, Any]) -> None:
    estimate, sampled = report["estimate"], report["sampled_rows"]
    size = f"about {counted(estimate['rows'], 'row')}, {in_bytes(estimate['bytes'])}"
    click.echo(f"{report['table']}: {size if sampled else 'no rows'}\n")
    echo_table(
        ["COLUMN", "TYPE", "KEY", "IN A BATCH OF B", f"IN {counted(sampled, 'ROW', 'ROWS')} SEEN"],
        map(_column_row, report["columns"]),
    )
    if rows := report["rows"]:
        click.echo()  # A column to a line, as tables for training are often too wide for a screen.
        echo_table(
            ["COLUMN", *(f"ROW {number + 1}" for number in range(len(rows)))],
            ([name, *(row[name] or "null" for row in rows)] for name in rows[0]),
        )
    if report["snippet"]:
        click.echo(f"\n{report['snippet']}")
    if report["advice"]:
        click.secho("\nADVICE", bold=True)
    for advice in report["advice"]:
        click.echo(textwrap.fill(advice, _TEXT_WIDTH, initial_indent="- ", subsequent_indent="  "))


def _column_row(column: dict[str, Any]) -> list[str]:
    notes = [counted(column["nulls"], "null")] if column["nulls"] else []
    if column["lengths"]:
        span = " to ".join(f"{length:,}" for length in dict.fromkeys(column["lengths"]))
        notes.append(f"{span} bytes" if column["type"] == "blob" else f"length {span}")
    key = "" if column["kind"] == "regular" else column["kind"].removesuffix(" key")
    return [column["name"], column["type"], key, column["becomes"] or "-", ", ".join(notes)]
