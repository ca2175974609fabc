"""The format of a mix, whose batches draw rows from several tables into one slab."""

from collections.abc import Sequence
from typing import Any

from fastcass._decode.base import BatchFormat, Memory, Placement
from fastcass._decode.slabs import NumpySlabs
from fastcass._util.nested import children
from fastcass.errors import ConfigError


def mixed_format(formats: Sequence[BatchFormat], names: Sequence[str]) -> BatchFormat:
    """Return a format for spans of any of these tables. `Rows.table` says which each is from."""
    first: Any
    first, *others = formats
    structures = [_described(_Shapes().empty_batch(each)) for each in formats]
    for name, structure in zip(names, structures, strict=True):
        if structure != structures[0]:
            raise ConfigError(
                f"The tables of a mix must give batches of one structure, but {names[0]} gives "
                f"{structures[0]} and {name} gives {structure}. Make them alike with columns=, "
                "nulls=, and the dtype=, shape= or pad_to= of each Column."
            )
    if any(type(each) is not type(first) for each in others):
        raise ConfigError(
            f"Some of the tables {', '.join(names)} give single rows, and some give sequences or "
            "partitions. The tables of a mix must give samples of one kind."
        )
    joined: BatchFormat = first.joined_with(others)
    return joined


class _Shapes(NumpySlabs):
    def view(self, slab: Memory, placement: Placement) -> str:
        sizes = "".join(f", {size}" for size in placement.shape[1:])
        return f"{placement.dtype} (B{sizes})"


def _described(batch: object) -> str:
    if isinstance(batch, dict):
        return f"{{{', '.join(f'{key!r}: {_described(value)}' for key, value in batch.items())}}}"
    if isinstance(batch, tuple):
        kind = "" if type(batch) is tuple else type(batch).__name__
        return f"{kind}({', '.join(map(_described, children(batch)))})"
    return batch if isinstance(batch, str) else "a list"
