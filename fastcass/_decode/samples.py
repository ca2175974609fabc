"""The format of `sequences` and `partitions`, whose samples are made of several rows.

It decodes the members of a batch's samples as ordinary rows, and gives each array a further axis.
Overlapping sequences would decode each row many times. So for those, all members of a window are
decoded once, and each batch is copied out of the result, unless it would dwarf the window.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.base import Decoded, Memory, Placement, Slab, Span, Take, TakeAll, Wanted
from fastcass._decode.faults import Fault
from fastcass._native.decoder import CellError, Links, Rows, gather_sequences
from fastcass._native.pool import ALIGNMENT
from fastcass._spec.columns import Batch, Builder
from fastcass._spec.stages import Grouping, Sequences
from fastcass._util.containers import Padded, Ragged

if TYPE_CHECKING:
    from fastcass._decode.arrays import ArrayFormat

_INT64 = np.dtype(np.int64)
# A decoded window may take this many times its stored size or, if that is more, this many bytes.
_MAX_GROWTH, _SMALL_WINDOW_BYTES = 4, 4 << 20


class _Window:
    """The members of one window's samples. It is kept in `Rows.links`, and so dies with them."""

    def __init__(self, samples: Rows) -> None:
        found = {o.members.first: o.members.page for o in samples.origins() if o.members}
        firsts, bases = sorted(found), []
        members = Rows(found[firsts[0]].column_count, samples.table)
        for page in map(found.__getitem__, firsts):
            bases.append(len(members))
            members.extend(page.data, page.row_count, 1 << 62, page.origin)
        self.links = Links(members, np.array(firsts, np.int64), np.array(bases, np.int64))
        self._arrays: dict[object, list[NDArray[np.uint8]] | None] = {}
        self._decoding = threading.Lock()

    @classmethod
    def of(cls, samples: Rows) -> "_Window":
        samples.links = window = samples.links or cls(samples)
        return window

    def arrays(self, row_format: "ArrayFormat") -> list[NDArray[np.uint8]] | None:
        """Return the bytes of each array of all members, or None if too large or one is faulty."""
        members = self.links.members
        most_bytes = max(_MAX_GROWTH * members.nbytes, _SMALL_WINDOW_BYTES)
        if len(members) * row_format.row_bytes > most_bytes:
            return None
        with self._decoding:
            if row_format not in self._arrays:
                self._arrays[row_format] = None
                with suppress(CellError):  # It is an error only once a batch holds that row.
                    found = row_format.decode([(members, 0, len(members))], len(members), _scratch)
                    self._arrays[row_format] = [_bytes_of(found.slab, p) for p in found.parts]
            return self._arrays[row_format]


def members_of(spans: list[Span]) -> tuple[list[Span], NDArray[np.int64]]:
    """Return the members of the samples in `spans`, and how many each sample has."""
    found = [_Window.of(rows).links.expand(rows, start, stop) for rows, start, stop in spans]
    counts = np.frombuffer(b"".join(own for _, own in found), np.int64)
    return [(rows, 0, len(rows)) for rows, _ in found], counts


