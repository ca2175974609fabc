"""Converts between lists of Python values and arrays."""

import datetime
import uuid
from typing import Any

import numpy as np

from fastcass._cql.foreign import is_null
from fastcass._ops.write.casts import cast
from fastcass._ops.write.series import (
    Array,
    Numbers,
    UnfitError,
    Values,
    as_array,
    numbers_of,
    spread,
)

_SCALARS = (int, float, np.number, np.bool_, np.datetime64)
_NEVER_MISSING = {type(None), str, bytes, int, bool, list, tuple, dict, np.ndarray, uuid.UUID}
_NULL_INSIDE = "a row has a null inside it. Fill it, or make the whole row null"
_EXACT_IN_FLOAT64 = 2**53
_MICROSECOND = datetime.timedelta(microseconds=1)


def to_numbers(values: list[Any]) -> Numbers | None:
    """Return `values` as `Numbers`, or None unless all are numbers, times, their arrays or null."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if not present:
        return None
    if all(issubclass(kind, _SCALARS) for kind in kinds):
        has_times = kinds & {np.datetime64, np.timedelta64}
        numbers = _times(present) if has_times else _scalars(present, kinds)
    elif all(issubclass(kind, datetime.date | datetime.timedelta) for kind in kinds):
        # pandas has one NaT, which equals nothing, for times and durations of every unit.
        like = _time(next((value for value in present if value == value), present[0]))
        nat = np.array("NaT", like.dtype)[()]
        numbers = _times([_time(value) if value == value else nat for value in present])
    elif all(issubclass(kind, list | tuple) or hasattr(kind, "__array__") for kind in kinds):
        numbers = _rows(present)
    else:
        return None
    if numbers is None or len(present) == len(values):
        return numbers
    valid = np.array([value is not None for value in values])
    if numbers.valid is not None:
        valid[valid.copy()] = numbers.valid
    return numbers._replace(valid=valid)


def to_objects(numbers: Numbers) -> list[Any]:
    values = numbers.values
    if numbers.lengths is None:
        rows = list(values)
    else:
        rows = np.split(values, np.cumsum(numbers.lengths))[:-1]
    return spread(rows, numbers.valid, None)


def marking_nulls(given: Values, *, nan_is_null: bool) -> Values:
    """Return the rows, with each missing value as a proper null.

    pandas marks an empty cell with NaN in a column of any type. Only a whole row counts: a NaN
    inside an array stays.
    """
    if not isinstance(given, Numbers):
        kinds = set(map(type, given)) - _NEVER_MISSING - (set() if nan_is_null else {float})
        if not kinds:
            return given
        return [None if is_null(value, nan_is_null=nan_is_null) else value for value in given]
    values = given.values
    if nan_is_null and values.dtype.kind == "f" and values.ndim == 1 and given.lengths is None:
        keep = np.ones(len(values), bool) if given.valid is None else given.valid.copy()
        keep[keep.copy()] = ~np.isnan(values)
        given = given.only(keep)
    if given.valid is not None and not given.valid.any():  # Its dtype no longer matters.
        return [None] * len(given.valid)
    return given


def common_dtype(dtypes: set[str]) -> str:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    known = [np.dtype("float32" if dtype == "bfloat16" else dtype) for dtype in dtypes]
    kinds = {dtype.kind for dtype in known}
    if len(kinds) == 1 or kinds <= set("biuf"):
        common = np.result_type(*known)
        if common.kind != "f" or "f" in kinds:  # NumPy makes floats of int64 beside uint64.
            return common.name
    raise UnfitError(f"it mixes {' and '.join(sorted(dtypes))}. Give all rows one dtype")


def _scalars(values: list[Any], kinds: set[type]) -> Numbers | None:
    array = np.array(values)
    if array.dtype.kind == "f" and all(issubclass(kind, int | np.integer) for kind in kinds):
        fits = min(values) >= 0  # NumPy takes floats where integers pass the range of int64.
        return numbers_of(np.array(values, np.uint64)) if fits else None
    if array.dtype.kind == "f" and any(issubclass(kind, int | np.integer) for kind in kinds):
        _check_integers(values, array)
    return None if array.dtype.kind == "O" else numbers_of(array)


def _times(values: list[Any]) -> Numbers | None:
    """Return NumPy times as `Numbers`.

    Mixed units take the checked path: NumPy would use the finest, and let other values overflow.
    """
    is_uniform = len({getattr(value, "dtype", None) for value in values}) == 1
    return numbers_of(np.array(values)) if is_uniform else _rows(values)


def _time(value: Any) -> Any:
    if hasattr(value, "to_numpy"):  # pandas' times have nanoseconds.
        return value.to_numpy()
    if isinstance(value, datetime.timedelta):
        if abs(value // _MICROSECOND) >= 2**63:
            raise UnfitError(f"{value} does not fit timedelta64[us]. Give it in a coarser unit")
        return np.timedelta64(value)
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def _exact(row: Any) -> tuple[Any, str]:
    """Convert a row as `as_array` does, but never round an integer.

    NumPy chooses floats for a list whose integers pass the range of int64.
    """
    array, dtype = as_array(row)
    is_guessed = dtype == "float64" and not hasattr(row, "dtype")
    if is_guessed and (np.abs(array) >= _EXACT_IN_FLOAT64).any():
        exact = np.array(row, object)
        if all(isinstance(value, int | np.integer) for value in exact.flat):
            return as_array(exact.astype(np.uint64) if exact.min() >= 0 else exact)
        _check_integers(exact.ravel().tolist(), array.ravel())
    return array, dtype


def _check_integers(values: list[Any], floats: Array) -> None:
    """Refuse an integer that NumPy has rounded, because floats stand beside it."""
    for place in np.flatnonzero(np.abs(floats, dtype=np.float64) >= _EXACT_IN_FLOAT64):
        value = values[place]
        if isinstance(value, int | np.integer) and int(value) != int(floats[place]):
            raise UnfitError(
                f"it mixes floats with {value}, which no float holds. Give all values one type"
            )


def _has_nulls(row: Any) -> bool:
    """Return whether an Arrow or pandas array has nulls, which NumPy would turn into NaN."""
    is_nullable = hasattr(getattr(row, "dtype", None), "na_value")
    return bool(row.isna().any() if is_nullable else getattr(row, "null_count", 0))


def _rows(rows: list[Any]) -> Numbers | None:
    """Return rows that are arrays or lists as `Numbers`, or None if they are not numeric."""
    if any(isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in rows):
        raise UnfitError("a row is a masked array. Fill it, or give None for a null")
    if any(map(_has_nulls, rows)):
        raise UnfitError(_NULL_INSIDE)
    try:
        pairs = [_exact(row) for row in rows]
    except ValueError:  # Lists of uneven lists.
        return None
    # An empty list has neither a dtype nor the shape of its items.
    typed = [p for p, row in zip(pairs, rows, strict=True) if p[0].size or hasattr(row, "dtype")]
    arrays = [array for array, _ in typed or pairs]
    if any(array.dtype.kind not in "biufmM" or array.itemsize > 8 for array in arrays):
        if any(item is None for array in arrays if array.dtype == object for item in array.flat):
            raise UnfitError(_NULL_INSIDE)
        return None
    dtype = common_dtype({dtype for _, dtype in typed or pairs})
    arrays = [array if own == dtype else cast(array, dtype) for array, own in typed or pairs]
    if len({array.shape for array, _ in pairs}) == 1:
        whole = np.stack(arrays) if arrays[0].size else np.stack([arrays[0]] * len(rows))
        return numbers_of(whole)._replace(dtype=dtype)
    if len({array.shape[1:] for array in arrays}) > 1 or not all(a.ndim for a in arrays):
        raise UnfitError("its rows differ in more than their first axis. Pad or flatten them")
    return Numbers(np.concatenate(arrays), dtype, np.array([len(array) for array, _ in pairs]))
