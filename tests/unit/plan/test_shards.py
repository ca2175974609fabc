"""Whatever the world, each row has exactly one owner."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcass import CompositeShards, RangeShards
from fastcass._plan.order import mix, permuted
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import Arc
from fastcass._plan.runs import Run, share_out
from fastcass._plan.shards import Shard, range_count, regions_of
from fastcass._plan.splits import Split, shares

RING = Arc((MURMUR3.ring,))


def joined(ranges):
    """Sorted, with neighbours made one. Overlapping ranges stay apart, and so show."""
    result = []
    for start, end in sorted(ranges):
        if result and result[-1][1] == start:
            start = result.pop()[0]
        result.append((start, end))
    return result


@pytest.mark.parametrize("kind", [None, RangeShards, CompositeShards])
@given(bounds=st.integers(0, 70), seed=st.integers(0, 99), workers=st.integers(1, 3))
def test_every_world_size_covers_each_row_once(kind, bounds, seed, workers):
    sharding = kind and kind("c", range(bounds))
    arc = Split(seed, Fraction(1, 10), Fraction(1)).of(RING) if seed else RING
    for world_size in range(1 + seed % 4, 65, 4):
        owned = [[] for _ in range(range_count(sharding))]
        for reader in range(world_size * workers):
            shard = Shard(0, world_size, 0, workers).of_reader(reader)
            for region in regions_of(shard, sharding, arc):
                for values in range(region.low, region.high):
                    owned[values] += region.arc.ranges
        assert all(joined(ranges) == joined(arc.ranges) for ranges in owned)


def test_what_each_kind_gives_a_rank():
    def regions(sharding, rank, world_size):
        owned = regions_of(Shard(rank, world_size), sharding, RING)
        return [
            (region.low, region.high, round(region.arc.size / RING.size, 2)) for region in owned
        ]

    assert regions(None, 1, 4) == [(0, 1, 0.25)]
    assert regions(RangeShards("c", [1, 2, 3]), 1, 2) == [(2, 4, 1)]
    assert regions(CompositeShards("c", [1]), 2, 4) == [(1, 2, 0.5)]
    assert regions(CompositeShards("c", [1, 2]), 0, 2) == [(0, 1, 1), (1, 2, 0.5)]


@given(st.lists(st.integers(0, 50), min_size=1, max_size=6).filter(sum), st.integers(0, 2**64 - 1))
def test_splits_tile_the_ring_in_their_fractions(weights, seed):
    fractions = [weight / sum(weights) for weight in weights]
    arcs = [Split(seed, low, high).of(RING) for low, high in shares(fractions)]
    assert joined(piece for arc in arcs for piece in arc.ranges) == [MURMUR3.ring]
    assert [arc.size / RING.size for arc in arcs] == pytest.approx(fractions)


@given(st.integers(1, 300), st.integers(0, 2**64 - 1))
def test_a_permutation_holds_each_index_once(count, seed):
    assert sorted(permuted(index, count, seed) for index in range(count)) == list(range(count))


def test_orders_and_splits_are_the_same_in_every_release():
    assert mix(0) == 0xE220A8397B1DCDAF  # SplitMix64's published first output.
    assert [permuted(index, 10, 7) for index in range(10)] == [2, 8, 3, 7, 5, 0, 4, 1, 6, 9]
    assert [Split(0, *share).of(RING).ranges for share in shares([0.9, 0.1])] == [
        ((7070836379803831726, 9223372036854775807), (-9223372036854775808, 5226161972432876564)),
        ((5226161972432876564, 7070836379803831726),),
    ]


@st.composite
def runs(draw):
    slices = draw(st.integers(1, 40))
    first = draw(st.integers(0, slices - 1))
    begun = {"given": 3, "digest": "d"} if draw(st.booleans()) else {}
    return Run(
        Shard(),
        slices,
        draw(st.integers()),
        draw(st.integers(1, 9)),
        99,
        first,
        slices,
        5,
        7,
        **begun,
    )


@given(st.lists(runs(), max_size=5), st.integers(1, 64))
def test_sharing_out_keeps_each_slice_and_each_begun_window(left, readers):
    def slices(of):
        return [
            (
                run.order,
                place,
                place == run.first and run.first_row,
                (place + 1 == run.stop and run.stop_row) or 0,
            )
            for run in of
            for place in range(run.first, run.stop)
        ]

    def windows(of):
        size = [run.window_slices - run.first % run.window_slices for run in of]
        return [
            (run.first, min(n, run.stop - run.first))
            for run, n in zip(of, size, strict=True)
            if run.given
        ]

    shared = [run for reader in range(readers) for run in share_out(left, reader, readers)]
    assert slices(shared) == slices(left)
    assert windows(shared) == windows(left)
