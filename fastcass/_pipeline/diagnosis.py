"""Which part limits an epoch, from where the consumer's time went."""

from collections.abc import Sequence
from typing import Literal

from fastcass._spec.settings import spellings
from fastcass._util.metrics import Traffic, Waits

Limit = Literal[
    "server",
    "network",
    "rate cap",
    "snapshot",
    "disk",
    "decoding",
    "transforms",
    "other ranks",
    "model",
]

# Fetching and workers overlap with the model, so waiting this share of the time makes them the
# limit.
_TELLING_SHARE = 0.15

_SENTENCES: dict[Limit, str] = {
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
    "snapshot": (
        "Reading the snapshot is the limit: the loop waited {share} of the time for its files. "
        "Raise concurrency=, which is the number of threads that merge them. {cache}"
    ),
    "disk": (
        "The cache's disk is the limit: reading and writing it took {share} of the time. Put the "
        "folder on a fast local disk."
    ),
    "decoding": (
        "Decoding is the limit: making batches of pages took {share} of the time. {decoding}"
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
_IN_PYTHON = (
    "These columns are decoded in Python, a value at a time: {}. Make arrays of them with a "
    "Column's dtype=, categories=, hash_buckets=, keys= or field=."
)
_WITHOUT_CACHE = "With cache=, only the first epoch would wait."
_WITH_CACHE = "Later epochs read these rows from the cache, as far as it has room for them."


def diagnose(
    seconds: float,
    waits: Waits,
    traffic: Traffic,
    has_cache: bool,
    python_columns: Sequence[str] = (),
) -> tuple[Limit, str]:
    """Return the limit's name, and a sentence about it."""
    reading = waits.total if waits.before_transforms is None else waits.before_transforms
    in_flight: dict[Limit, float] = {
        "server": traffic.server_seconds,
        "network": traffic.network_seconds,
        "rate cap": traffic.capped_seconds,
        "snapshot": traffic.snapshot_seconds,
    }
    beside: dict[Limit, float] = {
        max(in_flight, key=in_flight.__getitem__): waits.pages,
        "disk": waits.disk,
        "transforms": waits.total - reading,
        "other ranks": waits.ranks,
    }
    parts: dict[Limit, float] = beside | {
        "decoding": reading - waits.opening - waits.pages - waits.disk - waits.ranks,
        "model": seconds - waits.total,
    }
    whole = max(seconds - waits.opening, 1e-9)
    limit = max(beside, key=beside.__getitem__)
    if parts[limit] < max(_TELLING_SHARE * whole, parts["decoding"]):
        limit = max(parts, key=parts.__getitem__)
    share, cache = min(parts[limit] / whole, 1), _WITH_CACHE if has_cache else _WITHOUT_CACHE
    decoding = "Use larger batches, and make any filter() cheaper."
    if python_columns:
        decoding = _IN_PYTHON.format(", ".join(map(repr, python_columns)))
    return limit, _SENTENCES[limit].format(share=f"{share:.0%}", cache=cache, decoding=decoding)
