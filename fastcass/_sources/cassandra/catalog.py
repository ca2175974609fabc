"""What a node knows of the ring and of one table, read from its system tables as plain data."""

import asyncio
import uuid
from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar

from fastcass._cql.cells import member_cells
from fastcass._cql.messages import ErrorCode, ServerError
from fastcass._cql.statements import TableName
from fastcass._cql.types import CqlType
from fastcass._cql.values import decode_value
from fastcass._cql.wire import malformed
from fastcass._plan.partitioners import PARTITIONERS, Partitioner
from fastcass._plan.ring import TokenRange
from fastcass._sources.cassandra.node import Node, Statement
from fastcass._sources.cassandra.placement import Placement, Strategy
from fastcass._sources.cassandra.retry import FAILURES
from fastcass._spec.schema import Schema
from fastcass._util.parsing import Address
from fastcass._util.suggest import suggest
from fastcass.errors import ClusterError, ConfigError, Error, SchemaError

SystemRow = dict[str, Any]
P = ParamSpec("P")
T = TypeVar("T")

_MAX_PAGES = 2000
_ROWS_IN_TURN = 64  # The row of a peer can hold hundreds of tokens.


class Host(NamedTuple):
    id: uuid.UUID
    address: Address  # The address that the host announces.
    datacenter: str
    rack: str


@dataclass(frozen=True)
class Topology:
    """The nodes of the local data centre, and which of them hold each token."""

    cluster_name: str
    partitioner: Partitioner
    is_scylla: bool
    hosts: tuple[Host, ...]
    placement: Placement[Host]
    basis: int = 0  # A hash of all that `placement` follows from.

    def replicas_of(self, token: int) -> frozenset[Host]:
        return self.placement.replicas(bisect_left(self.placement.tokens, token))

    def route(self, tokens: TokenRange) -> Iterator[tuple[TokenRange, frozenset[Host]]]:
        """Cut `tokens` into as few pieces as leave each a choice of nodes that hold all of it."""
        start, end = tokens
        borders, replicas = self.placement.tokens, self.placement.replicas
        index = bisect_left(borders, start + 1)
        holders = replicas(index)
        while index < len(borders) and (border := borders[index]) < end:
            index += 1
            following = replicas(index)
            shared = holders & following
            if len(shared) >= 2 or holders == following:
                holders = shared
            else:
                yield TokenRange(start, border), holders
                start, holders = border, following
        yield TokenRange(start, end), holders


