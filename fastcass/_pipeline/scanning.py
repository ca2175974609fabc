"""From runs to their windows: scans a table, and finds the place again after a resume."""

import sys
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from fastcass._cql.page import Page
from fastcass._pipeline.keys import KeyOrder, UnorderedError
from fastcass._pipeline.opening import OpenTable
from fastcass._pipeline.stable import RepeatedKeyError, cut_stable_windows, key_before
from fastcass._pipeline.stages.base import RowFilter
from fastcass._pipeline.state import EpochState
from fastcass._pipeline.windows import Cutting, Window, cut_unordered_windows, cut_windows
from fastcass._plan.epoch import EpochPlan
from fastcass._plan.runs import Key, Run
from fastcass._plan.shards import regions_of
from fastcass._plan.sizing import INDEX_BYTES
from fastcass._sources.base import PageSource, ScanOptions
from fastcass._sources.indexing import rows_of
from fastcass._spec.options import LoaderOptions
from fastcass._util.metrics import Meter
from fastcass.errors import DataError, StateError

_MIN_FIRST_PAGE_ROWS = 32

_Windows = Generator[Window, None, Sequence[Run]]  # It returns the runs that are left.


class TablePart(NamedTuple):
    """One table's part in an epoch of a rank."""

    table: OpenTable
    plan: EpochPlan
    meter: Meter
    number: int = 0  # Its place in a mix.
    scans: int = 1  # How many shards of it the rank reads at once. They share its limits.
    resumes: bool = True  # False if no position will be asked for.


