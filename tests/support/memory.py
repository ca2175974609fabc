"""A `TableSource` in memory, so that tests of order, resume and ranks need no socket."""

from bisect import bisect_right
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from unittest import mock

import fastcass
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._cql.statements import TableName
from fastcass._cql.types import CqlType
from fastcass._plan.ring import Arc, TokenRange
from fastcass._plan.sizing import Density
from fastcass._sources.base import Description, Estimate, TableInfo
from fastcass._spec.schema import Schema
from tests.support.encoding import cell

_RING = Arc((TokenRange(-(2**63), 2**63 - 1),))


@dataclass
class MemorySource:
    """Serves a `ScriptedTable` of native types, sharded by hash."""

    table: object
    info: TableInfo
    page_rows: int

    def describe(self, names):
        specs = tuple(ColumnSpec(name, CqlType(self.table.columns[name])) for name in names)
        return Description(specs, repr(specs).encode())

    def probe(self, names):
        rows = self._rows(names, _RING.ranges[0])
        return Density.rounded(len(rows), 1, Fraction(sum(map(len, rows)), len(rows) or 1))

    def first_value(self, name, density, *, skip_nulls):
        cells = (row[list(self.table.columns).index(name)] for row in self.table.rows)
        return next((found for found in cells if found is not None or not skip_nulls), None)

    def estimate(self, names, density, deciding, kept):
        return Estimate(density.rows, density.size)

    def pages(self, slices, options):
        for piece in slices():
            for number, region in enumerate(piece.own_regions()):
                for tokens in region.arc.ranges:
                    rows, origin = self._rows(options.names, tokens), Origin(tokens, number)
                    for start in range(0, len(rows), self.page_rows):
                        part = rows[start : start + self.page_rows]
                        data = memoryview(b"".join(part))
                        yield Page(data, len(part), len(options.names), origin=origin)
            yield EMPTY_PAGE._replace(ends_slice=True)

    def sort_key(self, key):
        places = [row[0] for row in self.table.rows]
        return (self.table.tokens[places.index(key[0])],)

    def find_key(self, tokens, name, cell):
        return None

    def start_check(self, names, profile, *, probe):
        return lambda timeout: replace(profile, density=self.probe(names)) if probe else profile

    def _rows(self, names, tokens):
        first, stop = (bisect_right(self.table.tokens, token) for token in tokens)
        places = [list(self.table.columns).index(name) for name in names]
        return [b"".join(cell(row[p]) for p in places) for row in self.table.rows[first:stop]]


@contextmanager
def in_memory(table, columns, page_rows=100, **options):
    """Yield a `fastcass.Table` that every loader reads from `table`, while the block lasts."""
    key, *others = table.columns
    schema = Schema((key,), (), (), tuple(others), table.columns, str(table.id), table.comment)

    def open_source(spec, sharding, settings, lifetime):
        arc = reduce(lambda arc, split: split.of(arc), spec._splits, _RING)
        info = TableInfo(TableName.parse(spec.name), schema, "memory", _RING, arc)
        return MemorySource(table, info, page_rows)

    with mock.patch("fastcass._pipeline.opening.open_on_cluster", open_source):
        yield fastcass.Table("ks.t", columns, **options)
