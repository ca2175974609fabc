"""`Series`, one interface to a column of the user's data, from which rows are taken in chunks.

Nothing is converted before it is taken, so memory does not grow with the size of a batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcass._ops.write.columns import TableColumn
from fastcass._util.containers import Masked, Padded, Ragged

Array = NDArray[Any]

_CHUNK_ROWS, _CHUNK_BYTES = 8192, 4 << 20


class UnfitError(Exception):
    """The reason why a column cannot be written. `blaming` adds the column's name to it."""


class Numbers(NamedTuple):
    """Some rows of numbers or times. Null rows are left out of `values` and `lengths`."""

    values: Array  # With `lengths`, the rows are end to end. bfloat16 is held as float32.
    dtype: str
    lengths: Array | None = None
    valid: Array | None = None

    def only(self, keep: Array) -> "Numbers":
        """Return a copy in which the rows outside `keep` are null."""
        if keep.all():
            return self
        kept = keep if self.valid is None else keep[self.valid]
        valid = keep if self.valid is None else keep & self.valid
        if self.lengths is None:
            return Numbers(self.values[kept], self.dtype, None, valid)
        values = self.values[np.repeat(kept, self.lengths)]
        return Numbers(values, self.dtype, self.lengths[kept], valid)


class StoredCells(list[bytes | None]):
    """Some rows of another table's column, as the server encodes them."""

    def __init__(self, cells: list[bytes | None], source: TableColumn) -> None:
        super().__init__(cells)
        self.source = source


Values = Numbers | list[Any]  # In a list, a null is None.


class Series(NamedTuple):
    """A column of the data. `take(start, stop)` converts and returns those rows."""

    length: int
    take: Callable[[int, int], Values]
    sizes: int | Array  # Roughly, the bytes of each row.
    cql_type: str | None = None  # The type of its Python values, if their source declares one.
    padding: tuple[int, Any] | None = None  # The width and the pad value of a `Padded`.
    chosen: TableColumn | None = None  # The column to create, where the source has decided that.
    advice: str = ""  # What to add to the error for a value that does not fit.


