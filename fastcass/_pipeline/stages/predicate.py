"""`filter`: keeps the rows for which the user's function is true."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcass._native.decoder import Rows
from fastcass._pipeline.stages.base import RowStage
from fastcass._pipeline.stages.inputs import StageInput
from fastcass._sources.base import Names
from fastcass._spec.columns import Batch
from fastcass.errors import DataError

_REMEDY = (
    "A predicate is given a batch of many rows, and returns one boolean for each, as in "
    "`lambda amount: amount > 0`. Join conditions with & and |."
)
_FOR_A_ROW = (
    "Its batch is shaped like its columns=, so one name gives a bare array. Correct the predicate, "
    "or give a null a fill= in those columns."
)


@dataclass(frozen=True)
class Predicate(RowStage):
    function: Callable[[Batch], Any]
    input: StageInput

    @property
    def columns(self) -> Names:
        return self.input.columns

    def apply(self, rows: Rows, names: Names, epoch: int) -> None:
        is_kept = np.empty(len(rows), np.bool_)
        for start, stop in self.input.chunks(rows, names):
            is_kept[start:stop] = self._judge(rows, names, start, stop)
        rows.keep(is_kept)

    def _judge(self, rows: Rows, names: Names, start: int, stop: int) -> NDArray[np.bool_]:
        batch = self.input.batch(rows, names, start, stop)
        try:
            result = self.function(batch)
        except Exception as error:
            raise self._raised(error, rows, names, start, stop) from error
        flags = np.asarray(result, object if isinstance(result, list | tuple) else None)
        if flags.dtype == object and all(isinstance(x, bool | np.bool_) for x in flags.flat):
            flags = flags.astype(np.bool_)
        if flags.shape == (stop - start,) and flags.dtype == np.bool_:
            return flags
        found = f"{flags.dtype} of shape {flags.shape}" if flags.ndim else repr(result)[:80]
        first = self.input.context.blame.describe(rows, start, names, self.columns)
        raise DataError(
            f"{self._subject} returned {found} for a batch of {stop - start:,} rows, which begins "
            f"with {first}. {_REMEDY}"
        )

    def _raised(
        self, error: Exception, rows: Rows, names: Names, start: int, stop: int
    ) -> DataError:
        """Find by bisection a row for which the function raises alone, if there is one."""
        first, remedy = start, _FOR_A_ROW
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (
                (start, middle) if self._raises(rows, names, start, middle) else (middle, stop)
            )
        where = "for"
        if not self._raises(rows, names, start, stop):
            where, start, remedy = "for a batch that begins with", first, _REMEDY
        row = self.input.context.blame.describe(rows, start, names, self.columns)
        return DataError(f"{self._subject} raised {error!r} {where} {row}. {remedy}")

    def _raises(self, rows: Rows, names: Names, start: int, stop: int) -> bool:
        try:
            self.function(self.input.batch(rows, names, start, stop))
        except Exception:
            return True
        return False

    @property
    def _subject(self) -> str:
        return f"The predicate of filter() on the columns {', '.join(map(repr, self.columns))}"
