"""The queries that give a table's rows: its columns and filter, over tokens and value ranges."""

import uuid
import warnings
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from fastcass._columns import match_name
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.statements import quote, select, token_range
from fastcass._cql.values import decode_value, encode_params, encode_value
from fastcass._engine.client import Client, Query
from fastcass._engine.node import Statement
from fastcass._plan.ring import TokenRange
from fastcass._plan.shards import Cell, Sharding
from fastcass.errors import ConfigError

if TYPE_CHECKING:
    from fastcass._table import Table


class Selection:
    statement: Statement
    params: tuple[bytes, ...]
    bounds: tuple[bytes, ...] = ()

    def __init__(self, client: Client, table: "Table", sharding: Sharding) -> None:
        self._client, self._table, self._sharding = client, table, sharding
        self._bounded: dict[tuple[bool, bool], Statement] = {}  # By which bounds they have.

    async def open(self, names: Sequence[str]) -> None:
        self.statement = self._bounded[False, False] = await self._prepare(names)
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

    def queries(self, cell: Cell) -> list[Query]:
        lower, upper = self.bounds[: cell.low][-1:], self.bounds[cell.high - 1 : cell.high]
        statement = self._bounded[bool(lower), bool(upper)]
        return self._client.queries(statement, (*self.params, *lower, *upper), cell.arc.ranges)

    async def other_columns(
        self, names: Sequence[str], ranges: Iterable[TokenRange]
    ) -> list[Query]:
        """The same rows, whatever their range of values, with other columns."""
        return self._client.queries(await self._prepare(names), self.params, ranges)

    async def _prepare(self, names: Sequence[str], ranges: Sequence[str] = ()) -> Statement:
        table, client = self._table, self._client
        conditions = [
            token_range(client.schema.partition_key),
            *filter(None, [table.where]),
            *ranges,
        ]
        filtering = table.allow_filtering or bool(ranges)
        text = select(client.table, map(quote, names), conditions, allow_filtering=filtering)
        try:
            return await client.prepare(text)
        except ConfigError as refusal:
            if "ALLOW FILTERING" in str(refusal) and not filtering:
                raise ConfigError(
                    f"where={table.where!r} makes the server filter {client.table}. Pass "
                    "allow_filtering=True to accept the cost: each epoch may then read the whole "
                    "table on the server, however few rows match."
                ) from None
            remedy = "Correct where=" if table.where else "Check the table"
            remedy = "Shard by a column that where= leaves open" if ranges else remedy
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
