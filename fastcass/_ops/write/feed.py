"""The seam between `write` and where its rows come from: memory, files or another table."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple

from fastcass._cql.types import CqlType
from fastcass._ops.write.batches import InputBatch, batches_of, is_one_batch, length_of
from fastcass._ops.write.keys import PrimaryKey


class KeyLayout(NamedTuple):
    """How a table arranges its rows. A copy with the same key keeps this."""

    key: PrimaryKey
    static: tuple[str, ...] = ()
    descending: tuple[str, ...] = ()


class Feed(NamedTuple):
    batches: Iterator[InputBatch]
    total: int | None = None  # The number of rows, if it is known.
    layout: KeyLayout | None = None
    is_import: bool = False  # The rows can be read again, but only from their start.


# It is given the types that some columns must have, and a stack for whatever it has to close.
OpenFeed = Callable[[Mapping[str, CqlType], ExitStack], Feed]


def memory_feed(data: Any, *, has_keys: bool) -> OpenFeed:
    """Check the kind of `data`. Nothing is taken from it until the feed is opened."""
    batches = batches_of(data, has_keys=has_keys)

    def open_feed(types: Mapping[str, CqlType], stack: ExitStack) -> Feed:
        if not is_one_batch(data):
            return Feed(batches)
        only = next(batches)
        return Feed(chain([only]), length_of(only))

    return open_feed
