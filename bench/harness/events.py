"""The columns of the events table, as an application keeps them. Each has cells of one size."""

import struct
from typing import Any

import numpy as np

BUCKETS = 1 << 20
WORDS = {
    "country": [f"c{number:02}" for number in range(40)],
    "device": [f"device{number}" for number in range(8)],
    "signals": [f"signal{number:02}" for number in range(12)],
    "tags": [f"tag{number:02}" for number in range(30)],
}
TAGS_IN_ROW = 3
CQL_TYPES = {
    "user": "text",
    "time": "timestamp",
    "decimal": "decimal",
    "category": "text",
    "map": "map<text, double>",
    "set": "set<text>",
}
DTYPES = {"time": "datetime64[ms]", "decimal": "float32", "map": "float32"}  # The rest are int64.

_START = 1_767_225_600_000


def options(kind: str, name: str) -> dict[str, Any]:
    """Return the options of the `Column` that makes an array of it."""
    return {
        "user": {"hash_buckets": BUCKETS},
        "time": {},
        "decimal": {"dtype": "float32"},
        "map": {"keys": WORDS.get(name), "dtype": "float32"},
    }.get(kind, {"categories": WORDS.get(name)})


def key_values(partition: int, step: int) -> tuple[str, int]:
    return f"user{partition:08}", _START + 1000 * step


def key_cells(partition: int, step: int) -> tuple[bytes, bytes]:
    user, milliseconds = key_values(partition, step)
    return user.encode(), struct.pack(">q", milliseconds)


def random_cells(kind: str, name: str, count: int, random: np.random.Generator) -> list[bytes]:
    if kind in ("user", "time"):
        return [key_cells(0, 0)[kind == "time"]] * count
    if kind == "decimal":  # From 400.00 to 80,000.00, which takes three bytes.
        cents = random.integers(40_000, 8_000_000, count).tolist()
        return [struct.pack(">i", 2) + each.to_bytes(3) for each in cents]
    words = [word.encode() for word in WORDS[name]]
    if kind == "category":
        return [words[each] for each in random.integers(len(words), size=count)]
    sized = [struct.pack(">i", len(word)) + word for word in words]
    if kind == "set":
        picks = np.sort(random.random((count, len(words))).argsort()[:, :TAGS_IN_ROW]).tolist()
        return [struct.pack(">i", TAGS_IN_ROW) + b"".join(sized[n] for n in own) for own in picks]
    entries = (
        (key + struct.pack(">id", 8, value) for key, value in zip(sized, own, strict=True))
        for own in random.random((count, len(words))).tolist()
    )
    return [struct.pack(">i", len(words)) + b"".join(own) for own in entries]
