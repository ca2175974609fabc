"""The order in which a node gives the rows of a token range, worked out from their keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.ordering import SortKey, sort_key
from fastcass._cql.wire import MalformedReplyError
from fastcass._plan.partitioners import Partitioner
from fastcass._sources.cassandra.key_list import routing_key
from fastcass._spec.schema import Schema


@dataclass(frozen=True)
class _Descending:
    key: SortKey

    def __lt__(self, other: "_Descending") -> bool:
        return other.key < self.key


def row_order(
    key: Sequence[bytes | None],
    columns: Sequence[ColumnSpec],
    schema: Schema,
    partitioner: Partitioner,
    *,
    is_listed: bool,
) -> tuple[Any, ...]:
    """Return a value that sorts as the row with the primary `key` does. It begins with the token.

    `is_listed` says that partitions are read one by one from a `KeyList`, which has its own order
    for those that share a token. Raises `ValueError` if the order is unknown.
    """
    split = len(schema.partition_key)
    partition = tuple(cell or b"" for cell in key[:split])
    routing, clustering = routing_key(partition), list[object]()
    for column, cell in zip(columns[split:], key[split:], strict=True):
        if column.type.holds("custom"):
            raise ValueError("only the server knows the order of a custom type")
        if cell is None:  # The row of a partition that holds only static values comes first.
            break
        try:
            own = sort_key(column.type, cell)
        except (MalformedReplyError, ArithmeticError) as error:
            raise ValueError("it is no key") from error
        clustering.append(_Descending(own) if column.name in schema.descending else own)
    return partitioner.token_of(routing), partition if is_listed else routing, clustering
