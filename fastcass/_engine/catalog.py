"""What a node knows of the ring and of one table, read from its system tables as plain data."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from cassandra.metadata import ReplicationStrategy

from fastcass._cql.messages import ErrorCode, ServerError
from fastcass._cql.statements import TableName
from fastcass._cql.values import decode_value
from fastcass._engine.node import Node
from fastcass._parse import Address
from fastcass._plan.ring import PARTITIONERS, Partitioner, TokenRange
from fastcass._suggest import suggest
from fastcass.errors import ClusterError, ConfigError, SchemaError

Row = dict[str, Any]


@dataclass(frozen=True)
class Schema:
    partition_key: tuple[str, ...]
    clustering_key: tuple[str, ...]
    static_columns: tuple[str, ...]
    regular_columns: tuple[str, ...]
    types: Mapping[str, str]  # As in CQL. Replies do not say whether a column is frozen.

    @property
    def primary_key(self) -> tuple[str, ...]:
        return self.partition_key + self.clustering_key

    @property
    def columns(self) -> tuple[str, ...]:
        return self.primary_key + self.static_columns + self.regular_columns


class Host(NamedTuple):
    """A node, with the attribute names that the driver's replication strategies read."""

    address: Address
    datacenter: str
    rack: str


@dataclass(frozen=True)
class Topology:
    """The nodes of the local data centre, and which of them hold each token."""

    partitioner: Partitioner
    nodes: tuple[Address, ...]
    borders: tuple[int, ...]  # Ascending. `replicas[i]` hold the tokens up to `borders[i]`.
    replicas: tuple[frozenset[Address], ...]

    def route(self, tokens: TokenRange) -> Iterator[tuple[TokenRange, frozenset[Address]]]:
        """Cut `tokens` into as few pieces as leave each with a node that holds all of it."""
        start, end = tokens
        index = bisect_left(self.borders, start + 1)
        holders = self.replicas[index]
        while (border := self.borders[index]) < end:
            index += 1
            following = self.replicas[index]
            if holders & following or holders == following:
                holders &= following
            else:
                yield TokenRange(start, border), holders
                start, holders = border, following
        yield TokenRange(start, end), holders


async def read_schema(node: Node, name: TableName) -> Schema:
    query = "SELECT * FROM system_schema.columns WHERE keyspace_name = ?"
    columns = await _select(node, f"{query} AND table_name = ?", *name)
    if not columns:
        await _read_keyspace(node, name.keyspace)
        tables = {row["table_name"] for row in await _select(node, query, name.keyspace)}
        known = [str(TableName(name.keyspace, table)) for table in tables]
        raise SchemaError(f"There is no table {name}. {suggest(str(name), known)}")
    columns.sort(key=lambda column: (column["position"], column["column_name"]))

    def named(kind: str) -> tuple[str, ...]:
        return tuple(column["column_name"] for column in columns if column["kind"] == kind)

    types = {column["column_name"]: column["type"] for column in columns}
    return Schema(
        named("partition_key"), named("clustering"), named("static"), named("regular"), types
    )


async def read_topology(node: Node, keyspace: str, local_dc: str | None) -> Topology:
    (local,) = await _select(node, "SELECT * FROM system.local WHERE key = 'local'")
    partitioner = PARTITIONERS.get(local["partitioner"].rpartition(".")[2])
    if partitioner is None:
        raise ClusterError(
            f"The cluster uses {local['partitioner']}, and fastcass reads only "
            f"{', '.join(PARTITIONERS)}."
        )
    # The node that answered is reached where it was found, whatever address it announces.
    members = {Host(node.address, local["data_center"], local["rack"]): local["tokens"]}
    for peer in await _read_peers(node):
        if peer["tokens"] and peer["data_center"]:
            host = Host(_address_of(peer, node.address), peer["data_center"], peer["rack"])
            members[host] = peer["tokens"]
    local_dc = local_dc or local["data_center"]
    nearby = tuple(host.address for host in members if host.datacenter == local_dc)
    if not nearby:
        known = suggest(local_dc, {host.datacenter for host in members})
        raise ConfigError(f"local_dc={local_dc!r} is no data centre of this cluster. {known}")

    owners = {partitioner.parse(text): host for host in members for text in members[host] or ()}
    tokens = sorted(owners)
    options = dict((await _read_keyspace(node, keyspace))["replication"])
    strategy = ReplicationStrategy.create(options.pop("class"), options)
    holders = strategy.make_token_replica_map(owners, tokens) if strategy else {}
    replicas = [
        frozenset(host.address for host in holders.get(token, ()) if host.datacenter == local_dc)
        for token in tokens
    ]
    wrapping = replicas[0] if replicas else frozenset()
    return Topology(partitioner, nearby, (*tokens, partitioner.ring.end), (*replicas, wrapping))


async def _read_keyspace(node: Node, keyspace: str) -> Row:
    query = "SELECT * FROM system_schema.keyspaces"
    found = await _select(node, f"{query} WHERE keyspace_name = ?", keyspace)
    if not found:
        known = [row["keyspace_name"] for row in await _select(node, query)]
        raise SchemaError(f"There is no keyspace {keyspace!r}. {suggest(keyspace, known)}")
    return found[0]


async def _read_peers(node: Node) -> list[Row]:
    try:
        return await _select(node, "SELECT * FROM system.peers_v2")
    except ServerError as error:
        if error.code != ErrorCode.INVALID:
            raise
    return await _select(node, "SELECT * FROM system.peers")  # Before 4.0, and other servers.


def _address_of(peer: Row, contact: Address) -> Address:
    host = peer.get("native_address") or peer.get("rpc_address")
    if host in (None, "0.0.0.0", "::"):
        host = peer["peer"]
    return Address(host, peer.get("native_port") or contact.port)


async def _select(node: Node, text: str, *names: str) -> list[Row]:
    statement = await node.prepare(text)
    columns = statement.prepared.columns
    values = [name.encode() for name in names]
    rows: list[Row] = []
    paging_state = None
    while True:
        page = await node.execute(statement, values, 5000, paging_state, consistency="ONE")
        rows += (
            {
                name: decode_value(kind, cell)
                for (name, kind), cell in zip(columns, row, strict=True)
            }
            for row in page.cells()
        )
        if (paging_state := page.paging_state) is None:
            return rows
