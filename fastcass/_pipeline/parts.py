"""Cuts a batch into the parts of its virtual ranks, and joins what the transforms make of them."""

import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from fastcass._util.containers import Ragged
from fastcass._util.nested import children, rebuilt
from fastcass.errors import DataError


def part_of(batch: Any, start: int, stop: int) -> Any:
    """Return some rows of a decoded batch."""
    if isinstance(batch, Ragged):
        offsets = batch.offsets[start : stop + 1]
        return Ragged(batch.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])
    if isinstance(batch, dict | tuple):
        return rebuilt(batch, (part_of(each, start, stop) for each in children(batch)))
    return batch[start:stop]


def joined(parts: Sequence[Any]) -> Any:
    """Return the batch that has the rows of `parts`, one after another."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Ragged):
        starts = accumulate((len(part.values) for part in parts), initial=0)
        ends = [part.offsets[1:] + start for part, start in zip(parts, starts, strict=False)]
        return Ragged(joined([part.values for part in parts]), joined([first.offsets[:1], *ends]))
    if isinstance(first, Mapping):
        return {key: joined([part[key] for part in parts]) for key in first}
    if isinstance(first, tuple) or (isinstance(first, list) and _holds_columns(first)):
        return rebuilt(first, map(joined, zip(*parts, strict=True)))
    if isinstance(first, list):
        return list(chain.from_iterable(parts))
    shapes = {tuple(getattr(part, "shape", ())) for part in parts}
    if () in shapes or len({shape[1:] for shape in shapes}) > 1:
        raise DataError(
            "With virtual_ranks=, batch_transform= runs on each shard's part of a batch, and its "
            f"results are joined row after row. That cannot be done with a {type(first).__name__} "
            f"of the shapes {sorted(shapes)}. Return arrays with a row for each sample, padded to "
            "one size, or do this in the training loop."
        )
    return (
        np.concatenate(parts) if isinstance(first, np.ndarray) else sys.modules["torch"].cat(parts)
    )


def _holds_columns(items: list[Any]) -> bool:
    """Torch's collation gives a list of tensors where a loader gives a tuple."""
    return any(getattr(item, "ndim", 0) for item in items)
