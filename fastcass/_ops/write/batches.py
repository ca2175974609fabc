"""The user's `data`, as batches of named columns of one length."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fastcass._ops.write.frames import any_series, is_instance
from fastcass._ops.write.rows import AS_COLUMNS, gathered, is_row
from fastcass._ops.write.series import Series, UnfitError
from fastcass.errors import ConfigError, DataError

InputBatch = dict[str, Series]

_FORMS = (
    "a dict of arrays, a DataFrame, an Arrow table or record batch, or an iterable of those or of "
    "rows as dicts"
)


def is_one_batch(data: object) -> bool:
    return (
        isinstance(data, Mapping)
        or is_instance(data, "pandas", "DataFrame")
        or is_instance(data, "pyarrow", "Table", "RecordBatch")
    )


def batches_of(
    data: Any, *, has_keys: bool = True, names: Iterable[str] = ()
) -> Iterator[InputBatch]:
    """`has_keys` says whether `data` holds the table's key, which tells rows from batches.

    `names` are the columns of earlier rows.
    """
    if is_one_batch(data):
        return map(_batch, [data])
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise ConfigError(f"data is a {type(data).__name__}: give {_FORMS}.")
    return map(_batch, gathered(data, names, has_keys=has_keys))


def first_batch(batches: Iterator[InputBatch]) -> InputBatch | None:
    """Take the first batch with rows, or else the last. An empty list does not show its type."""
    batch = next(batches, None)
    while batch and not length_of(batch) and (following := next(batches, None)):
        batch = following
    return batch


def check_columns(batch: InputBatch, first: Mapping[str, object], row: int) -> None:
    """Raise unless the batch that starts at `row` has the columns of the first."""
    if batch.keys() != first.keys():
        raise DataError(
            f"The batch that starts at row {row:,} has the columns {list(batch)}, and the first "
            f"had {list(first)}. Give every batch the same columns. Of rows as dicts, the first "
            "must have every key."
        )


def length_of(batch: InputBatch) -> int:
    return next(iter(batch.values())).length


@contextmanager
def blaming(name: str, place: str = "", *, advice: str = "") -> Iterator[None]:
    """Turn an `UnfitError` in the block into a `DataError` that names the column."""
    try:
        yield
    except UnfitError as reason:
        message = f"The column {name!r} cannot be written{place}: {reason}. {advice}"
        raise DataError(message.rstrip()) from None


def _batch(data: Any) -> InputBatch:
    if not is_one_batch(data):
        raise ConfigError(f"data holds a {type(data).__name__}, which has no names: give {_FORMS}.")
    is_arrow = is_instance(data, "pyarrow", "Table", "RecordBatch")
    for_a_row = "If this dict is one row, put it into a list." * is_row(data)
    batch: InputBatch = {}
    columns = zip(data.column_names, data.columns, strict=True) if is_arrow else data.items()
    for name, column in columns:
        if not isinstance(name, str) or not name.strip() or name in batch:
            raise ConfigError(f"data has a column {name!r}: give each a string of its own as name.")
        with blaming(name, advice=for_a_row):
            batch[name] = any_series(column)
    if not batch:
        raise ConfigError("data has no columns: give at least one.")
    if len({series.length for series in batch.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {series.length:,}" for name, series in batch.items())
        raise DataError(
            f"The columns of a batch differ in rows: {lengths}. Make them equal. If each dict is "
            f"one row, pass {AS_COLUMNS}."
        )
    return batch
