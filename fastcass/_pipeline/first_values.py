"""The first values from which shapes are inferred, each fetched at most once."""

from fastcass._cql.cells import member_at
from fastcass._decode.fields import Selected
from fastcass._decode.forms import refusal
from fastcass._sources.base import TableSource
from fastcass._sources.profile import TableProfile


class FirstValues:
    """The `FirstValue` of a table. It adds what it fetches to a copy of the profile `known`."""

    def __init__(self, source: TableSource, known: TableProfile) -> None:
        self._source, self._density = source, known.density
        self._found = dict(known.first_values)

    @property
    def profile(self) -> TableProfile:
        return TableProfile(self._density, dict(self._found))

    def __call__(self, column: Selected, skip_nulls: bool) -> bytes | None:
        key, whole = (column.spec.name, skip_nulls), column.whole or column.spec
        if key not in self._found:
            first = self._source.first_value(whole.name, self._density, skip_nulls=skip_nulls)
            _, cell = member_at(whole.type, first, column.path)
            if cell is None and first is not None:
                raise refusal(
                    column.spec,
                    f"it is null in the first {whole.name!r}, so its length is unknown. Pass "
                    "shape=, or read it with ragged=True or pad_to=.",
                )
            if cell is None and column.path:  # A source could not look for it again.
                return None
            self._found[key] = cell
        return self._found[key]
