"""Tables in memory that are written to while they are read, and whose probe cannot be trusted."""

import pickle
import struct
from bisect import bisect_right
from contextlib import contextmanager
from fractions import Fraction
from functools import reduce
from itertools import count
from random import Random
from unittest import mock

import fastcass
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._cql.statements import TableName
from fastcass._cql.types import CqlType
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import Arc
from fastcass._plan.sizing import Density
from fastcass._sources.base import Description, Estimate, TableInfo
from fastcass._sources.cassandra.key_order import row_order
from fastcass._spec.schema import Schema

_RING = Arc((MURMUR3.ring,))
_TYPES = dict.fromkeys(("k", "c", "id", "version"), "int")
_ids = count()


class LiveTable:
    """Its key is `(k, c)`. A row's `id` tells its key, and `version` is null in some rows."""

    def __init__(self, keys=(), *, descending=False, first_id=0):
        self.descending, self.first_id, self.id = descending, first_id, next(_ids)
        self.versions = dict.fromkeys(keys, 0)
        self.requests = 0
        self.commit()

    @classmethod
    def counting(cls, rows, first_id=0, width=1):
        return cls([divmod(row, width) for row in range(rows)], first_id=first_id)

    def id_of(self, key):
        return self.first_id + 1000 * key[0] + key[1]

    @property
    def ids(self):
        return sorted(map(self.id_of, self.versions))

    def commit(self):
        """Let scans see the changes to `versions`. They never see a part of them."""
        sign = -1 if self.descending else 1
        self.rows = sorted(
            ((MURMUR3.token_of(k.to_bytes(4)), sign * c), (k, c, self.id_of((k, c)), version))
            for (k, c), version in self.versions.items()
        )


class LiveSource:
    def __init__(self, table, spec, random, page_rows):
        self._table, self._random, self._page_rows = table, random, page_rows
        descending = ("c",) * table.descending
        schema = Schema(
            ("k",), ("c",), (), ("id", "version"), _TYPES, str(table.id), "", descending
        )
        arc = reduce(lambda arc, split: split.of(arc), spec._splits, _RING)
        self.info = TableInfo(TableName.parse(spec.name), schema, "live", _RING, arc)

    def describe(self, names):
        return Description(tuple(ColumnSpec(name, CqlType("int")) for name in names), b"")

    def probe(self, names):
        if self._random:
            return Density(1 << self._random.randrange(13), 1 << self._random.randrange(2), 16)
        partitions = len({k for k, _ in self._table.versions}) or 1
        return Density.rounded(
            partitions, Fraction(len(self._table.rows), partitions), Fraction(16)
        )

    def estimate(self, names, density, deciding, kept):
        rows = len(self._table.rows) * self.info.arc.size // _RING.size
        return Estimate(self._random.randrange(2 * rows + 1) if self._random else rows, 0)

    def sort_key(self, key):
        columns = self.describe(("k", "c")).specs
        return row_order(key, columns, self.info.schema, MURMUR3, is_listed=False)

    def pages(self, slices, options):
        places = [list(_TYPES).index(name) for name in options.names]
        for piece in slices():
            ranges = piece.own_regions()[0].arc.ranges
            state, skipped = None, 0
            if (mark := piece.bookmark) and (mark.start, mark.end) in ranges:
                ranges = ranges[ranges.index((mark.start, mark.end)) :]
                state, skipped = mark.paging_state, mark.row
            for tokens in ranges:
                yield from self._query(Origin(tokens, 0, state, skipped), places)
                state = None
            yield EMPTY_PAGE._replace(origin=Origin(skipped_rows=skipped), ends_slice=True)

    def find_key(self, tokens, name, cell):
        return None

    def start_check(self, names, profile, *, probe):
        return lambda timeout: profile

    def _query(self, origin, places):
        start, end = origin.tokens
        while True:
            self._table.requests += 1
            rows, state = self._table.rows, origin.paging_state
            after = pickle.loads(state) if state else (start, 2**40)
            first, stop = (bisect_right(rows, at, key=_place) for at in (after, (end, 2**40)))
            found = rows[first : min(first + self._page_rows, stop)]
            if not found:
                return
            data = b"".join(_cell(row[place]) for _, row in found for place in places)
            state = pickle.dumps(found[-1][0])
            yield Page(memoryview(data), len(found), len(places), state, origin)
            origin = origin._replace(paging_state=state)


def _place(row):
    return row[0]


def _cell(value):
    return struct.pack(">i", -1) if value is None else struct.pack(">ii", 4, value)


@contextmanager
def live(*tables, columns="id", page_rows=50, probe_seed=None, **options):
    """Yield a `fastcass.Table` for each of `tables`. With `probe_seed`, probes answer at random."""
    random = None if probe_seed is None else Random(probe_seed)

    def open_source(spec, sharding, settings, lifetime):
        return LiveSource(tables[int(spec.name.removeprefix("ks.t"))], spec, random, page_rows)

    with mock.patch("fastcass._pipeline.opening.open_on_cluster", open_source):
        yield [fastcass.Table(f"ks.t{number}", columns, **options) for number in range(len(tables))]
