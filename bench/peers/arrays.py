"""Converts a peer's pages to the batches that fastcass gives, in the fastest way that we know."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.harness.workloads import Field, Workload

Batch = tuple[NDArray[Any], ...]


def collator(
    workload: Workload, by_name: bool = False, raw_vectors: bool = False
) -> Callable[[Sequence[Any]], Batch]:
    """A function from rows, which are tuples or else dicts, to one array for each output.

    With `raw_vectors`, a vector comes as the bytes that the server sent.
    """
    keys = {field: field.name if by_name else i for i, field in enumerate(workload.fields)}
    converters = [
        (itemgetter(*(keys[field] for field in output)), converter(output, raw_vectors))
        for output in workload.outputs
    ]
    return lambda rows: tuple(convert(map(pick, rows), len(rows)) for pick, convert in converters)


def converter(
    output: tuple[Field, ...], raw_vectors: bool = False
) -> Callable[[Iterable[Any], int], NDArray[Any]]:
    """A function from an output's Python values, and their number, to its array."""
    field = output[0]
    width = len(output) * field.length
    if width == 1:
        return lambda values, count: np.fromiter(values, field.dtype, count)
    if raw_vectors and field.kind == "vector":
        return lambda values, count: (
            np.frombuffer(b"".join(values), ">f4").astype(field.dtype).reshape(count, width)
        )
    # Packing Python's numbers is quicker than both np.array and np.fromiter.
    pack = struct.Struct(f"{width}{np.dtype(field.dtype).char}").pack

    def matrix(values: Iterable[Any], count: int) -> NDArray[Any]:
        packed = values if field.kind == "blob" else starmap(pack, values)
        return np.frombuffer(bytearray().join(packed), field.dtype).reshape(count, width)

    return matrix


def stacked(workload: Workload, column: Callable[[Field], NDArray[Any]]) -> Batch:
    """One array for each output, from a peer that gives columns."""
    return tuple(
        np.stack([*map(column, output)], axis=1) if len(output) > 1 else column(output[0])
        for output in workload.outputs
    )


def rebatched(pages: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Batches are views of the pages. Only one that spans pages is copied."""
    parts, held = list[Batch](), 0
    for page in pages:
        start, count = 0, len(page[0])
        while start < count:
            stop = min(count, start + size - held)
            parts.append(tuple(array[start:stop] for array in page))
            held, start = held + stop - start, stop
            if held == size:
                yield _joined(parts)
                parts, held = [], 0
    if parts:
        yield _joined(parts)


def _joined(parts: list[Batch]) -> Batch:
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))
