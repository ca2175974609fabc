"""The seam of row stages, and the filter that runs a table's stages in turn."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import xxhash

from fastcass._cql.page import Page
from fastcass._native.decoder import Rows, joined_rows
from fastcass._sources.base import Names
from fastcass._sources.indexing import rows_of


class RowStage(Protocol):
    """Drops some rows of a window.

    A stage must judge each row on its own, and the same way each time, or a resume would differ.
    """

    @property
    def columns(self) -> Names:
        """The columns that it reads. They are selected even if no batch holds them."""

    def apply(self, rows: Rows, names: Names, epoch: int) -> None:
        """Remove rows in place, as `rows.keep` does. Each row holds the columns `names`."""

    def fingerprint(self, kept: Rows, names: Names) -> bytes:
        """Return bytes that identify this stage's rule. They go into each window's digest.

        A position counts the rows that stay, so a resume must notice that the rule has changed. By
        default, the rule is known by the rows that it has kept.
        """
        return xxhash.xxh3_64_digest(joined_rows(kept))


class RowFilter(NamedTuple):
    """A table's row stages, and the columns (`names`) that each row holds."""

    stages: Sequence[RowStage]
    names: Names
    epoch: int = 0

    @classmethod
    def selecting(cls, names: Names, stages: Sequence[RowStage]) -> "RowFilter":
        """Return a filter whose rows hold `names`, and then any other columns the stages read."""
        further = (name for stage in stages for name in stage.columns)
        return cls(stages, tuple(dict.fromkeys([*names, *further])))

    def apply(self, rows: Rows, epoch: int | None = None) -> int:
        """Run the stages. Returns the number of rows that they have dropped."""
        before = len(rows)
        for stage in self.stages:
            if len(rows):
                stage.apply(rows, self.names, self.epoch if epoch is None else epoch)
        return before - len(rows)

    def fingerprint(self, kept: Rows) -> bytes:
        return b"".join(stage.fingerprint(kept, self.names) for stage in self.stages)

    def rows_kept(self, page: Page) -> int:
        return page.row_count - (self.apply(rows_of(page)) if self.stages else 0)
