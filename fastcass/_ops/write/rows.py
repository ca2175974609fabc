"""Tells rows that are given as dicts from batches, and gathers them into batches.

A dict with a single value in it is a row, since each column of a batch has many. A dict that holds
only arrays could be either. It has always been a batch, so it stays one, with a warning where a row
is the likelier meaning.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from fastcass._ops.write.frames import is_instance
from fastcass._ops.write.notices import warn
from fastcass._ops.write.series import size_of
from fastcass.errors import ConfigError

AS_COLUMNS = "{name: [row[name] for row in rows] for name in rows[0]}"

_ARROW_COLUMNS = ("Array", "ChunkedArray")
_BATCH_ROWS, _BATCH_BYTES = 4096, 4 << 20


def is_row(item: object) -> bool:
    return isinstance(item, Mapping) and not all(map(_is_column, item.values()))


def gathered(items: Iterable[Any], names: Iterable[str], *, has_keys: bool) -> Iterator[Any]:
    """Yield the batches in `items`, or batches made of them if they are rows.

    With `has_keys`, a dict of arrays is surely a batch, because a row's key is a single value.
    """
    following = iter(items)
    for first in following:
        if is_row(first):
            yield from _as_batches(chain([first], following), names)
            return
        if not has_keys and _may_be_a_row(first, items):
            warn(
                "Each dict in data is taken as a batch, so each item of its arrays becomes a row. "
                f"If each dict is one row, pass {AS_COLUMNS} instead. To silence this warning, "
                "give the batches as an iterator, with NumPy arrays for columns."
            )
        yield first
        yield from following


def _is_column(value: object) -> bool:
    if isinstance(value, list | tuple | range) or is_instance(value, "pyarrow", *_ARROW_COLUMNS):
        return True
    return bool(len(getattr(value, "shape", ())))


def _may_be_a_row(first: object, items: Iterable[Any]) -> bool:
    if not isinstance(first, Mapping) or not first:
        return False
    if isinstance(items, list | tuple):
        return not any(hasattr(value, "_fields") for value in first.values())  # As Ragged has.
    return all(  # As a tokenizer gives them.
        isinstance(value, list) and value and isinstance(value[0], int | float)
        for value in first.values()
    )


def _as_batches(rows: Iterator[Any], earlier: Iterable[str]) -> Iterator[dict[Any, list[Any]]]:
    """A row that lacks a column of an earlier row has a null there."""
    names: dict[Any, None] = dict.fromkeys(earlier)
    held: list[dict[Any, Any]] = []
    size = 0
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ConfigError(
                f"data begins with a row, but its item {number:,} is a {type(row).__name__}. Give "
                "only rows, as dicts, or only batches."
            )
        held.append({name: _kept(value) for name, value in row.items()})
        names |= dict.fromkeys(row)
        size += sum(map(size_of, row.values()))
        if len(held) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield {name: [row.get(name) for row in held] for name in names}
            held, size = [], 0
    if held:
        yield {name: [row.get(name) for row in held] for name in names}


def _kept(value: Any) -> Any:
    """Return a copy of an array, since the iterable may reuse it for the next row."""
    if hasattr(value, "detach"):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray | list | dict | set | bytearray) else value
