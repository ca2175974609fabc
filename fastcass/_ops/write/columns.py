"""A column of the table that is written."""

from typing import NamedTuple

from fastcass._cql.types import CqlType
from fastcass._ops.write.type_names import spelled
from fastcass._spec.columns import Column
from fastcass._spec.recorded import Recorded


class TableColumn(NamedTuple):
    """A column's CQL type, and any dtype and shape that are recorded for it."""

    type: CqlType
    column: Column
    spelling: str | None = None  # The type in CQL, where the user or a copied table has chosen it.

    @property
    def declared(self) -> str:
        """The type as CREATE TABLE spells it. A list of our choice is frozen: one cell."""
        return self.spelling or spelled(self.type)

    @property
    def recorded(self) -> Recorded:
        return Recorded(self.declared, self.column)
