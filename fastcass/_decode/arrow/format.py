"""The format of Arrow batches: how each entry of `columns` is decoded, and how that is wrapped."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._cql.values import encode_value
from fastcass._cql.wire import MalformedReplyError
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.arrow import arrays
from fastcass._decode.arrow.cells import STRINGS, TIMES, RawCells, from_cells
from fastcass._decode.base import BatchFormat, Decoded, FirstValue, Placement, Slab, Span, Take
from fastcass._decode.faults import Fault
from fastcass._decode.fields import Selected, plan_output, takes_shape_from_data
from fastcass._decode.forms import UUIDS, refusal
from fastcass._decode.outputs import ListOutput, Output, PairOutput, leaves
from fastcass._decode.projection import Projection
from fastcass._decode.samples import members_of
from fastcass._native.decoder import CellError
from fastcass._spec.columns import UNSET, Column, Stack, WriteTime, is_coded
from fastcass._spec.stages import Grouping, Sequences
from fastcass._util.containers import Masked
from fastcass.errors import ConfigError, DataError

CQL_TYPE = b"cql_type"  # A key of each field's metadata.

_BLOB = CqlType("blob")
_UNFIT = (ValueError, OverflowError, MalformedReplyError)


class _Planned(NamedTuple):
    source: Selected
    output: Output
    wrap: Callable[[Any], Any]  # From what the decoder gives for `output` to an Arrow array.
    nullable: bool


def arrow_format(projection: Projection, first_value: FirstValue) -> "ArrowFormat":
    planned = []
    for entry, columns in projection.entries:
        if isinstance(entry, Column) and entry.pad_to == "longest":  # Batches share one schema.
            entry = replace(entry, pad_to=None, pad_value=0, ragged=True)
        if isinstance(entry, Column) and takes_shape_from_data(entry, columns[0].spec):
            if entry.fill is UNSET or isinstance(entry.fill, tuple):
                entry = replace(entry, ragged=True)
                columns = [columns[0]._replace(empty_is_null=False)]
            else:  # One number fills a row only if all rows have one length.
                columns = [columns[0]._replace(first_value=first_value(columns[0], True))]
        planned.append(_plan_entry(entry, columns))
    return ArrowFormat(_titles(projection), planned, projection.grouping)


def _titles(projection: Projection) -> list[str]:
    own = ["_".join(column.spec.name for column in columns) for _, columns in projection.entries]
    shaped = projection.build(own)
    titles = list(map(str, shaped)) if isinstance(shaped, dict) else own
    title, times = Counter(titles).most_common(1)[0]
    if times > 1:
        raise ConfigError(
            f"{times} entries of columns= would be named {title!r}. Give columns= as a dict, "
            "with a name for each."
        )
    return titles


class ArrowFormat(BatchFormat):
    """The `BatchFormat` that makes Arrow record batches. Their schema is the same for any rows."""

    def __init__(
        self, titles: list[str], planned: list[_Planned], grouping: Grouping | None
    ) -> None:
        self._planned, self._grouping = planned, grouping
        self._plain = ArrayFormat([entry.output for entry in planned], list, "mask")
        self._schema = pa.schema(
            pa.field(
                title,
                empty.type,
                entry.nullable and not grouping,
                {CQL_TYPE: str(entry.source.spec.type)},
            )
            for title, entry, empty in zip(titles, planned, self._arrays([], 0), strict=True)
        )

    @property
    def row_bytes(self) -> int:
        length = self._grouping.length if isinstance(self._grouping, Sequences) else 1
        return self._plain.row_bytes * length

    def decode(self, spans: list[Span], rows: int | None, take: Take[Slab]) -> Decoded[Slab]:
        """Decode into Arrow's own memory. Users keep these batches, so a pool would not help."""
        batch = pa.RecordBatch.from_arrays(self._arrays(spans, rows), schema=self._schema)
        return Decoded(take(0)[1], batch.nbytes, [batch], itemgetter(0))

    def explain(self, error: CellError, columns: Sequence[ColumnSpec]) -> Fault:
        return self._plain.explain(error, columns)

    def _arrays(self, spans: list[Span], rows: int | None) -> list[Any]:
        """Return each column. A sample of several rows is a list in each."""
        if self._grouping is None:
            return self._arrays_of_rows(spans, rows)
        members, counts = members_of(spans)
        columns = self._arrays_of_rows(members, int(counts.sum()))
        if isinstance(self._grouping, Sequences):
            length = self._grouping.length
            return [arrays.fixed_lists(each, len(counts), length, None) for each in columns]
        return [arrays.lists(each, np.append(0, np.cumsum(counts)), None) for each in columns]

    def _arrays_of_rows(self, spans: list[Span], rows: int | None) -> list[Any]:
        parts = self._plain.decode(spans, rows, _allocate).batch(_view)
        wrapped = []
        for entry, part in zip(self._planned, parts, strict=True):
            try:
                wrapped.append(entry.wrap(part))
            except _UNFIT as error:
                raise _first_unfit(entry, spans, error) from _in_words(error)
        return wrapped


