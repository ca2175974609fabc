"""The seam between an epoch and the place where its rows are kept.

A source takes slices and gives pages. It knows nothing of shuffling, batches or checkpoints, so
all of those work with any source. A new place to read from implements `TableSource`, and is chosen
in `open_table` of `_pipeline/opening.py`. A wrapper around another source, as the cache is,
implements only `PageSource`. `tests/support/memory.py` is the shortest whole example.
"""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.page import Page, Row
from fastcass._cql.statements import TableName
from fastcass._cql.values import decode_value
from fastcass._plan.epoch import Slice
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.sizing import Density
from fastcass._sources.profile import TableProfile
from fastcass._spec.schema import Schema
from fastcass._util.lifetime import Lifetime
from fastcass._util.metrics import Meter

Names = tuple[str, ...]  # Columns, in the order in which each row holds them.

# Gives the slices of a scan from their start. A source may use it on another thread.
Slices = Callable[[], Iterator[Slice]]

T = TypeVar("T")

# Waits for a result, at most for the seconds given, or raises `TimeoutError`.
Waiter = Callable[[float | None], T]

# Gives the table's profile as it is now, or None if it has changed so that it must be opened again.
Check = Waiter[TableProfile | None]

RowKey = tuple[bytes, ...]  # The cells of a primary key.
Found = tuple[RowKey, Page]  # A page, and all but the last column of its rows' keys.


class TableInfo(NamedTuple):
    """The facts of a table that are known without reading a row, and hold while it is open."""

    name: TableName
    schema: Schema
    cluster_name: str
    ring: Arc
    arc: Arc  # The table's part of the ring: all of it, or a split.
    # The values in `where` and in the sharding, encoded. States and caches are told apart by them.
    params: tuple[bytes, ...] = ()
    bounds: tuple[bytes, ...] = ()
    nodes: int = 1  # How many serve it. A snapshot has none.
    partitioner: str = MURMUR3.name  # What gives its rows their tokens.
    is_fixed: bool = False  # Whether its rows can never change.
    partition_limit: int | None = None  # It gives only so many rows of each partition.
    checks_masking: bool = False  # Whether its key may be masked, and is cheap to check for that.


class Description(NamedTuple):
    """The types of some columns."""

    specs: tuple[ColumnSpec, ...]
    encoded: bytes  # `specs` in the protocol's encoding, which has the fields of user types.


class ScanOptions(NamedTuple):
    names: Names
    meter: Meter
    in_order: bool = True  # False lets the pages of different slices overtake each other.
    timeout: float | None = None  # The longest wait for a page.
    held_bytes: int = 0  # The consumer holds this much of its pages, so the source leaves it room.
    first_page_rows: int = sys.maxsize  # A small first page lets a loop start at once.
    reserved_bytes: int = 0  # The part of `queue_bytes` that is kept for decoded batches.
    scans: int = 1  # How many scans of the table run at once, and so share its limits.
    epoch: Lifetime | None = None  # Closing it, on any thread, stops the scan with an error.


class Estimate(NamedTuple):
    """About how many rows a pass over a table delivers, and their size as the server sends them.

    Example:
        >>> table.estimate().rows
        600
    """

    rows: int
    bytes: int


class Lookup(NamedTuple):
    """A look-up that has begun."""

    wait: Callable[[], list[Found]]  # Returns the rows that exist, each once, in any order.
    cancel: Callable[[], object]


class PageSource(Protocol):
    """Gives the rows of slices. Any number of threads may use it at once."""

    def pages(self, slices: Slices, options: ScanOptions) -> Generator[Page, None, None]:
        """Yield the rows of each slice: region after region, and in token order within each.

        Every slice ends with a page that has `ends_slice`, which may be empty. A failure is raised
        where its page was due. Closing the generator stops the reading.
        """

    def find_key(self, tokens: TokenRange, name: str, cell: bytes | None) -> str | None:
        """Describe the key of a row in `tokens` whose column holds `cell`, for an error message."""

    def start_check(self, names: Names, profile: TableProfile, *, probe: bool) -> Check | None:
        """Begin to check that the table is as it was opened. With `probe`, measure it again.

        Returns None if it is already known that the table must be opened again.
        """


@dataclass(frozen=True)
class Wrapper:
    """The base of a `PageSource` that changes only the pages of another."""

    inner: PageSource

    def find_key(self, tokens: TokenRange, name: str, cell: bytes | None) -> str | None:
        return self.inner.find_key(tokens, name, cell)

    def start_check(self, names: Names, profile: TableProfile, *, probe: bool) -> Check | None:
        return self.inner.start_check(names, profile, probe=probe)


class TableSource(PageSource, Protocol):
    """A source that holds the table itself, and so can describe and sample it."""

    @property
    def info(self) -> TableInfo: ...

    def describe(self, names: Names) -> Description: ...

    def probe(self, names: Names) -> Density:
        """Measure the table. An unchanged table must always give the same answer."""

    def first_value(self, name: str, density: Density, *, skip_nulls: bool) -> bytes | None:
        """Return a column's first cell on the whole ring, on which all ranks and splits agree."""

    def sort_key(self, key: Sequence[bytes | None]) -> tuple[Any, ...]:
        """Return a value that sorts as a row with this primary key does. It begins with its token.

        The row need not exist. Raises `ValueError` if its place is unknown.
        """

    def first_rows(self, names: Names, arc: Arc, count: int) -> list[Row]:
        """Return the first `count` rows in `arc` that `where` lets through."""

    def start_lookup(self, names: Names, keys: Sequence[RowKey]) -> Lookup:
        """Begin to fetch the rows with these primary keys."""

    def start_head(self, names: Names, partition: RowKey, count: int) -> Lookup | None:
        """Begin to fetch a partition's first `count` rows that `where` lets through.

        They come in the stored order or its reverse, whichever makes the first clustering column
        ascend. Returns None if that is no quicker than a scan of the partition's token.
        """

    def estimate(
        self, names: Names, density: Density, deciding: Names, kept: Callable[[Page], int]
    ) -> Estimate:
        """Estimate a pass over the columns `names`, from a sample of bounded size.

        `kept` counts the rows that row stages let through, in a page of the `deciding` columns.
        """


def describe_key(columns: Sequence[ColumnSpec], key: Sequence[bytes | None]) -> str:
    """Return a key as error messages give it, such as `user='ann', day=3`."""
    parts = zip(columns, key, strict=False)
    return ", ".join(f"{spec.name}={_shown(spec, cell)!r}" for spec, cell in parts)


def _shown(spec: ColumnSpec, cell: bytes | None) -> object:
    """The driver's own classes for dates and times show a count of days or nanoseconds."""
    value = decode_value(spec.type, cell)
    return str(value) if cell and spec.type.kind in ("date", "time") else value
