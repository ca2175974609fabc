"""The seam between rows and batches: a format decodes rows into a slab.

A slab is one block of memory that holds all arrays of a batch. A format knows the layout of the
arrays, and `Slabs` know the kind of memory, so any format works with any framework.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.faults import Fault
from fastcass._decode.fields import Selected
from fastcass._native.decoder import CellError, Rows
from fastcass._spec.columns import Batch, Builder

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Buffer

Memory: TypeAlias = "Buffer | NDArray[np.uint8]"
Slab = TypeVar("Slab")

Span = tuple[Rows, int, int]  # Some rows, from a start up to a stop.

# Given a size, returns unshared memory to decode into, and the slab that owns that memory.
Take = Callable[[int], tuple[Memory, Slab]]

TakeAll = Callable[[Sequence[int]], Sequence[tuple[Memory, Slab]]]  # The same, for several sizes.

Wanted = tuple[list[Span], int | None]  # The `spans` and `rows` of `BatchFormat.decode`.

# Given a column or a field, and whether to pass over nulls, returns the table's first cell of it.
FirstValue = Callable[[Selected, bool], bytes | None]


class Placement(NamedTuple):
    """Where one array of a batch lies, in bytes from the start of the slab."""

    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: str  # A NumPy name, or "bfloat16".
    storage: np.dtype[np.generic]  # The dtype that holds its bits in NumPy.


@dataclass(slots=True)
class Decoded(Generic[Slab]):
    """A decoded batch before delivery: its values are in `slab`, but no array views them yet."""

    slab: Slab
    size: int  # In bytes.
    parts: Sequence[object]  # For each array a `Placement`, and for anything else its value.
    build: Builder

    def batch(self, view: Callable[[Slab, Placement], object]) -> Batch:
        slab = self.slab
        return self.build([view(slab, p) if type(p) is Placement else p for p in self.parts])


class BatchFormat(Protocol):
    """Decodes rows into batches. A format is immutable, so many threads may use it at once."""

    @property
    def row_bytes(self) -> int:
        """The bytes that each row takes in a slab, apart from any ragged values."""

    @property
    def python_columns(self) -> Sequence[int]:
        """The numbers of the columns that become a Python object for each value."""
        return ()

    def decode(self, spans: list[Span], rows: int | None, take: Take[Slab]) -> Decoded[Slab]:
        """Decode `spans`, which hold `rows` rows. `rows=None` is one sample with no batch axis.

        Raises `CellError` for a cell that does not fit.
        """

    def decode_all(self, batches: Sequence[Wanted], take: TakeAll[Slab]) -> list[Decoded[Slab]]:
        """Decode several batches. A format can thereby release the GIL once for all of them."""
        return [self.decode(spans, rows, lambda size: take([size])[0]) for spans, rows in batches]

    def explain(self, error: CellError, columns: Sequence[ColumnSpec]) -> Fault: ...
