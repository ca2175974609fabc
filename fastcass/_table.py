"""What to read."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn

from fastcass._cql.conditions import clean_where
from fastcass._cql.statements import TableName
from fastcass._cql.values import checked_params
from fastcass._ops import count as _census
from fastcass._ops.count import Estimate
from fastcass._pipeline.runner import Feed
from fastcass._plan.splits import Split, shares
from fastcass._spec.cluster import as_cluster_config
from fastcass._spec.columns import Columns, checked_columns
from fastcass._spec.options import Options
from fastcass._util import parsing
from fastcass._util.extras import needs_extra
from fastcass._util.suggest import suggests_keywords
from fastcass.errors import ConfigError

if TYPE_CHECKING:
    import pandas
    import pyarrow


@suggests_keywords
@dataclass(frozen=True)
class Table:
    """The rows and columns to read. It holds no connection, never changes, and pickles.

    Args:
        name: `keyspace.table`, spelled as in CQL.
        columns: What a batch holds, and its shape: a list gives a tuple, a dict gives a dict, one
            entry gives one array, and None gives a dict of every column. An entry is a column's
            name, a `Column` or a `Stack`.
        where: A CQL condition, with `?` for each value.
        params: The values for those markers.
        allow_filtering: Accept a `where` for which the server reads rows only to discard them.
        nulls: What a null in an array does where its column has no `fill`. `"raise"` is an error,
            `"mask"` gives each array that can hold one as `Masked(values, valid)`, and `"skip"`
            leaves the row out.
        cluster: A `ClusterConfig`, hosts as in `"db1,db2:9142"`, or cassandra-driver's `Cluster`
            or `Session`, whose settings are copied. None takes the `FASTCASS_*` variables, and
            then 127.0.0.1:9042.
    """

    name: str
    columns: Columns = field(default=None, hash=False)
    _: KW_ONLY
    where: str | None = None
    params: Sequence[Any] = field(default=(), hash=False)
    allow_filtering: bool = False
    nulls: str = "raise"
    cluster: Any = None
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
        policies = parsing.one_of(["raise", "mask", "skip"])
        parsing.normalize(self, allow_filtering=parsing.flag, nulls=policies)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> NoReturn:
        """torch's own `DataLoader` asks for this first, so here is the place to redirect it."""
        raise TypeError(
            "A Table has no len(), and is no torch dataset. Give it to fastcass.torch.DataLoader, "
            "or wrap it in CassandraIterableDataset or CassandraDataset for torch's own loader. "
            "table.count() and table.estimate() give its size."
        )

    def split(self, fractions: Iterable[float], seed: int = 0) -> tuple["Table", ...]:
        """One table for each fraction. Together they hold every row, and they share no partition.

        The fractions add up to 1, and are shares of the token ring, so row counts follow them only
        on average. A partition's split depends on its key, `seed` and `fractions` alone.
        """
        seed = parsing.argument("seed", seed, parsing.seed)
        return tuple(
            replace(self, _splits=(*self._splits, Split(seed, low, high)))
            for low, high in parsing.argument("fractions", fractions, shares)
        )

    def read(self, **settings: Any) -> Any:
        """All rows as one batch, in token order. Takes the settings that `Loader` takes."""
        feed = Feed(self, Options(batch_size=None), settings)
        try:
            return feed.read_all()
        finally:
            feed.close()

    def to_arrow(self, **settings: Any) -> "pyarrow.Table":
        """All rows as an Arrow table, in token order. Takes the settings that `Loader` takes.

        A null stays a null, unless its column has a `fill` or the table has `nulls="skip"`.
        """
        with needs_extra("pandas"):
            from fastcass._ops.arrow import read_table
        return read_table(self, settings)

    def to_pandas(self, **settings: Any) -> "pandas.DataFrame":
        """The same as a DataFrame. A column that holds a null gets one of the nullable dtypes."""
        with needs_extra("pandas"):
            from fastcass._decode.arrow.frames import as_frame
        return as_frame(self.to_arrow(**settings), always_nullable=self.nulls == "mask")

    def count(self, **settings: Any) -> int:
        """The number of rows that a pass delivers. It costs the server about as much as a pass."""
        return _census.count(self, settings)

    def estimate(self, **settings: Any) -> Estimate:
        """The approximate `rows` and `bytes` of a pass, from a sample of bounded size."""
        return _census.estimate(self, settings)
