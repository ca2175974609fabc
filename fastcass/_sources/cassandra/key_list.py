"""The partitions that a `where` names, where it fixes the whole partition key.

Those are read one by one, in token order. A scan of the ring would ask the server the same
question for every slice, and `IN` does not keep token order.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

from fastcass._cql import wire
from fastcass._cql.conditions import Choice, choice_in, marker_count, relations
from fastcass._cql.statements import quote, select
from fastcass._plan.partitioners import Partitioner
from fastcass._plan.ring import TokenRange
from fastcass._sources.cassandra.client import MAX_SEARCH_ROWS, Client, Query
from fastcass.errors import ConfigError

PartitionKey = tuple[bytes, ...]


class KeyList(NamedTuple):
    keys: list[PartitionKey]  # In token order.
    partitioner: Partitioner
    other_relations: list[str]
    other_params: tuple[bytes, ...]
    can_grow: bool  # True if `keys` has only those that had rows when the list was made.

    def token_of(self, key: PartitionKey) -> int:
        return self.partitioner.token_of(routing_key(key))

    def places(self, tokens: TokenRange) -> range:
        """Return the indices in `keys` of those whose token lies in `tokens`."""
        first, stop = (bisect_right(self.keys, token, key=self.token_of) for token in tokens)
        return range(first, stop)


def fixes_partition_key(where: str, partition_key: Sequence[str]) -> bool:
    chosen = {choice.column for text in relations(where) if (choice := choice_in(text))}
    return chosen >= set(partition_key)


async def list_keys(
    client: Client, where: str, params: tuple[bytes, ...], names: Sequence[str]
) -> KeyList:
    """List the partitions that `where` names. `names` are the partition key's columns.

    The server must already have accepted `where`, and `params` must be encoded.
    """
    choices: dict[str, tuple[Choice, tuple[bytes, ...]]] = {}
    key_relations, key_params = list[str](), list[bytes]()
    other_relations, other_params, unused = list[str](), list[bytes](), iter(params)
    for text in relations(where):
        own = tuple(islice(unused, marker_count(text)))
        if (choice := choice_in(text)) and choice.column in names:
            choices[choice.column] = choice, own
            key_relations.append(text)
            key_params += own
        else:
            other_relations.append(text)
            other_params += own
    try:
        allowed = [sorted(set(await _values(client, *choices[name]))) for name in names]
    except ConfigError:
        keys, can_grow = await _existing_keys(client, key_relations, tuple(key_params)), True
    else:
        # No row has an empty key, and the server refuses to look for one.
        keys, can_grow = [key for key in product(*allowed) if key != (b"",)], False
    listed = KeyList(
        keys, client.topology.partitioner, other_relations, tuple(other_params), can_grow
    )
    keys.sort(key=listed.token_of)  # Keys that share a token stay in the order of their bytes.
    return listed


async def _values(client: Client, choice: Choice, params: tuple[bytes, ...]) -> Sequence[bytes]:
    """Return the encoded values of `choice`. Raises `ConfigError` if the server cannot encode them.

    ScyllaDB selects no literals, and Cassandra none of a user type outside that type's keyspace.
    """
    if choice.is_bound_list:
        elements = wire.Reader(params[0])
        return [elements.value() or b"" for _ in range(elements.count())]
    if all(term == "?" for term in choice.terms):
        return params
    # Only the server knows every way to write a value.
    cql_type = client.schema.types[choice.column]
    values = await client.evaluate((f"({cql_type}) {term}" for term in choice.terms), params)
    return [value or b"" for value in values]


async def _existing_keys(
    client: Client, key_relations: list[str], params: tuple[bytes, ...]
) -> list[PartitionKey]:
    """Ask the table itself which of the keys it holds."""
    names = [quote(name) for name in client.schema.partition_key]
    try:
        statement = await client.prepare(select(client.table, names, key_relations, distinct=True))
    except ConfigError:  # Amazon Keyspaces has no DISTINCT.
        statement = await client.prepare(select(client.table, names, key_relations))
    query = Query(statement, params, client.topology.partitioner.ring, frozenset())
    rows = [
        row async for page in client.pages([query], lambda: MAX_SEARCH_ROWS) for row in page.cells()
    ]
    return sorted({tuple(cell or b"" for cell in row) for row in rows})


def routing_key(values: tuple[bytes, ...]) -> bytes:
    if len(values) == 1:
        return values[0]
    return b"".join(wire.short_bytes(value) + b"\0" for value in values)
