"""Seeded orders. The arithmetic is all here, so that no library's upgrade changes an order.

Checkpoints and splits depend on these results: they must stay the same in every release.
"""

import itertools
from collections.abc import Iterator
from functools import lru_cache

_MASK = (1 << 64) - 1
_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio.
_ROUNDS = 8


def mix(*numbers: int) -> int:
    """Hash any integers to 64 bits, with SplitMix64's finalizer."""
    bits = 0
    for number in numbers:
        bits = (bits + _GOLDEN + number) & _MASK
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
        bits ^= bits >> 31
    return bits


# Permuting n elements makes 8n calls with only 8 * sqrt(n) different arguments. 512 entries are
# enough for n = 4096.
_round_bits = lru_cache(maxsize=512)(mix)


def permuted(index: int, count: int, seed: int) -> int:
    """Return the element at `index` of a permutation of `range(count)`, without building it.

    A Feistel network permutes the numbers below the next power of four. It is applied again until
    the result is below `count` (cycle walking).
    """
    half = ((count - 1).bit_length() + 1) // 2
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for turn in range(_ROUNDS):
            left, right = right, left ^ _round_bits(seed + (right * _ROUNDS + turn)) & mask
        index = left << half | right
        if index < count:
            return index


def step_seeds(place: tuple[int, ...], first_step: int) -> Iterator[int]:
    """Return a seed for the transforms of each step, from `first_step` on.

    A step's seed does not depend on where the epoch was resumed.
    """
    base = mix(*place, _GOLDEN)
    return (mix(base, step) for step in itertools.count(first_step))


def spread(turn: int, count: int) -> int:
    """Return a number below `count`, such that successive turns are spread out evenly.

    Each falls into one of the widest gaps that the earlier ones left. With a count of 100, turns 0
    to 3 give 0, 61, 23 and 85.
    """
    return (turn * _GOLDEN & _MASK) * count >> 64
