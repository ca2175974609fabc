"""Packed tables in memory, made by the real packer, so that most tests of them need no server."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import fastcass
from fastcass._cql.page import Page
from fastcass._cql.statements import TableName
from fastcass._ops.write import packing
from fastcass._ops.write.feed import memory_feed
from fastcass._ops.write.request import WriteRequest
from fastcass._ops.write.samples import samples_of_feed
from fastcass._plan.ring import Arc
from fastcass._sources.base import TableInfo
from fastcass._sources.packed import MANIFEST, MANIFEST_PACK, PACK
from fastcass._sources.packed.opening import open_packed
from fastcass._spec.schema import Schema
from tests.support.encoding import cell


@contextmanager
def small_packs(pack_bytes, stripe_bytes):
    sizes = {"PACK_BYTES": pack_bytes, "UNPACKED_BYTES": pack_bytes, "STRIPE_BYTES": stripe_bytes}
    with mock.patch.multiple(packing, **sizes):
        yield


class MemoryStore:
    """`rows` maps the key of each row to its cells, by their columns."""

    def __init__(self, rows):
        self.rows, self.fetched = rows, []

    @classmethod
    def of(cls, data):
        request = WriteRequest(TableName("ks", "packed"))
        samples = samples_of_feed(memory_feed(data, has_keys=True), request, ExitStack())
        packer = packing.Packer(samples.manifest, samples.row_filter)
        names = [column.name for column in samples.manifest.columns]
        rows = {
            pack.number: dict(zip(names, map(b"".join, pack.cells), strict=True))
            for packs in packer.stripes(samples.pages)
            for pack in packs
        }
        return cls(rows | {MANIFEST_PACK: {MANIFEST: packer.manifest.dump().encode()}})

    def fetch(self, requests, options):
        for number, origin, ends_slice in requests:
            page = self.fetch_surely(number, options.names)
            yield page._replace(origin=origin, ends_slice=ends_slice)

    def fetch_surely(self, number, names):
        if number not in self.rows:
            return Page(memoryview(b""), 0, len(names))
        if number != MANIFEST_PACK:
            self.fetched.append((number, names))
        cells = [cell(self.rows[number].get(name)) for name in names]
        return Page(memoryview(b"".join(cells)), 1, len(names))

    def allocate(self, size):
        return bytearray(size)

    def start_check(self):
        return lambda timeout: True


class _AllBlobs(dict):
    def get(self, name):
        return "blob"


def open_store(store, spec, sharding, settings, lifetime=None):
    schema = Schema((PACK,), (), (), (MANIFEST,), _AllBlobs(), "id", "")
    info = TableInfo(TableName.parse(spec.name), schema, "memory", Arc(()), Arc(()))
    return open_packed(spec, sharding, settings, info, lambda pack_samples: store)


@contextmanager
def served(store, columns=None, **options):
    """Yield a `fastcass.Table` that everything reads from `store`, while the block lasts."""

    def open_source(spec, sharding, settings, lifetime):
        return open_store(store, spec, sharding, settings)

    with mock.patch("fastcass._pipeline.opening.open_on_cluster", open_source):
        yield fastcass.Table("ks.packed", columns, **options)
