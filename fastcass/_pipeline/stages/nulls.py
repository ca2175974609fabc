"""`nulls="skip"`: drops each row that has a null where its array could not take one."""

from dataclasses import dataclass

import numpy as np

from fastcass._decode.arrays import ArrayFormat
from fastcass._decode.base import FirstValue
from fastcass._decode.fields import plan_output
from fastcass._decode.outputs import ArrayOutput, Output, PairOutput, leaves
from fastcass._decode.projection import Projection
from fastcass._native.decoder import Rows
from fastcass._pipeline.stages.base import RowStage
from fastcass._pipeline.stages.inputs import Context, StageInput
from fastcass._sources.base import Names
from fastcass._spec.columns import UNSET
from fastcass._spec.table import TableSpec


@dataclass(frozen=True)
class SkipNulls(RowStage):
    # Each such column, and whether a cell of no bytes is a value in it, as it is in a blob.
    required: dict[str, bool]

    @property
    def columns(self) -> Names:
        return tuple(self.required)

    def apply(self, rows: Rows, names: Names, epoch: int) -> None:
        rows.drop_nulls(self._by_index(names))

    def fingerprint(self, kept: Rows, names: Names) -> bytes:
        """Saved digests cover this exact text, such as `((0, False),)`, so it must not change."""
        pairs = [f"({index}, {is_blob})" for index, is_blob in self._by_index(names)]
        return f"({', '.join(pairs)}{',' if len(pairs) == 1 else ''})".encode()

    def _by_index(self, names: Names) -> list[tuple[int, bool]]:
        return [(names.index(name), is_blob) for name, is_blob in self.required.items()]


@dataclass(frozen=True)
class SkipAbsent(RowStage):
    """For nulls inside a cell: a field of a user type, or a key that a map lacks."""

    flags: StageInput  # It gives whether each such value is there.

    @property
    def columns(self) -> Names:
        return self.flags.columns

    def apply(self, rows: Rows, names: Names, epoch: int) -> None:
        is_whole = np.ones(len(rows), np.bool_)
        for start, stop in self.flags.chunks(rows, names):
            for valid in self.flags.batch(rows, names, start, stop):
                is_whole[start:stop] &= valid.reshape(stop - start, -1).all(axis=1)
        rows.keep(is_whole)


def skipping(table: TableSpec, context: Context) -> list[RowStage]:
    """Return the stages that drop the rows in which the `columns` of `table` would meet a null."""
    projection = context.project(table)
    required = ArrayFormat(_unfilled(projection, "skip"), list).refuses_nulls
    stages: list[RowStage] = []
    if required:
        stages.append(SkipNulls({projection.names[n]: each for n, each in required.items()}))
    if _inner_flags(projection):
        stages.append(SkipAbsent(StageInput(table, context, _flags_format)))
    return stages


def _unfilled(projection: Projection, nulls: str) -> list[Output]:
    entries = (each for each in projection.entries if each[0].fill is UNSET)
    return [plan_output(entry, columns, nulls) for entry, columns in entries]


def _inner_flags(projection: Projection) -> list[ArrayOutput]:
    outputs = [leaves(o)[-1] for o in _unfilled(projection, "mask") if isinstance(o, PairOutput)]
    arrays = [each for each in outputs if isinstance(each, ArrayOutput)]
    return [a for a in arrays if a.fields[0].role == "valid" and a.fields[0].can_lack_value]


def _flags_format(projection: Projection, first_value: FirstValue) -> ArrayFormat:
    return ArrayFormat(_inner_flags(projection), list)
