"""The samples of a table, as a table of their own with one row for each."""

import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.ordering import sort_key
from fastcass._cql.page import EMPTY_PAGE, Page
from fastcass._cql.types import CqlType
from fastcass._native.decoder import Rows
from fastcass._plan.epoch import Slice
from fastcass._plan.runs import extent_of
from fastcass._plan.shards import WHOLE, Region
from fastcass._plan.sizing import Density, slice_count
from fastcass._sources import base
from fastcass._sources.base import Names, PageSource, ScanOptions, Slices, TableSource, Wrapper
from fastcass._sources.indexing import leading_cells
from fastcass._sources.profile import TableProfile
from fastcass._sources.samples.ascending import Ascending
from fastcass._sources.samples.borrowing import Borrowing, checked_across
from fastcass._sources.samples.grouper import Grouper, Rule
from fastcass._spec.stages import Grouping, Partitions, Sequences
from fastcass._util.metrics import Meter
from fastcass.errors import ConfigError, DataError, SchemaError

LINK = ""  # The column of a sample's row that leads to its members. No real column has this name.

_ESTIMATED_BYTES = 8 << 20


def laid_out(table: TableSource, grouping: Grouping | None) -> tuple[PageSource, list[str]]:
    """Return the rows in the order that `grouping` needs, and how that differs from the table's."""
    pages: PageSource = table
    info, changes = table.info, list[str]()
    if grouping is None:
        return pages, changes
    across = grouping.across if isinstance(grouping, Sequences) else None
    if info.schema.implicit:
        raise ConfigError(
            f"{info.name} is packed, so its samples have no partitions for {grouping!r}. Read the "
            "table that it was copied from."
        )
    if isinstance(grouping, Sequences) and not (info.schema.clustering_key or across):
        raise SchemaError(
            f"Each partition of {info.name} has one row, so {grouping!r} would give nothing. If "
            "a column of its key counts days or steps, name that in across=."
        )
    if info.schema.descending:
        pages, changes = Ascending(pages, info.schema), ["ascending"]
    if isinstance(grouping, Sequences) and across:
        column, count = checked_across(across, info.schema, info.name), grouping.length - 1
        if count:
            pages = Borrowing(pages, table, column, count)
            changes.append(f"{count} rows across {column}")
    return pages, changes


@dataclass(frozen=True)
class SampleSource(Wrapper):
    """A `TableSource` of the samples in `inner`, which has the laid out rows of `table`.

    It gives only the columns `names`. `keep` is given rows and an epoch, and removes those that the
    stages before the grouping do.
    """

    table: TableSource
    rule: Rule
    keep: Callable[[Rows, int], object]
    max_sample_bytes: int

    @property
    def names(self) -> Names:
        return (*self.rule.key, LINK)

    @cached_property
    def info(self) -> base.TableInfo:
        schema = self.rule.schema
        clustering_key = self.rule.key[len(schema.partition_key) :]
        own = replace(schema, clustering_key=clustering_key, descending=())
        return self.table.info._replace(schema=own)

    def pages(self, slices: Slices, options: ScanOptions) -> Generator[Page, None, None]:
        """A slice is always read from its start, since the samples in it count from there."""

        def whole_slices() -> Generator[Slice, None, None]:
            return (each._replace(bookmark=None) for each in slices())

        # Members are copied, so the consumer holds none of the pages of `inner`.
        own = options._replace(
            names=self.rule.names, in_order=True, held_bytes=0, first_page_rows=sys.maxsize
        )
        with closing(self.inner.pages(whole_slices, own)) as pages:
            for each in slices():
                grouper = Grouper(self.rule, partial(self._keep, options.meter.epoch), each.number)
                for page in pages:
                    yield from grouper.add(page)
                    self._check_size(grouper.carried)
                    if page.ends_slice:
                        break
                options.meter.skipped_rows += grouper.dropped_rows
                yield EMPTY_PAGE._replace(ends_slice=True)

    def describe(self, names: Names) -> base.Description:
        found = self.table.describe(tuple(name for name in names if name != LINK))
        link = [ColumnSpec(LINK, CqlType("blob"))] if LINK in names else []
        return found._replace(specs=(*found.specs, *link))

    def sort_key(self, key: Sequence[bytes | None]) -> tuple[Any, ...]:
        schema, columns = self.rule.schema, self.table.describe(self.rule.key).specs
        split, nulls = len(schema.partition_key), [None] * len(schema.clustering_key)
        self.table.sort_key([*key, *nulls][: len(schema.primary_key)])  # It raises if it is no key.
        rest = [
            sort_key(c.type, cell) for c, cell in zip(columns[split:], key[split:], strict=True)
        ]
        return *self.table.sort_key([*key[:split], *nulls]), rest

    def start_check(self, names: Names, profile: TableProfile, *, probe: bool) -> base.Check | None:
        return self.inner.start_check(self.rule.names, profile, probe=probe)

    def estimate(
        self, names: Names, density: Density, deciding: Names, kept: Callable[[Page], int]
    ) -> base.Estimate:
        """Count the samples in the first few slices."""
        info, meter, samples, done = self.table.info, Meter(), 0, 0
        regions = [Region(0, len(info.bounds) + 1, info.arc)]
        parts = slice_count(extent_of(regions, len(info.bounds) + 1, info.ring.size, density), True)
        slices = [Slice(WHOLE, regions, number, parts, parts) for number in range(min(parts, 256))]
        size = 0
        with closing(self.pages(slices.__iter__, ScanOptions(self.names, meter))) as pages:
            for page in pages:
                samples, done = samples + kept(page), done + page.ends_slice
                size += len(page.origin.members.page.data) if page.origin.members else 0
                if size > _ESTIMATED_BYTES * (1 if page.ends_slice else 8):
                    break
        return base.Estimate(samples * parts // max(done, 1), size * parts // max(done, 1))

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise ConfigError(f"This needs a table of single rows, without {self.rule.grouping!r}.")

    probe = first_value = first_rows = start_lookup = start_head = _refuse

    def _keep(self, epoch: int, rows: Rows) -> None:
        schema = self.rule.schema
        if schema.static_columns:  # A partition with only static values comes as a row of no key.
            rows.drop_nulls([(len(schema.primary_key) - 1, True)])
        self.keep(rows, epoch)

    def _check_size(self, unfinished: Rows) -> None:
        if isinstance(self.rule.grouping, Partitions) and unfinished.nbytes > self.max_sample_bytes:
            specs = self.table.describe(self.rule.key).specs
            key = base.describe_key(specs, leading_cells(unfinished, 0, len(specs)))
            raise DataError(
                f"The partition with {key} of {self.info.name} is one sample of over "
                f"{self.max_sample_bytes:,} bytes, which is the limit that queue_bytes sets. Take "
                "less of it with partitions(last=) or sequences(), or raise queue_bytes."
            )
