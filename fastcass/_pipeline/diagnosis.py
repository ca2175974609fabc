"""Which part limits an epoch, from where the consumer's time went."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from fastcass._spec.settings import spellings
from fastcass._util.metrics import Traffic

T = TypeVar("T")

# Pages and workers run beside the model. A loop that waits this much for them runs at their pace.
_TELLING_SHARE = 0.15

_SENTENCES = {
    "server": (
        "The server is the limit: the loop waited {share} of the time for its pages. A layout "
        "with fewer cells in a row helps (see `fastcass inspect`). {cache}"
    ),
    "network": (
        "The network is the limit: the loop waited {share} of the time for pages that were on "
        "their way. Use compression='lz4', or a machine nearer to the cluster. {cache}"
    ),
    "rate cap": (
        "A rate cap is the limit: the loop waited {share} of the time for it. Raise "
        f"{spellings('max_rows_per_s')}, or {spellings('max_bytes_per_s')}. {{cache}}"
    ),
    "disk": (
        "The cache's disk is the limit: reading and writing it took {share} of the time. Put the "
        "folder on a fast local disk."
    ),
    "decoding": (
        "Decoding is the limit: making batches of pages took {share} of the time. Use larger "
        "batches, and arrays in place of any Python values."
    ),
    "transforms": (
        "The transforms are the limit: the loop waited {share} of the time for them. Raise "
        "num_workers, or move work from transform= to batch_transform=."
    ),
    "other ranks": (
        "Another rank is the limit: the loop waited {share} of the time for the others' batches. "
        "See their stats."
    ),
    "model": "The model is the limit: the loop spent {share} of the time outside the loader.",
}
_WITHOUT_CACHE = "With cache=, only the first epoch would wait."
_WITH_CACHE = "Later epochs read these rows from the cache, as far as it has room for them."


@dataclass
class Waits:
    """Seconds of the consumer's thread. `total` holds all the others, and decoding is the rest."""

    total: float = 0.0
    opening: float = 0.0
    pages: float = 0.0
    disk: float = 0.0
    ranks: float = 0.0
    before_transforms: float | None = None  # None where there are none.

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            setattr(self, part, (getattr(self, part) or 0) + time.perf_counter() - started)


def timed(items: Iterator[T], waits: Waits, part: str) -> Iterator[T]:
    """`items`, none of which is None. The wait for each is added to `part`."""
    while True:
        with waits.timing(part):
            item = next(items, None)
        if item is None:
            return
        yield item


def diagnose(seconds: float, waits: Waits, traffic: Traffic, has_cache: bool) -> tuple[str, str]:
    """The limit's name, and a sentence about it."""
    reading = waits.total if waits.before_transforms is None else waits.before_transforms
    in_flight = {
        "server": traffic.server_seconds,
        "network": traffic.network_seconds,
        "rate cap": traffic.capped_seconds,
    }
    beside = {
        max(in_flight, key=in_flight.__getitem__): waits.pages,
        "disk": waits.disk,
        "transforms": waits.total - reading,
        "other ranks": waits.ranks,
    }
    parts = beside | {
        "decoding": reading - waits.opening - waits.pages - waits.disk - waits.ranks,
        "model": seconds - waits.total,
    }
    whole = max(seconds - waits.opening, 1e-9)
    limit = max(beside, key=beside.__getitem__)
    if parts[limit] < max(_TELLING_SHARE * whole, parts["decoding"]):
        limit = max(parts, key=parts.__getitem__)
    share, cache = min(parts[limit] / whole, 1), _WITH_CACHE if has_cache else _WITHOUT_CACHE
    return limit, _SENTENCES[limit].format(share=f"{share:.0%}", cache=cache)
