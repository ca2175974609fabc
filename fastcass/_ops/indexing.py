"""Opens a table for a map-style dataset, whose rows come from the server or from a cache."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Protocol, Self

from fastcass._decode.base import Decoded, Slab, Take
from fastcass._decode.projection import Projection
from fastcass._ops.cached_rows import CachedRows
from fastcass._ops.keys import Keys, given_keys, scanned_keys
from fastcass._ops.lookups import KeyedRows
from fastcass._pipeline.opening import OpenRequest, TableHandle
from fastcass._sources.base import Names
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec, stages_of
from fastcass.errors import ConfigError


class IndexedRows(Protocol):
    """A table's rows by index. It pickles, and connects when it needs to, in each process."""

    @property
    def keys(self) -> Keys: ...

    def read(self, indices: Iterable[int], take: Take[Slab]) -> Decoded[Slab]:
        """Decode these rows as one batch, in the order asked."""

    def read_ahead(
        self, batches: Iterable[Sequence[int]], ahead: int, take: Take[Slab], *, batched: bool
    ) -> Generator[tuple[None, Decoded[Slab]], None, None]:
        """Yield one epoch. While one batch is in use, the next `ahead` may be fetched."""

    def shared_by(self, processes: int) -> Self:
        """Return a copy for one of `processes` workers, with its share of the settings' limits."""

    def close(self) -> None: ...


def open_indexed(
    table: TableSpec, keys: object, cache: str | None, settings: Settings
) -> IndexedRows:
    """Encode the user's `keys` or, with None, scan the table for its own."""
    _check_that_indices_apply(table)
    if keys is not None:
        _check_that_keys_apply(table, cache)
    columns = _with_whole_key if cache else _with_last_key_column
    return _open(OpenRequest(table, settings, format_columns=columns, cache=cache), keys)


def _open(request: OpenRequest, keys: object) -> IndexedRows:
    with closing(TableHandle(request)) as handle:
        opened = handle.open()
        key = opened.source.describe(opened.source.info.schema.primary_key).specs
        if not (opened.cached and (generation := opened.cached.generation)):
            found = scanned_keys(opened) if keys is None else given_keys(keys, key)
            return KeyedRows.like(opened, found, key)
        if generation.columns == opened.stored_names:
            return CachedRows.scan(opened, opened.cached, key)
    # Rows are read straight from the cache's files, so they must have its order of columns.
    return _open(request._replace(leading=generation.columns), keys)


def _check_that_indices_apply(table: TableSpec) -> None:
    stages = stages_of(table)
    if stages.grouping or stages.vary_by_epoch:
        raise ConfigError(
            f"An index stands for one row in every epoch, so CassandraDataset cannot serve "
            f"{stages.grouping or 'sample(resample=True)'}. Give the table to "
            "fastcass.torch.DataLoader, whose length='count' gives it a len()."
        )


def _check_that_keys_apply(table: TableSpec, cache: str | None) -> None:
    if table.where or table._splits or table._stages or table.nulls == "skip":
        raise ConfigError(
            'keys= names the rows, so the table can have no where=, stage, split or nulls="skip". '
            "Leave keys= out to get the rows that those choose."
        )
    if cache:
        raise ConfigError(
            "cache= keeps the rows of a scan, and with keys= there is none. Leave keys= out, and "
            "choose rows with the table's where=, as in 'id IN ?', or with a torch Subset."
        )


def _with_last_key_column(projection: Projection) -> Names:
    """Rows are matched to their keys by the last column of the key, so that is selected too."""
    return (*projection.names, projection.schema.primary_key[-1])


def _with_whole_key(projection: Projection) -> Names:
    return (*projection.names, *projection.schema.primary_key)
