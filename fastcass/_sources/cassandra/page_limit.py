"""The most rows that one request may ask for, from what is known of a table's rows.

A node holds a whole page on its heap, several times over, and the protocol limits a page only in
rows. The node also reads the columns that are not selected: asked for the keys of 128 rows of
10 MB, it loads 1.3 GB. So the size of a reply does not tell what it cost, and every request for
rows passes through this limit, whatever it selects and whoever sends it.

The limit is the least of three:

- **Size.** The first rows of the table are sampled with every column whose type has no fixed size.
  Nulls before a column's first value say nothing of its size, and are not counted.
- **Growth.** Pages start at one row. They grow quickly once each such column has shown a value,
  and slowly while one has shown only nulls.
- **Failures.** A page that failed lowers the limit, which then recovers slowly, though never past
  a guardrail's threshold.
"""

import math
from dataclasses import dataclass
from itertools import islice

from fastcass._cql.page import Page
from fastcass._cql.types import SCALARS
from fastcass._sources.cassandra.node import Statement
from fastcass._spec.schema import Schema

_SMALL_TYPES = SCALARS.keys() - {"ascii", "text", "blob"}
_SMALL_CELL_BYTES = 12
_FIRST_SMALL_ROWS = 1024  # The first page of a table that has only small types.

# A column's sample ends this many rows after its first value, or at this size...
_SAMPLE_ROWS, _SAMPLE_BYTES = 16, 16 << 20
_MAX_NULL_ROWS = 128  # ...or after this many rows without a value.

# A page is at most this multiple of all the rows that have been read. If none of n rows had a
# value, then fewer than 3 in n are likely to, and a page of n / 8 rows expects less than one.
_QUICK_GROWTH, _SLOW_GROWTH = 4, 1 / 8

_HALVING_ROWS = 1024  # After large rows, the estimate halves over this many small ones.
_RECOVERY = 1.02  # After a failure, the limit grows by this factor with each page.


@dataclass
class _ColumnSample:
    null_rows: int = 0  # Before the first value.
    rows: int = 0  # From the first value on.
    size: int = 0

    @property
    def mean_bytes(self) -> float:
        return self.size / self.rows if self.rows else 0

    @property
    def is_complete(self) -> bool:
        if not self.rows:
            return self.null_rows >= _MAX_NULL_ROWS
        return self.rows >= _SAMPLE_ROWS or self.size >= _SAMPLE_BYTES

    def add(self, cell: bytes | None) -> None:
        if cell or self.rows:
            self.rows += 1
            self.size += len(cell or b"")
        else:
            self.null_rows += 1


@dataclass
class _RowSize:
    """The size of a row as one statement makes the server read it."""

    unselected_bytes: float
    peak_bytes: float  # Of the selected columns, in the page with the largest rows...
    rows_since_peak: int = 0  # ...and how many rows have come since.

    @property
    def selected_bytes(self) -> float:
        return self.peak_bytes * _HALVING_ROWS / (_HALVING_ROWS + self.rows_since_peak)

    def observe(self, page: Page) -> None:
        self.rows_since_peak += page.row_count
        if (mean := len(page.data) / page.row_count) > self.selected_bytes:
            self.peak_bytes, self.rows_since_peak = mean, 0


class PageLimit:
    """The row limit for one client's requests. It is used only on the engine's thread."""

    def __init__(self, schema: Schema) -> None:
        self._columns = schema.columns
        self._samples = {
            name: _ColumnSample()
            for name in schema.columns
            if schema.types[name] not in _SMALL_TYPES
        }
        self._incomplete = dict(self._samples)
        self._row_sizes: dict[str, _RowSize] = {}  # By the statement's text.
        self._rows_read = 0
        self._rows_after_failure = math.inf
        self._guardrail_rows = math.inf

    def rows(self, statement: Statement, max_bytes: int) -> int:
        """The limit for a request that should make the server read `max_bytes` at most."""
        size = self._row_size(statement)
        fitting = max_bytes / (size.unselected_bytes + size.selected_bytes)
        allowed = min(self._rows_after_failure, self._guardrail_rows)
        return max(1, int(min(fitting, self._grown_rows(), allowed)))

    def unsampled(self, statement: Statement | None = None) -> list[str]:
        """The columns whose size is still to be sampled, apart from those of `statement`."""
        if not self._incomplete:
            return []
        selected = _names(statement) if statement else []
        return [name for name in self._incomplete if name not in selected]

    def observe(self, statement: Statement, page: Page) -> None:
        if not page.row_count:
            return
        self._rows_read += page.row_count
        self._rows_after_failure *= _RECOVERY
        if self._incomplete:
            self._sample(statement, page)
        self._row_size(statement).observe(page)

    def stop_sampling(self) -> None:
        """Give up a sample that cannot be read. Pages then grow slowly, as they do over nulls."""
        self._incomplete.clear()

    def shrink_to(self, page_rows: int) -> None:
        """Lower the limit to `page_rows`, because a larger page has failed."""
        self._rows_after_failure = min(self._rows_after_failure, page_rows)

    def obey_guardrail(self, max_rows: int) -> None:
        self._guardrail_rows = min(self._guardrail_rows, max_rows)

    def _grown_rows(self) -> float:
        if not self._samples:
            return max(_FIRST_SMALL_ROWS, _QUICK_GROWTH * self._rows_read)
        if all(sample.rows for sample in self._samples.values()):
            return _QUICK_GROWTH * self._rows_read
        return max(_SLOW_GROWTH * self._rows_read, 2) if self._rows_read else 1

    def _sample(self, statement: Statement, page: Page) -> None:
        wanted = [
            (index, self._incomplete[name])
            for index, name in enumerate(_names(statement))
            if name in self._incomplete
        ]
        if not wanted:
            return
        for row in islice(page.cells(), _MAX_NULL_ROWS):
            for index, sample in wanted:
                sample.add(row[index])
        self._incomplete = {n: each for n, each in self._incomplete.items() if not each.is_complete}
        self._row_sizes.clear()

    def _row_size(self, statement: Statement) -> _RowSize:
        if statement.text not in self._row_sizes:
            selected = set(_names(statement))
            self._row_sizes[statement.text] = _RowSize(
                unselected_bytes=self._bytes_of(set(self._columns) - selected),
                peak_bytes=self._bytes_of(selected),
            )
        return self._row_sizes[statement.text]

    def _bytes_of(self, names: set[str]) -> float:
        sampled = sum(self._samples[name].mean_bytes for name in names & self._samples.keys())
        return sampled + _SMALL_CELL_BYTES * len(names)


def _names(statement: Statement) -> list[str]:
    return [column.name for column in statement.prepared.columns]
