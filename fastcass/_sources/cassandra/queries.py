"""The CQL queries that give a table's rows: its filter, over ranges of tokens and of values."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from fastcass._cql.conditions import wrongly_bare
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.ordering import sort_key
from fastcass._cql.statements import quote, select, token_range
from fastcass._cql.values import encode_params, encode_value
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.shards import Region, Sharding
from fastcass._sources.cassandra import refusals
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.key_list import KeyList, fixes_partition_key, list_keys
from fastcass._sources.cassandra.node import Statement
from fastcass._spec.columns import match_name
from fastcass._spec.stages import Partitions
from fastcass._spec.table import TableSpec, stages_of
from fastcass.errors import ConfigError

# The statements for some columns, by whether they put a lower and an upper bound on the sharding's
# column.
Statements = Mapping[tuple[bool, bool], Statement]
UNBOUNDED = False, False


@dataclass(frozen=True)
class QueryBuilder:
    """Makes the queries for any columns of a table.

    A scan has a query for each token range. A filter that fixes the whole partition key has a
    query for each of its keys instead.
    """

    client: Client
    table: TableSpec
    params: tuple[bytes, ...] = ()  # The values of `where`, encoded.
    key_list: KeyList | None = None
    range_column: str | None = None  # The column by whose values the table is sharded.
    bounds: tuple[bytes, ...] = ()

    @classmethod
    async def open(cls, client: Client, table: TableSpec, sharding: Sharding) -> Self:
        """Have the server check the filter and the sharding, and encode their values."""
        builder, key = cls(client, table), client.schema.partition_key
        if table.where and fixes_partition_key(table.where, key):
            whole = await builder._accepted(key, [table.where])
            params = encode_params(whole.prepared.markers, table.params)
            key_list = await list_keys(client, table.where, params, key)
            builder = replace(builder, params=params, key_list=key_list)
        elif table.where or table.params:
            markers = (await builder._prepare(key)).prepared.markers[2:]  # After the two tokens.
            builder = replace(builder, params=encode_params(markers, table.params))
        if not (sharding and sharding.bounds):
            return builder
        builder = replace(builder, range_column=builder._checked_range_column(sharding.column))
        marker = (await builder.prepare(key))[True, True].prepared.markers[-1]
        return replace(builder, bounds=encode_bounds(marker, sharding.bounds))

    async def prepare(self, names: Sequence[str]) -> Statements:
        statements = {UNBOUNDED: await self._prepare(names)}
        if self.range_column:
            lower, upper = f"{quote(self.range_column)} >= ?", f"{quote(self.range_column)} < ?"
            statements[True, False] = await self._prepare(names, lower)
            statements[False, True] = await self._prepare(names, upper)
            statements[True, True] = await self._prepare(names, lower, upper)
        return statements

    async def prepare_head(self, names: Sequence[str]) -> Statement | None:
        """Prepare the query of `TableSource.start_head`. None if `where` stands in its way."""
        schema, table = self.client.schema, self.table
        conditions = [f"{quote(name)} = ?" for name in schema.partition_key]
        order = "".join(f" ORDER BY {quote(name)} ASC" for name in schema.clustering_key[:1])
        text = select(
            self.client.table,
            map(schema.selector, names),
            [*conditions, *filter(None, [table.where])],
            suffix=f"{order} LIMIT ?",
            allow_filtering=table.allow_filtering,
        )
        try:
            return await self.client.prepare(text)
        except ConfigError:
            return None

    @property
    def partition_limit(self) -> int | None:
        """The `last=` of `partitions`, where those are the first rows that the server sends."""
        schema, stages = self.client.schema, stages_of(self.table)
        drops_rows = stages.on_rows or self.table.nulls == "skip"
        if not isinstance(stages.grouping, Partitions) or drops_rows:
            return None
        return stages.grouping.last if schema.clustering_key == schema.descending != () else None

    def within(self, statements: Statements, region: Region) -> Iterator[Query]:
        """Yield the queries for the rows of `region`."""
        has_lower, has_upper = region.low > 0, region.high <= len(self.bounds)
        lower = (self.bounds[region.low - 1],) if has_lower else ()
        upper = (self.bounds[region.high - 1],) if has_upper else ()
        return self._queries(statements[has_lower, has_upper], lower + upper, region.arc.ranges)

    async def over(self, names: Sequence[str], ranges: Iterable[TokenRange]) -> Iterator[Query]:
        """Return the queries for the rows in `ranges`, whichever shard their values belong to."""
        return self._queries(await self._prepare(names), (), ranges)

    def listed_keys(self, arc: Arc) -> int | None:
        """Count the partitions in `arc` that the filter names. None unless it fixes the key."""
        if self.key_list is None:
            return None
        return sum(len(self.key_list.places(tokens)) for tokens in arc.ranges)

    async def has_other_keys(self) -> bool:
        """Return whether the filter now names other partitions than it did when it was opened."""
        if not (self.key_list and self.key_list.can_grow and self.table.where):
            return False
        key = self.client.schema.partition_key
        listed = await list_keys(self.client, self.table.where, self.params, key)
        return listed.keys != self.key_list.keys

    def _queries(
        self, statement: Statement, bounds: tuple[bytes, ...], ranges: Iterable[TokenRange]
    ) -> Iterator[Query]:
        """Yield the queries for `ranges` lazily, since a filter may list millions of keys."""
        key_list, client = self.key_list, self.client
        if key_list is None:
            yield from client.queries(statement, self.params + bounds, ranges)
            return
        params = key_list.other_params + bounds
        for tokens in ranges:
            for place in key_list.places(tokens):
                key = key_list.keys[place]
                token = key_list.token_of(key)
                replicas = client.topology.replicas_of(token)
                yield Query(statement, key + params, TokenRange(token - 1, token), replicas)

    async def _prepare(self, names: Sequence[str], *bounds: str) -> Statement:
        key = self.client.schema.partition_key
        if self.key_list:
            conditions = [*(f"{quote(name)} = ?" for name in key), *self.key_list.other_relations]
        else:
            conditions = [token_range(key), *filter(None, [self.table.where])]
        return await self._accepted(names, conditions, *bounds)

    async def _accepted(
        self, names: Sequence[str], conditions: list[str], *bounds: str
    ) -> Statement:
        """Prepare a SELECT, and turn a refusal into advice."""
        table, client, limit = self.table, self.client, self.partition_limit
        filtering = table.allow_filtering or bool(bounds)
        text = select(
            client.table,
            map(client.schema.selector, names),
            [*conditions, *bounds],
            suffix=f" PER PARTITION LIMIT {limit}" if limit else "",
            allow_filtering=filtering,
            bypass_cache=client.topology.is_scylla,  # A scan would evict other clients' rows.
        )
        try:
            return await client.prepare(text)
        except ConfigError as error:
            refusal = str(error)
        if refusals.needs_filtering(refusal) and not filtering:
            raise ConfigError(
                f"where={table.where!r} makes the server filter {client.table}. Pass "
                "allow_filtering=True to accept the cost: each epoch may then read the whole "
                "table on the server, however few rows match."
            )
        if refusals.mixes_token_and_key(refusal):
            raise ConfigError(
                f"This server cannot scan token ranges of {client.table} with a restriction on "
                f"its partition key ({', '.join(client.schema.partition_key)}). In where=, fix "
                "all of those columns with = or IN, or none of them. Shard by hash, or by a "
                "clustering column."
            )
        remedy = "Correct where=" if table.where else "Check the table"
        if bounds:
            remedy = "Correct where=. It must leave the sharding's column open"
        elif bare := wrongly_bare(table.where or "", client.schema.columns):
            remedy += f", in which CQL needs double quotes for {', '.join(map(quote, bare))}"
        raise ConfigError(f"The server refuses `{text}`: {refusal}. {remedy}.")

    def _checked_range_column(self, typed: str) -> str:
        schema, table = self.client.schema, self.client.table
        column = match_name(typed, schema.columns, table)
        if column not in schema.primary_key:
            raise ConfigError(
                f"{column!r} is not in the primary key of {table}, so it can be null, and such "
                f"rows would be in no shard. Shard by one of: {', '.join(schema.primary_key)}."
            )
        if column in schema.clustering_key and (grouping := stages_of(self.table).grouping):
            raise ConfigError(
                f"Sharding by {column!r} cuts partitions apart, and {grouping!r} needs them whole. "
                "Shard by hash, or by a column of the partition key."
            )
        # The server wants ALLOW FILTERING for the first clustering column too, but reads only the
        # rows of each partition that are asked for.
        if column not in schema.clustering_key[:1] and not self.table.allow_filtering:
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


def encode_bounds(column: ColumnSpec, bounds: Sequence[object]) -> tuple[bytes, ...]:
    """Encode a sharding's bounds. They must ascend in the server's order, or ranges overlap."""
    encoded = tuple(encode_value(column, bound, "bounds") for bound in bounds)
    keys = [sort_key(column.type, bound) for bound in encoded]
    # Values with members have an order that only the server knows, so they can have one bound only.
    if not all(low < high and not column.type.members for low, high in pairwise(keys)):
        raise ConfigError(
            f"The bounds for {column.name!r} are not ascending values of {column.type}. Sort them, "
            "and give each once."
        )
    return encoded
