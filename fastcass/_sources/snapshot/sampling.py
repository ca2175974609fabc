"""What small samples tell of a snapshot: its size, and whether nodes are missing from it."""

import warnings
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from fastcass._cql.page import Origin, Page
from fastcass._plan.ring import Arc
from fastcass._plan.sizing import Density
from fastcass._sources.snapshot.query import Query, Selection
from fastcass._sources.snapshot.sstable import SSTable

_SAMPLE_BYTES = 1 << 20
# A part of the ring in which so many partitions are expected is never empty by chance.
_PARTITIONS_IN_PART, _MAX_PARTS = 32, 256


class Sampled(NamedTuple):
    pages: list[Page]
    partitions: int
    scale: Fraction  # How many times larger the whole is.

    @property
    def rows(self) -> int:
        return sum(page.row_count for page in self.pages)

    @property
    def row_bytes(self) -> Fraction:
        return Fraction(sum(len(page.data) for page in self.pages), max(self.rows, 1))


def take_sample(selection: Selection, arc: Arc) -> Sampled:
    """Merge the start of `arc`. The indexes tell exactly what share of the files that is."""
    queries = [Query(selection, Origin(tokens)) for tokens in arc.ranges]
    pages = [query.sample(_SAMPLE_BYTES) for query in queries]
    consumed = sum(query.merger.consumed for query in queries)
    scale = Fraction(sum(query.input_bytes for query in queries), max(consumed, 1))
    return Sampled(pages, sum(query.merger.partitions for query in queries), scale)


def density_of(selection: Selection, ring: Arc) -> Density:
    sample = take_sample(selection, ring)
    counts = [each.statistics.partitions for each in selection.sstables]
    partitions = Fraction(sample.partitions)
    if sample.scale > 1:  # A sample may lie within one partition, and each file counts its own.
        partitions = min(
            max(partitions * sample.scale, Fraction(max(counts))), Fraction(sum(counts))
        )
    rows = sample.rows * sample.scale
    return Density.rounded(partitions, rows / max(partitions, Fraction(1)), sample.row_bytes)


def warn_of_gaps(
    sstables: Sequence[SSTable], ring: Arc, table: object, map_all: Callable[..., list[bool]]
) -> None:
    """Partitions spread evenly over the ring, so a wide gap is the share of a missing node."""
    largest_first = sorted(sstables, key=lambda each: -each.statistics.partitions)
    count = (
        min(largest_first[0].statistics.partitions // _PARTITIONS_IN_PART, _MAX_PARTS)
        if sstables
        else 0
    )

    def is_empty(number: int) -> bool:
        (tokens,) = ring.part(number, count).ranges
        return not any(each.extents(*tokens) for each in largest_first)

    if gaps := sum(map_all(is_empty, range(count))):
        warnings.warn(
            f"This snapshot holds only a part of {table}: no file has a row in at least "
            f"{gaps / count:.0%} of the token ring. Give snapshot= the folders of all nodes of one "
            "data centre.",
            stacklevel=1,
        )
