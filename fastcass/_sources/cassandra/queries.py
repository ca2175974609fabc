"""The queries that give a table's rows: its columns and filter, over tokens and value ranges."""

import uuid
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from fastcass._cql.conditions import wrongly_bare
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.statements import quote, select, token_range
from fastcass._cql.values import decode_value, encode_params, encode_value
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.shards import Cell, Sharding
from fastcass._plan.sizing import Density
from fastcass._sources.cassandra import refusals
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.key_list import KeyList, fixes_partition_key, list_keys
from fastcass._sources.cassandra.node import Statement
from fastcass._sources.cassandra.probe import probe, probe_keys
from fastcass._spec.columns import match_name
from fastcass.errors import ConfigError

if TYPE_CHECKING:
    from fastcass._table import Table


class Selection:
    statement: Statement
    params: tuple[bytes, ...]
    bounds: tuple[bytes, ...] = ()
    _key_list: KeyList | None = None  # Where the filter fixes the partition key.

    def __init__(self, client: Client, table: "Table", sharding: Sharding) -> None:
        self._client, self._table, self._sharding = client, table, sharding
        self._bounded: dict[tuple[bool, bool], Statement] = {}  # By which bounds they have.

    async def open(self, names: Sequence[str]) -> None:
        where, key = self._table.where, self._client.schema.partition_key
        if where and fixes_partition_key(where, key):
            whole = (await self._accepted(key, [where], self._table.allow_filtering)).prepared
            self.params = encode_params(whole.markers, self._table.params)
            self._key_list = await list_keys(self._client, where, self.params, key)
        self.statement = self._bounded[False, False] = await self._prepare(names)
        if not self._key_list:
            self.params = encode_params(self.statement.prepared.markers[2:], self._table.params)
        if not (self._sharding and self._sharding.bounds):
            return
        column = self._range_column(self._sharding.column)
        lower, upper = f"{quote(column)} >= ?", f"{quote(column)} < ?"
        for has_lower, has_upper in ((True, False), (False, True), (True, True)):
            conditions = [lower] * has_lower + [upper] * has_upper
            self._bounded[has_lower, has_upper] = await self._prepare(names, conditions)
        self.bounds = _encode_bounds(
            self._bounded[True, True].prepared.markers[-1], self._sharding.bounds
        )

    async def probe(self) -> Density:
        client = self._client
        if self._key_list:
            queries = self._queries(self.statement, (), [client.topology.partitioner.ring])
            return await probe_keys(client, queries, len(self._key_list.keys))
        return await probe(client, [column.name for column in self.statement.prepared.columns])

    async def has_other_keys(self) -> bool:
        """Whether the filter now names other partitions than it did when it was opened."""
        if not (self._key_list and self._key_list.can_grow and self._table.where):
            return False
        key = self._client.schema.partition_key
        listed = await list_keys(self._client, self._table.where, self.params, key)
        return listed.keys != self._key_list.keys

    def listed_key_count(self, arc: Arc) -> int | None:
        """How many partitions in `arc` the filter names. None unless it fixes the key."""
        if self._key_list is None:
            return None
        return sum(1 for tokens in arc.ranges for _ in self._key_list.within(tokens))

    def queries(self, cell: Cell) -> list[Query]:
        lower, upper = self.bounds[: cell.low][-1:], self.bounds[cell.high - 1 : cell.high]
        statement = self._bounded[bool(lower), bool(upper)]
        return list(self._queries(statement, (*lower, *upper), cell.arc.ranges))

    async def other_columns(
        self, names: Sequence[str], ranges: Iterable[TokenRange]
    ) -> Iterator[Query]:
        """The same rows, whatever their range of values, with other columns."""
        return self._queries(await self._prepare(names), (), ranges)

    async def describe(self, names: Sequence[str]) -> tuple[ColumnSpec, ...]:
        return (await self._prepare(names)).prepared.columns

    def _queries(
        self, statement: Statement, bounds: tuple[bytes, ...], ranges: Iterable[TokenRange]
    ) -> Iterator[Query]:
        """They are made as they are needed, since a filter may list millions of keys."""
        key_list, client = self._key_list, self._client
        if key_list is None:
            yield from client.queries(statement, self.params + bounds, ranges)
            return
        params = key_list.other_params + bounds
        for tokens in ranges:
            for key in key_list.within(tokens):
                token = key_list.token_of(key)
                replicas = client.topology.replicas_of(token)
                yield Query(statement, key + params, TokenRange(token - 1, token), replicas)

    async def _prepare(self, names: Sequence[str], ranges: Sequence[str] = ()) -> Statement:
        key, table = self._client.schema.partition_key, self._table
        if self._key_list:
            conditions = [*(f"{quote(name)} = ?" for name in key), *self._key_list.other_relations]
        else:
            conditions = [token_range(key), *filter(None, [table.where])]
        filtering = table.allow_filtering or bool(ranges)
        remedy = "where= must leave the sharding's column open" if ranges else None
        return await self._accepted(names, [*conditions, *ranges], filtering, remedy)

    async def _accepted(
        self,
        names: Sequence[str],
        conditions: list[str],
        filtering: bool,
        remedy: str | None = None,
    ) -> Statement:
        table, client = self._table, self._client
        text = select(
            client.table,
            map(quote, names),
            conditions,
            allow_filtering=filtering,
            bypass_cache=client.topology.is_scylla,  # A scan would push others' rows out of it.
        )
        try:
            return await client.prepare(text)
        except ConfigError as refusal:
            if refusals.needs_filtering(str(refusal)) and not filtering:
                raise ConfigError(
                    f"where={table.where!r} makes the server filter {client.table}. Pass "
                    "allow_filtering=True to accept the cost: each epoch may then read the whole "
                    "table on the server, however few rows match."
                ) from None
            if refusals.mixes_token_and_key(str(refusal)):
                raise ConfigError(
                    f"This server cannot scan token ranges of {client.table} with a restriction on "
                    f"its partition key ({', '.join(client.schema.partition_key)}). In where=, fix "
                    "all of those columns with = or IN, or none of them. Shard by hash, or by a "
                    "clustering column."
                ) from None
            remedy = remedy or ("Correct where=" if table.where else "Check the table")
            if bare := wrongly_bare(table.where or "", client.schema.columns):
                remedy += f", in which CQL needs double quotes for {', '.join(map(quote, bare))}"
            raise ConfigError(f"The server refuses `{text}`: {refusal}. {remedy}.") from None

    def _range_column(self, typed: str) -> str:
        schema, table = self._client.schema, self._client.table
        column = match_name(typed, schema.columns, table)
        if column not in schema.primary_key:
            raise ConfigError(
                f"{column!r} is not in the primary key of {table}, so it can be null, and such "
                f"rows would be in no shard. Shard by one of: {', '.join(schema.primary_key)}."
            )
        # The server wants ALLOW FILTERING for the first clustering column too, but reads only the
        # slice of each partition that is asked for.
        if column not in schema.clustering_key[:1] and not self._table.allow_filtering:
            raise ConfigError(
                f"Sharding by ranges of {column!r} makes the server filter {table}. Pass "
                "allow_filtering=True to the Table to accept the cost: the server then reads the "
                "whole table once for each range. Hash sharding reads it once, and so do ranges of "
                "the first clustering column."
            )
        if column in schema.clustering_key and schema.static_columns:
            warnings.warn(
                f"Partitions of {table} that hold only static values have no {column!r}, so they "
                "are in no shard.",
                stacklevel=1,
            )
        return column


def _encode_bounds(column: ColumnSpec, bounds: Sequence[object]) -> tuple[bytes, ...]:
    """Refused unless ascending in the server's order: ranges would otherwise overlap."""
    encoded = tuple(encode_value(column, bound, "bounds") for bound in bounds)
    try:
        keys = [_sort_key(column, bound) for bound in encoded]
        ascending = all(low < high for low, high in pairwise(keys))
    except TypeError:
        ascending = False
    if not ascending:
        raise ConfigError(
            f"The bounds for {column.name!r} are not ascending values of {column.type}. Sort them, "
            "and give each once."
        )
    return encoded


def _sort_key(column: ColumnSpec, bound: bytes) -> Any:
    if column.type.members:
        return None  # Their order is the server's affair, so they can have one bound only.
    if column.type.kind in ("text", "ascii", "blob", "inet"):
        return bound
    value = decode_value(column.type, bound)
    if isinstance(value, uuid.UUID):
        version = bound[6] >> 4
        return version, value.time if version == 1 else value.int
    return value