class Scanner:
    def __init__(self, part: TablePart, options: LoaderOptions, state: EpochState) -> None:
        self._part = part
        self._table = table = part.table
        self._options = options
        self._state = state
        self._key = table.source.info.schema.primary_key
        self._plain = table.row_filter._replace(epoch=state.epoch)
        self._keyed = self._plain._replace(
            names=tuple(dict.fromkeys(self._plain.names + self._key))
        )
        # A cache has only the columns that it was filled with, and a packed table never changes.
        can_add_key = table.cache is None and not table.source.info.is_fixed
        has_key = can_add_key or self._keyed.names == self._plain.names
        self._by_key = has_key and part.resumes and options.in_order

    def windows(self, runs: Sequence[Run], *, padding: bool) -> Generator[Window, None, None]:
        """Yield the windows of `runs` that hold any rows."""
        while runs:
            runs = yield from (self._stable if runs[0].is_stable else self._counted)(runs, padding)

    def measure(self, run: Run) -> tuple[int, int]:
        with closing(self._pages([run], self._plain)) as pages:
            sizes = [(page.row_count, _held_bytes(page)) for page in pages]
        return sum(rows for rows, _ in sizes), sum(size for _, size in sizes)

    def key_before(self, run: Run, row: int) -> Key | None:
        with closing(self._pages([run], self._plain)) as pages:
            return key_before(pages, row, range(len(self._key)))

    def _stable(self, runs: Sequence[Run], padding: bool) -> _Windows:
        """Read up to the first run that ends inside a slice, whose rest may be very long."""
        count = next((n for n, run in enumerate(runs, start=1) if run.until), len(runs))
        now, later = runs[:count], runs[count:]
        cutting = self._cutting(self._plain, padding, has_key=True)
        order_of = partial(self._order, cutting=cutting)
        try:
            with closing(self._pages(now, self._plain)) as pages:
                yield from self._filled(cut_stable_windows(now, later, pages, cutting, order_of))
        except (RepeatedKeyError, UnorderedError):
            raise DataError(
                f"The rows of {self._table.spec.name} cannot be ordered by their keys, as "
                'shuffle="stable" needs: the key is masked for this role, or has a custom type. '
                "Grant the role UNMASK on the table, or use shuffle=True with no mix or stage."
            ) from None
        return later

    def _counted(self, runs: Sequence[Run], padding: bool) -> _Windows:
        """Read runs whose windows are known by a count of rows, and checked by a digest."""
        first, now, later = runs[0], runs, runs[:0]
        by_key = self._by_key and not first.is_shuffled
        if first.digest and bool(first.last) != by_key:  # Its window had other columns than ours.
            by_key = not by_key
            now, later = _apart_from_first_slice(runs)
        row_filter = self._keyed if by_key else self._plain
        is_whole = (
            len(runs) == 1 and not (first.first_row or first.digest) and first.stop_row is None
        )
        in_order = self._options.in_order or not is_whole
        cut = cut_windows if in_order else cut_unordered_windows
        cutting = self._cutting(row_filter, padding, has_key=by_key)
        with closing(self._pages(now, row_filter, in_order=in_order)) as pages:
            for window in cut(now, later, pages, cutting):
                if window.run.digest and window.run.digest != window.digest:
                    break
                yield from self._filled(iter([window]))
            else:
                return later
        return (yield from self._after_changes(window))

    def _after_changes(self, changed: Window) -> _Windows:
        """Go on from a resumed window whose rows have changed, so that its count means nothing."""
        runs, last = changed.runs_from_known_row(), changed.run.last
        if last is None:
            self._report_changed_rows(changed)
            return runs
        now, later = _apart_from_first_slice(runs)
        order, has_passed = self._order(now[0], changed.cutting), False
        with closing(self._pages(now, self._keyed)) as pages:
            for window in cut_windows(now, later, pages, changed.cutting):
                if not has_passed:
                    try:
                        window.skip(order.count_through(window.rows, last))
                    except UnorderedError:
                        self._report_changed_rows(changed)
                        return runs
                    has_passed = window.run.given < len(window.rows)
                yield from self._filled(iter([window]))
        return later

    def _filled(self, windows: Iterator[Window]) -> Iterator[Window]:
        for window in windows:
            if not window.is_padding and not window.is_begun:  # Or it is already counted.
                self._part.meter.skipped_rows += window.dropped_rows
            if len(window.rows) > window.run.given or window.run.digest:
                yield window

    def _cutting(self, row_filter: RowFilter, padding: bool, *, has_key: bool) -> Cutting:
        columns = tuple(map(row_filter.names.index, self._key)) if has_key else ()
        return Cutting(row_filter, columns, self._part.number, padding)

    def _order(self, run: Run, cutting: Cutting) -> KeyOrder:
        plan = self._part.plan
        regions = regions_of(run.shard, plan.sharding, plan.arc)
        return KeyOrder(regions, cutting.key_columns, self._table.source.sort_key)

    def _pages(
        self, runs: Sequence[Run], row_filter: RowFilter, *, in_order: bool = True
    ) -> Generator[Page, None, None]:
        table, first, first_page_rows = self._table, runs[0], sys.maxsize
        if not first.is_shuffled and not first.first_row:  # The first page is the first batch.
            first_page_rows = max(self._options.rows_per_step, _MIN_FIRST_PAGE_ROWS)
        options = ScanOptions(
            row_filter.names,
            self._part.meter,
            in_order=in_order,
            timeout=self._options.timeout,
            held_bytes=first.window_bytes if first.is_shuffled else 0,
            first_page_rows=first_page_rows,
            reserved_bytes=table.request.settings.read_ahead_bytes,
            scans=self._part.scans,
            epoch=self._state.lifetime,
        )
        source: PageSource = table.pages if row_filter.names == self._plain.names else table.source
        return source.pages(partial(self._part.plan.slices, runs), options)

    def _report_changed_rows(self, window: Window) -> None:
        finding = (
            f"Rows of {self._table.spec.name} have changed since the state was saved, in or "
            f"before the shuffle buffer from which {window.run.given:,} rows had been delivered"
        )
        remedy = 'With shuffle="stable", a loader resumes exactly whatever is written meanwhile.'
        if not window.run.is_shuffled:
            remedy += " So does one without a shuffle whose columns= include the primary key."
        if self._state.strict:
            raise StateError(
                f"{finding}, so it cannot resume exactly. load_state_dict(state, strict=False) "
                f"goes on from before that buffer, which repeats rows and loses none. {remedy}"
            )
        warnings.warn(f"{finding}. The epoch goes on from before that buffer.", stacklevel=1)


def _held_bytes(page: Page) -> int:
    """Return what `page` adds to a window, apart from the index. Samples hold their members."""
    return rows_of(page).nbytes - INDEX_BYTES * page.row_count


def _apart_from_first_slice(runs: Sequence[Run]) -> tuple[Sequence[Run], Sequence[Run]]:
    first, *others = runs
    if (border := first.first + 1) < first.stop:
        others.insert(0, first.between(border, first.stop))
    return [first.between(first.first, border)], others