def _strictly(read: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make `read` raise `MalformedReplyError` if a system table has unexpected content."""

    async def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return await read(*arguments, **keywords)
        except (Error, *FAILURES):
            raise
        except Exception as error:
            raise malformed(f"a system table cannot be read ({error!r})") from error

    return checked


@_strictly
async def read_schema(node: Node, name: TableName) -> Schema:
    query = "SELECT * FROM system_schema.columns WHERE keyspace_name = ?"
    columns = await _select(node, f"{query} AND table_name = ?", *name)
    if not columns:
        await _read_keyspace(node, name.keyspace)
        tables = {row["table_name"] for row in await _select(node, query, name.keyspace)}
        known = [str(TableName(name.keyspace, table)) for table in tables]
        raise SchemaError(f"There is no table {name}. {suggest(str(name), known)}")
    columns.sort(key=lambda column: (column["position"], column["column_name"]))

    types = {column["column_name"]: column["type"] for column in columns}
    options = await _read_options(node, name)
    visible = _as_cql_shows(columns, options.get("flags"))

    def named(kind: str) -> tuple[str, ...]:
        return tuple(column["column_name"] for column in visible if column["kind"] == kind)

    table_id, comment = _id_and_comment(options)
    return Schema(
        partition_key=named("partition_key"),
        clustering_key=named("clustering"),
        static_columns=named("static"),
        regular_columns=named("regular"),
        types=types,
        id=table_id,
        comment=comment,
        descending=tuple(c["column_name"] for c in visible if c.get("clustering_order") == "desc"),
    )


@_strictly
async def read_id_and_comment(node: Node, name: TableName) -> tuple[str, str]:
    """Return the table's id and comment. Each epoch asks, so a table takes only one round trip."""
    for query in _queries_for_options("id, comment"):
        for row in await _execute(node, await node.prepared_once(query), *name):
            return _id_and_comment(row)
    return _id_and_comment({})


@_strictly
async def has_keyspace(node: Node, keyspace: str) -> bool:
    query = "SELECT * FROM system_schema.keyspaces WHERE keyspace_name = ?"
    return bool(await _select(node, query, keyspace))


@_strictly
async def has_table(node: Node, name: TableName) -> bool:
    return bool(await _read_options(node, name))


@_strictly
async def is_being_created(node: Node, keyspace: str, table: str | None = None) -> bool:
    """Return whether a CREATE is still running, which happens only on Amazon Keyspaces."""
    query = "SELECT * FROM system_schema_mcs.{} WHERE keyspace_name = ?"
    try:
        if table is None:
            return not await _select(node, query.format("keyspaces"), keyspace)
        rows = await _select(node, f"{query.format('tables')} AND table_name = ?", keyspace, table)
    except ServerError as error:
        if error.code not in (ErrorCode.INVALID, ErrorCode.UNAUTHORIZED):
            raise
        return False
    return not rows or rows[0].get("status") == "CREATING"


@_strictly
async def schemas_agree(node: Node) -> bool:
    """Return whether `node` sees one schema version on all nodes, even on those that are down."""
    rows = [await _read_local(node), *(peer for peer in await _read_peers(node) if peer["tokens"])]
    return len({row.get("schema_version") for row in rows} - {None}) <= 1


@_strictly
async def read_host_id(node: Node) -> uuid.UUID:
    return uuid.UUID(str((await _read_local(node))["host_id"]))


@_strictly
async def read_topology(
    node: Node, keyspace: str, local_dc: str | None, known: Topology | None = None
) -> Topology:
    """Read the ring. Returns `known` if it is unchanged, with the replicas that it has found."""
    local = await _read_local(node)
    partitioner = PARTITIONERS.get(local["partitioner"].rpartition(".")[2])
    if partitioner is None:
        raise ClusterError(
            f"The cluster uses {local['partitioner']}, and fastcass reads only "
            f"{', '.join(PARTITIONERS)}."
        )
    here = node.endpoint.address
    members = {_host(local, here): local["tokens"]}
    for peer in await _read_peers(node):
        if (
            peer["tokens"]
            and peer["data_center"]
            and peer["host_id"] not in (None, local["host_id"])
        ):
            members[_host(peer, _address_of(peer, here))] = peer["tokens"]
    local_dc = local_dc or local["data_center"]
    nearby = tuple(host for host in members if host.datacenter == local_dc)
    if not nearby:
        hint = suggest(local_dc, {host.datacenter for host in members})
        raise ConfigError(f"local_dc={local_dc!r} is no data centre of this cluster. {hint}")
    replication = dict((await _read_keyspace(node, keyspace))["replication"])
    ring = [
        (host, hash(frozenset(texts or ()))) async for host, texts in _in_turns(members.items())
    ]
    basis = hash((frozenset(ring), frozenset(replication.items()), local_dc))
    if known and known.basis == basis:
        return known
    strategy = Strategy.of(replication, local_dc)
    owners: dict[int, int] = {}
    async for number, (host, texts) in _in_turns(enumerate(members.items())):
        if strategy.walks_over(host):
            owners |= dict.fromkeys(map(partitioner.parse, texts or ()), number)
    placement = Placement(strategy, list(members), owners)
    name, is_scylla = local.get("cluster_name", ""), "supported_features" in local
    return Topology(name, partitioner, is_scylla, nearby, placement, basis)


async def _in_turns(rows: Iterable[T]) -> AsyncIterator[T]:
    """Yield `rows`, and let the engine's other tasks run now and then."""
    for count, row in enumerate(rows, start=1):
        yield row
        if count % _ROWS_IN_TURN == 0:
            await asyncio.sleep(0)


async def _read_local(node: Node) -> SystemRow:
    for row in await _select(node, "SELECT * FROM system.local WHERE key = 'local'"):
        return row
    raise malformed("system.local is empty")


def _as_cql_shows(columns: list[SystemRow], flags: list[str] | None) -> list[SystemRow]:
    """The columns of a table without those that COMPACT STORAGE keeps hidden.

    A compact table without a clustering key stores its columns as static ones, beside a hidden
    clustering column and a hidden value. One with nothing but a key has a value of type `empty`.
    """
    if flags is None or {"compound", "dense", "super"} & set(flags):
        return [column for column in columns if column["type"] != "empty"]
    kinds = {"partition_key": "partition_key", "static": "regular"}
    return [each | {"kind": kinds[each["kind"]]} for each in columns if each["kind"] in kinds]


def _id_and_comment(options: SystemRow) -> tuple[str, str]:
    return str(options.get("id")), options.get("comment") or ""


def _queries_for_options(selectors: str) -> Iterator[str]:
    for kind in ("table", "view"):
        conditions = f"keyspace_name = ? AND {kind}_name = ?"
        yield f"SELECT {selectors} FROM system_schema.{kind}s WHERE {conditions}"


async def _read_options(node: Node, name: TableName) -> SystemRow:
    for query in _queries_for_options("*"):
        for row in await _select(node, query, *name):
            return row
    return {}


async def _read_keyspace(node: Node, keyspace: str) -> SystemRow:
    query = "SELECT * FROM system_schema.keyspaces"
    found = await _select(node, f"{query} WHERE keyspace_name = ?", keyspace)
    if not found:
        known = [row["keyspace_name"] for row in await _select(node, query)]
        raise SchemaError(f"There is no keyspace {keyspace!r}. {suggest(keyspace, known)}")
    return found[0]


async def _read_peers(node: Node) -> list[SystemRow]:
    try:
        return await _select(node, "SELECT * FROM system.peers_v2")
    except ServerError as error:
        if error.code != ErrorCode.INVALID:
            raise
    return await _select(node, "SELECT * FROM system.peers")  # Before 4.0, and other servers.


def _host(row: SystemRow, address: Address) -> Host:
    return Host(uuid.UUID(str(row["host_id"])), address, row["data_center"], row["rack"])


def _address_of(peer: SystemRow, contact: Address) -> Address:
    host = peer.get("native_address") or peer.get("rpc_address")
    if host in (None, "0.0.0.0", "::"):
        host = peer["peer"]
    return Address(host, peer.get("native_port") or contact.port)


async def _select(node: Node, text: str, *names: str) -> list[SystemRow]:
    return await _execute(node, await node.prepare(text), *names)


async def _execute(node: Node, statement: Statement, *names: str) -> list[SystemRow]:
    columns = statement.prepared.columns
    values = [name.encode() for name in names]
    rows: list[SystemRow] = []
    paging_state = None
    for _ in range(_MAX_PAGES):
        page = await node.read_system_page(statement, values, paging_state)
        async for row in _in_turns(page.cells()):
            cells = zip(columns, row, strict=True)
            rows.append({name: _decode(kind, cell) for (name, kind), cell in cells})
        if (paging_state := page.paging_state) is None:
            return rows
    raise malformed("a system table has no end")


def _decode(kind: CqlType, cell: bytes | None) -> Any:
    """Decode a cell. A set of text, such as a node's tokens, skips the driver's slow codec."""
    if cell and kind.kind == "set" and kind.members[0].kind == "text":
        return [(member or b"").decode() for member in member_cells(kind, cell)]
    return decode_value(kind, cell)
