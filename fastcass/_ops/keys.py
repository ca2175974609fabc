"""A list of primary keys, held in a few arrays.

A forked worker that reads a Python object changes its reference count, which copies the memory
page that holds the object. Reading an array copies nothing.
"""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.page import Page
from fastcass._cql.types import CqlType
from fastcass._cql.values import encode_values
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.fields import Selected, plan_output
from fastcass._decode.slabs import NumpySlabs
from fastcass._native.decoder import Rows
from fastcass._pipeline.counting import all_slices
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.stages.base import RowFilter
from fastcass._sources.base import RowKey, ScanOptions
from fastcass._sources.indexing import index_rows
from fastcass._spec.columns import Column
from fastcass._util.lifetime import Closing
from fastcass._util.metrics import Meter
from fastcass._util.progress import progress_bar
from fastcass.errors import AuthenticationError, ConfigError

_KEYS_COMPARED = 4096
_INTEGERS = {"tinyint": ">i1", "smallint": ">i2", "int": ">i4", "bigint": ">i8"}


class Cells(NamedTuple):
    """One column of the keys, as the server encodes it."""

    data: NDArray[Any]  # A row of bytes for each key or, with `offsets`, all of them end to end.
    offsets: NDArray[np.int64] | None

    @classmethod
    def of(cls, data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> "Cells":
        if len(lengths) and lengths[0] and (lengths == lengths[0]).all():
            return cls(data.view(f"V{lengths[0]}"), None)
        return cls(data, np.concatenate([[0], np.cumsum(lengths)]))

    @property
    def size(self) -> int:
        return len(self.data) if self.offsets is None else len(self.offsets) - 1

    def take(self, indices: NDArray[np.int64]) -> list[bytes]:
        if self.offsets is None:
            cells: list[bytes] = self.data[indices].tolist()
            return cells
        data, starts, stops = self.data.data, self.offsets[indices], self.offsets[indices + 1]
        return [bytes(data[a:b]) for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]


class Keys:
    def __init__(self, columns: Sequence[Cells]) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return self._columns[0].size

    def places(self, indices: Iterable[Any]) -> NDArray[np.int64]:
        """Check a sampler's `indices`. Negative ones count from the end."""
        count, listed = len(self), indices if hasattr(indices, "__array__") else list(indices)
        places = np.asarray(listed)
        if places.size and (places.ndim != 1 or places.dtype.kind not in "iu"):
            raise TypeError(f"An index is a whole number, and {listed!r:.80} holds something else.")
        if (outside := places[(places < -count) | (places >= count)]).size:
            raise IndexError(f"There is no index {outside[0]}: the dataset has {count:,} rows.")
        return places.astype(np.int64) % max(count, 1)

    def take(self, indices: Iterable[Any]) -> list[RowKey]:
        places = self.places(indices)
        return list(zip(*(column.take(places) for column in self._columns), strict=True))


class KeyCollector(Closing):
    """Gathers the primary keys of the rows that a loader would deliver, from pages in order."""

    def __init__(self, table: OpenTable, row_filter: RowFilter) -> None:
        self._table, self._filter = table.spec.name, row_filter
        self._columns = [row_filter.names.index(n) for n in table.projection.schema.primary_key]
        # Each column of the key becomes its raw bytes.
        as_bytes = (Selected(index, ColumnSpec("key", CqlType("blob"))) for index in self._columns)
        outputs = [plan_output(Column("key", ragged=True), [each]) for each in as_bytes]
        self._format, self._slabs = ArrayFormat(outputs, list), NumpySlabs()
        self._data = [bytearray() for _ in self._columns]
        self._lengths = [[np.zeros(0, np.int64)] for _ in self._columns]
        self._keyless = 0
        self._bar = progress_bar(f"Keys of {self._table}")

    def add(self, page: Page) -> Rows:
        """Add the keys in `page`, and return the rows that they belong to."""
        rows = Rows(len(self._filter.names))
        index_rows(rows, page.data, page.row_count, page.origin)
        self._filter.apply(rows)
        self._keyless += rows.drop_nulls([(self._columns[-1], True)])
        decoded = self._format.decode([(rows, 0, len(rows))], len(rows), self._slabs.take)
        for column, (values, offsets) in enumerate(decoded.batch(self._slabs.view)):
            self._data[column] += values.data
            self._lengths[column].append(np.diff(offsets))
        self._bar.update(len(rows))
        return rows

    def close(self) -> None:
        self._bar.close()

    def keys(self) -> Keys:
        if self._keyless:
            warnings.warn(
                f"{self._keyless:,} partitions of {self._table} hold only static values. They have "
                "no whole primary key, so they are not in the dataset.",
                stacklevel=5,
            )
        columns = zip(self._data, self._lengths, strict=True)
        keys = Keys([Cells.of(np.frombuffer(d, np.uint8), np.concatenate(n)) for d, n in columns])
        _refuse_masked(keys, self._table)
        return keys


def scanned_keys(table: OpenTable) -> Keys:
    """Scan only the key, and any columns that decide whether a row is delivered."""
    narrow = RowFilter.selecting(table.projection.schema.primary_key, table.row_filter.stages)
    pages = table.source.pages(all_slices(table), ScanOptions(narrow.names, Meter()))
    with closing(pages), KeyCollector(table, narrow) as collector:
        for page in pages:
            if page.row_count:
                collector.add(page)
    return collector.keys()


def given_keys(keys: Any, specs: Sequence[ColumnSpec]) -> Keys:
    """Encode the user's keys for the columns `specs`."""
    names = ", ".join(spec.name for spec in specs)
    if isinstance(keys, str | bytes | set | frozenset) or not isinstance(keys, Iterable):
        raise ConfigError(f"keys is a {type(keys).__name__}: give a list of values of ({names}).")
    keys = np.asarray(keys) if hasattr(keys, "__array__") or isinstance(keys, range) else list(keys)
    if len(specs) == 1:
        return Keys([_encoded(keys, specs[0])])
    for key in keys[:1] if isinstance(keys, np.ndarray) and keys.ndim == 2 else keys:
        if not isinstance(key, tuple | list | np.ndarray) or len(key) != len(specs):
            raise ConfigError(f"The key {key!r} is not valid: give each as a tuple of ({names}).")
    is_matrix = isinstance(keys, np.ndarray) and keys.ndim == 2
    return Keys(
        [
            _encoded(keys[:, place] if is_matrix else [key[place] for key in keys], spec)
            for place, spec in enumerate(specs)
        ]
    )


def _encoded(values: Any, spec: ColumnSpec) -> Cells:
    if (dtype := _INTEGERS.get(spec.type.kind)) and len(values):
        is_plain = isinstance(values, np.ndarray) or all(type(value) is int for value in values)
        numbers = np.asarray(values if is_plain else None)
        if numbers.ndim == 1 and numbers.dtype.kind in "iu":
            stored = numbers.astype(dtype)
            if np.array_equal(stored, numbers):  # Otherwise `encode_values` names the bad value.
                return Cells(stored.view(f"V{stored.itemsize}"), None)
    cells = encode_values(spec, values, "keys")
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    return Cells.of(np.frombuffer(b"".join(cells), np.uint8), lengths)


def _refuse_masked(keys: Keys, table: str) -> None:
    """Raise if keys repeat, which means that the server has masked them for this role."""
    first = keys.take(range(min(len(keys), _KEYS_COMPARED)))
    if len(set(first)) < len(first):
        raise AuthenticationError(
            f"The key of {table} is masked for this role, so rows cannot be looked up by it. Grant "
            "the role UNMASK on the table, or scan it with fastcass.torch.DataLoader(table)."
        )
