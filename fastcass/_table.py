"""The public `Table`: what to read, and the ways to read it without a loader."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

from fastcass._ops import count
from fastcass._ops.read import read_all
from fastcass._plan.splits import Split, shares
from fastcass._sources.base import Estimate
from fastcass._spec.cluster import settings_for
from fastcass._spec.settings import SettingKeywords
from fastcass._spec.table import TableSpec
from fastcass._util import parsing
from fastcass._util.extras import needs_extra
from fastcass._util.suggest import suggests_keywords

if TYPE_CHECKING:
    import pandas
    import pyarrow


@suggests_keywords
class Table(TableSpec):
    """The rows and columns to read. A table holds no connection, never changes, and pickles.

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

    Each method that reads rows takes the settings that `Loader` takes, such as `concurrency=8`.

    Example:
        >>> some = fastcass.Table("shop.samples", "features", where="id IN ?", params=[[1, 2, 3]])
        >>> some.read().shape
        (3, 64)
    """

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
        """Return one table for each fraction. Together they hold every row, and share no partition.

        The fractions add up to 1. They are shares of the token ring, so row counts follow them only
        on average. A partition's split depends on its key, `seed` and `fractions` alone.

        Example:
            >>> train, test = table.split([0.8, 0.2])
            >>> train.count() + test.count()
            600
        """
        seed = parsing.argument("seed", seed, parsing.seed)
        return tuple(
            replace(self, _splits=(*self._splits, Split(seed, low, high)))
            for low, high in parsing.argument("fractions", fractions, shares)
        )

    def read(self, **settings: Unpack[SettingKeywords]) -> Any:
        """Return all rows as one NumPy batch, in token order.

        Example:
            >>> features, labels = table.read()
            >>> features.shape, labels.shape
            ((600, 64), (600,))
        """
        return read_all(self, settings_for(self.cluster, settings))

    def to_arrow(self, **settings: Unpack[SettingKeywords]) -> "pyarrow.Table":
        """Return all rows as an Arrow table, in token order.

        A null stays a null, unless its column has a `fill` or the table has `nulls="skip"`.

        Example:
            >>> table.to_arrow().column_names
            ['features', 'label']
        """
        with needs_extra("pandas"):
            from fastcass._ops.arrow import read_table
        return read_table(self, settings_for(self.cluster, settings))

    def to_pandas(self, **settings: Unpack[SettingKeywords]) -> "pandas.DataFrame":
        """Return all rows as a DataFrame. A column that holds a null gets a nullable dtype.

        Example:
            >>> table.to_pandas()["label"].dtype
            dtype('int32')
        """
        with needs_extra("pandas"):
            from fastcass._decode.arrow.frames import as_frame
        return as_frame(self.to_arrow(**settings), always_nullable=self.nulls == "mask")

    def count(self, **settings: Unpack[SettingKeywords]) -> int:
        """Count the rows that a pass delivers. That costs the server about as much as a pass.

        Example:
            >>> table.count()
            600
        """
        return count.count(self, settings_for(self.cluster, settings))

    def estimate(self, **settings: Unpack[SettingKeywords]) -> Estimate:
        """Return the approximate `rows` and `bytes` of a pass, from a sample of bounded size.

        Example:
            >>> table.estimate().rows
            600
        """
        return count.estimate(self, settings_for(self.cluster, settings))
