"""Tables in memory with any key and any types, and a plain-Python model of their samples."""

from bisect import bisect_right
from contextlib import contextmanager
from fractions import Fraction
from functools import reduce
from itertools import count, groupby
from unittest import mock

import fastcass
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.page import EMPTY_PAGE, Origin, Page
from fastcass._cql.serializers import serializer
from fastcass._cql.statements import TableName
from fastcass._cql.types import CqlType
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import Arc
from fastcass._plan.sizing import Density
from fastcass._sources.base import Description, Estimate, Lookup, TableInfo
from fastcass._sources.cassandra.key_order import row_order
from fastcass._spec.schema import Schema
from tests.support.encoding import cell

_RING = Arc((MURMUR3.ring,))
_ids = count()


class Raw(bytes):
    """A cell as it is on the wire."""


def cql(kind, *members, **fields):
    """`cql("map", "text", "int")`, or `cql("udt", floor="int")`."""
    inner = tuple(m if isinstance(m, CqlType) else cql(m) for m in (*members, *fields.values()))
    name = "record" if fields else ""
    return CqlType(kind, inner, name=name, keyspace=name and "ks", field_names=tuple(fields))


def encoded(cql_type, value):
    is_cell = value is None or isinstance(value, Raw)
    return value if is_cell else serializer(cql_type, exact=False)(value)


class AppTable:
    """`rows` are tuples of Python values. The key is the first columns of `types`."""

    def __init__(self, types, rows, partition=1, clustering=0, descending=(), has_heads=True):
        self.types = {n: t if isinstance(t, CqlType) else cql(t) for n, t in types.items()}
        names, self.has_heads, self.scans = list(types), has_heads, 0
        key = partition + clustering
        declared = {n: f"frozen<{t}>" if t.members else str(t) for n, t in self.types.items()}
        parts = (names[:partition], names[partition:key], (), names[key:])
        self.schema = Schema(*map(tuple, parts), declared, str(next(_ids)), "", tuple(descending))
        self.replace_rows(rows)

    def replace_rows(self, rows):
        cells = [[*map(encoded, self.types.values(), row)] for row in rows]
        ordered = sorted(((self.sort_key(c), c, r) for c, r in zip(cells, rows, strict=True)))
        self.tokens = [place[0] for place, _, _ in ordered]
        self.cells = [own for _, own, _ in ordered]
        self.rows = [row for _, _, row in ordered]

    def sort_key(self, cells):
        specs = [ColumnSpec(name, self.types[name]) for name in self.schema.primary_key]
        return row_order(cells[: len(specs)], specs, self.schema, MURMUR3, is_listed=False)

    def page(self, names, rows, origin=Origin()):  # noqa: B008
        places = [list(self.types).index(name) for name in names]
        data = b"".join(cell(row[place]) for row in rows for place in places)
        return Page(memoryview(data), len(rows), len(names), origin=origin)


class AppSource:
    def __init__(self, table, spec, page_rows):
        self._table, self._page_rows, self.sort_key = table, page_rows, table.sort_key
        arc = reduce(lambda arc, split: split.of(arc), spec._splits, _RING)
        self.info = TableInfo(TableName.parse(spec.name), table.schema, "app", _RING, arc)

    def describe(self, names):
        specs = tuple(ColumnSpec(name, self._table.types[name]) for name in names)
        return Description(specs, repr(specs).encode())

    def probe(self, names):
        partitions = len(set(self._table.tokens)) or 1
        # Large rows make for several slices, however few rows there are.
        return Density.rounded(partitions, Fraction(64 * len(self._table.rows), partitions), 16)

    def first_value(self, name, density, *, skip_nulls):
        cells = (row[list(self._table.types).index(name)] for row in self._table.cells)
        return next((found for found in cells if found is not None or not skip_nulls), None)

    def estimate(self, names, density, deciding, kept):
        return Estimate(kept(self._table.page(deciding, self._table.cells)), 0)

    def pages(self, slices, options):
        table = self._table
        for piece in slices():
            table.scans += 1
            for tokens in piece.own_regions()[0].arc.ranges:
                first, stop = (bisect_right(table.tokens, token) for token in tokens)
                for start in range(first, stop, self._page_rows):
                    rows = table.cells[start : min(start + self._page_rows, stop)]
                    yield table.page(options.names, rows, Origin(tokens))
            yield EMPTY_PAGE._replace(ends_slice=True)

    def start_head(self, names, partition, count):
        schema, table = self.info.schema, self._table
        rows = [row for row in table.cells if tuple(row[: len(partition)]) == partition]
        if set(schema.clustering_key[:1]) & set(schema.descending):
            rows.reverse()
        found = [(partition, table.page(names, rows[:count]))]
        return Lookup(lambda: found, bool) if table.has_heads else None

    def find_key(self, tokens, name, cell):
        return None

    def start_check(self, names, profile, *, probe):
        return lambda timeout: profile


@contextmanager
def served(*tables, page_rows=7):
    """Yield a function that makes a `fastcass.Table` of the first table, or of another `number`."""

    def open_source(spec, sharding, settings, lifetime):
        return AppSource(tables[int(spec.name.removeprefix("ks.t"))], spec, page_rows)

    with mock.patch("fastcass._pipeline.opening.open_on_cluster", open_source):
        yield lambda columns=None, number=0, **given: fastcass.Table(
            f"ks.t{number}", columns, **given
        )


def partitions_of(rows, partition, clustering):
    """Each partition's rows in ascending order, by its key."""
    ordered = sorted(rows, key=lambda row: row[: partition + clustering])
    return {key: list(own) for key, own in groupby(ordered, key=lambda row: row[:partition])}


def enumerate_sequences(partitions, length, stride=1, across=None, is_kept=bool):
    """`across` is the place of the column in the partition key."""
    found = []
    for key, own in partitions.items():
        rows = list(own)
        while across is not None and len(rows) < len(own) + length:
            key = (*key[:across], key[across] + 1, *key[across + 1 :])
            if key not in partitions:
                break
            rows += partitions[key]
        since_gap = 0
        for start in range(len(own)):
            window = rows[start : start + length]
            if since_gap % stride == 0 and len(window) == length and all(map(is_kept, window)):
                found.append(window)
            since_gap = since_gap + 1 if is_kept(rows[start]) else 0
    return found
