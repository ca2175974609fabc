"""The public `Table`: what to read, and the ways to read it without a loader."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Unpack, get_args

from fastcass._ops import count
from fastcass._ops.describe import Summary, describe
from fastcass._ops.notebook import table_html
from fastcass._ops.read import read_all, read_first
from fastcass._plan.splits import Split, shares
from fastcass._sources.base import Estimate
from fastcass._spec.cluster import settings_for
from fastcass._spec.columns import Columns
from fastcass._spec.settings import SettingKeywords
from fastcass._spec.stages import Filter, HashSplit, Partitions, Sample, Sequences, Stage
from fastcass._spec.table import TableSpec, stages_of
from fastcass._util import parsing
from fastcass._util.extras import needs_extra
from fastcass._util.suggest import suggests_keywords
from fastcass.errors import ConfigError

if TYPE_CHECKING:
    import pandas
    import pyarrow

SplitBy = Literal["partition", "row"]


@suggests_keywords
class Table(TableSpec):
    """The rows and columns to read. A table holds no connection, never changes, and pickles.

    Args:
        name: `keyspace.table`, spelled as in CQL.
        columns: What a batch holds, and its shape: a list gives a tuple, a dict gives a dict, one
            entry gives one array, and None gives a dict of every column. An entry is a column's
            name, a `Column`, a `Stack` or a `WriteTime`.
        where: A CQL condition, with `?` for each value.
        params: The values for those markers.
        allow_filtering: Accept a `where` for which the server reads rows only to discard them.
        nulls: What a null in an array does where its column has no `fill`. `"raise"` is an error,
            `"mask"` gives each array that can hold one as `Masked(values, valid)`, and `"skip"`
            leaves the row out.
        cluster: A `ClusterConfig`, hosts as in `"db1,db2:9142"`, or cassandra-driver's `Cluster`
            or `Session`, whose settings are copied. None takes the `FASTCASS_*` variables, and
            then 127.0.0.1:9042.
        snapshot: Read the SSTables of a snapshot, and contact no server. It is a folder or an
            fsspec URL, or a list of them, with the files of one node or of many.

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

    def split(
        self, fractions: Iterable[float], seed: int = 0, *, by: SplitBy = "partition"
    ) -> tuple["Table", ...]:
        """Return one table for each fraction. Together they hold every row, and share no partition.

        The fractions add up to 1. They are shares of the token ring, so row counts follow them only
        on average. A partition's split depends on its key, `seed` and `fractions` alone.

        `by="row"` goes by the whole primary key, for a table with too few partitions. Each part
        then reads the whole table. So does each part of `sequences(across=)`, which keeps together
        all partitions that a sequence could join.

        Example:
            >>> train, test = table.split([0.8, 0.2])
            >>> train.count() + test.count()
            600
        """
        seed, grouping = parsing.argument("seed", seed, parsing.seed), stages_of(self).grouping
        is_by_row = parsing.argument("by", by, parsing.one_of(get_args(SplitBy))) == "row"
        parts = [Split(seed, *ends) for ends in parsing.argument("fractions", fractions, shares)]
        if is_by_row and grouping:
            raise ConfigError(
                f"After {grouping!r}, by='row' could put one row into the samples of two splits. "
                "Split by partition, or by time with filter() before that call."
            )
        across = grouping.across if isinstance(grouping, Sequences) else None
        if is_by_row or across:
            return tuple(self._then(HashSplit(part, across)) for part in parts)
        return tuple(replace(self, _splits=(*self._splits, part)) for part in parts)

    def filter(self, predicate: Callable[[Any], Any], columns: Columns = None) -> "Table":
        """Return a table of the rows for which `predicate` is true. Batches stay full.

        All rows are still read. Where the server can choose them, `where` is cheaper.

        Args:
            predicate: Takes a NumPy batch of any size, and returns a boolean for each row. It must
                depend on each row alone. It runs on a thread of the loader.
            columns: What that batch holds, as in `Table`. None takes the table's own.

        Example:
            >>> table.filter(lambda label: label == 3, "label").count()
            60
        """
        return self._then(Filter.checked(predicate, columns))

    def sample(
        self,
        rate: float | Mapping[Any, float],
        *,
        by: str | None = None,
        seed: int = 0,
        resample: bool = False,
    ) -> "Table":
        """Return a table that keeps each row with this probability, by a hash of its key.

        Args:
            rate: From 0 to 1. With `by`, a rate for each value of that column. None is a null.
            by: A column, which batches need not hold.
            seed: Another seed keeps other rows.
            resample: Draw anew in each epoch.

        Example:
            >>> rates = {label: 0 for label in range(10)} | {3: 1}
            >>> table.sample(rates, by="label").count()
            60
        """
        return self._then(Sample.checked(rate, by, seed, resample))

    def sequences(self, length: int, *, stride: int = 1, across: str | None = None) -> "Table":
        """Return a table whose samples are `length` consecutive rows of a partition.

        The rows ascend by their clustering key, and each array gains an axis: `(B, length, ...)`. A
        row that an earlier call or `nulls="skip"` has removed ends a sequence, so none has a gap.

        Args:
            length: The rows in each sample.
            stride: The rows from the start of one sample to that of the next.
            across: An integer or date column of the partition key, such as a day. A sequence then
                runs on into the partition whose value is one more.

        Example:
            >>> fastcass.Table("shop.readings", "level").sequences(24, across="day").head(2).shape
            (2, 24)
        """
        return self._then(Sequences(length, stride, across))

    def partitions(self, *, last: int | None = None) -> "Table":
        """Return a table whose samples are whole partitions, so that each array is a `Ragged`.

        The rows ascend by their clustering key.

        Args:
            last: Take only so many rows with the highest keys, as a `Padded`.

        Example:
            >>> fastcass.Table("shop.readings", "level").partitions(last=5).head(2).values.shape
            (2, 5)
        """
        return self._then(Partitions(last))

    def head(self, n: int = 5, **settings: Unpack[SettingKeywords]) -> Any:
        """Return the first `n` rows in token order, as one NumPy batch.

        Example:
            >>> features, labels = table.head(3)
            >>> features.shape
            (3, 64)
        """
        count = parsing.argument("n", n, parsing.integer(0))
        return read_first(self, count, settings_for(self.cluster, settings))

    def describe(
        self, *, rows: int | None = None, **settings: Unpack[SettingKeywords]
    ) -> Mapping[str, Summary]:
        """Return a summary of each stored column, from one pass in bounded memory. Print it.

        Args:
            rows: Read only about so many rows, from all over the table.

        Example:
            >>> label = table.describe()["label"]
            >>> label.nulls, label.minimum, label.maximum, len(label.commonest)
            (0, 0, 9, 10)
        """
        limit = parsing.argument("rows", rows, parsing.optional(parsing.integer(1)))
        return describe(self, limit, settings_for(self.cluster, settings))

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

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Stream the rows to polars, DuckDB or pyarrow, a record batch at a time.

        Example:
            >>> import pyarrow
            >>> sum(len(batch) for batch in pyarrow.RecordBatchReader.from_stream(table))
            600
        """
        with needs_extra("pandas"):
            from fastcass._ops.arrow import stream
        return stream(self, settings_for(self.cluster, {})).__arrow_c_stream__(requested_schema)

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

    def _repr_html_(self) -> str:
        return table_html(self)

    def _then(self, stage: Stage) -> "Table":
        if isinstance(stage, Sequences | Partitions) and (first := stages_of(self).grouping):
            raise ConfigError(f"This table already gives {first!r}. Call {stage!r} on its rows.")
        return replace(self, _stages=(*self._stages, stage))
