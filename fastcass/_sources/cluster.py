"""Opens a table on a cluster, as the kind of source that its schema calls for."""

from functools import partial

from fastcass._cql.statements import TableName
from fastcass._plan.ring import Arc
from fastcass._plan.shards import Sharding
from fastcass._sources.base import TableInfo, TableSource
from fastcass._sources.cassandra.client import Client
from fastcass._sources.cassandra.contact import connect
from fastcass._sources.cassandra.source import open_plain
from fastcass._sources.packed.opening import is_packed, open_packed
from fastcass._sources.packed.store import ClusterStore
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass._util.lifetime import Lifetime


def open_on_cluster(
    table: TableSpec, sharding: Sharding, settings: Settings, lifetime: Lifetime
) -> TableSource:
    """Connect, and learn the table's schema and the ring. It reads no samples."""
    engine, contact = connect(TableName.parse(table.name), settings, lifetime)
    client = engine.run(Client.open(contact))
    topology = client.topology
    ring = Arc((topology.partitioner.ring,))
    info = TableInfo(client.table, client.schema, topology.cluster_name, ring, ring)
    info = info._replace(nodes=len(topology.hosts), partitioner=topology.partitioner.name)
    if is_packed(client.schema):
        make_store = partial(ClusterStore, engine, client, lifetime)
        return open_packed(table, sharding, settings, info, make_store)
    return open_plain(table, sharding, info, engine, client, lifetime)
