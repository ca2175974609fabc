"""The fields of a `Table`, without its methods, for the layers that those methods call."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from fastcass._cql.conditions import clean_where
from fastcass._cql.statements import TableName
from fastcass._cql.values import checked_params
from fastcass._plan.splits import Split
from fastcass._spec.cluster import ClusterLike, as_cluster_config
from fastcass._spec.columns import Columns, checked_columns
from fastcass._util import parsing
from fastcass.errors import ConfigError

NullPolicy = Literal["raise", "mask", "skip"]


@dataclass(frozen=True)
class TableSpec:
    """What to read. `fastcass.Table` describes the fields."""

    name: str
    columns: Columns = field(default=None, hash=False)
    _: KW_ONLY
    where: str | None = None
    params: Sequence[Any] = field(default=(), hash=False)
    allow_filtering: bool = False
    nulls: NullPolicy = "raise"
    cluster: ClusterLike = None
    _splits: tuple[Split, ...] = ()  # A field, so that `dataclasses.replace` keeps it.

    def __post_init__(self) -> None:
        if not isinstance(self.where, str | None):
            raise ConfigError(f"where={self.where!r} is not valid: give CQL, as in 'day = ?'.")
        checked = {
            "name": str(TableName.parse(self.name)),
            "columns": checked_columns(self.columns),
            "where": clean_where(self.where or "") or None,
            "params": checked_params(self.params),
            "cluster": as_cluster_config(self.cluster),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        policies = parsing.one_of(get_args(NullPolicy))
        parsing.normalize(self, allow_filtering=parsing.flag, nulls=policies)


def checked_table(table: object) -> TableSpec:
    if not isinstance(table, TableSpec):
        if hasattr(table, "tables"):
            raise ConfigError("Only loaders take a mix. Use each of its tables alone here.")
        name = repr(table) if isinstance(table, str) else "'keyspace.table'"
        raise ConfigError(f"A {type(table).__name__} is not a table: pass fastcass.Table({name}).")
    return table
