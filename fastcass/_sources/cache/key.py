"""What tells one cached copy from another. A piece's name adds its shard."""

import warnings
from typing import TYPE_CHECKING, Any

from fastcass._decode.projection import BatchPlan
from fastcass._plan.shards import Sharding, stored_name
from fastcass._sources.cassandra.client import Client
from fastcass._sources.cassandra.queries import Selection
from fastcass._spec.columns import UNSET, Column
from fastcass._spec.settings import Settings, spellings

if TYPE_CHECKING:
    from fastcass._table import Table


def knows_role(settings: Settings) -> bool:
    """Whether a key can name the role, which may see masked values or none. It warns if not."""
    provider = settings.auth_provider
    if provider is None or _role(settings) is not None:
        return True
    warnings.warn(
        f"cache= is not used, because a {type(provider).__name__} does not say which role it logs "
        "in as, and one role must not be given the rows that another has cached. Name the role in "
        f"{spellings('username')}, beside the auth_provider.",
        stacklevel=1,
    )
    return False


def describe(
    table: "Table", sharding: Sharding, client: Client, selection: Selection, plan: BatchPlan
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The key, of which only a digest is stored, and the part of it that people may see."""
    schema, settings = client.schema, client.settings
    about = {
        "cluster": client.topology.cluster_name,
        "table": table.name,
        "columns": plan.names,
        "where": table.where and " ".join(table.where.split()),
        "nulls": table.nulls,
        "split": [[split.seed, str(split.low), str(split.high)] for split in table._splits],
    }
    key = about | {
        "where": table.where,  # Spaces matter inside a string.
        "id": schema.id,
        "types": dict(schema.types),
        "selected": selection.statement.prepared.raw_columns.hex(),  # With a user type's fields.
        "casts": [
            [entry.dtype, entry.shape, entry.ragged, entry.pad_to]
            if isinstance(entry, Column)
            else [entry.dtype]
            for entry in plan.entries
        ],
        "fills": [entry.fill is not UNSET for entry in plan.entries],  # They can decide a shape.
        "params": [value.hex() for value in selection.params],
        "sharding": sharding and [stored_name(sharding), sharding.column],
        "bounds": [value.hex() for value in selection.bounds],
        "role": _role(settings),
        "consistency": settings.consistency,
    }
    return key, about


def _role(settings: Settings) -> str | None:
    return getattr(settings.auth_provider, "username", None) or settings.username
