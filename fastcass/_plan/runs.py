"""A run: slices of one shard, in the order of one pass. An epoch is a list of runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from fastcass._plan.ring import Arc
from fastcass._plan.sizing import Density, slice_count


class Shard(NamedTuple):
    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]


@dataclass(frozen=True)
class Run:
    shard: Shard
    slices: int  # How many the shard's arc is cut into.

    def arcs(self, arc: Arc) -> Iterator[Arc]:
        return (arc.part(index, self.slices) for index in range(self.slices))


def whole_shard(shard: Shard, density: Density) -> Run:
    return Run(shard, slice_count(density, Fraction(1, shard.count)))
