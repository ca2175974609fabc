"""Converts a peer's pages to the batches that fastcass gives, in the fastest way that we know."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, starmap
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from bench.harness import events
from bench.harness.workloads import Field, Workload

Batch = tuple[NDArray[Any], ...]

_EPOCH, _MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)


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
    if field.is_encoded:
        return _encoder(field)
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


def _encoder(field: Field) -> Callable[[Iterable[Any], int], NDArray[Any]]:
    """The job of fastcass's `Column` options, on the Python values of any driver."""
    words, shape = events.WORDS.get(field.name, []), (-1, field.length)[: 1 + (field.length > 1)]
    index_of, known_keys = (
        {word: n for n, word in enumerate(words)}.__getitem__,
        itemgetter(*words or [0]),
    )
    numbers: dict[str, Callable[[Iterable[Any]], Iterable[Any]]] = {
        "user": lambda values: (
            xxh3_64_intdigest(each.encode()) % events.BUCKETS for each in values
        ),
        "time": lambda values: (
            (each.replace(tzinfo=None) - _EPOCH) // _MILLISECOND for each in values
        ),
        "decimal": lambda values: map(float, values),
        "category": lambda values: map(index_of, values),
        "map": lambda values: chain.from_iterable(map(known_keys, map(_as_dict, values))),
        "set": lambda values: map(index_of, chain.from_iterable(map(sorted, values))),
    }
    convert, stored = numbers[field.kind], "int64" if field.kind == "time" else field.dtype
    return lambda values, count: (
        np.fromiter(convert(values), stored, count * field.length).view(field.dtype).reshape(shape)
    )


def _as_dict(entries: Any) -> dict[str, float]:
    """cassandra-driver's own map serialises each key that it is asked for."""
    return entries if type(entries) is dict else dict(entries._items)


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
