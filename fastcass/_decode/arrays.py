"""The format of loaders' batches: arrays that lie in one slab, and lists of Python values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache, partial
from typing import Self

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.base import Decoded, FirstValue, Placement, Slab, Span, Take, TakeAll, Wanted
from fastcass._decode.faults import Fault
from fastcass._decode.fields import plan_output, takes_shape_from_data
from fastcass._decode.forms import refusal
from fastcass._decode.objects import python_values
from fastcass._decode.outputs import (
    ArrayOutput,
    ListOutput,
    Output,
    PairOutput,
    leaves,
    storage_dtype,
)
from fastcass._decode.projection import Projection
from fastcass._decode.samples import SampleFormat
from fastcass._native.decoder import CellError, Decoder
from fastcass._native.pool import ALIGNMENT
from fastcass._spec.columns import UNSET, Batch, Builder, Column
from fastcass._spec.table import NullPolicy
from fastcass._util.containers import Ragged
from fastcass.errors import DataError

# The size of a slab, the place of each array as `Decoder.decode` takes it, and the placement of
# each part. A list has none.
_Layout = tuple[int, tuple[int | tuple[int, int], ...], Sequence[Placement | None]]


def array_format(projection: Projection, first_value: FirstValue) -> "ArrayFormat | SampleFormat":
    outputs = []
    for entry, columns in projection.entries:
        if takes_shape_from_data(entry, columns[0].spec):
            allows_nulls = entry.fill is not UNSET or projection.nulls != "raise"
            first = first_value(columns[0], allows_nulls)
            columns = [columns[0]._replace(first_value=first)]
        outputs.append(plan_output(entry, columns, projection.nulls))
    rows = ArrayFormat(outputs, projection.build, projection.nulls)
    if projection.grouping is None:
        return rows
    for entry, (column, *_) in projection.entries:
        if isinstance(entry, Column) and entry.ragged:
            raise refusal(
                column.spec,
                f"under {projection.grouping!r}, its rows need one shape. Give it pad_to= in place "
                "of ragged=True.",
            )
    return SampleFormat(rows, projection.grouping)


class ArrayFormat:
    """The `BatchFormat` of loaders: arrays in one slab, and lists of Python values.

    `build` arranges one value for each of `outputs` in the shape of the table's `columns`.
    """

    def __init__(
        self, outputs: Sequence[Output], build: Builder, nulls: NullPolicy = "raise"
    ) -> None:
        self._nulls = nulls
        self._parts = parts = [part for output in outputs for part in leaves(output)]
        self.build = self._build_sample = build
        if len(parts) > len(outputs):
            self.build = partial(_build_pairs, outputs, build, False)
            self._build_sample = partial(_build_pairs, outputs, build, True)
        self._arrays = [part for part in parts if isinstance(part, ArrayOutput)]
        # Each list of the batch, and what it is made from in each table.
        self._lists = {i: [part] for i, part in enumerate(parts) if isinstance(part, ListOutput)}
        self._fields = sorted(
            (
                field._replace(array=index)
                for index, output in enumerate(self._arrays)
                for field in output.fields
            ),
            key=lambda field: field.column,
        )
        self._offset_arrays = [field.array for field in self._fields if field.role == "offsets"]
        self._strides = [0 if array.is_measured else array.row_bytes for array in self._arrays]
        self._is_measured = any(array.is_measured for array in self._arrays)
        self._decoder = Decoder(self._fields, self._strides)
        self._fixed_layout = lru_cache(maxsize=4)(partial(_lay_out, parts, {}))

    @property
    def refuses_nulls(self) -> dict[int, bool]:
        """Map each column in which a null is an error to whether an empty cell is a value."""
        refusing = (f for f in self._fields if f.nulls == "raise" and not f.can_lack_value)
        return {field.column: field.takes_empty for field in refusing}

    @property
    def row_bytes(self) -> int:
        return sum(self._strides)

    @property
    def is_fixed(self) -> bool:
        """Whether a batch is only arrays, whose sizes follow from its number of rows."""
        return not (self._is_measured or self._lists)

    @property
    def python_columns(self) -> Sequence[int]:
        return [own.column for own, *_ in self._lists.values()]

    def layout(self, rows: int) -> tuple[int, list[Placement]]:
        """Return the size of a slab and its arrays, for a format that `is_fixed`."""
        size, _, parts = self._fixed_layout(rows)
        return size, [part for part in parts if part]

    def decode(self, spans: list[Span], rows: int | None, take: Take[Slab]) -> Decoded[Slab]:
        return self.decode_all([(spans, rows)], lambda sizes: [take(sizes[0])])[0]

    def decode_all(self, batches: Sequence[Wanted], take: TakeAll[Slab]) -> list[Decoded[Slab]]:
        if self._is_measured:
            layouts = [self._measured_layout(spans, rows) for spans, rows in batches]
        else:
            layouts = [self._fixed_layout(rows) for _, rows in batches]
        sizes = [size for size, _, _ in layouts]
        try:
            slabs = take(sizes)
        except MemoryError:
            raise DataError(
                f"There is no memory for a batch of {max(sizes):,} bytes. Read fewer rows at a "
                "time, or smaller columns."
            ) from None
        jobs, decoded = [], []
        for (spans, rows), (size, offsets, placements), (memory, slab) in zip(
            batches, layouts, slabs, strict=True
        ):
            jobs.append((spans, memory, offsets))
            build = self._build_sample if rows is None else self.build
            decoded.append(Decoded(slab, size, placements, build))
        self._decoder.decode(jobs)
        if self._lists:
            for each, (spans, rows) in zip(decoded, batches, strict=True):
                each.parts = self._with_lists(each.parts, spans, rows)
        return decoded

    def joined_with(self, others: Sequence[Self]) -> Self:
        """Return a format that also decodes the rows of later tables, whose batches are alike."""
        joined = copy(self)
        joined._decoder = Decoder(self._fields, self._strides, [each._fields for each in others])
        joined._lists = {i: [each._lists[i][0] for each in (self, *others)] for i in self._lists}
        return joined

    def explain(self, error: CellError, columns: Sequence[ColumnSpec]) -> Fault:
        return Fault(error, columns, self._fields, self._arrays, self._nulls)

    def _with_lists(
        self, placements: Sequence[object], spans: list[Span], rows: int | None
    ) -> Sequence[object]:
        parts = list(placements)
        for index, outputs in self._lists.items():
            values = python_values(spans, outputs)
            parts[index] = values[0] if rows is None else values
        return parts

    def _measured_layout(self, spans: list[Span], rows: int | None) -> _Layout:
        lengths = self._decoder.measure(spans)
        lengths |= dict.fromkeys(self._offset_arrays, 2 if rows is None else rows + 1)
        return _lay_out(self._parts, lengths, rows)


def _lay_out(
    outputs: Sequence[ArrayOutput | ListOutput], lengths: Mapping[int, int], rows: int | None
) -> _Layout:
    """Place the arrays one after another. `lengths` has each axis that depends on the rows."""
    end, places, parts = 0, list[int | tuple[int, int]](), list[Placement | None]()
    for output in outputs:
        if isinstance(output, ListOutput):
            parts.append(None)
            continue
        axes: tuple[int, ...] = () if rows is None else (rows,)
        length = lengths.get(len(places))
        if length is not None and output.fields[0].extent == "longest":
            places.append((end, length * output.row_bytes))
            axes += (length,)
        else:
            places.append(end)
            axes = axes if length is None else (length,)
        size, shape = output.row_bytes * math.prod(axes), (*axes, *output.shape)
        parts.append(Placement(end, size, shape, output.dtype, storage_dtype(output.dtype)))
        end += size + -size % ALIGNMENT
    return end, tuple(places), parts


def _build_pairs(
    outputs: Sequence[Output], build: Builder, is_sample: bool, parts: list[object]
) -> Batch:
    """Join the flat `parts` into `Ragged`, `Padded` and `Masked`, and `build` a batch of those."""
    remaining = iter(parts)
    return build([_paired(output, remaining, is_sample) for output in outputs])


def _paired(output: Output, parts: Iterator[object], is_sample: bool) -> object:
    if not isinstance(output, PairOutput):
        return next(parts)
    values, description = _paired(output.values, parts, is_sample), next(parts)
    if is_sample and output.container is Ragged:
        return values
    return output.container(values, description)
