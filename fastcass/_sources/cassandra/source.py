"""One table, opened: the engine's connections, the prepared scan and the layout of a batch."""

import threading
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import aclosing, contextmanager
from fractions import Fraction
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.statements import TableName
from fastcass._cql.values import decode_value
from fastcass._decode.faults import CellError, Fault
from fastcass._decode.projection import Planner
from fastcass._pipeline.diagnosis import timed
from fastcass._pipeline.stats import Meter
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.runs import extent_of
from fastcass._plan.shards import Cell, Sharding
from fastcass._plan.sizing import Density, slice_count
from fastcass._sources.base import Findings
from fastcass._sources.cache.key import describe, knows_role
from fastcass._sources.cache.store import Store
from fastcass._sources.cassandra.client import Client
from fastcass._sources.cassandra.pacing import Pace
from fastcass._sources.cassandra.queries import Selection
from fastcass._sources.cassandra.runner import Runner
from fastcass._sources.cassandra.scan import Page, Read, Scan
from fastcass._spec.settings import Settings
from fastcass.errors import DataError, Error

if TYPE_CHECKING:
    from fastcass._table import Table


CLOSED = "The loader was closed before this epoch had ended."

_FEW_PARTITIONS = 20  # A split of fewer is typically a quarter larger or smaller than its share.
_FEWEST_SEARCH_SLICES = 4


