"""The protocol's primitive types: `Reader` parses them, and the functions encode them."""

from fastcass.errors import ClusterError

PROTOCOL_VERSION = 4
# The limit for a cell, and for one row of an array. It must equal MOST_BYTES in csrc/fields.pxd.
MAX_CELL_BYTES = 256 << 20
CELL_LIMIT = f"the limit of {MAX_CELL_BYTES >> 20} MiB"


class MalformedReplyError(ClusterError):
    """A reply that breaks the protocol."""


def malformed(detail: str) -> MalformedReplyError:
    return MalformedReplyError(
        f"The reply is malformed: {detail}. Check that the address is a CQL port and that nothing "
        "on the way alters the traffic."
    )


class Reader:
    """A cursor that never moves past the end of its buffer."""

    __slots__ = ("_data", "position")

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        self.position = 0

    def take(self, size: int) -> memoryview:
        end = self.position + size
        if size < 0 or end > len(self._data):
            raise malformed(f"{size} bytes wanted at offset {self.position} of {len(self._data)}")
        taken = self._data[self.position : end]
        self.position = end
        return taken

    @property
    def at_end(self) -> bool:
        return self.position == len(self._data)

    def rest(self) -> memoryview:
        return self.take(len(self._data) - self.position)

    def since(self, start: int) -> bytes:
        return bytes(self._data[start : self.position])

    def skip_if(self, expected: bytes) -> bool:
        """Step over `expected` if it comes next."""
        end = self.position + len(expected)
        found = bytes(self._data[self.position : end]) == expected
        if found:
            self.position = end
        return found

    def short(self) -> int:
        return int.from_bytes(self.take(2))

    def int32(self) -> int:
        return int.from_bytes(self.take(4), signed=True)

    def count(self) -> int:
        count = self.int32()
        if count < 0:
            raise malformed(f"a count of {count}")
        return count

    def unsigned_vint(self) -> int:
        """Read a variable-length integer. Each leading 1 bit of its first byte adds one byte."""
        first = self.take(1)[0]
        extra = 8 - (first ^ 0xFF).bit_length()
        return (first & 0xFF >> extra) << 8 * extra | int.from_bytes(self.take(extra))

    def string(self) -> str:
        return str(self.take(self.short()), "utf-8", "replace")

    def short_bytes(self) -> bytes:
        return bytes(self.take(self.short()))

    def value(self) -> bytes | None:
        """Read a four-byte length and that many bytes. A negative length is a null."""
        return None if (view := self.view()) is None else bytes(view)

    def view(self) -> memoryview | None:
        """As `value`, without a copy."""
        size = self.int32()
        return None if size < 0 else self.take(size)


def short(number: int) -> bytes:
    return number.to_bytes(2)


def int32(number: int) -> bytes:
    return number.to_bytes(4, signed=True)


def short_bytes(data: bytes) -> bytes:
    return short(len(data)) + data


def string(text: str) -> bytes:
    return short_bytes(text.encode())


def value(data: bytes | None) -> bytes:
    return int32(-1) if data is None else int32(len(data)) + data
