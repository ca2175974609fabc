"""`sample` and the splits that go by a hash: they keep the rows whose hashes lie in a range.

Which rows those are must stay the same in every release.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fastcass._decode.forms import refusal
from fastcass._native.decoder import Rows, key_hashes
from fastcass._pipeline.stages.base import RowStage
from fastcass._pipeline.stages.inputs import Context, StageInput
from fastcass._plan.order import mix
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.splits import Split
from fastcass._sources.base import Names
from fastcass._spec.columns import Column, match_name
from fastcass._spec.stages import Sample
from fastcass._spec.table import TableSpec
from fastcass.errors import DataError

_BITS = 63  # Of a hash. So the end of their range fits a uint64 too.
_SPLIT, _SAMPLE = 1, 2  # They keep a sample independent of a split with the same seed.


def _hashes(rows: Rows, names: Names, key: Names, seed: int) -> NDArray[np.uint64]:
    found = key_hashes(rows, [names.index(name) for name in key], seed)
    return np.frombuffer(found, np.uint64) >> np.uint64(64 - _BITS)


@dataclass(frozen=True)
class KeySplit(RowStage):
    """The last of `splits`, each of which divides the share of the one before it."""

    key: Names
    splits: Sequence[Split]

    @property
    def columns(self) -> Names:
        return self.key

    def apply(self, rows: Rows, names: Names, epoch: int) -> None:
        whole = Arc((TokenRange(0, 1 << _BITS),))
        hashes, is_kept = _hashes(rows, names, self.key, mix(_SPLIT)), np.zeros(len(rows), np.bool_)
        for start, end in reduce(lambda arc, split: split.of(arc), self.splits, whole).ranges:
            is_kept |= (np.uint64(start) <= hashes) & (hashes < np.uint64(end))
        rows.keep(is_kept)


class KeySample(RowStage):
    """`number` counts the table's earlier samples, so that each draws on its own."""

    def __init__(
        self, sample: Sample, number: int, key: Names, table: TableSpec, context: Context
    ) -> None:
        self._sample, self._number, self._key, self._blame = sample, number, key, context.blame
        rates = [rate for value, rate in sample.rates if value is not None]
        null_rates = [rate for value, rate in sample.rates if value is None]
        self._limits = np.array([_limit(rate) for rate in rates + null_rates], np.uint64)
        self._places = None  # It gives the place of each row's rate, or -1.
        if sample.by:
            by = context.specs[match_name(sample.by, context.schema.columns, table.name)]
            if by.type.kind in ("list", "set", "map", "vector"):
                raise refusal(
                    by,
                    "sample(by=) needs one value in each row. Name another column, or choose rows "
                    "by this one with filter().",
                )
            values = [value for value, _ in sample.rates if value is not None]
            fill = len(values) if null_rates else -1
            places = Column(sample.by, categories=values, unknown=-1, fill=fill)
            self._places = StageInput(replace(table, columns=places, _stages=()), context)

    @property
    def columns(self) -> Names:
        return self._key + (self._places.columns if self._places else ())

    def apply(self, rows: Rows, names: Names, epoch: int) -> None:
        sample = self._sample
        seed = mix(_SAMPLE, sample.seed, self._number, epoch if sample.resample else 0)
        rows.keep(_hashes(rows, names, self._key, seed) < self._limits_of(rows, names))

    def _limits_of(self, rows: Rows, names: Names) -> NDArray[np.uint64]:
        if self._places is None:
            return self._limits
        places = self._places.batch(rows, names, 0, len(rows))
        if places.min() < 0:
            row = self._blame.describe(rows, int(places.argmin()), names, self._places.columns)
            raise DataError(
                f"sample(by={self._sample.by!r}) has no rate for {row}. Add that value to its "
                "rates: 1 keeps all such rows, and None stands for a null."
            )
        limits: NDArray[np.uint64] = self._limits[places]
        return limits


def _limit(rate: Fraction) -> int:
    return int(rate * (1 << _BITS))
