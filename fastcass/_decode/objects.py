"""The columns that become lists of Python values."""

from collections.abc import Sequence

from fastcass._cql.values import value_decoder
from fastcass._decode.base import Span
from fastcass._decode.outputs import ListOutput
from fastcass._native.decoder import CellError, Rows
from fastcass.errors import DataError


def python_values(spans: list[Span], outputs: Sequence[ListOutput]) -> list[object]:
    """`outputs` has the column's output in each table that the spans may be from."""
    values = list[object]()
    for rows, start, stop in spans:
        output = outputs[rows.table]
        own: Sequence[object]
        if (kind := output.type.kind) in ("text", "ascii", "blob"):
            own = rows.values(start, stop, output.column, kind != "blob", output.path)
        else:
            own = _decoded(rows, start, stop, output)
        values += own if output.fill is None else [output.fill if v is None else v for v in own]
    return values


def _decoded(rows: Rows, start: int, stop: int, output: ListOutput) -> list[object]:
    decode, values = value_decoder(output.type), list[object]()
    try:
        for cell in rows.values(start, stop, output.column, False, output.path):
            values.append(decode(cell))
    except DataError as error:
        raise CellError("value", rows, start + len(values), output.column, None) from error
    return values
