"""Assigns a cluster's tokens in advance, so that its nodes can all start at once."""

from collections.abc import Callable, Mapping

from fastcass.errors import ConfigError

DEFAULT_PARTITIONER = "org.apache.cassandra.dht.Murmur3Partitioner"
DEFAULT_NUM_TOKENS = 16

# How each partitioner writes the token at a position from 0 to 2**64.
_TOKEN_AT: dict[str, Callable[[int], str]] = {
    "Murmur3Partitioner": lambda position: str(position - 2**63),
    "RandomPartitioner": lambda position: str(position << 63),
    "ByteOrderedPartitioner": lambda position: f"{position:016x}",
}


def initial_tokens(index: int, nodes: int, options: Mapping[str, object]) -> list[str]:
    """Return the tokens of the node `index`.

    The ring is cut into equal slots, which go to the nodes in turn. With 3 nodes of 2 tokens each
    there are 6 slots, and node 1 gets slots 1 and 4.
    """
    partitioner = str(options.get("partitioner", DEFAULT_PARTITIONER)).rpartition(".")[2]
    per_node = options.get("num_tokens", DEFAULT_NUM_TOKENS)
    if "initial_token" in options:
        raise ConfigError("options cannot set 'initial_token' for several nodes at once.")
    if partitioner not in _TOKEN_AT:
        raise ConfigError(
            f"With several nodes, options['partitioner'] must be one of {', '.join(_TOKEN_AT)}."
        )
    if type(per_node) is not int or per_node < 1:
        raise ConfigError(f"options['num_tokens'] must be 1 or more, not {per_node!r}.")
    total = nodes * per_node
    # The middle of each slot, because the ring's lowest token cannot be owned.
    positions = ((2 * slot + 1) * 2**63 // total for slot in range(index, total, nodes))
    return [_TOKEN_AT[partitioner](position) for position in positions]
