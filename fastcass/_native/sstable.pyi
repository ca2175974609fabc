from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer

Order: TypeAlias = tuple[str, bool, Callable[[bytes], Any]]
_Stored: TypeAlias = Sequence[tuple[int, int, bool, int]]

MAX_ROW_BYTES: int

class FormatError(Exception): ...

class TableLayout:
    def __init__(
        self,
        key_count: int,
        clustering: Sequence[Order],
        columns: Sequence[tuple[str, bool, Order, int]],
        outputs: Sequence[tuple[str, int]],
        now: int,
    ) -> None: ...

class FileLayout:
    def __init__(
        self,
        is_nb: bool,
        bases: Sequence[int],
        clustering_widths: Sequence[int],
        regular: _Stored,
        static: _Stored,
    ) -> None: ...

class Merger:
    consumed: int
    partitions: int
    is_done: bool
    def __init__(
        self,
        layout: TableLayout,
        files: Sequence[tuple[FileLayout, Callable[[int, int, int], Buffer], int, int]],
        low: int,
        high: int,
    ) -> None: ...
    def fill(self, page: Buffer) -> tuple[int, int, int, bool]: ...

def join_chunks(stored: Buffer, ends: NDArray[np.int64], wrapping: str, joined: Buffer) -> int: ...
def check_chunks(data: Buffer, chunk_bytes: int, crcs: Buffer) -> None: ...
def token_of(key: Buffer) -> int: ...
def read_index(data: Buffer, until: int = ...) -> tuple[bytes, int]: ...
def read_summary(block: Buffer, count: int) -> bytes: ...
