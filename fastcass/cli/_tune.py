"""`fastcass tune`."""

from collections.abc import Iterator
from typing import Any

import click

from fastcass._pipeline.opening import cluster_of
from fastcass._sources.cassandra.client import Client
from fastcass._spec.settings import DEFINITIONS, read_variable, variable
from fastcass._table import Table
from fastcass._util import parsing
from fastcass._util.progress import progress_bar
from fastcass.cli._options import (
    CONNECTION,
    LOGIN_HELP,
    columns_option,
    parsed_by,
    setting_options,
    with_password,
)
from fastcass.cli._output import echo_json, echo_table, json_option
from fastcass.cli._sweep import Changes, Choices, Outcome, most_trials, sweep
from fastcass.cli._trials import OutOfTimeError, Trials
from fastcass.errors import StoppedError

_DEFAULT_SECONDS = 30
_MAX_CONCURRENCY = 128


@click.command(epilog=LOGIN_HELP)
@click.argument("table")
@columns_option
@click.option(
    "--seconds",
    metavar="TIME",
    callback=parsed_by(parsing.seconds),
    help=f"How long to read, as in 45 or 2min.  [default: {_DEFAULT_SECONDS}]",
)
@setting_options("max_rows_per_s", "max_bytes_per_s", *CONNECTION)
@json_option
def tune(
    table: str, columns: list[str] | None, seconds: float | None, as_json: bool, **options: Any
) -> None:
    """Look for settings that read a table faster.

    TABLE is keyspace.table. This tries concurrencies, page sizes and compression, and prints the
    variables to set if a gain is clear of the noise. Run it where training runs. It only reads, but
    as fast as it can: on a cluster that serves others, give it a rate cap.
    """
    wanted, settings = Table(table, columns), with_password(options)
    results: list[dict[str, Any]] = []
    with Trials(wanted, settings, seconds or _DEFAULT_SECONDS) as trials:
        outcome, verdict = _search(trials, results)
    variables = {variable(name): value for name, value in outcome.changes.items()}
    if as_json:
        found = {"variables": variables, "gain": outcome.gain, "verdict": verdict}
        echo_json({"table": wanted.name, **found, "trials": results})
        return
    if results:
        echo_table(["SETTINGS", "ROWS/S IN EACH TRIAL"], _summary(results))
        click.echo()
    click.echo(verdict)
    for name, value in variables.items():
        click.echo(f"export {name}={value}")


def _search(trials: Trials, results: list[dict[str, Any]]) -> tuple[Outcome, str]:
    """Return the outcome and a sentence on it. Each trial that counts is added to `results`."""
    choices, nothing = _choices(cluster_of(trials.table({})).client), Outcome({}, None)
    keep = "Keep the present settings" if any(map(read_variable, choices)) else "Keep the defaults"
    total = most_trials(choices)

    def measure(changes: Changes) -> float:
        try:
            rate = trials.run(changes, total - len(results)).rows_per_s
        except StoppedError:
            rate = 0
        results.append({"settings": changes, "rows_per_s": round(rate)})
        bar.update(1)
        return rate

    with progress_bar("Tuning", total, "trials") as bar:
        try:
            first = trials.run({}, total + 1)  # It also warms the server for those that count.
            if not first.rows:
                return nothing, f"{keep}: the table has no rows."
            if first.limit == "rate cap":
                rate = first.rows_per_s
                return nothing, f"{keep}: they reach the rate cap, at {rate:,.0f} rows/s."
            outcome = sweep(choices, measure)
        except (OutOfTimeError, StoppedError):
            return nothing, "No verdict: time ran out before the trials did. Try more --seconds."
    if outcome.changes:
        return outcome, f"These read {outcome.gain:.2f} times as fast, and won every round:"
    return outcome, f"{keep}: no gain was clear of the noise."


def _choices(client: Client) -> Choices:
    nodes = len(client.topology.hosts)
    concurrencies = sorted({min(each * nodes, _MAX_CONCURRENCY) for each in (2, 8, 16)})
    choices = {
        "concurrency": [*map(str, concurrencies)],
        "page_bytes": ["1MiB", "4MiB", "16MiB"],
        "compression": ["none", "lz4"],
    }
    return {
        name: [v for v in values if DEFINITIONS[name].parse(v) != getattr(client.settings, name)]
        for name, values in choices.items()
    }


def _summary(results: list[dict[str, Any]]) -> Iterator[list[str]]:
    rates: dict[str, list[str]] = {}
    for trial in results:
        label = " ".join(f"{name}={value}" for name, value in trial["settings"].items())
        rates.setdefault(label or "as they are", []).append(f"{trial['rows_per_s']:,}")
    return ([label, "  ".join(each)] for label, each in rates.items())
