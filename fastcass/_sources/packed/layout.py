"""Where each sample of a packed table is, and the order in which packs are read.

A sample has an *ordinal*, which counts the samples as they were written, and a *position* in the
order of reading. Positions take the place of tokens, so shards are equal to within one sample.

Packs are read in the order of a hash of their numbers. Any stretch of positions is therefore a fair
sample of the packs, as a token range is of partitions, also if the data was written sorted. These
orders and the splits must stay the same in every release.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.splits import Split
from fastcass._sources.packed.manifest import Stripe

Numbers = NDArray[np.int64]

_HASHES = Arc((TokenRange(-1, 2**64 - 1),))


class Pack(NamedTuple):
    number: int
    position: int  # Of its first sample. The others follow it.
    samples: int
    first_ordinal: int
    step: int  # From each of its ordinals to the next.

    def ordinals(self) -> Numbers:
        return self.first_ordinal + self.step * np.arange(self.samples, dtype=np.int64)


class Layout:
    def __init__(self, stripes: Sequence[Stripe]) -> None:
        samples, packs = np.array(stripes, np.int64).reshape(-1, 2).T
        self.samples, self.packs = int(samples.sum()), int(packs.sum())
        self._steps = packs
        self._first_ordinals, self._first_packs = _starts(samples), _starts(packs)
        in_stripe = np.arange(self.packs) - np.repeat(self._first_packs[:-1], packs)
        each, odd = (np.repeat(part, packs) for part in np.divmod(samples, packs))
        self._order = np.argsort(_hashed(np.arange(self.packs)))  # No two hashes are equal.
        self._positions = _starts((each + (in_stripe < odd))[self._order])
        self._places = np.argsort(self._order)  # Each pack's place in that order.

    def pack(self, number: int) -> Pack:
        place = int(self._places[number])
        stripe = int(self._first_packs.searchsorted(number, "right")) - 1
        position, stop = self._positions[place : place + 2].tolist()
        first_ordinal = int(self._first_ordinals[stripe] + number - self._first_packs[stripe])
        return Pack(number, position, stop - position, first_ordinal, int(self._steps[stripe]))

    def pack_at(self, position: int) -> Pack:
        return self.pack(int(self._order[self._place_at(position)]))

    def start_of_pack_at(self, position: int) -> int:
        return int(self._positions[self._place_at(position)])

    def parts(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cut the positions from `start` up to `stop` wherever a pack ends."""
        place = self._place_at(start)
        while start < min(stop, self.samples):
            place += 1
            end = min(int(self._positions[place]), stop)
            yield start, end
            start = end

    def locate(self, ordinals: Numbers) -> tuple[Numbers, Numbers]:
        """Return the pack of each of these samples, and its index there."""
        stripes = self._first_ordinals.searchsorted(ordinals, "right") - 1
        indices, turns = np.divmod(ordinals - self._first_ordinals[stripes], self._steps[stripes])
        return self._first_packs[stripes] + turns, indices

    def _place_at(self, position: int) -> int:
        return int(self._positions.searchsorted(position, "right")) - 1


class SplitRule:
    """Which samples a split holds. It takes its share of the hashes of the ordinals."""

    def __init__(self, splits: Sequence[Split]) -> None:
        self._arc = reduce(lambda arc, split: split.of(arc), splits, _HASHES)

    def holds(self, ordinals: Numbers) -> NDArray[np.bool_]:
        hashes, held = _hashed(ordinals), np.zeros(len(ordinals), np.bool_)
        for start, end in self._arc.ranges:
            held |= (hashes >= np.uint64(start + 1)) & (hashes <= np.uint64(end))
        return held


def _starts(counts: Numbers) -> Numbers:
    """Return where each of some consecutive stretches starts, and then where the last ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def _hashed(numbers: Numbers) -> NDArray[np.uint64]:
    """Return `mix(number)` of `_plan/order.py` for each number."""
    bits: NDArray[np.uint64] = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
