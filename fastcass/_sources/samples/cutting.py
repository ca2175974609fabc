"""Where samples begin and end, within runs of rows that belong together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcass._spec.stages import Grouping, Partitions, Sequences

Numbers = NDArray[np.int64]


class Runs(NamedTuple):
    """The numbers of the rows at which each run starts and stops."""

    starts: Numbers
    stops: Numbers
    own_stops: Numbers  # Where its borrowed rows begin. No sample starts at one of those.
    is_open: bool  # Whether more rows of the last run may follow.


class Cut(NamedTuple):
    starts: Numbers
    stops: Numbers
    resume_at: int  # The first row that a later sample needs. With a stride, it may be yet to come.


def cut(grouping: Grouping, runs: Runs) -> Cut:
    if isinstance(grouping, Sequences):
        return _sequences(grouping, runs)
    return _partitions(grouping, runs)


def _sequences(sequences: Sequences, runs: Runs) -> Cut:
    """A run of 7 rows has the sequences of 3 with stride 2 that start at rows 0, 2 and 4."""
    stride = sequences.stride
    room = np.minimum(runs.stops - sequences.length + 1, runs.own_stops) - runs.starts
    counts = np.maximum(-(-room // stride), 0)
    earlier = np.cumsum(counts) - counts
    starts = np.repeat(runs.starts - stride * earlier, counts) + stride * np.arange(counts.sum())
    return Cut(starts, starts + sequences.length, int(runs.starts[-1] + stride * counts[-1]))


def _partitions(partitions: Partitions, runs: Runs) -> Cut:
    starts = runs.starts
    if partitions.last:
        starts = np.maximum(starts, runs.stops - partitions.last)
    whole = len(starts) - runs.is_open
    return Cut(starts[:whole], runs.stops[:whole], int(starts[-1]))