def _plan_entry(entry: Column | Stack, columns: Sequence[Selected]) -> _Planned:
    column, kind = columns[0], columns[0].spec.type.kind
    output = plan_output(entry, columns, "mask")
    if isinstance(output, ListOutput):
        assert isinstance(entry, Column)
        return _plan_cells(column, output.fill)
    nullable = isinstance(output, PairOutput) and output.container is Masked
    is_plain = isinstance(entry, Column) and not (entry.dtype or entry.cast or is_coded(entry))
    if is_plain and kind in UUIDS and leaves(output)[0].shape == (16,):  # type: ignore[union-attr]
        return _Planned(column, output, arrays.uuids, nullable)
    dtype = leaves(output)[0].dtype  # type: ignore[union-attr]
    element = TIMES[kind] if is_plain and kind in TIMES else arrays.number_type(dtype)
    if isinstance(entry, WriteTime) and element is not None and pa.types.is_timestamp(element):
        element = pa.timestamp(element.unit, "UTC")
    if element is None:
        raise refusal(column.spec, f"Arrow has no type for {dtype}. Give it dtype='int64'.")
    # NaT is NumPy's null. It counts as one only in a column with a dtype or a fill.
    has_nat = pa.types.is_temporal(element) and not (is_plain and entry.fill is UNSET)
    wrap = partial(arrays.numbers, element=element, nat_is_null=has_nat)
    return _Planned(column, output, wrap, nullable or has_nat)


def _plan_cells(column: Selected, fill: Any) -> _Planned:
    spec = column.spec
    try:
        cell = None if fill is None else encode_value(spec, fill, "fill")
    except ConfigError:
        raise refusal(spec, f"fill={fill!r} is not of that type. Change fill=.") from None
    nullable = column.can_be_null and cell is None
    if spec.type.kind in STRINGS:
        as_bytes = Column(spec.name, ragged=True, fill=UNSET if cell is None else tuple(cell))
        output = plan_output(as_bytes, [column._replace(spec=spec._replace(type=_BLOB))], "mask")
        wrap = partial(arrays.strings, arrow_type=STRINGS[spec.type.kind])
        return _Planned(column, output, wrap, nullable)

    def convert(cells: RawCells) -> Any:
        return from_cells(spec.type, cells if cell is None else [each or cell for each in cells])

    # Even a key is null if it has no bytes.
    return _Planned(
        column, ListOutput(column.index, _BLOB, None, column.path), convert, cell is None
    )


def _first_unfit(entry: _Planned, spans: list[Span], error: Exception) -> Exception:
    """Find by bisection the first row that Arrow refuses, since Arrow's error does not name it."""
    alone = ArrayFormat([entry.output], itemgetter(0), "mask")

    def fits(span: Span) -> bool:
        try:
            entry.wrap(alone.decode([span], span[2] - span[1], _allocate).batch(_view))
        except _UNFIT:
            return False
        return True

    for rows, start, stop in spans:
        if not fits((rows, start, stop)):
            while stop - start > 1:
                middle = (start + stop) // 2
                start, stop = (middle, stop) if fits((rows, start, middle)) else (start, middle)
            return CellError("value", rows, start, entry.source.index, None)
    return DataError(f"The column {entry.source.spec.name!r} does not fit Arrow: {error}.")


def _in_words(error: Exception) -> DataError:
    reason = "a length does not fit the cell" if isinstance(error, MalformedReplyError) else error
    return DataError(f"Arrow cannot hold it ({str(reason).rstrip('.')}).")


def _allocate(size: int) -> tuple[np.ndarray, np.ndarray]:
    slab = np.frombuffer(pa.allocate_buffer(size), np.uint8)
    return slab, slab


def _view(slab: np.ndarray, placement: Placement) -> np.ndarray:
    return np.ndarray(placement.shape, placement.storage, slab, placement.offset)
