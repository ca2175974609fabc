"""The tables that are measured: their schemas, their seeded rows and the batches read from them."""

import math
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bench.harness import events

if TYPE_CHECKING:
    import fastcass

KEYSPACE = "fastcass_bench"
SEED = 0

_LENGTH_BYTES = 4  # The protocol puts a length before each cell and each element of a list.


@dataclass(frozen=True)
class Field:
    """A column whose cells all have the same size."""

    name: str
    kind: str  # int, float, list, vector, blob, or one of `events.CQL_TYPES`.
    length: int = 1  # Elements in a list, vector or blob.

    @property
    def cql_type(self) -> str:
        collections = {"list": "frozen<list<float>>", "vector": f"vector<float,{self.length}>"}
        return (collections | events.CQL_TYPES).get(self.kind, self.kind)

    @property
    def dtype(self) -> str:
        if self.is_encoded:
            return events.DTYPES.get(self.kind, "int64")
        return {"int": "int32", "blob": "uint8"}.get(self.kind, "float32")

    @property
    def is_encoded(self) -> bool:
        """Whether its values must be turned into numbers."""
        return self.kind in events.CQL_TYPES

    @cached_property
    def cell_bytes(self) -> int:
        if self.is_encoded:
            return len(self.random_cells(1, np.random.default_rng(SEED))[0])
        element = np.dtype(self.dtype).itemsize
        if self.kind == "list":
            return _LENGTH_BYTES + self.length * (_LENGTH_BYTES + element)
        return self.length * element

    def random_cells(self, count: int, random: np.random.Generator) -> list[bytes]:
        if self.is_encoded:
            return events.random_cells(self.kind, self.name, count, random)
        shape = (count, self.length)
        if self.kind == "blob":
            return _cells(random.integers(256, size=shape, dtype="uint8"))
        if self.kind == "int":
            return _cells(random.integers(10, size=shape).astype(">i4"))
        floats = random.random(shape, dtype="float32").astype(">f4")
        if self.kind != "list":
            return _cells(floats)
        words = np.full((count, 1 + 2 * self.length), floats.itemsize, ">i4")
        words[:, 0] = self.length
        words[:, 2::2] = floats.view(">i4")
        return _cells(words)


@dataclass(frozen=True)
class Workload:
    """A table of `partitions` partitions, numbered from 0, as are the rows within each.

    A batch has one array for each of `outputs`. Several fields in one output form a matrix.
    """

    name: str
    outputs: tuple[tuple[Field, ...], ...]
    partitions: int
    rows_per_partition: int = 1
    batch_size: int = 256
    keyspace: str = KEYSPACE
    prefix: str = ""  # Of the table's name.

    @property
    def table_name(self) -> str:
        return f'"{self.keyspace}"."{self.prefix}{self.name}"'

    @property
    def key_is_read(self) -> bool:
        """Whether the key is the first two fields. Otherwise it is ints, which no batch holds."""
        return self.fields[0].kind == "user"

    @property
    def key(self) -> tuple[str, ...]:
        """The partition key, and then the clustering key if there is one."""
        if self.key_is_read:
            return tuple(field.name for field in self.fields[:2])
        return ("id", "step") if self.rows_per_partition > 1 else ("id",)

    @property
    def fields(self) -> list[Field]:
        return [field for output in self.outputs for field in output]

    @property
    def rows(self) -> int:
        return self.partitions * self.rows_per_partition

    @property
    def row_bytes(self) -> int:
        """What one row takes up in a page. All figures in bytes count these."""
        return sum(_LENGTH_BYTES + field.cell_bytes for field in self.fields)

    def partitions_for(self, size: int) -> int:
        """How many partitions make `size` bytes of pages."""
        return math.ceil(size / (self.row_bytes * self.rows_per_partition))

    def key_of(self, row: int) -> tuple[int, ...]:
        return divmod(row, self.rows_per_partition)[: len(self.key)]

    @property
    def stored_columns(self) -> dict[str, str]:
        """The CQL type of each column, with the key first."""
        return dict.fromkeys(self.key, "int") | {each.name: each.cql_type for each in self.fields}

    def stored_cells(self, row: int, cells: tuple[bytes, ...]) -> list[bytes]:
        """Return the cells of `stored_columns`, given one of `random_rows`."""
        if self.key_is_read:
            return [*events.key_cells(*self.key_of(row)), *cells[2:]]
        return [*(struct.pack(">i", part) for part in self.key_of(row)), *cells]

    def random_rows(self, count: int, random: np.random.Generator) -> list[tuple[bytes, ...]]:
        """The cells of `fields`, serialised as in the protocol."""
        columns = [field.random_cells(count, random) for field in self.fields]
        return list(zip(*columns, strict=True))

    def table(self, address: str) -> "fastcass.Table":
        import fastcass  # Here, since the peers' processes load this module too.

        return fastcass.Table(self.table_name, [*map(_entry, self.outputs)], cluster=address)


def _cells(matrix: NDArray[np.generic]) -> list[bytes]:
    return [row.tobytes() for row in matrix]


def _entry(output: tuple[Field, ...]) -> "fastcass.Column | fastcass.Stack":
    import fastcass

    if len(output) > 1:
        return fastcass.Stack([field.name for field in output])
    (field,) = output
    if field.is_encoded:
        return fastcass.Column(field.name, **events.options(field.kind, field.name))
    return fastcass.Column(field.name, dtype=field.dtype if field.kind == "blob" else None)


def _labelled(*features: Field) -> tuple[tuple[Field, ...], ...]:
    return features, (Field("label", "int"),)


_READINGS = (Field("level", "float"),), (Field("flow", "float"),), (Field("status", "int"),)
_EVENT = (
    Field("user", "user"),
    Field("at", "time"),
    Field("amount", "decimal"),
    Field("country", "category"),
    Field("device", "category"),
    Field("signals", "map", len(events.WORDS["signals"])),
    Field("tags", "set", events.TAGS_IN_ROW),
)

# Each is sized so that one node on a small machine needs a few seconds to send it.
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("tabular", _labelled(*(Field(f"f{i:02}", "float") for i in range(16))), 400_000),
        Workload("series", _READINGS, 1_500, rows_per_partition=1_000),
        Workload("list", _labelled(Field("features", "list", 128)), 350_000),
        Workload("vector", _labelled(Field("embedding", "vector", 768)), 250_000),
        Workload("blob3k", _labelled(Field("image", "blob", 3_072)), 250_000),
        Workload("blob110k", _labelled(Field("image", "blob", 110_000)), 15_000, batch_size=64),
        Workload("events", tuple((field,) for field in _EVENT), 2_000, rows_per_partition=100),
    )
}
PLAIN_WORKLOADS = [name for name, each in WORKLOADS.items() if not each.key_is_read]
