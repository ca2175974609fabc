"""Recognising a packed table, and opening it."""

import warnings
from collections.abc import Callable

from fastcass._cql.page import Origin
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.shards import Sharding
from fastcass._sources.base import ScanOptions, TableInfo
from fastcass._sources.packed import FORMAT, MANIFEST, MANIFEST_PACK, PACK
from fastcass._sources.packed.cells import DamagedError
from fastcass._sources.packed.layout import Layout, SplitRule
from fastcass._sources.packed.manifest import Manifest, NewerError
from fastcass._sources.packed.packs import REMEDY
from fastcass._sources.packed.source import PackedSource
from fastcass._sources.packed.store import PackRequest, PackStore
from fastcass._spec.schema import Schema
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass._util.metrics import Meter
from fastcass.errors import ConfigError, DataError, SchemaError

_ORDINAL = "row_number"


def is_packed(schema: Schema) -> bool:
    """It goes by the columns, since an operator may replace the comment."""
    return schema.primary_key == (PACK,) and MANIFEST in schema.regular_columns


def open_packed(
    table: TableSpec,
    sharding: Sharding,
    settings: Settings,
    stored: TableInfo,
    make_store: Callable[[float], PackStore],
) -> PackedSource:
    """`stored` describes the table of packs. `make_store` is given the mean samples in a pack."""
    _refuse_what_needs_rows(table, sharding)
    manifest = _read_manifest(stored, make_store(1))
    if table._splits and manifest.is_clustered:
        warnings.warn(
            f"{table.name} is a packed copy of a table whose partitions have several rows, and a "
            "packed table is split by sample. So one partition may land in two splits. To avoid "
            "that, split the original table, and write a packed copy of each part.",
            stacklevel=1,
        )
    layout = Layout(manifest.stripes)
    ring = Arc((TokenRange(0, max(layout.samples, 1)),))
    info = stored._replace(
        schema=_schema_of(manifest, stored.schema.id),
        ring=ring,
        arc=ring,
        partitioner="packs",
        is_fixed=True,
    )
    store = make_store(max(layout.samples, 1) / max(layout.packs, 1))
    split = SplitRule(table._splits) if table._splits else None
    return PackedSource(info, manifest, layout, store, split, settings.queue_bytes)


def _refuse_what_needs_rows(table: TableSpec, sharding: Sharding) -> None:
    reason = f"{table.name} is packed, so the server cannot see the values of its samples"
    if table.where or table.params:
        raise ConfigError(
            f"{reason}, and where= cannot choose among them. Use table.filter(), or give where= to "
            "the table that it was copied from, and write a packed copy of that."
        )
    if sharding:
        raise ConfigError(
            f"{reason}, and cannot shard it by {sharding.column!r}. Leave sharding= out: the "
            "shards of a packed table are equal anyway."
        )


def _read_manifest(stored: TableInfo, store: PackStore) -> Manifest:
    name = stored.name
    request = PackRequest(MANIFEST_PACK, Origin())
    (page,) = store.fetch(iter([request]), ScanOptions((MANIFEST,), Meter()))
    if not page.row_count:
        page = store.fetch_surely(MANIFEST_PACK, (MANIFEST,))
    text = next((cell for (cell,) in page.cells()), None)
    if text is None:
        raise SchemaError(
            f"The packed table {name} is only half written: its manifest, which is written last, "
            f"is missing. Wait if it is still being written. Otherwise run `DROP TABLE {name}`, "
            "and write it again."
        )
    try:
        manifest = Manifest.load(text)
    except NewerError as error:
        raise SchemaError(
            f"{name} was written by a newer fastcass: it has format {error}, and this version "
            f"reads up to {FORMAT}. Upgrade fastcass."
        ) from None
    except DamagedError as error:
        raise DataError(f"The manifest of the packed table {name} {error}. {REMEDY}") from None
    for column in manifest.columns:
        if stored.schema.types.get(column.name) != "blob":
            raise SchemaError(
                f"The packed table {name} has lost its column {column.name!r}. {REMEDY}"
            )
    return manifest


def ordinal_name(manifest: Manifest) -> str:
    """Return the name of the samples' ordinal, which none of their columns has."""
    name = _ORDINAL
    while any(column.name == name for column in manifest.columns):
        name += "_"
    return name


def _schema_of(manifest: Manifest, table_id: str) -> Schema:
    """Return the schema of the samples. Their ordinal is the key."""
    types = {column.name: column.declared for column in manifest.columns}
    ordinal = ordinal_name(manifest)
    return Schema(
        partition_key=(ordinal,),
        clustering_key=(),
        static_columns=(),
        regular_columns=tuple(types),
        types=types | {ordinal: "bigint"},
        id=table_id,
        comment=manifest.comment,
        implicit=(ordinal,),
        never_null=tuple(column.name for column in manifest.columns if not column.can_be_null),
    )
