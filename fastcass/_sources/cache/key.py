"""What tells one cache entry from another. A piece's name adds its shard."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastcass._plan.shards import Sharding, stored_name
from fastcass._sources.base import Description, TableInfo
from fastcass._spec.columns import UNSET, Column, Stack
from fastcass._spec.settings import Settings, spellings
from fastcass._spec.table import TableSpec


class CacheKey(NamedTuple):
    secret: dict[str, Any]  # The whole key. It holds users' values, so only its digest is stored.
    about: dict[str, Any]  # The part of it that is stored for people to read.


def cache_key(
    table: TableSpec,
    sharding: Sharding,
    settings: Settings,
    info: TableInfo,
    selected: Description,
    entries: Sequence[Column | Stack],
) -> CacheKey | None:
    """Return the key, or None with a warning if the role is unknown.

    Roles may see a masked column differently, so one must not get the rows that another cached.
    """
    provider = settings.auth_provider
    role = getattr(provider, "username", None) or settings.username
    if provider is not None and role is None:
        warnings.warn(
            f"cache= is not used, because a {type(provider).__name__} does not say which role it "
            "logs in as, and one role must not be given the rows that another has cached. Name "
            f"the role in {spellings('username')}, beside the auth_provider.",
            stacklevel=1,
        )
        return None
    about = {
        "cluster": info.cluster_name,
        "table": table.name,
        "columns": [spec.name for spec in selected.specs],
        "where": table.where and " ".join(table.where.split()),
        "nulls": table.nulls,
        "split": [[split.seed, str(split.low), str(split.high)] for split in table._splits],
    }
    secret = about | {
        "where": table.where,  # Spaces matter inside a string.
        "id": info.schema.id,
        "types": dict(info.schema.types),
        "selected": selected.encoded.hex(),
        "casts": [
            [entry.dtype, entry.shape, entry.ragged, entry.pad_to]
            if isinstance(entry, Column)
            else [entry.dtype]
            for entry in entries
        ],
        "fills": [entry.fill is not UNSET for entry in entries],  # They can decide a shape.
        "params": [value.hex() for value in info.params],
        "sharding": sharding and [stored_name(sharding), sharding.column],
        "bounds": [value.hex() for value in info.bounds],
        "role": role,
        "consistency": settings.consistency,
    }
    # It is not in the keys of stored caches. An entry records it, and is refilled if it differs.
    return CacheKey(secret, about | {"partitioner": info.partitioner})
