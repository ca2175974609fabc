"""The fields of a `Table`, without its methods, for the layers that those methods call."""

import reprlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from fastcass._cql.conditions import clean_where
from fastcass._cql.statements import TableName
from fastcass._cql.values import checked_params
from fastcass._plan.splits import Split
from fastcass._spec.cluster import ClusterConfig, ClusterLike, as_cluster_config
from fastcass._spec.columns import Columns, checked_columns
from fastcass._spec.snapshot import SnapshotLike, checked_places, without_secrets
from fastcass._spec.stages import Stage, Stages
from fastcass._util import parsing
from fastcass.errors import ConfigError

NullPolicy = Literal["raise", "mask", "skip"]


@dataclass(frozen=True, repr=False)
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
    snapshot: SnapshotLike = None
    # These are fields, so that `dataclasses.replace` keeps them.
    _splits: tuple[Split, ...] = ()
    _stages: tuple[Stage, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.where, str | None):
            raise ConfigError(f"where={self.where!r} is not valid: give CQL, as in 'day = ?'.")
        checked = {
            "name": str(TableName.parse(self.name)),
            "columns": checked_columns(self.columns),
            "where": clean_where(self.where or "") or None,
            "params": checked_params(self.params),
            "cluster": as_cluster_config(self.cluster),
            "snapshot": checked_places(self.snapshot),
        }
        if checked["snapshot"] and (checked["where"] or checked["params"]):
            raise ConfigError(
                "where= is run by a server, and a snapshot has none. Choose its rows with "
                "table.filter(), as in table.filter(lambda day: day >= first_day, 'day')."
            )
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        policies = parsing.one_of(get_args(NullPolicy))
        parsing.normalize(self, allow_filtering=parsing.flag, nulls=policies)

    def __repr__(self) -> str:
        arguments = [repr(self.name)] + ([] if self.columns is None else [repr(self.columns)])
        defaults = {"where": None, "params": (), "allow_filtering": False, "nulls": "raise"}
        for name, default in (defaults | {"cluster": ClusterConfig()}).items():
            if (value := getattr(self, name)) and value != default:
                shown = reprlib.repr(value) if name == "params" else repr(value)
                arguments.append(f"{name}={shown}")
        if isinstance(self.snapshot, tuple):
            arguments.append(f"snapshot={[*map(without_secrets, self.snapshot)]}")
        calls = [*(f"split({split!r})" for split in self._splits), *map(repr, self._stages)]
        return ".".join([f"Table({', '.join(arguments)})", *calls])


def stages_of(table: TableSpec) -> Stages:
    return Stages.of(table._stages)


def checked_table(table: object) -> TableSpec:
    if not isinstance(table, TableSpec):
        if hasattr(table, "tables"):
            raise ConfigError("Only loaders take a mix. Use each of its tables alone here.")
        name = repr(table) if isinstance(table, str) else "'keyspace.table'"
        raise ConfigError(f"A {type(table).__name__} is not a table: pass fastcass.Table({name}).")
    return table
