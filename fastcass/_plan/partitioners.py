"""Each partitioner's tokens as integers, so that the rest of the plan needs no special case."""

from abc import ABC, abstractmethod

from cassandra.metadata import MD5Token, Murmur3Token

from fastcass._plan.ring import TokenRange


class Partitioner(ABC):
    name: str  # As states and caches record it.
    ring: TokenRange
    is_uniform = True

    @abstractmethod
    def encode(self, token: int) -> bytes:
        """Return the bytes that bind `token` to a marker."""

    @abstractmethod
    def token_of(self, key: bytes) -> int: ...

    def decode(self, data: bytes) -> int:
        return int.from_bytes(data, signed=True)

    def parse(self, text: str) -> int:
        """Parse a token as the system tables spell it."""
        return int(text)


class Murmur3(Partitioner):
    name = "Murmur3Partitioner"
    ring = TokenRange(-(2**63), 2**63 - 1)

    def encode(self, token: int) -> bytes:
        return token.to_bytes(8, signed=True)

    def token_of(self, key: bytes) -> int:
        return int(Murmur3Token.hash_fn(key))


class Random(Partitioner):
    name = "RandomPartitioner"
    ring = TokenRange(-1, 2**127)

    def encode(self, token: int) -> bytes:
        return token.to_bytes(token.bit_length() // 8 + 1, signed=True)

    def token_of(self, key: bytes) -> int:
        return int(MD5Token.hash_fn(key))


class ByteOrdered(Partitioner):
    """The partitioner whose tokens are the keys themselves, and so have no maximum.

    We cut the ring only at 8-byte prefixes, which we hold as integers.
    """

    name = "ByteOrderedPartitioner"
    ring = TokenRange(0, 2**64)
    is_uniform = False

    def encode(self, token: int) -> bytes:
        """Return the 8-byte prefix, or the empty token for either end of the ring."""
        return b"" if token in self.ring else token.to_bytes(8)

    def token_of(self, key: bytes) -> int:
        """Return the first 8-byte prefix that does not sort before `key`."""
        return max(1, int.from_bytes(key[:8].ljust(8, b"\0")) + (len(key) > 8))

    def decode(self, data: bytes) -> int:
        return self.token_of(data)

    def parse(self, text: str) -> int:
        return self.token_of(bytes.fromhex(text))


MURMUR3 = Murmur3()
PARTITIONERS = {
    "Murmur3Partitioner": MURMUR3,
    "RandomPartitioner": Random(),
    "DefaultPartitioner": Random(),  # Of Amazon Keyspaces.
    "ByteOrderedPartitioner": ByteOrdered(),
}
