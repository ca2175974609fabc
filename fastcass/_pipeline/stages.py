"""Row stages drop rows from a window, after it is filled and before it is shuffled.

They run before batching, so batches stay full. A new stage implements `RowStage` in a file of its
own, and `row_stages` adds it for the tables that ask for it. Loaders, counts, estimates, Arrow and
the keys of a map-style dataset then all obey it.
"""

import sys
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from fastcass._cql.page import Origin, Page
from fastcass._cql.wire import CELL_LIMIT, malformed
from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.fields import plan_output
from fastcass._decode.projection import Projection
from fastcass._native.decoder import Rows
from fastcass._sources.base import Names
from fastcass._spec.columns import UNSET
from fastcass._spec.table import TableSpec
from fastcass.errors import DataError


class RowStage(Protocol):
    """Drops some rows of a window.

    A stage must judge each row on its own, and the same way each time, or a resume would differ.
    """

    @property
    def columns(self) -> Names:
        """The columns that it reads. They are selected even if no batch holds them."""

    def apply(self, rows: Rows, names: Names) -> None:
        """Remove rows in place, as `rows.select` does. Each row holds the columns `names`."""

    def fingerprint(self, names: Names) -> bytes:
        """Return bytes that identify this stage's rule. They go into each window's digest.

        A position counts the rows that stay, so a resume must notice that the rule has changed.
        """


class SkipNulls(NamedTuple):
    """`nulls="skip"`: drops each row that has a null where its array could not take one."""

    # Each such column, and whether a cell of no bytes is a value in it, as it is in a blob.
    required: dict[str, bool]

    @property
    def columns(self) -> Names:
        return tuple(self.required)

    def apply(self, rows: Rows, names: Names) -> None:
        rows.drop_nulls(self._by_index(names))

    def fingerprint(self, names: Names) -> bytes:
        """Saved digests cover this exact text, such as `((0, False),)`, so it must not change."""
        pairs = [f"({index}, {is_blob})" for index, is_blob in self._by_index(names)]
        return f"({', '.join(pairs)}{',' if len(pairs) == 1 else ''})".encode()

    def _by_index(self, names: Names) -> list[tuple[int, bool]]:
        return [(names.index(name), is_blob) for name, is_blob in self.required.items()]


def row_stages(table: TableSpec, projection: Projection) -> list[RowStage]:
    """Return a table's stages, in the order in which they run."""
    required = _required_columns(projection) if table.nulls == "skip" else {}
    return [SkipNulls(required)] if required else []


class RowFilter(NamedTuple):
    """A table's row stages, and the columns (`names`) that each row holds."""

    stages: Sequence[RowStage]
    names: Names

    @classmethod
    def selecting(cls, names: Names, stages: Sequence[RowStage]) -> "RowFilter":
        """Return a filter whose rows hold `names`, and then any other columns the stages read."""
        further = (name for stage in stages for name in stage.columns)
        return cls(stages, tuple(dict.fromkeys([*names, *further])))

    def apply(self, rows: Rows) -> int:
        """Run the stages. Returns the number of rows that they have dropped."""
        before = len(rows)
        for stage in self.stages:
            stage.apply(rows, self.names)
        return before - len(rows)

    def fingerprint(self) -> bytes:
        return b"".join(stage.fingerprint(self.names) for stage in self.stages)

    def rows_kept(self, page: Page) -> int:
        if not (self.stages and page.row_count):
            return page.row_count
        rows = Rows(page.column_count)
        index_rows(rows, page.data, page.row_count, page.origin)
        return page.row_count - self.apply(rows)


def index_rows(
    rows: Rows,
    data: memoryview,
    count: int,
    origin: Origin,
    max_bytes: int = sys.maxsize,
    row_bytes: int = 0,
) -> tuple[int, int]:
    """Add up to `count` rows to `rows`. Returns how many, and their size in bytes."""
    try:
        taken = rows.extend(data, count, max_bytes, origin, row_bytes)
    except OverflowError:
        raise DataError(
            f"A row holds a cell over {CELL_LIMIT}. Leave its column out of columns=."
        ) from None
    if taken is None:
        raise malformed("a page ends inside a row")
    return taken


def _required_columns(projection: Projection) -> dict[str, bool]:
    """Return the columns whose arrays would refuse a null, in the form of `SkipNulls.required`."""
    outputs = [
        plan_output(entry, columns, "skip")
        for entry, columns in projection.entries
        if entry.fill is UNSET
    ]
    refusing = ArrayFormat(outputs, list).refuses_nulls
    return {projection.names[column]: is_blob for column, is_blob in refusing.items()}
