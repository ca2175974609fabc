from collections.abc import Sequence
from typing import Literal, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer

from fastcass._cql.page import Origin

NUMBERS: tuple[str, ...]

class CellError(Exception): ...

class Rows:
    columns: int
    nbytes: int
    def __init__(self, columns: int) -> None: ...
    def __len__(self) -> int: ...
    def extend(
        self, data: memoryview, row_count: int, max_bytes: int, origin: Origin
    ) -> tuple[int, int] | None: ...
    def drop_nulls(self, required: Sequence[tuple[int, bool]]) -> int: ...
    def shuffle(self, seed: int) -> None: ...
    def select(self, order: list[int]) -> None: ...
    @overload
    def values(
        self, start: int, stop: int, column: int, as_text: Literal[False]
    ) -> list[bytes | None]: ...
    @overload
    def values(
        self, start: int, stop: int, column: int, as_text: bool
    ) -> Sequence[bytes | str | None]: ...
    def origin(self, row: int) -> Origin: ...

class Decoder:
    # Each field is a `Field` of `_decode/outputs.py`, which is a layer above.
    def __init__(self, fields: Sequence[tuple[object, ...]], strides: Sequence[int]) -> None: ...
    def measure(self, spans: list[tuple[Rows, int, int]]) -> dict[int, int]: ...
    def decode(
        self,
        batches: list[
            tuple[list[tuple[Rows, int, int]], Buffer | NDArray[np.uint8], tuple[int, ...]]
        ],
    ) -> None: ...
