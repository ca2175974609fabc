"""Reads a JSON Lines file, some whole lines at a time. pyarrow parses them."""

import io
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json, types

from fastcass._ops.write.files.options import FileOptions
from fastcass._ops.write.files.streams import open_as_utf8, wrong_encoding
from fastcass.errors import DataError

_BLOCK_BYTES = 4 << 20
_EXACT_IN_FLOAT64 = 2**53
_LONG_INTEGER = re.compile(rb"[:\[,]\s*(-?\d{16,})\s*(?=[,\]}])")


def read_json_lines(path: Path, options: FileOptions) -> Generator[Any, None, None]:
    """Yield tables. Each has only the columns that its own lines mention."""
    line = 1
    try:
        with io.BufferedReader(open_as_utf8(path, options.encoding)) as stream:
            while block := stream.read(_BLOCK_BYTES) + stream.readline():
                if block.strip():
                    yield _parsed(block, f"{path}, from line {line:,}")
                line += block.count(b"\n")
    except UnicodeError:
        raise wrong_encoding(path, options.encoding) from None


def _parsed(block: bytes, place: str) -> Any:
    reading = json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        table = json.read_json(pa.BufferReader(block), reading)
        schema = pa.schema(field.with_type(_with_text(field.type)) for field in table.schema)
        if schema != table.schema:
            parsing = json.ParseOptions(explicit_schema=schema)
            table = json.read_json(pa.BufferReader(block), reading, parsing)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"{place}: {str(error).rstrip('.')}. JSON Lines has one whole object on each line, "
            "with no array around them. Each key keeps one type of value, and a missing number is "
            "null, not NaN."
        ) from None
    if large := {value for column in table.columns for value in _large_floats(column)}:
        for digits in _LONG_INTEGER.findall(block):
            if (rounded := float(digits)) in large and rounded != int(digits):
                raise DataError(
                    f"{place}: {digits.decode()} would be rounded, since it is beyond int64 or "
                    "stands among floats. Put that key's values in quotes, and name its type in "
                    "types=, such as 'varint' or 'decimal'."
                )
    return table


def _with_text(kind: Any) -> Any:
    """Undo pyarrow's reading of some strings as times, which would differ from block to block."""
    if types.is_struct(kind):
        return pa.struct([field.with_type(_with_text(field.type)) for field in kind])
    if types.is_list(kind):
        return pa.list_(_with_text(kind.value_type))
    return pa.string() if types.is_timestamp(kind) else kind


def _large_floats(column: Any) -> Iterator[float]:
    """Yield the floats, at any depth, that may be integers which have lost digits."""
    if types.is_struct(column.type):
        for field in column.flatten():
            yield from _large_floats(field)
    elif types.is_list(column.type):
        yield from _large_floats(pc.list_flatten(column))
    elif types.is_floating(column.type):
        is_large = pc.greater_equal(pc.abs(column), float(_EXACT_IN_FLOAT64))
        yield from column.filter(is_large).to_pylist()