def chunks(columns: Sequence[Series]) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each chunk: as many rows as may be converted at once."""
    start, length = 0, columns[0].length
    fixed = sum(series.sizes + 4 for series in columns if isinstance(series.sizes, int))
    varying = [series.sizes for series in columns if not isinstance(series.sizes, int)]
    while start < length:
        stop = min(start + _CHUNK_ROWS, length)
        sizes = sum((each[start:stop] for each in varying), np.full(stop - start, fixed))
        stop = start + max(1, int(np.searchsorted(np.cumsum(sizes), _CHUNK_BYTES)))
        yield start, stop
        start = stop


def series_of(column: Any) -> Series:
    if isinstance(column, Masked):
        return masked(series_of(column.values), as_array(column.valid)[0])
    if isinstance(column, Ragged):
        return _ragged(_sliceable(column.values), _counts(column.offsets))
    if isinstance(column, Padded):
        return _padded(_sliceable(column.values), _counts(column.lengths))
    if isinstance(column, np.ma.MaskedArray):
        return masked(series_of(column.data), ~np.ma.getmaskarray(column))
    if isinstance(column, list | tuple | range):
        sizes = np.fromiter(map(size_of, column), np.int64, len(column))
        return Series(len(column), lambda start, stop: list(column[start:stop]), sizes)
    if not len(getattr(column, "shape", ())):
        raise UnfitError(f"it is a {type(column).__name__}. Give an array or a list of rows")
    empty, length = as_array(column[:0])[0], int(column.shape[0])
    size = empty.itemsize * math.prod(empty.shape[1:])
    if empty.dtype.kind not in "OSTU":
        return Series(length, lambda start, stop: numbers_of(column[start:stop]), size)
    cql_type = {"S": "blob", "U": "text"}.get(empty.dtype.kind) if empty.ndim == 1 else None
    if empty.dtype.kind in "OT":
        return series_of(column.tolist())
    return Series(length, lambda start, stop: column[start:stop].tolist(), size, cql_type)


def as_array(value: Any) -> tuple[Array, str]:
    """Return an array or a tensor as a NumPy array, and the name of its original dtype."""
    is_bfloat16 = str(getattr(value, "dtype", "")).endswith("bfloat16")
    try:
        if hasattr(value, "detach"):
            value = (value.detach().float() if is_bfloat16 else value).numpy(force=True)
        array = np.asarray(value, np.float32 if is_bfloat16 else None)
    except TypeError as error:
        raise UnfitError(f"NumPy cannot hold it ({error}). Convert it first") from None
    return array, "bfloat16" if is_bfloat16 else array.dtype.name


def numbers_of(rows: Any) -> Numbers:
    values, dtype = _numeric(rows)
    numbers = Numbers(values, dtype)
    is_time = values.dtype.kind in "mM" and values.ndim == 1
    return numbers.only(~np.isnat(values)) if is_time else numbers


def masked(series: Series, valid: Array) -> Series:
    """Return `series` with a null in each row where `valid` is false."""
    if valid.dtype != bool or valid.shape[:1] != (series.length,):
        raise UnfitError(f"its mask is not {series.length} booleans. Give one for each row")
    if valid.ndim > 1:
        axes = tuple(range(1, valid.ndim))
        whole = valid.all(axes)
        if (valid.any(axes) & ~whole).any():
            raise UnfitError("a row is masked in part. Fill it, or mask all of it")
        valid = np.asarray(whole)

    def take(start: int, stop: int) -> Values:
        taken, keep = series.take(start, stop), valid[start:stop]
        if isinstance(taken, Numbers):
            return taken.only(keep)
        return spread(list(compress(taken, keep)), keep, None)

    return series._replace(take=take)


def spread(present: list[Any], valid: Array | None, null: object) -> list[Any]:
    """Return `present`, with `null` inserted wherever `valid` is false."""
    if valid is None:
        return present
    values = iter(present)
    return [next(values) if is_valid else null for is_valid in valid.tolist()]


def _ragged(values: Any, offsets: Array) -> Series:
    lengths = np.diff(offsets)
    if not len(offsets) or offsets[0] < 0 or offsets[-1] > len(values) or (lengths < 0).any():
        raise UnfitError("its offsets do not ascend within its values. Correct them")

    def take(start: int, stop: int) -> Numbers:
        return Numbers(*_numeric(values[offsets[start] : offsets[stop]]), lengths[start:stop])

    return Series(len(lengths), take, lengths * size_of(values[:1]))


def _padded(values: Any, lengths: Array) -> Series:
    width = values.shape[1] if len(values.shape) > 1 else -1
    if width < 0 or len(lengths) != len(values) or ((lengths < 0) | (lengths > width)).any():
        raise UnfitError("its lengths do not fit its values. Correct them")

    def take(start: int, stop: int) -> Numbers:
        (rows, dtype), own = _numeric(values[start:stop]), lengths[start:stop]
        return Numbers(rows[np.arange(width) < own[:, None]], dtype, own)

    pad = 0
    if len(lengths) and lengths.min() < width:
        filler = as_array(values[int(lengths.argmin()), -1])[0]
        pad = filler.flat[0].item() if filler.size and filler.dtype.kind in "biuf" else 0
    return Series(len(lengths), take, size_of(values[:1]), padding=(width, pad))


def _numeric(rows: Any) -> tuple[Array, str]:
    values, dtype = as_array(rows)
    if values.dtype.kind not in "biufmM" or values.itemsize > 8:
        raise UnfitError(f"{dtype} cannot be stored. Give booleans, integers, floats or times")
    return values, dtype


def _sliceable(values: Any) -> Any:
    return values if hasattr(values, "shape") else np.asarray(values)


def _counts(counts: Any) -> Array:
    array = as_array(counts)[0]
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UnfitError("its offsets or lengths are not a row of integers. Correct them")
    return array.astype(np.int64, copy=False)


def size_of(value: Any) -> int:
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if isinstance(value, list | tuple):
        return len(value) * size_of(value[0]) if value else 0
    return int(getattr(value, "nbytes", 8))
