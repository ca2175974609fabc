"""Hands a decoded batch through torch's `default_collate` in one piece.

Torch's loader asks a map-style dataset for a list of samples, and then stacks them. Taking a batch
apart only to have it stacked again costs several times as much as reading it from a cache. So where
the samples would go straight to `default_collate`, the dataset returns one `Collated` instead, for
which that function has a rule.
"""

from typing import Any, NamedTuple

import torch

from fastcass._spec.columns import Batch
from fastcass._util.containers import Ragged
from fastcass._util.nested import children, rebuilt
from fastcass.torch._trainers import add_collation_rule


class Collated(NamedTuple):
    batch: Batch


add_collation_rule(Collated, lambda samples, **_: samples[0].batch)


def is_stacked(batch: Batch) -> bool:
    """Return whether stacking the samples of `batch` would give its own tensors again."""
    if isinstance(batch, dict | tuple) and not isinstance(batch, Ragged):
        return all(map(is_stacked, children(batch)))
    return isinstance(batch, torch.Tensor)


def as_collated(batch: Batch) -> Any:
    """Return what `default_collate` makes of the samples of `batch`. It turns tuples into lists."""
    if isinstance(batch, torch.Tensor):
        return batch
    parts = map(as_collated, children(batch))
    return list(parts) if type(batch) is tuple else rebuilt(batch, parts)
