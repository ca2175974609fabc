"""Turns Parquet, CSV and JSON Lines files into batches that all have the columns of the first."""

import re
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fastcass._cql.types import CqlType
from fastcass._ops.write.batches import InputBatch, blaming
from fastcass._ops.write.files import fitting
from fastcass._ops.write.files.delimited import read_csv
from fastcass._ops.write.files.json_lines import read_json_lines
from fastcass._ops.write.files.listing import CSV, JSON_LINES, PARQUET, Listing
from fastcass._ops.write.files.options import FileOptions
from fastcass._ops.write.files.parquet import parquet_rows, read_parquet
from fastcass._spec.columns import match_name
from fastcass.errors import DataError, SchemaError

_READERS = {PARQUET: read_parquet, CSV: read_csv, JSON_LINES: read_json_lines}
_STRINGS_HOLD = {PARQUET: "text", CSV: "anything", JSON_LINES: "times"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Columns = dict[str, Any]  # Arrow arrays of one length.


def rows_in(listing: Listing) -> int | None:
    return sum(map(parquet_rows, listing.files)) if listing.format == PARQUET else None


def batches_in(
    listing: Listing, options: FileOptions, types: Mapping[str, CqlType]
) -> Generator[InputBatch, None, None]:
    """Yield the rows of all files. If there are none, yield one batch without rows."""
    fitter, empty = _Fitter(listing, options, types), None
    for path in listing.files:
        for columns in _columns_in(path, listing, options, fitter.typed):
            if len(next(iter(columns.values()))):
                yield fitter.batch(columns, path)
            else:
                empty = empty or (columns, path)
    if not fitter.plans:
        if listing.format != PARQUET or not empty:
            raise DataError(f"{listing.files[0]} has no rows, so its types are unknown.")
        yield fitter.batch(*empty)


class _Fitter:
    def __init__(
        self, listing: Listing, options: FileOptions, types: Mapping[str, CqlType]
    ) -> None:
        self._listing, self._options, self._types = listing, options, types
        self.plans: dict[str, fitting.Plan] = {}
        self.typed = {name.lower() for name in types}  # The columns whose types are settled.

    def batch(self, columns: Columns, path: Path) -> InputBatch:
        if not self.plans:
            self._plan(columns, path)
        columns = self._aligned(columns, path)
        batch = {}
        for name, plan in self.plans.items():
            advice = f"It is in {path}. {plan.advice}"
            with blaming(name, advice=advice):
                batch[name] = plan.series(columns[name])._replace(advice=advice)
        return batch

    def _plan(self, columns: Columns, path: Path) -> None:
        root, decimal = self._listing.root, self._options.decimal or "."
        folders = [_folder_values(each, root) for each in self._listing.files]
        given = self._given(list(columns))
        for name in self._options.chosen(list(columns), path):
            first, holds = columns[name], _STRINGS_HOLD[self._listing.format]
            if name in _folder_values(path, root):  # All of its values are known already.
                first = pa.array([values.get(name) for values in folders], pa.string())
                holds = "anything"
            example = "text" if pa.types.is_string(first.type) else "list<text>"
            advice = f"It is in {path}. Or name its type, as in {fitting.types_for(name, example)}."
            with blaming(name, advice=advice):
                self.plans[name] = fitting.plan(
                    name, first, given.get(name), holds=holds, decimal=decimal
                )
        self.typed.update(name.lower() for name in self.plans)

    def _given(self, names: list[str]) -> dict[str, CqlType]:
        given = {}
        for typed, cql_type in self._types.items():
            with suppress(SchemaError):
                given[match_name(typed, names, "The file")] = cql_type
        return given

    def _aligned(self, columns: Columns, path: Path) -> Columns:
        """Return the columns under their first spellings. JSON may leave out a key that is null."""
        aligned, length = {}, len(next(iter(columns.values())))
        folded = {name.lower(): name for name in self.plans}
        for name, column in columns.items():
            own = name if name in self.plans else folded.get(name.lower())
            if own and (own == name or own not in columns):
                aligned[own] = column
            elif own and self._listing.format == JSON_LINES:
                raise DataError(f"{path} has both {own!r} and {name!r}. Give the key one spelling.")
            elif self._options.columns is None and not pa.types.is_null(column.type):
                raise DataError(
                    f"{path} has a column {name!r}, which the first rows lacked. Leave it out with "
                    "columns=, or give the first row a value for it."
                )
        for name in self.plans.keys() - aligned.keys():
            if self._listing.format != JSON_LINES:
                raise DataError(
                    f"{path} lacks the column {name!r}, which an earlier file has. Give all files "
                    "the same columns, or choose those that they share with columns=."
                )
            aligned[name] = pa.nulls(length)
        return aligned


def _columns_in(
    path: Path, listing: Listing, options: FileOptions, typed: Collection[str]
) -> Iterator[Columns]:
    from_folders = _folder_values(path, listing.root)
    with _naming(path), closing(_READERS[listing.format](path, options)) as batches:
        for batch in batches:
            columns: Columns = {}
            for title, whole in zip(batch.column_names, batch.columns, strict=True):
                for name, column in _flattened(title, whole, typed):
                    if name in columns or not name.strip():
                        raise DataError(f"{path} has a column {name!r}: give each its own name.")
                    columns[name] = column
            if not columns:
                raise DataError(
                    f"{path} has rows that name no column. If a CSV file has empty rows above its "
                    "header, pass their number, as in skip_rows=1."
                )
            for name, value in from_folders.items():
                columns.setdefault(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
            yield columns


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """pyarrow's errors of reading and decompressing do not name the file."""
    try:
        yield
    except OSError as error:
        raise DataError(
            f"{path} cannot be read: {error}. Check that it is whole, and is compressed as its "
            "name says."
        ) from None


def _flattened(name: str, column: Any, typed: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield the column as one array. A struct without a settled type yields its fields."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_struct(column.type) and name.lower() not in typed:
        for field, values in zip(column.type, column.flatten(), strict=True):
            yield from _flattened(f"{name}_{field.name}", values, typed)
    else:
        yield name, column


def _folder_values(path: Path, root: Path) -> dict[str, str | None]:
    """Return the columns that folders such as `day=2024-01-31` give to each row of a file."""
    matches = (re.fullmatch(r"([^=]+)=(.*)", part) for part in path.relative_to(root).parts[:-1])
    return {
        unquote(match[1]): None if match[2] == _HIVE_NULL else unquote(match[2])
        for match in matches
        if match
    }
