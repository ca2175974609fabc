"""The arguments that decide a loader's rows and their order, as a state stores them.

Bound values are stored only as digests. An argument that is unset is left out of a state, so one
that a later release adds does not disturb the states of earlier ones.
"""

from collections.abc import Sequence

import xxhash

from fastcass._cql.conditions import quoted_with_spaces
from fastcass._pipeline.opening import TableHandle
from fastcass._plan import checkpoint
from fastcass._plan.positions import Json
from fastcass._plan.shards import stored_name
from fastcass._spec.columns import flatten, names_of
from fastcass._spec.mix import Data, Mix
from fastcass._spec.options import LoaderOptions
from fastcass.errors import StateError


def reads_of(data: Data, handles: Sequence[TableHandle], options: LoaderOptions) -> Json:
    if not options.in_order:
        raise StateError("A loader with in_order=False cannot resume. Leave in_order out.")
    sharding = options.sharding
    order = {
        "sharding": f"{stored_name(sharding)} on {sharding.column.lower()}" if sharding else "hash",
        "shuffle": options.shuffle,
        "seed": str(options.seed),
    }
    if not isinstance(data, Mix):
        return _rows_of(handles[0]) | order
    tables = {
        f"{name} of table {number}": value
        for number, handle in enumerate(handles, start=1)
        for name, value in _rows_of(handle).items()
    }
    weights = data.weights and f"{', '.join(map(str, data.weights))}, until {data.stop}"
    return tables | {"weights": weights} | order


def _rows_of(handle: TableHandle) -> Json:
    table, sharding = handle.request.table, handle.request.sharding
    params = bounds = files = None
    if table.snapshot:
        files = (handle.info or handle.open().source.info).schema.id
    if table.params or sharding:  # Only the server can tell how the values are encoded.
        info = handle.info or handle.open().source.info
        params = _digest(info.params) if table.params else None
        bounds = _digest(info.bounds) if sharding else None
    entries, _ = flatten(table.columns, ())
    names = dict.fromkeys(name.lower() for entry in entries for name in names_of(entry))
    spaced = quoted_with_spaces(table.where or "")
    return {
        "table": table.name,
        "snapshot": files,
        "columns": ", ".join(names) or "*",
        "where": table.where and " ".join(table.where.split()),
        # The text above has lost the spacing inside quotes too, where it does matter.
        "where_literals": _digest(tuple(text.encode() for text in spaced)) if spaced else None,
        "params": params,
        "nulls": table.nulls,
        "split": checkpoint.dump_splits(table._splits),
        "stages": ", then ".join(stage.identity for stage in table._stages) or None,
        "bounds": bounds,
    }


def _digest(values: tuple[bytes, ...]) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(len(value).to_bytes(4) + value for value in values))
