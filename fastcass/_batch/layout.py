"""Where a batch's arrays lie in its slab, and the decoding of rows into them."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastcass._batch._native import Decoder, Rows
from fastcass._batch.fields import ArrayOutput, ListOutput, storage_dtype
from fastcass._columns import Builder
from fastcass._pool import ALIGNMENT

Span = tuple[Rows, int, int]


class Placement(NamedTuple):
    """One array of a batch, in bytes from the start of the slab."""

    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: str
    storage: np.dtype[Any]


class Decoded(NamedTuple):
    """A batch before it has been given its shape."""

    slab: Any
    parts: list[Any]  # For each entry of `columns`: a Placement, or Python values.
    build: Builder
    step: Any  # The caller's own.

    def batch(self, view: Callable[[Any, Placement], Any]) -> Any:
        slab = self.slab
        return self.build([view(slab, p) if type(p) is Placement else p for p in self.parts])


class Layout:
    def __init__(self, outputs: Sequence[ArrayOutput | ListOutput], build: Builder) -> None:
        self.outputs = outputs
        self._build = build
        self._arrays = [output for output in outputs if isinstance(output, ArrayOutput)]
        self._lists = [(i, out) for i, out in enumerate(outputs) if isinstance(out, ListOutput)]
        self.fields = sorted(
            (
                field._replace(array=index)
                for index, output in enumerate(self._arrays)
                for field in output.fields
            ),
            key=lambda field: field.column,
        )
        self._decoder = Decoder(self.fields, [output.row_bytes for output in self._arrays])
        self._place = lru_cache(maxsize=4)(partial(_place, outputs))

    def decode(
        self,
        spans: list[Span],
        rows: int | None,
        take: Callable[[int], tuple[Any, Any]],
        step: Any = None,
    ) -> Decoded:
        """`spans` hold `rows` rows. None is a single sample, whose arrays have no batch axis."""
        size, offsets, parts = self._place(rows)
        memory, slab = take(size)
        self._decoder.decode(spans, memory, offsets)
        if self._lists:
            parts = parts.copy()
            for index, output in self._lists:
                values = _python_values(spans, output)
                parts[index] = values[0] if rows is None else values
        return Decoded(slab, parts, self._build, step)


def _place(
    outputs: Sequence[ArrayOutput | ListOutput], rows: int | None
) -> tuple[int, tuple[int, ...], list[Any]]:
    """The slab's size, each array's offset, and each output's placement."""
    end, parts = 0, list[Placement | None]()
    for output in outputs:
        if isinstance(output, ListOutput):
            parts.append(None)
            continue
        shape = output.shape if rows is None else (rows, *output.shape)
        size = output.row_bytes * (1 if rows is None else rows)
        parts.append(Placement(end, size, shape, output.dtype, storage_dtype(output.dtype)))
        end += size + -size % ALIGNMENT
    return end, tuple(part.offset for part in parts if part), parts


def _python_values(spans: list[Span], output: ListOutput) -> list[Any]:
    values = []
    for rows, start, stop in spans:
        values += rows.values(start, stop, output.column, output.as_text)
    if output.fill is not None:
        return [output.fill if value is None else value for value in values]
    return values