class SampleFormat:
    """The `BatchFormat` of samples whose members have the format `rows`."""

    def __init__(self, rows: "ArrayFormat", grouping: Grouping) -> None:
        self.rows, self._grouping = rows, grouping
        is_sequence = isinstance(grouping, Sequences)
        self._length = grouping.length if isinstance(grouping, Sequences) else grouping.last
        overlaps = isinstance(grouping, Sequences) and 2 * grouping.stride <= grouping.length
        self._gathers = overlaps and rows.is_fixed
        self._decode = self._sequences if is_sequence else self._partitions
        self._layout = lru_cache(maxsize=4)(partial(_sequence_layout, rows, self._length or 0))

    @property
    def row_bytes(self) -> int:
        return self.rows.row_bytes * (self._length or 1)

    @property
    def python_columns(self) -> Sequence[int]:
        return self.rows.python_columns

    def decode(self, spans: list[Span], rows: int | None, take: Take[Slab]) -> Decoded[Slab]:
        return self.decode_all([(spans, rows)], lambda sizes: [take(sizes[0])])[0]

    def decode_all(self, batches: Sequence[Wanted], take: TakeAll[Slab]) -> list[Decoded[Slab]]:
        windows = {rows for spans, _ in batches for rows, _, _ in spans} if self._gathers else ()
        arrays = {rows: _Window.of(rows).arrays(self.rows) for rows in windows}
        if arrays and all(arrays.values()):
            return self._gathered(batches, take, arrays)
        return [self._decode(*batch, lambda size: take([size])[0]) for batch in batches]

    def joined_with(self, others: Sequence[Self]) -> Self:
        return type(self)(self.rows.joined_with([each.rows for each in others]), self._grouping)

    def explain(self, error: CellError, columns: Sequence[ColumnSpec]) -> Fault:
        return self.rows.explain(error, columns)

    def _gathered(
        self, batches: Sequence[Wanted], take: TakeAll[Slab], arrays: dict[Rows, Any]
    ) -> list[Decoded[Slab]]:
        layouts, length = [self._layout(count) for _, count in batches], self._length or 0
        slabs, copies, decoded = take([size for size, _ in layouts]), [], []
        for (spans, count), (size, parts), (memory, slab) in zip(
            batches, layouts, slabs, strict=True
        ):
            done = 0
            for rows, start, stop in spans:
                for part, array in zip(parts, arrays[rows], strict=True):
                    each = part.size // (count or 1)
                    at, links = part.offset + done * each, rows.links.links
                    copies.append((links, rows, start, stop, array, each // length, memory, at))
                done += stop - start
            decoded.append(Decoded(slab, size, parts, self.rows.build))
        gather_sequences(copies, length)
        return decoded

    def _sequences(self, spans: list[Span], count: int | None, take: Take[Slab]) -> Decoded[Slab]:
        members, counts = members_of(spans)
        decoded = self.rows.decode(members, int(counts.sum()), take)
        if count is not None:
            decoded.parts = [
                part._replace(shape=(count, self._length or 0, *part.shape[1:]))
                if isinstance(part, Placement)
                else _divided(part, counts)
                for part in decoded.parts
            ]
        return decoded

    def _partitions(self, spans: list[Span], count: int | None, take: Take[Slab]) -> Decoded[Slab]:
        """Each array becomes a `Ragged` or, with a length, a `Padded`."""
        (members, counts), length = members_of(spans), self._length
        if count is None and not length:
            return self.rows.decode(members, int(counts[0]), take)
        flat = self.rows.decode(members, int(counts.sum()), _scratch)
        batch_axis = () if count is None else (count,)
        extents = counts.reshape(batch_axis) if length else np.append(0, np.cumsum(counts))
        parts, end = list[Any](), 0
        for part in flat.parts:
            if not isinstance(part, Placement):
                parts.append(part if count is None else _divided(part, counts))
                continue
            shape = (*batch_axis, length, *part.shape[1:]) if length else part.shape
            parts.append(_placed(end, shape, part.dtype, part.storage))
            parts.append(_placed(_end_of(parts[-1]), extents.shape, "int64", _INT64))
            end = _end_of(parts[-1])
        memory, slab = take(end)
        targets = (_bytes_of(memory, part) for part in parts if isinstance(part, Placement))
        for part in (each for each in flat.parts if isinstance(each, Placement)):
            _copy_rows(_bytes_of(flat.slab, part), next(targets), counts, length)
            next(targets)[:] = extents.reshape(-1).view(np.uint8)
        is_array = [isinstance(part, Placement) for part in flat.parts]
        build = partial(_build_pairs, flat.build, Padded if length else Ragged, is_array)
        return Decoded(slab, end, parts, build)


def _sequence_layout(
    row_format: "ArrayFormat", length: int, count: int | None
) -> tuple[int, list[Placement]]:
    size, parts = row_format.layout(length * (count or 1))
    axes = (length,) if count is None else (count, length)
    return size, [part._replace(shape=(*axes, *part.shape[1:])) for part in parts]


def _copy_rows(
    rows: NDArray[np.uint8], to: NDArray[np.uint8], counts: NDArray[np.int64], length: int | None
) -> None:
    """With a `length`, each sample's rows are filled up to it with zeros."""
    if not length or not len(rows):
        to[:] = rows if len(rows) else 0
        return
    to[:], row = 0, f"V{len(rows) // counts.sum()}"
    to.view(row)[(np.arange(length) < counts[:, None]).reshape(-1)] = rows.view(row)


def _build_pairs(
    build: Builder, pair: type[Ragged | Padded], is_array: list[bool], parts: Sequence[object]
) -> Batch:
    left = iter(parts)
    return build([pair(next(left), next(left)) if each else next(left) for each in is_array])


def _divided(values: Any, counts: NDArray[np.int64]) -> list[list[object]]:
    left: Iterator[object] = iter(values)
    return [list(islice(left, count)) for count in counts.tolist()]


def _placed(offset: int, shape: tuple[int, ...], dtype: str, storage: np.dtype[Any]) -> Placement:
    return Placement(offset, int(np.prod(shape)) * storage.itemsize, shape, dtype, storage)


def _end_of(part: Placement) -> int:
    return part.offset + part.size + -part.size % ALIGNMENT


def _bytes_of(memory: Memory, part: Any) -> NDArray[np.uint8]:
    return np.ndarray(part.size, np.uint8, memory, part.offset)  # type: ignore[arg-type]


def _scratch(size: int) -> tuple[Memory, Memory]:
    memory = np.empty(size, np.uint8)
    return memory, memory
