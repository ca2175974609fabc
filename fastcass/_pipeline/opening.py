"""Opening a table: here its source, cache, row stages and batch format are put together."""

import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.arrays import array_format
from fastcass._decode.base import BatchFormat, Decoded, FirstValue, Slab, Span, Take
from fastcass._decode.projection import Projection, project
from fastcass._native.decoder import CellError
from fastcass._pipeline.blame import Blame
from fastcass._pipeline.first_values import FirstValues
from fastcass._pipeline.masking import refuse_a_masked_key
from fastcass._pipeline.scans import Scan, plan_scans
from fastcass._pipeline.stages.base import RowFilter
from fastcass._pipeline.stages.inputs import Context
from fastcass._pipeline.stages.planning import row_stages, stage_inputs
from fastcass._plan.epoch import EpochPlan
from fastcass._plan.shards import Sharding
from fastcass._plan.sizing import nearest_power_of_two
from fastcass._sources.base import Names, PageSource, TableInfo, TableSource
from fastcass._sources.cache.cache import Cache
from fastcass._sources.cache.key import Stored, cache_key
from fastcass._sources.cache.source import CachedSource
from fastcass._sources.cassandra.source import CassandraSource
from fastcass._sources.cluster import open_on_cluster
from fastcass._sources.profile import TableProfile
from fastcass._sources.samples.source import laid_out
from fastcass._spec.options import LoaderOptions
from fastcass._spec.settings import Settings
from fastcass._spec.stages import Sequences
from fastcass._spec.table import TableSpec, stages_of
from fastcass._util.extras import needs_extra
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
    leading: Names = ()  # Or else the columns with which it must begin.
    profile: TableProfile | None = None  # If it is known already, the table is not sampled.


@dataclass(frozen=True)
class OpenTable:
    """Everything that an epoch needs of a table. It belongs to the process that opened it."""

    request: OpenRequest
    source: TableSource  # Under a grouping, its rows stand for the samples.
    pages: PageSource  # The same, through any cache.
    row_filter: RowFilter
    narrow: Scan  # The same rows with as few columns as can be, for counting.
    cached: CachedSource | None
    profile: TableProfile
    projection: Projection
    format: BatchFormat
    blame: Blame
    stored_names: Names  # The columns that are read from the table.
    lifetime: Lifetime

    @property
    def spec(self) -> TableSpec:
        return self.request.table

    @property
    def cache(self) -> Cache | None:
        return self.cached.cache if self.cached else None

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
        return self.blame.for_cell(error, self.format, self.stored_names)


def open_table(request: OpenRequest, lifetime: Lifetime) -> OpenTable:
    """Open a table. Its threads and sockets are closed with `lifetime`."""
    table, settings, grouping = request.table, request.settings, stages_of(request.table).grouping
    source = _open_source(request, lifetime)
    rows, layout = laid_out(source, grouping)
    projection, names = _select(request, source)
    selected = source.describe(names)
    selected = selected._replace(specs=_renamed(selected.specs, names))

    cache, known = None, request.profile
    stored = Stored(selected, layout, [entry for entry, _ in projection.entries])
    if request.cache and (key := cache_key(table, request.sharding, settings, source.info, stored)):
        cache = Cache(request.cache, key, settings)
        generation = cache.current()
        known = TableProfile.load(generation.manifest.profile) if generation else None

    first_values = FirstValues(source, known or TableProfile(source.probe(names), {}))
    if stages_of(table).need_key and source.info.checks_masking and not known:
        refuse_a_masked_key(source)
    specs = _specs(source, selected.specs, with_key=bool(table._stages) or table.nulls == "skip")
    context = Context(source.info.schema, specs, first_values, Blame(source, specs))
    stages = row_stages(table, context)
    batch_format = request.make_format(projection, first_values)
    profile = first_values.profile
    _warn_of_a_coarse_split(source.info, profile.density.partitions)
    if isinstance(grouping, Sequences) and not table.where:
        _warn_of_short_partitions(source.info, grouping, profile.density.rows_per_partition)

    cached = CachedSource(rows, cache, cache.generation_for(profile), lifetime) if cache else None
    scans = plan_scans(table, source, rows, cached, stages, names, settings.queue_bytes)
    return OpenTable(
        request, *scans, cached, profile, projection, batch_format, context.blame, names, lifetime
    )


def _open_source(request: OpenRequest, lifetime: Lifetime) -> TableSource:
    if not request.table.snapshot:
        return open_on_cluster(request.table, request.sharding, request.settings, lifetime)
    with needs_extra("snapshots"):
        from fastcass._sources.snapshot.opening import open_snapshot
    return open_snapshot(request.table, request.sharding, request.settings, lifetime)


def _select(request: OpenRequest, source: TableSource) -> tuple[Projection, Names]:
    """Return the table's projection, and all columns that its format and its stages read."""
    table, schema = request.table, source.info.schema

    def describe(names: Names) -> tuple[ColumnSpec, ...]:
        return source.describe(names).specs

    key_first = request.key_first or stages_of(table).need_key
    leading = request.leading or (schema.primary_key if key_first else ())
    projection = project(table, schema, describe, leading=leading)
    judged = (project(each, schema, describe).names for each in stage_inputs(table))
    names = (*request.format_columns(projection), *(name for own in judged for name in own))
    return projection, tuple(dict.fromkeys(names))


def _specs(
    source: TableSource, selected: tuple[ColumnSpec, ...], *, with_key: bool
) -> dict[str, ColumnSpec]:
    """Return the type of each column. A scan of a table with stages may add the key to them."""
    key = source.info.schema.primary_key if with_key else ()
    added = _renamed(source.describe(key).specs, key) if key else ()
    return {spec.name: spec for spec in selected + added}


def _renamed(specs: tuple[ColumnSpec, ...], names: Names) -> tuple[ColumnSpec, ...]:
    """The server has labels of its own for some selectors, such as `maxwritetime(tags)`."""
    return tuple(spec._replace(name=name) for spec, name in zip(specs, names, strict=True))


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
            "from its share of the rows. Split with by='row', or use a table with more partitions: "
            "fastcass.write makes one for each row if key= is a column of unique values.",
            stacklevel=1,
        )


def _warn_of_short_partitions(info: TableInfo, sequences: Sequences, rows: int) -> None:
    if not sequences.across and nearest_power_of_two(sequences.length) > rows:
        warnings.warn(
            f"The partitions of {info.name} have about {rows:,} rows, and one with fewer than "
            f"{sequences.length:,} gives no sequence. Choose a shorter length, or pass across= if "
            "the partitions are buckets of time.",
            stacklevel=1,
        )
