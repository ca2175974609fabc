"""Opening a table: here its source, cache, row stages and batch format are put together."""

import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from fastcass._decode.arrays import array_format
from fastcass._decode.base import BatchFormat, Decoded, FirstValue, Slab, Span, Take
from fastcass._decode.projection import Projection, project
from fastcass._native.decoder import CellError
from fastcass._pipeline.stages import RowFilter, row_stages
from fastcass._plan.epoch import EpochPlan
from fastcass._plan.ring import TokenRange
from fastcass._plan.shards import Sharding
from fastcass._sources.base import Names, PageSource, TableInfo, TableSource
from fastcass._sources.cache.cache import Cache
from fastcass._sources.cache.key import cache_key
from fastcass._sources.cache.source import CachedSource
from fastcass._sources.cassandra.source import CassandraSource
from fastcass._sources.cluster import open_on_cluster
from fastcass._sources.profile import TableProfile
from fastcass._spec.options import LoaderOptions
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass._util.lifetime import Lifetime
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import ConfigError, DataError

_FEW_PARTITIONS = 20  # With fewer, a split typically misses its share of the rows by a quarter.


def _own_columns(projection: Projection) -> Names:
    return projection.names


class OpenRequest(NamedTuple):
    """A table, and how it is to be read. It pickles."""

    table: TableSpec
    settings: Settings
    make_format: Callable[[Projection, FirstValue], BatchFormat] = array_format
    format_columns: Callable[[Projection], Names] = _own_columns  # Those that the format reads.
    sharding: Sharding = None
    cache: str | None = None
    key_first: bool = False  # Whether each row must begin with its primary key.
    profile: TableProfile | None = None  # If it is known already, the table is not sampled.


@dataclass(frozen=True)
class OpenTable:
    """Everything that an epoch needs of a table. It belongs to the process that opened it."""

    request: OpenRequest
    source: TableSource
    pages: PageSource  # The source itself, or the cache around it.
    cache: Cache | None
    profile: TableProfile
    projection: Projection
    row_filter: RowFilter
    format: BatchFormat
    lifetime: Lifetime

    @property
    def spec(self) -> TableSpec:
        return self.request.table

    def plan_epoch(
        self, options: LoaderOptions, epoch: int = 0, *, rotates: bool = False
    ) -> EpochPlan:
        return EpochPlan(
            ring_size=self.source.info.ring.size,
            arc=self.source.info.arc,
            sharding=self.request.sharding,
            density=self.profile.density,
            shuffle_bytes=self.request.settings.shuffle_bytes,
            shuffle=bool(options.shuffle),
            seed=options.seed,
            epoch=epoch,
            has_fixed_steps=rotates or options.steps_per_epoch is not None,
            is_stable=options.shuffle == "stable",
            virtual_ranks=options.virtual_ranks or 1,
        )

    def decode(self, spans: list[Span], rows: int | None, take: Take[Slab]) -> Decoded[Slab]:
        try:
            return self.format.decode(spans, rows, take)
        except CellError as error:
            failure = self.explained(error)
        raise failure

    def explained(self, error: CellError) -> DataError:
        """A scan may select no keys, so the bad row's key is fetched for the error."""
        fault = self.format.explain(error, self.source.describe(self.row_filter.names).specs)
        tokens = TokenRange(*fault.origin.tokens)
        key = self.pages.find_key(tokens, fault.column.name, fault.cell)
        row = f"the row with {key}" if key else f"a row with a token in {tokens}"
        return fault.error(f"{row} of {self.spec.name}")


def open_table(request: OpenRequest, lifetime: Lifetime) -> OpenTable:
    """Open a table. Its threads and sockets are closed with `lifetime`."""
    table, settings = request.table, request.settings
    # Another kind of source would be chosen here, by what the table asks for.
    source = open_on_cluster(table, request.sharding, settings, lifetime)
    projection = project(
        table,
        source.info.schema,
        lambda names: source.describe(names).specs,
        key_first=request.key_first,
    )
    stages = row_stages(table, projection)
    row_filter = RowFilter.selecting(request.format_columns(projection), stages)
    selected = source.describe(row_filter.names)

    cache, known = None, request.profile
    entries = [entry for entry, _ in projection.entries]
    if request.cache and (
        key := cache_key(table, request.sharding, settings, source.info, selected, entries)
    ):
        cache = Cache(request.cache, key, settings)
        stored = cache.current()
        known = TableProfile.load(stored.manifest.profile) if stored else None

    density = known.density if known else source.probe(row_filter.names)
    first_values = dict(known.first_values if known else {})

    def first_value(name: str, skip_nulls: bool) -> bytes | None:
        if (name, skip_nulls) not in first_values:
            first_values[name, skip_nulls] = source.first_value(
                name, density, skip_nulls=skip_nulls
            )
        return first_values[name, skip_nulls]

    batch_format = request.make_format(projection, first_value)
    profile = TableProfile(density, first_values)
    _warn_of_a_coarse_split(source.info, density.partitions)

    pages: PageSource = source
    if cache:
        pages = CachedSource(source, cache, cache.generation_for(profile), lifetime)
    return OpenTable(
        request, source, pages, cache, profile, projection, row_filter, batch_format, lifetime
    )


def cluster_of(table: OpenTable) -> CassandraSource:
    """Return the table's source, for what concerns the queries of a plain table on a cluster."""
    if not isinstance(table.source, CassandraSource):
        raise ConfigError(
            f"This is for plain tables on a cluster, and {table.spec.name} is not one."
        )
    return table.source


class TableHandle:
    """Opens a table on first use, and again after `close` or `replace`, or in a new process."""

    def __init__(self, request: OpenRequest) -> None:
        self.request = request
        self.info: TableInfo | None = None  # Kept after `close`: a state then needs no cluster.
        self._table: OpenTable | None = None
        # The lifetimes of the open table and of replaced ones, which an epoch may still be reading.
        self._lifetimes: list[weakref.ref[Lifetime]] = []
        self._opening = ProcessLock()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_table": None, "_lifetimes": []}

    @property
    def kept(self) -> OpenTable | None:
        """The table, if it is open."""
        table = self._table
        return table if table and table.lifetime.alive else None

    def open(self) -> OpenTable:
        with self._opening.current:
            if table := self.kept:
                return table
            lifetime = Lifetime()  # It is listed first, so that `close` can interrupt the opening.
            self._lifetimes = [*(ref for ref in self._lifetimes if ref()), weakref.ref(lifetime)]
            try:
                table = self._table = open_table(self.request, lifetime)
            except BaseException:
                lifetime.close()
                raise
            self.info = table.source.info
            return table

    def replace(self, old: OpenTable, new: OpenTable | None) -> None:
        """Give `new` to later epochs. With None, the next one opens and samples it again."""
        with self._opening.current:
            if self._table is old:
                self._table, self.request = new, self.request._replace(profile=None)

    def close(self) -> None:
        for ref in self._lifetimes:
            if lifetime := ref():
                lifetime.close()
        self._table = None


def _warn_of_a_coarse_split(info: TableInfo, partitions: int) -> None:
    own = Fraction(partitions * info.arc.size, info.ring.size)
    if 0 < info.arc.size < info.ring.size and own < _FEW_PARTITIONS:
        warnings.warn(
            f"This split of {info.name} rests on few partitions: it expects {float(own):.1f} of "
            f"about {partitions:,}. A split keeps each partition whole, so it may be empty, or far "
            "from its share of the rows. Use a table with more partitions: fastcass.write makes "
            "one for each row if key= is a column of unique values.",
            stacklevel=1,
        )
