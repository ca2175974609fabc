"""A small sample of a table, and the `Column` options under which its rows can be read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.values import value_decoder
from fastcass._decode.forms import form_of
from fastcass._decode.projection import BatchPlan
from fastcass._decode.slabs import NumpySlabs
from fastcass._sources.cassandra.source import Source
from fastcass._spec.columns import Column
from fastcass._util.containers import Masked, Padded, Ragged
from fastcass.errors import DataError

_PLACES = 8  # Of the ring, so that a few wide partitions do not make up the whole sample.
_MOST_ROWS, _MOST_BYTES = 512, 4 << 20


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
        """The cells that are not null. A number of no bytes is."""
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
    nulls: str
    unreadable: dict[str, str]  # The columns that are left out, and why.


def take_sample(source: Source) -> list[Seen]:
    rows = source.runner.run(_sample_rows(source))
    specs = source.selection.statement.prepared.columns
    plan = BatchPlan(tuple(source.plan.names), "raise", source.client.schema, source.client.table)
    return [
        Seen(spec, entry, [row[index] for row in rows])
        for index, (spec, entry) in enumerate(zip(specs, plan.entries, strict=True))
        if isinstance(entry, Column)
    ]


def recipe_for(sample: Sequence[Seen], source: Source) -> Recipe:
    """A null gets a fill only where that cannot be taken for data. Otherwise it is masked."""
    options: dict[str, dict[str, Any]] = {}
    unreadable, nulls = {}, "raise"
    for seen in sample:
        if (form := form_of(seen.spec, seen.default.dtype)) is None:
            if reason := _decoding_error(seen):
                unreadable[seen.name] = reason
            else:
                options[seen.name] = {}
            continue
        chosen = options[seen.name] = {}
        varies = seen.default.ragged or seen.default.pad_to is not None
        if form.shape is None and not varies and not _has_one_length(seen):
            varies = chosen["ragged"] = True
        if not seen.nulls or (varies and is_thawed(seen, source)):
            continue
        if varies:
            chosen["fill"] = []
        elif "float" in (seen.default.dtype or form.dtype):
            chosen["fill"] = float("nan")
        else:
            nulls = "mask"
    return Recipe(options, nulls, unreadable)


def is_thawed(seen: Seen, source: Source) -> bool:
    """A collection that is not frozen: each element is a cell, and an empty one is a null."""
    return source.client.schema.types[seen.name].startswith(("list<", "set<", "map<"))


def batch_forms(sample: Sequence[Seen], recipe: Recipe, source: Source) -> dict[str, str]:
    """What each column becomes, as told by an empty batch from the loaders' own planner."""
    by_name = {seen.name: seen for seen in sample}
    columns = {name: Column(name, **options) for name, options in recipe.options.items()}
    if not columns:
        return {}

    async def first_value(name: str, skip_nulls: bool) -> bytes | None:
        return next(iter(by_name[name].values), None)

    plan = BatchPlan(columns, recipe.nulls, source.client.schema, source.client.table)
    layout = source.runner.run(plan.layout([by_name[name].spec for name in columns], first_value))
    slabs = NumpySlabs()
    batch = layout.decode([], 0, slabs.take).batch(slabs.view)
    return {name: _describe(value, by_name[name].spec) for name, value in batch.items()}


async def _sample_rows(source: Source) -> list[list[bytes | None]]:
    each = max(min(_MOST_ROWS, _MOST_BYTES // source.density.row_bytes) // _PLACES, 1)
    sample: list[list[bytes | None]] = []
    for place in range(_PLACES):
        ranges = source.arc.part(place, _PLACES).ranges
        queries = await source.selection.other_columns(source.plan.names, ranges)
        sample += await source.client.first_rows(queries, each)
    return sample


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
