"""How a notebook shows a table and its description. Nothing here connects."""

from collections.abc import Iterable, Sequence
from html import escape

from fastcass._spec.columns import flatten
from fastcass._spec.table import TableSpec


def table_html(table: TableSpec) -> str:
    entries, build = flatten(table.columns, ())
    shaped = build(entries)
    places = [*map(repr, shaped)] if isinstance(shaped, dict) else range(len(entries))
    rows = [[f"batch[{place}]", repr(entry)] for place, entry in zip(places, entries, strict=True)]
    if not isinstance(shaped, dict | tuple):
        rows[0][0] = "batch"
    rows = rows or [["batch", "every column, by its name"]]
    rows += [["where", table.where]] if table.where else []
    rows += [["nulls", table.nulls], *(["split", repr(split)] for split in table._splits)]
    rows += [["then", repr(stage)] for stage in table._stages]
    hint = "<p><code>head()</code> and <code>describe()</code> read its rows.</p>"
    return html_table(["fastcass.Table", table.name], rows) + hint


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        each = (f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(each)}</tr>"

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"
