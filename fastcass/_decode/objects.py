"""The columns that become lists of Python values."""

from fastcass._cql.values import value_decoder
from fastcass._decode.base import Span
from fastcass._decode.outputs import ListOutput
from fastcass._native.decoder import CellError, Rows
from fastcass.errors import DataError


def python_values(spans: list[Span], output: ListOutput) -> list[object]:
    kind, values = output.type.kind, list[object]()
    for rows, start, stop in spans:
        if kind in ("text", "ascii", "blob"):
            values += rows.values(start, stop, output.column, kind != "blob")
        else:
            values += _decoded(rows, start, stop, output)
    if output.fill is not None:
        return [output.fill if value is None else value for value in values]
    return values


def _decoded(rows: Rows, start: int, stop: int, output: ListOutput) -> list[object]:
    decode, values = value_decoder(output.type), list[object]()
    try:
        for cell in rows.values(start, stop, output.column, False):
            values.append(decode(cell))
    except DataError as error:
        raise CellError("value", rows, start + len(values), output.column, None) from error
    return values
