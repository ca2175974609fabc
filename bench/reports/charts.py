"""Turns saved results into Markdown tables and SVG charts.

Run it as `python -m bench.reports.charts FILE...`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from bench.harness.timing import BenchError
from bench.reports import report

CHARTED_MODES = ("server", "cached")

# A column of the results, the end of its file's name, and its title.
_CHARTS = (
    ("Rows/s", "rate", "Rows a second: more is better"),
    ("CPU µs/row", "cpu", "Client CPU in µs a row: less is better"),
)
# The ways to read that the README compares, each with its mode and its client there.
_WAYS = {
    "fastcass, live table": ("server", "fastcass, shuffled"),
    "fastcass, snapshot": ("snapshots", "snapshot"),
    "fastcass, packed table": ("packed", "packed: shuffled"),
    "fastcass, warm cache": ("cached", "fastcass, warm cache"),
}
_OURS, _OTHERS, _INK = "#1f6feb", "#afb8c1", "#24292f"
_STYLE = {
    "svg.fonttype": "none",  # Text stays text, which keeps the files small.
    "svg.hashsalt": "fastcass",  # The same results give the same file.
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8,
    "text.color": _INK,
}
_PANELS_ACROSS = 2


def draw(section: report.Section, column: str, title: str, path: Path) -> None:
    """A panel for each table, with its own scale. Bars are medians, and lines span the rounds."""
    tables: dict[str, dict[str, Any]] = {}
    for row in section.rows:
        if row.get(column) is not None:
            tables.setdefault(row["Table"], {})[row["Client"]] = row[column]
    for row in section.absent:
        if row["Table"] in tables:
            tables[row["Table"]][row["Client"]] = None
    clients = list(dict.fromkeys(client for values in tables.values() for client in values))
    across = min(len(tables), _PANELS_ACROSS)
    down = -(-len(tables) // across)
    with matplotlib.rc_context(_STYLE):
        size = 1.6 + 3.2 * across, 0.35 + down * (0.4 + 0.17 * len(clients))
        figure = Figure(size, layout="constrained")
        figure.suptitle(title, fontweight="bold")
        panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
        for panel, (table, values) in zip(panels, tables.items(), strict=False):
            _panel(panel, table, clients, values)
        for panel in panels[len(tables) :]:
            panel.remove()
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _ways(sections: Mapping[str, report.Section]) -> report.Section:
    """Return the rows of each way to read, for the tables that have a packed copy."""
    tables = {row["Table"] for row in sections["packed"].rows}
    rows = [
        row | {"Client": way}
        for way, (mode, client) in _WAYS.items()
        for row in sections[mode].rows
        if row["Client"] == client and row["Table"] in tables
    ]
    return report.Section("Shuffled rows a second", {}, rows)


def _panel(panel: Axes, table: str, clients: Sequence[str], values: Mapping[str, Any]) -> None:
    for place, client in enumerate(clients):
        end, label = 0.0, "cannot run" if client in values else ""
        if (value := values.get(client)) is not None:
            spread = value if isinstance(value, report.Spread) else report.Spread.of([value])
            end, label = max(spread.samples), _short(spread.median)
            colour = _OURS if client.startswith("fastcass") else _OTHERS
            panel.barh(place, spread.median, 0.7, color=colour)
            panel.hlines(place, min(spread.samples), end, _INK, linewidth=0.6)
        panel.annotate(label, (end, place), (3, 0), textcoords="offset points", va="center")
    panel.set_title(table, loc="left", fontsize=9)
    panel.set_yticks(range(len(clients)), clients)
    panel.set(xticks=[], xlim=(0, 1.15 * panel.get_xlim()[1]), ylim=(len(clients) - 0.5, -0.5))
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)


def _short(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return EngFormatter(sep="")(rounded) if rounded >= 1000 else f"{rounded:g}"


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    default="docs/charts",
    show_default=True,
    help="The folder for the charts.",
)
def main(files: tuple[Path, ...], into: Path) -> None:
    """Print the tables of FILES, and draw their charts. Of a mode in several, the last counts."""
    try:
        sections = {mode: found for file in files for mode, found in report.load(file).items()}
    except BenchError as error:
        raise click.ClickException(str(error)) from error
    for mode, section in sections.items():
        click.echo(report.markdown(section))
        for column, ending, title in _CHARTS if mode in CHARTED_MODES else ():
            if any(row.get(column) is not None for row in section.rows):
                into.mkdir(parents=True, exist_ok=True)
                draw(section, column, title, path := into / f"{mode}-{ending}.svg")
                click.echo(f"![{title}]({path})\n")
    if all(mode in sections for mode, _ in _WAYS.values()):
        ways = _ways(sections)
        draw(ways, "Rows/s", ways.title, into / "ways.svg")


if __name__ == "__main__":
    main(prog_name="python -m bench.reports.charts")
