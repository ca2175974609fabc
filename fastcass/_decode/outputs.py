"""The plan of a batch: its arrays and lists, and the fields that lead from columns to arrays."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcass._cql.types import CqlType
from fastcass._native.decoder import Vocabulary
from fastcass._util.containers import Masked, Padded, Ragged


class Field(NamedTuple):
    """How the decoder writes one column into an array. `csrc/fields.pxd` describes the members."""

    column: int
    encoding: str
    source: str
    target: str
    count: int  # type: ignore[assignment]
    fill: bytes | None
    array: int = 0
    offset: int = 0
    extent: str = "fixed"
    role: str = "values"
    nulls: str = "raise"
    group: int = 1
    pad: bytes | None = None
    path: tuple[int, ...] = ()
    limit: int = 0
    takes_empty: bool = False
    takes_empty_element: bool = False
    is_swapped: bool = False
    keys: Vocabulary | None = None
    categories: Vocabulary | None = None
    unknown: int | None = None
    buckets: int = 0

    @property
    def can_lack_value(self) -> bool:
        """Whether a row may have no value for it although the column's own cell is not null."""
        return bool(self.path) or self.encoding == "mapped"


class ArrayOutput(NamedTuple):
    dtype: str  # A NumPy name, or "bfloat16".
    shape: tuple[int, ...]  # Of one row or, if the array is measured, of one item.
    fields: tuple[Field, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * storage_dtype(self.dtype).itemsize

    @property
    def is_measured(self) -> bool:
        """Whether its size is known only from the rows of each batch."""
        return self.fields[0].extent in ("ragged", "longest") and self.fields[0].role == "values"


class ListOutput(NamedTuple):
    column: int
    type: CqlType
    fill: Any
    path: tuple[int, ...] = ()


class PairOutput(NamedTuple):
    """The values of a `Ragged`, `Padded` or `Masked`, and their offsets, lengths or mask."""

    container: type[Ragged | Padded | Masked]
    values: "ArrayOutput | PairOutput"
    description: ArrayOutput


Output = ArrayOutput | ListOutput | PairOutput


def leaves(output: Output) -> list[ArrayOutput | ListOutput]:
    """Return the arrays and lists of `output`, with values before the array that describes them."""
    if isinstance(output, PairOutput):
        return [*leaves(output.values), output.description]
    return [output]


def storage_dtype(dtype: str) -> np.dtype[Any]:
    """Return the NumPy dtype that holds `dtype`. bfloat16 is held as uint16."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)
