"""A small sample of a table, and the `Column` options under which its rows can be read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.values import value_decoder
from fastcass._decode.arrays import array_format
from fastcass._decode.encodings import entry_form
from fastcass._decode.forms import form_of
from fastcass._decode.projection import project
from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.opening import OpenTable
from fastcass._spec.columns import Column
from fastcass._spec.schema import Schema
from fastcass._spec.table import NullPolicy, TableSpec
from fastcass._util.containers import Masked, Padded, Ragged
from fastcass.cli._encodings import encoding_for
from fastcass.errors import DataError

_PLACES = 8  # Arcs to sample, so that a few wide partitions do not make up the whole sample.
_MAX_ROWS, _MAX_BYTES = 512, 4 << 20


class Seen(NamedTuple):
    """One column of the sample."""

    spec: ColumnSpec
    default: Column  # With what `write` has recorded.
    cells: list[bytes | None]

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_array(self) -> bool:
        return form_of(self.spec, self.default.dtype) is not None

    @property
    def values(self) -> list[bytes]:
        """The cells that are not null. In an array, an empty cell is a null unless it is a blob."""
        may_be_empty = self.spec.type.kind == "blob" or not self.is_array
        return [cell for cell in self.cells if cell is not None and (cell or may_be_empty)]

    @property
    def nulls(self) -> int:
        return len(self.cells) - len(self.values)

    @property
    def lengths(self) -> list[int]:
        """The elements of each collection, or the bytes of each blob."""
        kind = self.spec.type.kind
        if kind in ("list", "set", "map"):
            return [int.from_bytes(cell[:4]) for cell in self.values]
        return [*map(len, self.values)] if kind == "blob" else []


class Recipe(NamedTuple):
    """The arguments of a `Table` that reads the sample."""

    options: dict[str, dict[str, Any]]  # Of `Column`, by name.
    nulls: NullPolicy
    unreadable: dict[str, str]  # The columns that are left out, and why.


def take_sample(table: OpenTable) -> list[Seen]:
    source, names = table.source, table.projection.names
    each = max(min(_MAX_ROWS, _MAX_BYTES // table.profile.density.row_bytes) // _PLACES, 1)
    arcs = (source.info.arc.part(place, _PLACES) for place in range(_PLACES))
    rows = [row for arc in arcs for row in source.first_rows(names, arc, each)]
    by_index = {
        column.index: Seen(column.spec, entry, [row[column.index] for row in rows])
        for entry, (column, *_) in table.projection.entries
        if isinstance(entry, Column)
    }
    return list(by_index.values())  # A column that was named twice is in it once.


def recipe_for(sample: Sequence[Seen], schema: Schema) -> Recipe:
    """Choose options that read the sample. Nulls are masked, unless NaN or [] can fill them."""
    options: dict[str, dict[str, Any]] = {}
    nulls: NullPolicy = "raise"
    unreadable = {}
    for seen in sample:
        if not seen.is_array and (reason := _decoding_error(seen)):
            unreadable[seen.name] = reason
            continue
        chosen = options[seen.name] = (
            {} if seen.is_array else encoding_for(seen.spec.type, seen.values)
        )
        column = replace(seen.default, **chosen)
        if (form := entry_form(column, seen.spec)) is None or "fill" in chosen:
            continue
        varies = column.ragged or column.pad_to is not None
        if form.shape is None and not varies and not _has_one_length(seen):
            varies = chosen["ragged"] = True
        if not seen.nulls or (varies and is_non_frozen(seen, schema)):
            continue
        if varies:
            chosen["fill"] = []
        elif "float" in (column.dtype or form.dtype):
            chosen["fill"] = float("nan")
        elif "unknown" in chosen:
            chosen["fill"] = chosen["unknown"]
        else:
            nulls = "mask"
    return Recipe(options, nulls, unreadable)


def is_non_frozen(seen: Seen, schema: Schema) -> bool:
    """Return whether the column is a non-frozen collection, which has a cell for each element."""
    return schema.types[seen.name].startswith(("list<", "set<", "map<"))


def batch_forms(
    table_name: str, sample: Sequence[Seen], recipe: Recipe, schema: Schema
) -> dict[str, str]:
    """Return what each column becomes, as an empty batch in the loaders' own format shows it."""
    by_name = {seen.name: seen for seen in sample}
    columns = {name: Column(name, **options) for name, options in recipe.options.items()}
    if not columns:
        return {}
    table = TableSpec(table_name, columns, nulls=recipe.nulls)
    projection = project(table, schema, lambda names: [by_name[name].spec for name in names])
    arrays = array_format(
        projection, lambda column, _: next(iter(by_name[column.spec.name].values), None)
    )
    batch = NumpySlabs().empty_batch(arrays)
    return {name: _describe(value, by_name[name].spec) for name, value in batch.items()}


def _has_one_length(seen: Seen) -> bool:
    lengths = set(seen.lengths)
    return len(lengths) == 1 if lengths else seen.default.shape is not None


def _decoding_error(seen: Seen) -> str | None:
    decode = value_decoder(seen.spec.type)
    try:
        for cell in seen.values:
            decode(cell)
    except DataError as error:
        return str(error)
    return None


def _describe(value: object, spec: ColumnSpec, first: str = "B") -> str:
    if isinstance(value, Masked | Padded | Ragged):
        inner = _describe(value.values, spec, "N" if isinstance(value, Ragged) else "B")
        return f"{type(value).__name__} {inner}"
    if isinstance(value, np.ndarray):
        rest = "".join(f", {size}" for size in value.shape[1:]) or ","
        return f"{value.dtype} ({first}{rest})"
    kinds = {"blob": "bytes", "text": "str", "ascii": "str"}
    return f"list of {kinds.get(spec.type.kind, 'Python values')}"
