"""Seeking in the format `da`, by the trie of Partitions.db.

The path of a key is 0x40, its token with the sign bit flipped, and then the key itself. The trie
holds only as much of each path as tells it from its neighbours.
"""

import struct
from typing import NamedTuple

from fastcass._cql.wire import Reader
from fastcass._native.sstable import token_of
from fastcass._sources.snapshot.data import Data
from fastcass._sources.snapshot.storage import File

# The bits of each pointer, by the type of node.
_SINGLE = {2: 8, 4: 16}
_SPARSE = dict(zip(range(5, 10), (8, 12, 16, 24, 40), strict=True))
_DENSE = dict(zip(range(10, 16), (12, 16, 24, 32, 40, 64), strict=True))
_MAX_NODE_BYTES = 3 + 256 * 8 + 9


class _Node(NamedTuple):
    children: dict[int, int]  # The position of each, by the byte of its edge, in ascending order.
    payload: int | None


class TrieIndex:
    def __init__(self, partitions: File, rows: File, data: Data) -> None:
        self.file, self._rows, self._data = partitions, rows, data
        if partitions.size < 24:
            raise partitions.damaged("it has no footer")
        keys_at, _, self._root = struct.unpack(">qqq", partitions.peek(partitions.size - 24, 24))
        with partitions.parsing():
            keys = Reader(partitions.peek(keys_at, 2 * 0x10001 + 24))
            self._first_token, self._last_token = (token_of(keys.short_bytes()) for _ in range(2))
        if keys_at + keys.position != partitions.size - 24 or self._first_token > self._last_token:
            raise partitions.damaged("its footer is wrong")

    def position_after(self, token: int) -> int | None:
        """Return the position of the first partition above `token`, or None if there is none."""
        if not self._first_token <= token < self._last_token:
            return 0 if token < self._first_token else None
        at, greater = self._root, None  # The latter is the nearest branch to the right.
        for edge in b"\x40" + (token + 1 + 2**63).to_bytes(8):
            node = self._node(at)
            if node.payload is not None:  # Its path ends here, so only its key can tell.
                position = self._position(node.payload)
                if self._token_at(position) > token:
                    return position
            greater = next((child for e, child in node.children.items() if e > edge), greater)
            if edge not in node.children:
                break
            at = node.children[edge]
        else:
            greater = at
        if greater is None:
            raise self.file.damaged("it lacks its last key")
        return self._leftmost(greater)

    def check_end(self) -> None:
        self.position_after(self._last_token - 1)

    def _leftmost(self, at: int) -> int:
        while (node := self._node(at)).payload is None:
            if not node.children:
                raise self.file.damaged("a branch has no key")
            at = next(iter(node.children.values()))
        return self._position(node.payload)

    def _position(self, payload: int) -> int:
        """A partition with an index of its rows has its position in Rows.db, after its key."""
        if payload < 0:
            return ~payload
        with self._rows.parsing():
            key_size = int.from_bytes(self._rows.peek(payload, 2))
            return Reader(self._rows.peek(payload + 2 + key_size, 9)).unsigned_vint()

    def _token_at(self, position: int) -> int:
        data = self._data.read(position, position + 2)
        end = 2 + int.from_bytes(data[:2])
        return token_of(
            (data if end <= len(data) else self._data.read(position, position + end))[2:end]
        )

    def _node(self, at: int) -> _Node:
        with self.file.parsing():
            reader = Reader(self.file.peek(at, _MAX_NODE_BYTES))
            kind, low = divmod(reader.take(1)[0], 16)
            edges, distances = _children(reader, kind, low)
            pairs = zip(edges, distances, strict=True)
            children = {edge: at - distance for edge, distance in pairs if distance}
            if not low or kind in (1, 3):
                return _Node(children, None)
            size = low - 7 if low >= 8 and reader.take(1) else low  # A byte of the key's hash.
            return _Node(children, int.from_bytes(reader.take(size), signed=True))


def _children(reader: Reader, kind: int, low: int) -> tuple[bytes | range, list[int]]:
    """Return the edges of a node, and how far back each child is. `low` ends its first byte."""
    if kind == 0:
        return b"", []
    if kind in (1, 3):
        distance = low if kind == 1 else low << 8 | reader.take(1)[0]
        return bytes(reader.take(1)), [distance]
    edges: bytes | range
    if kind in _DENSE:
        first, more = reader.take(2)
        edges, bits = range(first, first + more + 1), _DENSE[kind]
    elif kind in _SPARSE:
        edges, bits = bytes(reader.take(reader.take(1)[0])), _SPARSE[kind]
    else:
        edges, bits = bytes(reader.take(1)), _SINGLE[kind]
    digits, each = reader.take(-(-len(edges) * bits // 8)).hex(), bits // 4
    return edges, [int(digits[at : at + each], 16) for at in range(0, len(edges) * each, each)]
