"""What tells one cache entry from another. A piece's name adds its shard."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastcass._cql.types import CqlType
from fastcass._plan.shards import Sharding, stored_name
from fastcass._sources.base import Description, TableInfo
from fastcass._spec.columns import UNSET, Column, Stack
from fastcass._spec.settings import Settings, spellings
from fastcass._spec.table import TableSpec


class CacheKey(NamedTuple):
    secret: dict[str, Any]  # The whole key. It holds users' values, so only its digest is stored.
    about: dict[str, Any]  # The part of it that is stored for people to read.
    secret_1: dict[str, Any] | None  # The key of the same rows in format 1, if it could hold them.


class Stored(NamedTuple):
    """What is cached of a table."""

    selected: Description
    layout: Sequence[str]  # How the rows and their order differ from those of a plain scan.
    entries: Sequence[Column | Stack]  # Format 1 had their options in its keys.


def cache_key(
    table: TableSpec, sharding: Sharding, settings: Settings, info: TableInfo, stored: Stored
) -> CacheKey | None:
    """Return the key, or None with a warning if the role is unknown.

    It holds only what decides the stored cells, so every order of the same columns has one key, and
    so has every stage and encoding of them. Roles may see a masked column differently, so one must
    not get the rows that another cached.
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
    specs, layout = stored.selected.specs, list(stored.layout)
    if info.partition_limit:
        layout.append(f"{info.partition_limit} rows of each partition")
    about = {
        "cluster": info.cluster_name,
        "table": table.name,
        "columns": [spec.name for spec in specs],
        "where": table.where and " ".join(table.where.split()),
        "split": [[split.seed, str(split.low), str(split.high)] for split in table._splits],
    }
    rows = about | {
        "where": table.where,  # Spaces matter inside a string.
        "id": info.schema.id,
        "types": dict(info.schema.types),
        "params": [value.hex() for value in info.params],
        "sharding": sharding and [stored_name(sharding), sharding.column],
        "bounds": [value.hex() for value in info.bounds],
        "role": role,
        "consistency": settings.consistency,
    }
    secret = rows | {
        "columns": {spec.name: _outline(spec.type) for spec in specs},
        "layout": layout,
        "comment": info.schema.comment,  # `write` records in it what the cells mean.
    }
    # The partitioner is in no key. An entry records it, and is refilled if it differs.
    about |= {"layout": layout, "partitioner": info.partitioner}
    return CacheKey(secret, about, None if layout else rows | _options_1(table, stored))


def _outline(cql_type: CqlType) -> list[object]:
    """A user type can gain or rename a field while its name stays."""
    members = [*map(_outline, cql_type.members)]
    return [cql_type.kind, cql_type.name, cql_type.dimension, cql_type.field_names, members]


def _options_1(table: TableSpec, stored: Stored) -> dict[str, Any]:
    casts = [
        [entry.dtype, entry.shape, entry.ragged, entry.pad_to]
        if isinstance(entry, Column)
        else [entry.dtype]
        for entry in stored.entries
    ]
    fills = [entry.fill is not UNSET for entry in stored.entries]
    selected = stored.selected.encoded.hex()
    return {"nulls": table.nulls, "selected": selected, "casts": casts, "fills": fills}
