"""Primary keys: the user's, which are checked, and those that we generate."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fastcass._cql.ordering import as_stored, has_equal_spellings, sort_key
from fastcass._cql.types import CqlType
from fastcass._cql.values import decode_value
from fastcass._cql.wire import Reader
from fastcass._cql.writes import NULL
from fastcass._ops.write.batches import InputBatch, blaming, length_of
from fastcass._ops.write.cells import EncodedCells, encode, fixed_cells
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.series import Array, UnfitError, chunks, spread
from fastcass._spec.schema import Schema
from fastcass.errors import ConfigError, DataError

BLOCK, ROW = "row_block", "row_number"

# The max size of a generated partition. It is large enough to amortise the cost of a partition, and
# small enough for shuffles and splits to mix well.
BLOCK_ROWS, BLOCK_BYTES = 128, 256 << 10
_MAX_KEY_BYTES = 0xFFFF


class PrimaryKey(NamedTuple):
    partition: tuple[str, ...]
    clustering: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.partition + self.clustering

    @classmethod
    def of(cls, schema: Schema) -> "PrimaryKey":
        return cls(schema.partition_key, schema.clustering_key)

    @classmethod
    def parse(cls, key: Any) -> "PrimaryKey":
        """Parse `key=`. As in CQL, the first entry is the partition key, which may be a list."""
        first, *rest = key if isinstance(key, list | tuple) and key else [key]
        parsed = cls(tuple(first if isinstance(first, list | tuple) else [first]), tuple(rest))
        names = parsed.names
        are_names = parsed.partition and all(isinstance(name, str) for name in names)
        if not are_names or len(set(names)) < len(names):
            raise ConfigError(
                f"key={key!r} is not valid: give a column's name, or several different ones as in "
                "['user', 'time'], or [('site', 'day'), 'time'] for a partition key of two."
            )
        return parsed

    def __str__(self) -> str:
        return f"({', '.join(['(' + ', '.join(self.partition) + ')', *self.clustering])})"


GENERATED = PrimaryKey((BLOCK,), (ROW,))


class Numbering:
    """Generates keys: it numbers rows from zero, and groups them into blocks.

    The keys do not depend on how the rows were batched.
    """

    def __init__(self) -> None:
        self._next_row = self._block = self._rows = self._bytes = 0

    def keys(self, sizes: Array) -> dict[str, EncodedCells]:
        """Return the key columns of the next rows. `sizes` has the bytes of each row."""
        blocks, ends, start = np.empty(len(sizes), ">i8"), np.cumsum(sizes), 0
        while start < len(sizes):
            before = int(ends[start] - sizes[start])
            stop = int(np.searchsorted(ends, before + BLOCK_BYTES - self._bytes, "right"))
            stop = max(min(stop, start + BLOCK_ROWS - self._rows), start + (not self._rows))
            if stop == start:
                self._block, self._rows, self._bytes = self._block + 1, 0, 0
                continue
            blocks[start:stop] = self._block
            self._rows += stop - start
            self._bytes += int(ends[stop - 1]) - before
            start = stop
        rows = np.arange(self._next_row, self._next_row + len(sizes)).astype(">i8")
        self._next_row += len(sizes)
        return {BLOCK: fixed_cells(blocks), ROW: fixed_cells(rows)}


def joined(columns: Sequence[EncodedCells]) -> list[bytes]:
    """Return each row's cells, concatenated."""
    parts = [part for cells in columns for part in cells.parts]
    return parts[0] if len(parts) == 1 else list(map(b"".join, zip(*parts, strict=True)))


def values_in(cells: bytes) -> Iterator[bytes]:
    """Yield the value of each of the concatenated `cells`. A null gives empty bytes."""
    reader = Reader(cells)
    while not reader.at_end:
        yield reader.value() or b""


def check_keys(
    batch: InputBatch, key: PrimaryKey, targets: Mapping[str, TableColumn], first_row: int
) -> None:
    """Raise if a key is null, too long or repeated. To save memory, only hashes are kept."""
    columns = [batch[name] for name in key.names]

    def keys_of(start: int, stop: int) -> list[EncodedCells]:
        parts = []
        for name in key.names:
            with blaming(name, advice=batch[name].advice):
                parts.append(cells := encode(batch[name].take(start, stop), targets[name], NULL))
            with blaming(name):
                if NULL in cells.heads:
                    row = first_row + start + cells.heads.index(NULL)
                    raise UnfitError(f"it is in the key, and null in row {row:,}. Give it a value")
                if np.max(cells.sizes) - 4 > _MAX_KEY_BYTES:
                    raise UnfitError("it is in the key, and a value is over 64 KiB. Shorten it")
                if key.partition == (name,) and np.min(cells.sizes) == 4:
                    raise UnfitError("it is the partition key, and a value is empty. Fill it")
        return parts

    hashes = np.empty(length_of(batch), np.int64)
    for start, stop in chunks(columns):
        hashes[start:stop] = list(map(hash, _identities(keys_of(start, stop), key, targets)))
    ordered = np.sort(hashes)
    for suspect in ordered[1:][ordered[1:] == ordered[:-1]]:
        seen: dict[Hashable, int] = {}
        for row in np.flatnonzero(hashes == suspect).tolist():
            parts = keys_of(row, row + 1)
            (identity,) = _identities(parts, key, targets)
            if (earlier := seen.setdefault(identity, row)) != row:
                (cells,) = joined(parts)
                shown = ", ".join(
                    f"{name}={decode_value(targets[name].type, value)!r}"
                    for name, value in zip(key.names, values_in(cells), strict=True)
                )
                raise DataError(
                    f"Rows {first_row + earlier:,} and {first_row + row:,} have the same key, "
                    f"{shown}, so one would replace the other. Remove one, or choose another key."
                )


def _identities(
    parts: Sequence[EncodedCells], key: PrimaryKey, targets: Mapping[str, TableColumn]
) -> Sequence[Hashable]:
    """Return a value for each row. Two are equal if the server treats their keys as the same.

    The server finds a partition by the bytes that it stores, and a row within it by value. So 1.0
    and 1.00 are two partition keys, but one clustering key.
    """
    columns = [
        _compared(targets[name].type, joined([part]), by_value=name in key.clustering)
        for name, part in zip(key.names, parts, strict=True)
    ]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _compared(cql_type: CqlType, cells: list[bytes], *, by_value: bool) -> Sequence[Hashable]:
    if cql_type.kind in ("float", "double") and by_value:  # Only NaNs have several spellings.
        layout = [("length", ">i4"), ("value", f">f{cql_type.fixed_width}")]
        is_nan = np.isnan(np.frombuffer(b"".join(cells), layout)["value"])
        return spread(list(compress(cells, ~is_nan)), ~is_nan, "NaN") if is_nan.any() else cells
    if not has_equal_spellings(cql_type):
        return cells
    stored = [as_stored(cql_type, cell[4:]) for cell in cells]
    return [sort_key(cql_type, data) for data in stored] if by_value else stored
