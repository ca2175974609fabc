"""`fastcass.mix`: several tables that a loader draws from together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, get_args

from fastcass._spec.cluster import settings_for
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec, checked_table, stages_of
from fastcass._util import parsing
from fastcass.errors import ConfigError

Stop = Literal["all", "first"]


@dataclass(frozen=True)
class Mix:
    """What `fastcass.mix` returns. Like a table, it holds no connection, and it pickles."""

    tables: tuple[TableSpec, ...]
    weights: tuple[Fraction, ...] | None  # They add up to 1.
    stop: Stop

    @property
    def name(self) -> str:
        return f"mix({', '.join(table.name for table in self.tables)})"

    def __repr__(self) -> str:
        weights = self.weights and [float(weight) for weight in self.weights]
        return f"mix({list(self.tables)!r}, {weights}, stop={self.stop!r})"


Data = TableSpec | Mix  # What a loader reads.


def mix(
    tables: Iterable[TableSpec], weights: Iterable[float] | None = None, *, stop: Stop = "all"
) -> Mix:
    """Return what a loader takes in place of a table, to draw each batch from several tables.

    The tables may be on different clusters. Their batches must have one structure.

    Args:
        tables: The tables, each with its own `columns`, `where` and cluster.
        weights: The proportions in which they fill each batch, such as `[3, 1]`. Left out, each row
            of each table comes once, and the tables are drawn from in proportion to their sizes.
        stop: With weights, `"all"` ends an epoch once each table has been given whole, and repeats
            those that end sooner. `"first"` ends it with the first table that runs out.

    Example:
        >>> first, second = table.split([0.8, 0.2])
        >>> loader = fastcass.Loader(fastcass.mix([first, second], [1, 1]), 100, shuffle=True)
        >>> _ = next(iter(loader))
        >>> [each.rows for each in loader.stats.tables]
        [50, 50]
    """
    listed = list(tables) if isinstance(tables, Iterable) and not isinstance(tables, str) else []
    if not listed or isinstance(tables, Mapping | set | frozenset):
        raise ConfigError("mix takes a list of tables, as in mix([first, second], [3, 1]).")
    if any(isinstance(each, Mix) for each in listed):
        raise ConfigError(
            "A mix cannot hold another. List all tables in one, each with its weight."
        )
    first, *others = map(checked_table, listed)
    ending: Any = parsing.argument("stop", stop, parsing.one_of(get_args(Stop)))
    if weights is None and ending == "first":
        raise ConfigError(
            "stop='first' needs weights. Without them, each row of each table comes once."
        )
    shares = None if weights is None else _shares(weights, len(listed))
    return Mix((first, *(_shaped_like(first, table) for table in others)), shares, ending)


def checked_data(data: object) -> Data:
    return data if isinstance(data, Mix) else checked_table(data)


def varies_by_epoch(data: Data) -> bool:
    """Return whether each epoch draws other rows, and so has another length."""
    return any(stages_of(table).vary_by_epoch for table in tables_of(data))


def tables_of(data: Data) -> tuple[TableSpec, ...]:
    return data.tables if isinstance(data, Mix) else (data,)


def settings_of(data: Data, keywords: Mapping[str, object]) -> tuple[Settings, ...]:
    """Return the settings of each table, with the limits of the whole loader."""
    return tuple(settings_for(table.cluster, keywords) for table in tables_of(data))


def _shares(weights: Any, count: int) -> tuple[Fraction, ...]:
    try:
        given = [Fraction(str(float(weight))) for weight in weights]
    except (TypeError, ValueError):
        given = []
    if isinstance(weights, str | Mapping | set) or len(given) != count or min(given) <= 0:
        raise ConfigError(
            f"weights={weights!r} is not valid: give a list of {count} numbers above 0, one for "
            f"each table, such as {[1] * count}. Leave out a table that should not be drawn from."
        )
    return tuple(weight / sum(given) for weight in given)


def _shaped_like(first: TableSpec, table: TableSpec) -> TableSpec:
    """Return `table` with its columns in the order of `first`, or raise if they cannot match."""
    wanted, own = first.columns, table.columns
    if isinstance(wanted, dict) and isinstance(own, dict) and wanted.keys() == own.keys():
        return replace(table, columns={key: own[key] for key in wanted})
    if wanted is not None and own is not None and _outline(wanted) != _outline(own):
        raise ConfigError(
            f"The tables of a mix must give batches of one structure, but {first.name} gives "
            f"{_outline(wanted)} and {table.name} gives {_outline(own)}. Make their columns= alike."
        )
    return table


def _outline(columns: object) -> str:
    if isinstance(columns, dict):
        return f"a dict of {list(columns)}"
    return f"a tuple of {len(columns)}" if isinstance(columns, tuple) else "one column"
