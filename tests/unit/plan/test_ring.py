from fractions import Fraction
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.sizing import Extent, slice_count

MIN, MAX = MURMUR3.ring


@given(st.integers(MIN, MAX - 1), st.integers(1, 2**64), st.integers(1, 1000))
def test_parts_tile_an_arc(start, width, count):
    end = min(start + width, MAX)
    arc = Arc((TokenRange(start, end),))
    pieces = [piece for index in range(count) for piece in arc.part(index, count).ranges]
    assert (pieces[0].start, pieces[-1].end) == (start, end)
    assert all(left.end == right.start for left, right in pairwise(pieces))
    assert all(piece.start < piece.end for piece in pieces)


def test_a_narrow_range_at_the_minimum_never_becomes_the_whole_ring():
    arc = Arc((TokenRange(MIN, MIN + 3),))
    pieces = [piece for index in range(10) for piece in arc.part(index, 10).ranges]
    assert pieces == [(MIN, MIN + 1), (MIN + 1, MIN + 2), (MIN + 2, MIN + 3)]


def test_a_part_can_span_two_ranges():
    arc = Arc((TokenRange(90, 100), TokenRange(0, 20)))
    assert arc.part(0, 2).ranges == ((90, 100), (0, 5))
    assert arc.part(1, 2).ranges == ((5, 20),)


def test_slices_hold_about_a_page_and_at_least_a_partition():
    assert slice_count(Extent(Fraction(2**20), Fraction(2**20), 4096), shuffle=False) == 1024
    assert slice_count(Extent(Fraction(4), Fraction(2**26), 64), shuffle=True) == 4
    assert slice_count(Extent(Fraction(1, 64), Fraction(1, 64), 8), shuffle=False) == 1
