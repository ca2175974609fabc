"""Where a batch's arrays lie in its slab, and the decoding of rows into them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastcass._decode.objects import python_values
from fastcass._decode.outputs import (
    ArrayOutput,
    ListOutput,
    Output,
    PairOutput,
    leaves,
    storage_dtype,
)
from fastcass._native.decoder import Decoder, Rows
from fastcass._native.pool import ALIGNMENT
from fastcass._spec.columns import Builder
from fastcass._util.containers import Ragged
from fastcass.errors import DataError

Span = tuple[Rows, int, int]
Take = Callable[[int], tuple[Any, Any]]
Required = tuple[tuple[int, bool], ...]  # Columns, each with whether a cell of no bytes is a value.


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
    parts: list[Any]  # For each array a Placement, and for each list its Python values.
    build: Builder
    step: Any  # The caller's own.
    size: int  # Of the slab.

    def batch(self, view: Callable[[Any, Placement], Any]) -> Any:
        slab = self.slab
        return self.build([view(slab, p) if type(p) is Placement else p for p in self.parts])


def make_layout(outputs: Sequence[Output], build: Builder, nulls: str = "raise") -> "Layout":
    parts = (part for output in outputs for part in leaves(output))
    ragged = any(isinstance(part, ArrayOutput) and part.is_ragged for part in parts)
    return (_RaggedLayout if ragged else Layout)(outputs, build, nulls)


class Layout:
    """For batches whose size follows from their number of rows."""

    def __init__(self, outputs: Sequence[Output], build: Builder, nulls: str) -> None:
        self.nulls = nulls
        self._parts = parts = [part for output in outputs for part in leaves(output)]
        self._build = build if len(parts) == len(outputs) else _pairing(outputs, build, False)
        self.arrays = [part for part in parts if isinstance(part, ArrayOutput)]
        self._lists = [(i, part) for i, part in enumerate(parts) if isinstance(part, ListOutput)]
        self.fields = sorted(
            (
                field._replace(array=index)
                for index, output in enumerate(self.arrays)
                for field in output.fields
            ),
            key=lambda field: field.column,
        )
        strict = [field for field in self.fields if nulls == "skip" and field.nulls == "raise"]
        self.required: Required = tuple({f.column: f.encoding == "raw" for f in strict}.items())
        strides = [0 if array.is_ragged else array.row_bytes for array in self.arrays]
        self._decoder = Decoder(self.fields, strides)
        self._place = lru_cache(maxsize=4)(partial(_place, parts, {}))

    def decode(self, spans: list[Span], rows: int | None, take: Take, step: Any = None) -> Decoded:
        """`spans` hold `rows` rows. None is a single sample, whose arrays have no batch axis."""
        size, offsets, parts = self._place(rows)
        try:
            memory, slab = take(size)
        except MemoryError:
            raise _no_room(size) from None
        self._decoder.decode(spans, memory, offsets)
        if self._lists:
            parts = self._with_lists(parts, spans, rows)
        return Decoded(slab, parts, self._build, step, size)

    def _with_lists(self, parts: list[Any], spans: list[Span], rows: int | None) -> list[Any]:
        parts = parts.copy()
        for index, output in self._lists:
            values = python_values(spans, output)
            parts[index] = values[0] if rows is None else values
        return parts


class _RaggedLayout(Layout):
    """Measures the rows of each batch before it takes a slab."""

    def __init__(self, outputs: Sequence[Output], build: Builder, nulls: str) -> None:
        super().__init__(outputs, build, nulls)
        self._build_sample = _pairing(outputs, build, True)
        self._offset_arrays = [field.array for field in self.fields if field.role == "offsets"]

    def decode(self, spans: list[Span], rows: int | None, take: Take, step: Any = None) -> Decoded:
        lengths = self._decoder.measure(spans)
        lengths |= dict.fromkeys(self._offset_arrays, 2 if rows is None else rows + 1)
        size, offsets, parts = _place(self._parts, lengths, rows)
        try:
            memory, slab = take(size)
        except MemoryError:
            raise _no_room(size) from None
        self._decoder.decode(spans, memory, offsets)
        build = self._build_sample if rows is None else self._build
        return Decoded(slab, self._with_lists(parts, spans, rows), build, step, size)


def _place(
    outputs: Sequence[ArrayOutput | ListOutput], lengths: Mapping[int, int], rows: int | None
) -> tuple[int, tuple[int, ...], list[Any]]:
    """The slab's size, each array's offset, and each output's placement.

    `lengths` has the first axis of each array for which that is not `rows`.
    """
    end, offsets, parts = 0, list[int](), list[Placement | None]()
    for output in outputs:
        if isinstance(output, ListOutput):
            parts.append(None)
            continue
        length = lengths.get(len(offsets), rows)
        shape = output.shape if length is None else (length, *output.shape)
        size = output.row_bytes * (1 if length is None else length)
        parts.append(Placement(end, size, shape, output.dtype, storage_dtype(output.dtype)))
        offsets.append(end)
        end += size + -size % ALIGNMENT
    return end, tuple(offsets), parts


def _pairing(outputs: Sequence[Output], build: Builder, is_sample: bool) -> Builder:
    """`build`, for the flat list of all arrays and lists."""

    def build_paired(parts: list[Any]) -> Any:
        remaining = iter(parts)
        return build([_paired(output, remaining, is_sample) for output in outputs])

    return build_paired


def _paired(output: Output, parts: Iterator[Any], is_sample: bool) -> Any:
    if not isinstance(output, PairOutput):
        return next(parts)
    values, description = _paired(output.values, parts, is_sample), next(parts)
    if is_sample and output.container is Ragged:
        return values
    return output.container(values, description)


def _no_room(size: int) -> DataError:
    return DataError(
        f"There is no memory for a batch of {size:,} bytes. Read fewer rows at a time, or smaller "
        "columns."
    )
