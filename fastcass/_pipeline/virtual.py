"""The `RowReader` of `virtual_ranks=`: each of a rank's shards gives an equal part of each batch.

What a shard gives at a step depends on that shard alone, so the ranks' batches, laid end to end,
are the same on any world size.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from fastcass._decode.base import Span
from fastcass._pipeline.rows import BatchRows, Place, ResumeMark, RowReader, Step
from fastcass._plan.positions import Json
from fastcass._spec.options import EvenMode
from fastcass._util.metrics import Meter


class _ShardMarks(NamedTuple):
    shards: Sequence[ResumeMark]

    def place(self) -> Place:
        bases, offsets = zip(*(mark.place() for mark in self.shards), strict=True)
        return {"shards": bases}, offsets

    def position(self, place: Place) -> Json:
        base, offsets = place
        own = zip(self.shards, base["shards"], offsets, strict=True)
        return {"shards": [mark.position((a, b)) for mark, a, b in own]}


class VirtualReader:
    """A shard that has ended repeats its rows under "pad", and otherwise gives nothing.

    Under "drop", or where batches must be full and are not padded, the first to end ends them all.
    """

    def __init__(
        self, readers: Sequence[RowReader], even: EvenMode | None, drop_last: bool, meter: Meter
    ) -> None:
        self._readers = readers
        self._pads = even == "pad"
        self._ends_together = not self._pads and (even == "drop" or drop_last)
        self._needs_full_parts = drop_last
        self._meter = meter
        self._giving = readers  # Those that gave rows at the last step.

    def take(self, count: int, *, repeat: bool = False) -> BatchRows | None:
        size = count // len(self._readers)
        parts = [reader.take(size, repeat=repeat) for reader in self._readers]
        if not repeat and not all(part and part[1].rows == size for part in parts):
            if not any(parts) or (self._ends_together and self._drops_the_rest(parts, size)):
                return None
            if self._pads:
                parts = [*map(_filled, self._readers, parts, [size] * len(parts))]
            self._giving = [each for each, part in zip(self._readers, parts, strict=True) if part]
        spans: list[Span] = []
        marks, steps = [], []
        for reader, part in zip(self._readers, parts, strict=True):
            marks.append(part[1].mark if part else reader.mark())
            if part:
                spans += part[0]
                steps.append(part[1])
        step = _joined(steps, _ShardMarks(marks))
        step.shard_rows = [part[1].rows if part else 0 for part in parts]
        return spans, step

    def at_hand(self) -> int:
        return len(self._readers) * min([reader.at_hand() for reader in self._giving])

    def mark(self) -> ResumeMark:
        return _ShardMarks([reader.mark() for reader in self._readers])

    def close(self) -> None:
        for reader in self._readers:
            reader.close()

    def _drops_the_rest(self, parts: list[BatchRows | None], size: int) -> bool:
        """If a shard has ended, count these parts and all later rows as dropped."""
        if all(parts) and not self._needs_full_parts:
            return False
        for reader, first in zip(self._readers, parts, strict=True):
            part = first
            while part:
                self._meter.dropped_rows += part[1].rows
                part = reader.take(max(size, 4096))
        return True


def _filled(reader: RowReader, part: BatchRows | None, size: int) -> BatchRows | None:
    if part is None:
        return reader.take(size, repeat=True)
    spans, step = part
    if step.rows == size or not (rest := reader.take(size - step.rows, repeat=True)):
        return part
    return spans + rest[0], _joined([step, rest[1]], rest[1].mark)


def _joined(steps: Sequence[Step], mark: ResumeMark) -> Step:
    rows, padded = sum([step.rows for step in steps]), sum([step.padded_rows for step in steps])
    joined = Step(rows, padded, mark)
    if steps[0].table_rows:
        joined.table_rows = [*map(sum, zip(*[step.table_rows for step in steps], strict=True))]
    if padded:
        starts = accumulate([step.rows for step in steps[:-1]], initial=0)
        joined.scattered_padding = [
            range(start + each.start, start + each.stop)
            for start, step in zip(starts, steps, strict=True)
            for each in step.padding()
        ]
    return joined
