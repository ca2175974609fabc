"""Opens a table in a snapshot."""

import json
import sys
from dataclasses import replace
from functools import reduce

import xxhash

from fastcass._cql.statements import TableName
from fastcass._native.pool import Pool
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import Arc
from fastcass._plan.shards import Sharding
from fastcass._sources.base import TableInfo, TableSource
from fastcass._sources.packed.opening import is_packed, open_packed
from fastcass._sources.snapshot.listing import Listing, list_snapshot
from fastcass._sources.snapshot.medusa import DROPPED_COLUMNS, Backup, is_backup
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
    name, places = TableName.parse(table.name), table.snapshot
    if not any(map(is_backup, places)):
        listing = list_snapshot(places, name)
    elif len(places) == 1:
        listing = _list_backup(Backup(places[0]), name, settings, lifetime)
    else:
        raise ConfigError("A backup of Medusa holds all nodes. Give snapshot= that one alone.")
    source = _opened(listing, settings, lifetime)
    if is_packed(source.info.schema):
        return open_packed(table, sharding, settings, source.info, lambda _: SnapshotStore(source))
    arc = reduce(lambda arc, split: split.of(arc), table._splits, source.info.ring)
    source.info = source.info._replace(arc=arc)
    return source


def _opened(listing: Listing, settings: Settings, lifetime: Lifetime) -> SnapshotSource:
    is_local = all(each["Data.db"].storage.is_local for each in listing.sstables)
    workers, definition = Workers(settings, lifetime, is_local=is_local), listing.definition
    sstables = workers.map(
        lambda n: SSTable(
            listing.sstables[n], definition, len(listing.sstables), listing.ranges[n]
        ),
        range(len(listing.sstables)),
    )
    now, ring = _time_of(listing, sstables), Arc((MURMUR3.ring,))
    # Two snapshots of a table share its id, and one snapshot may lie in many places. States and
    # caches hold this digest, so it must never change.
    files = sorted({(each.statistics.digest, each.data.size, *each.ranges) for each in sstables})
    content = [definition.schema.id, files, now, definition.schema.types, definition.dropped_at]
    digest = xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())
    schema = replace(definition.schema, id=digest)
    info = TableInfo(definition.name, schema, "snapshot", ring, ring, nodes=0, is_fixed=True)
    return SnapshotSource(info, definition, sstables, now, workers, Pool(settings.shuffle_bytes))


def _list_backup(
    backup: Backup, name: TableName, settings: Settings, lifetime: Lifetime
) -> Listing:
    listing = backup.listing(name)
    drops = _opened(backup.listing(DROPPED_COLUMNS, is_local=True), settings, lifetime)
    columns = ("keyspace_name", "table_name", "column_name", "dropped_time")
    dropped_at = {
        column.decode(): 1000 * int.from_bytes(milliseconds, signed=True)
        for keyspace, table, column, milliseconds in drops.first_rows(
            columns, drops.info.ring, sys.maxsize
        )
        if column and milliseconds and (keyspace, table) == tuple(map(str.encode, name))
    }
    return listing._replace(definition=listing.definition._replace(dropped_at=dropped_at))


def _time_of(listing: Listing, sstables: list[SSTable]) -> int:
    """Return the second at which TTLs are judged, or 0 if there are none."""
    expiring = next((each.file for each in sstables if each.statistics.has_ttls), None)
    if expiring and listing.taken_at is None:
        raise DataError(
            f"{expiring} holds values with a TTL, and no manifest.json says when the snapshot was "
            'taken. Copy that file, or give it a time, as in "created_at": "2026-01-31T12:00:00Z".'
        )
    return (listing.taken_at or 0) if expiring else 0
