"""The format of loaders' batches: arrays that lie in one slab, and lists of Python values."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache, partial
from typing import Self

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.base import Decoded, FirstValue, Placement, Slab, Span, Take, TakeAll, Wanted
from fastcass._decode.faults import Fault
from fastcass._decode.fields import plan_output, takes_shape_from_data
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
from fastcass._native.decoder import CellError, Decoder
from fastcass._native.pool import ALIGNMENT
from fastcass._spec.columns import UNSET, Batch, Builder
from fastcass._spec.table import NullPolicy
from fastcass._util.containers import Ragged
from fastcass.errors import DataError

# The size of a slab, the offset of each array, and the placement of each part. A list has none.
_Layout = tuple[int, tuple[int, ...], Sequence[Placement | None]]


def array_format(projection: Projection, first_value: FirstValue) -> "ArrayFormat":
    outputs = []
    for entry, columns in projection.entries:
        if takes_shape_from_data(entry, columns[0].spec):
            allows_nulls = entry.fill is not UNSET or projection.nulls != "raise"
            first = first_value(columns[0].spec.name, allows_nulls)
            columns = [columns[0]._replace(first_value=first)]
        outputs.append(plan_output(entry, columns, projection.nulls))
    return ArrayFormat(outputs, projection.build, projection.nulls)


class ArrayFormat:
    """The `BatchFormat` of loaders: arrays in one slab, and lists of Python values.

    `build` arranges one value for each of `outputs` in the shape of the table's `columns`.
    """

    def __init__(
        self, outputs: Sequence[Output], build: Builder, nulls: NullPolicy = "raise"
    ) -> None:
        self._nulls = nulls
        self._parts = parts = [part for output in outputs for part in leaves(output)]
        self._build = self._build_sample = build
        if len(parts) > len(outputs):
            self._build = partial(_build_pairs, outputs, build, False)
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
        self._strides = [0 if array.is_ragged else array.row_bytes for array in self._arrays]
        self._decoder = Decoder(self._fields, self._strides)
        self._fixed_layout = lru_cache(maxsize=4)(partial(_lay_out, parts, {}))

    @property
    def refuses_nulls(self) -> dict[int, bool]:
        """Map each column in which a null is an error to whether an empty cell is a value."""
        return {f.column: f.encoding == "raw" for f in self._fields if f.nulls == "raise"}

    @property
    def row_bytes(self) -> int:
        return sum(array.row_bytes for array in self._arrays if not array.is_ragged)

    def decode(self, spans: list[Span], rows: int | None, take: Take[Slab]) -> Decoded[Slab]:
        return self.decode_all([(spans, rows)], lambda sizes: [take(sizes[0])])[0]

    def decode_all(self, batches: Sequence[Wanted], take: TakeAll[Slab]) -> list[Decoded[Slab]]:
        if self._offset_arrays:
            layouts = [self._ragged_layout(spans, rows) for spans, rows in batches]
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
            build = self._build_sample if rows is None else self._build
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

    def _ragged_layout(self, spans: list[Span], rows: int | None) -> _Layout:
        """The size of ragged values is known only from the rows, so they are measured first."""
        lengths = self._decoder.measure(spans)
        lengths |= dict.fromkeys(self._offset_arrays, 2 if rows is None else rows + 1)
        return _lay_out(self._parts, lengths, rows)


def _lay_out(
    outputs: Sequence[ArrayOutput | ListOutput], lengths: Mapping[int, int], rows: int | None
) -> _Layout:
    """Place the arrays one after another. `lengths` has each first axis that is not `rows`."""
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