class Source:
    """Belongs to the process that opened it, and closes when it is collected or Python exits."""

    def __init__(
        self,
        table: "Table",
        sharding: Sharding,
        settings: Settings,
        planner: Planner,
        cache_folder: str | None = None,
        findings: Findings | None = None,
    ) -> None:
        self.table, self.settings, self._planner = table, settings, planner
        self._sharding, self._cache_folder = sharding, cache_folder
        self.findings = findings or Findings()
        self.cache: Store | None = None
        self.client = Client(TableName.parse(table.name), settings)
        self.selection = Selection(self.client, table, sharding)
        self.runner = Runner(at_close=self.client.close)
        self._stops: set[Callable[[], None]] = set()
        self.close = weakref.finalize(self, _close, self.runner, self._stops)
        self._opening = threading.Lock()
        self._is_open = False

    def open(self) -> None:
        with self._opening:
            try:
                if not self._is_open:
                    self.runner.run(self._open())
                    self._warn_of_a_coarse_split()
            except BaseException:
                self.close()
                raise
            self._is_open = True

    @property
    def alive(self) -> bool:
        return self.runner.alive

    @property
    def is_outdated(self) -> bool:
        """Whether the cache has been refreshed or has expired, so that the table is probed anew."""
        return self.cache is not None and self.cache.findings() != self.findings.dump()

    @property
    def density(self) -> Density:
        """It changes when a check finds that the table has grown or shrunk."""
        assert self.findings.density is not None
        return self.findings.density

    def start_check(self, *, probe_again: bool) -> Future[bool]:
        """Check in the background whether the table can still be read as it was opened.

        With `probe_again`, `density` is brought up to date as well.
        """
        return self.runner.submit(self._check(probe_again))

    def pages(
        self,
        reads: Iterator[Read[Any]],
        meter: Meter,
        *,
        in_order: bool,
        timeout: float | None,
        window_bytes: int,
    ) -> Generator[Page[Any], None, None]:
        traffic = meter.traffic
        scan = Scan(self.runner, self.client, reads, self.pace, traffic, in_order, window_bytes)
        try:
            with self.at_close(partial(scan.stop, CLOSED)):
                yield from timed(iter(partial(scan.take, timeout), None), meter.waits, "pages")
        finally:
            scan.stop()

    @contextmanager
    def at_close(self, stop: Callable[[], None]) -> Iterator[None]:
        """Call `stop` if the source is closed, from any thread, before the block ends."""
        self._stops.add(stop)
        try:
            if not self.close.alive:  # It was closed before `stop` was known.
                stop()
            yield
        finally:
            self._stops.discard(stop)

    def explain(self, error: CellError) -> DataError:
        """Scans do not carry keys, so the row's key is looked up only now."""
        fault = Fault(error, self.layout, self.selection.statement.prepared.columns)
        tokens = fault.origin.tokens
        try:
            key = self.runner.run(self._find_key(tokens, fault.column.name, fault.cell))
        except (Error, ValueError):  # The latter for a varint too long to print.
            key = None
        row = f"the row with {key}" if key else f"a row with a token in {tokens}"
        return fault.error(f"{row} of {self.client.table}")

    async def _open(self) -> None:
        client = self.client
        await client.start()
        self.ring = Arc((client.topology.partitioner.ring,))
        self.arc = reduce(lambda arc, split: split.of(arc), self.table._splits, self.ring)
        plan = self._planner(self.table.columns, self.table.nulls, client.schema, client.table)
        self.plan = plan
        self.column_count = len(plan.names)
        await self.selection.open(plan.names)
        specs = self.selection.statement.prepared.columns
        if self._cache_folder and knows_role(self.settings):
            key, about = describe(self.table, self._sharding, client, self.selection, plan)
            self.cache = Store(self._cache_folder, key, about, self.settings)
            if stored := self.cache.findings():
                self.findings = Findings.load(stored)
        self.findings.density = self.findings.density or await self.selection.probe()
        self.layout = await plan.layout(specs, self._first_value)
        self.pace = Pace(self.settings, self.density.row_bytes, len(client.topology.hosts))

    async def _check(self, probe_again: bool) -> bool:
        if not await self.client.table_is_unchanged() or await self.selection.has_other_keys():
            return False
        if self.cache:  # Its rows are a copy, and the findings that go with them are stored.
            return True
        for (name, skip_nulls), cell in self.findings.first_values.items():
            if cell is None and await self._read_first_value(name, skip_nulls) is not None:
                return False
        if probe_again:
            self.findings.density = await self.selection.probe()
        return True

    def _warn_of_a_coarse_split(self) -> None:
        partitions = self.density.partitions
        own = Fraction(partitions * self.arc.size, self.ring.size)
        if 0 < self.arc.size < self.ring.size and own < _FEW_PARTITIONS:
            warnings.warn(
                f"This split of {self.table.name} rests on few partitions: it expects "
                f"{float(own):.1f} of about {partitions:,}. A split keeps each partition whole, so "
                "it may be empty, or far from its share of the rows. Use a table with more "
                "partitions: fastcass.write makes one for each row if key= is a column of "
                "unique values.",
                stacklevel=1,
            )

    async def _first_value(self, name: str, skip_nulls: bool) -> bytes | None:
        known = self.findings.first_values
        if (name, skip_nulls) not in known:
            known[name, skip_nulls] = await self._read_first_value(name, skip_nulls)
        return known[name, skip_nulls]

    async def _read_first_value(self, name: str, skip_nulls: bool) -> bytes | None:
        """From the whole ring, so that all ranks and splits agree on it."""
        # A filter that matches little makes the server read all of each request's range.
        extent = extent_of([Cell(0, 1, self.ring)], 1, self.ring.size, self.density.typical)
        count = max(slice_count(extent, shuffle=False), _FEWEST_SEARCH_SLICES)
        slices = (tokens for n in range(count) for tokens in self.ring.part(n, count).ranges)
        queries = await self.selection.other_columns([name], slices)
        async with aclosing(self.client.rows(queries)) as rows:
            async for (cell,) in rows:
                if cell is not None or not skip_nulls:
                    return cell
        return None

    async def _find_key(self, tokens: TokenRange, name: str, cell: bytes | None) -> str | None:
        names = [*self.client.schema.primary_key, name]
        queries = await self.selection.other_columns(names, [tokens])
        async with aclosing(self.client.rows(queries)) as rows:
            async for *key, found in rows:
                if found == cell:
                    return describe_key(await self.selection.describe(names), key)
        return None


def describe_key(columns: Sequence[ColumnSpec], key: Sequence[bytes | None]) -> str:
    parts = zip(columns, key, strict=False)
    return ", ".join(f"{spec.name}={decode_value(spec.type, cell)!r}" for spec, cell in parts)


def _close(runner: Runner, stops: set[Callable[[], None]]) -> None:
    for stop in stops.copy():  # Copying is atomic, and other threads may be changing the set.
        stop()
    runner.close()
