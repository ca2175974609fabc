"""Opens a table in a snapshot."""

import json
from dataclasses import replace
from functools import partial, reduce

import xxhash

from fastcass._cql.statements import TableName
from fastcass._native.pool import Pool
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import Arc
from fastcass._plan.shards import Sharding
from fastcass._sources.base import TableInfo, TableSource
from fastcass._sources.packed.opening import is_packed, open_packed
from fastcass._sources.snapshot.listing import Listing, list_snapshot
from fastcass._sources.snapshot.packs import SnapshotStore
from fastcass._sources.snapshot.scan import Workers
from fastcass._sources.snapshot.source import SnapshotSource
from fastcass._sources.snapshot.sstable import SSTable
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass._util.lifetime import Lifetime
from fastcass.errors import ConfigError, DataError


def open_snapshot(
    table: TableSpec, sharding: Sharding, settings: Settings, lifetime: Lifetime
) -> TableSource:
    """List the files and check each. It contacts no server."""
    assert isinstance(table.snapshot, tuple)
    if sharding:
        raise ConfigError(
            f"A snapshot is sought only by token, so it cannot be sharded by {sharding.column!r}. "
            "Leave sharding= out."
        )
    listing = list_snapshot(table.snapshot, name := TableName.parse(table.name))
    is_local = all(each["Data.db"].storage.is_local for each in listing.sstables)
    workers, definition = Workers(settings, lifetime, is_local=is_local), listing.definition
    opening = partial(SSTable, definition=definition, among=len(listing.sstables))
    sstables = workers.map(opening, listing.sstables)
    now, ring = _time_of(listing, sstables), Arc((MURMUR3.ring,))

    # Two snapshots of a table share its id, and one snapshot may lie in many places.
    files = sorted({(each.statistics.digest, each.data.size) for each in sstables})
    content = [definition.schema.id, files, now, definition.schema.types, definition.dropped_at]
    digest = xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())
    schema = replace(
        definition.schema, id=digest
    )  # States and caches hold it, so it must not change.
    info = TableInfo(name, schema, "snapshot", ring, ring, nodes=0, is_fixed=True)
    own = info._replace(arc=reduce(lambda arc, split: split.of(arc), table._splits, ring))
    source = SnapshotSource(own, definition, sstables, now, workers, Pool(settings.shuffle_bytes))
    if is_packed(schema):
        return open_packed(table, sharding, settings, info, lambda _: SnapshotStore(source))
    return source


def _time_of(listing: Listing, sstables: list[SSTable]) -> int:
    """Return the second at which TTLs are judged, or 0 if there are none."""
    expiring = next((each.file for each in sstables if each.statistics.has_ttls), None)
    if expiring and listing.taken_at is None:
        raise DataError(
            f"{expiring} holds values with a TTL, and no manifest.json says when the snapshot was "
            'taken. Copy that file, or give it a time, as in "created_at": "2026-01-31T12:00:00Z".'
        )
    return (listing.taken_at or 0) if expiring else 0
