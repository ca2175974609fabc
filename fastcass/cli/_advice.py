"""What would make a table faster to read. A server's cost is for each cell and each partition."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fastcass._decode.forms import form_of
from fastcass._plan.sizing import Density
from fastcass._sources.base import Estimate
from fastcass._spec.schema import Schema
from fastcass.cli._output import shortened
from fastcass.cli._survey import Recipe, Seen, is_non_frozen

_MANY_CELLS = 16
_MANY_ROWS = 100_000  # Fewer are read in a moment, however they are partitioned.
_SMALL_ROW_BYTES = 256
_PACKABLE_ROW_BYTES = 2048  # With larger rows, the server's cost is mostly for their bytes.
_FEW_PARTITIONS = 32


def advise(
    sample: Sequence[Seen], recipe: Recipe, schema: Schema, density: Density | None, size: Estimate
) -> list[str]:
    """`density` is None for a packed table or a snapshot, whose rows cost a server nothing each."""
    if density is None:
        return [*_on_python_values(sample, recipe)]
    return [
        *_on_columns(sample, schema),
        *_on_python_values(sample, recipe),
        *_on_partitions(density, *size),
        *_on_packing(*size),
    ]


def _on_columns(sample: Sequence[Seen], schema: Schema) -> Iterator[str]:
    for seen in sample:
        lengths = seen.lengths
        if seen.spec.type.kind == "blob" or not lengths or fmean(lengths) < _MANY_CELLS:
            continue
        if is_non_frozen(seen, schema):
            yield (
                f"{seen.name!r} is not frozen, so the server reads a cell for each of its "
                f"{fmean(lengths):,.0f} or so elements. A frozen collection, a vector or a blob is "
                "one cell."
            )
        elif seen.is_array:
            yield (
                f"{seen.name!r} carries 4 bytes of length with each element. A blob of the array's "
                "bytes carries none, and nor does a vector of floats."
            )
    key = schema.primary_key
    numbers = [seen for seen in sample if seen.name not in key and _is_scalar(seen)]
    if len(numbers) >= _MANY_CELLS:
        yield (
            f"{len(numbers)} columns hold one number each, and the server reads a cell for each. A "
            "vector or a blob would be one cell. As they are, fastcass.Stack([...]) decodes them "
            "into one matrix."
        )


def _on_python_values(sample: Sequence[Seen], recipe: Recipe) -> Iterator[str]:
    plain = ("blob", "text", "ascii")
    others = (seen for seen in sample if not seen.is_array and seen.spec.type.kind not in plain)
    if slow := [seen.name for seen in others if not recipe.options.get(seen.name)]:
        yield (
            "Python decodes these a value at a time, which is far slower than an array. Leave "
            "them out, or make arrays of them with a Column's field=, keys= or hash_buckets=: "
            f"{shortened(', '.join(slow), 200)}."
        )


def _on_partitions(density: Density, rows: int, size: int) -> Iterator[str]:
    if rows < _MANY_ROWS:
        return
    if density.partitions <= _FEW_PARTITIONS:
        yield (
            "The rows lie in few partitions, and a partition is read by one query at a time, on "
            "one rank. Add a bucket to the partition key, or share them among ranks with "
            "sharding=fastcass.RangeShards(...)."
        )
    elif density.rows_per_partition == 1 and size / rows < _SMALL_ROW_BYTES:
        yield (
            "Each small row is a partition of its own, and the server pays for each partition. "
            "With a clustering key and some hundreds of rows in a partition it reads faster. "
            "Failing that, cache= spares it all epochs but the first."
        )


def _on_packing(rows: int, size: int) -> Iterator[str]:
    if rows >= _MANY_ROWS and size / rows < _PACKABLE_ROW_BYTES:
        yield (
            "The server pays for each of these small rows. If training can use a copy that no "
            "longer changes, a packed one is read many times as fast, from the first epoch on: "
            'fastcass.write("keyspace.copy", table, packed=True).'
        )


def _is_scalar(seen: Seen) -> bool:
    form = form_of(seen.spec, None)
    return form is not None and form.shape == ()
