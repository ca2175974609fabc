"""A Ray Data source. It needs the `ray` extra."""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack

from fastcass._ops.read import batches_of
from fastcass._pipeline.counting import estimate_of
from fastcass._pipeline.opening import OpenRequest, TableHandle
from fastcass._plan.shards import Shard
from fastcass._sources.cassandra.pacing import Concurrency
from fastcass._spec.cluster import settings_for
from fastcass._spec.settings import SettingKeywords, check_keywords
from fastcass._spec.table import checked_table
from fastcass._table import Table
from fastcass._util import parsing
from fastcass._util.extras import needs_extra
from fastcass.errors import ConfigError, SchemaError

with needs_extra("ray"):
    import pyarrow as pa
    import ray.data
    from ray.data.block import BlockMetadata

    from fastcass._ops.arrow import arrow_request, batch_rows, schema_of

__all__ = ["read_cassandra"]

# Tasks lose time in starting and in handing over blocks, so they get twice a loader's concurrency.
_PAGES_PER_TASK = 2

# The parameters of `read_datasource` that are not options of `ray.remote`.
_NOT_REMOTE_OPTIONS = frozenset(
    ["datasource", "parallelism", "concurrency", "compute", "override_num_blocks"]
)


def read_cassandra(
    table: Table,
    *,
    override_num_blocks: int | None = None,
    ray_remote_args: Mapping[str, Any] | None = None,
    **settings: Unpack[SettingKeywords],
) -> "ray.data.Dataset":
    """Return a dataset of the table's rows, with the columns and types of `Table.to_arrow`.

    This call connects, to learn the table's schema and size. The rows are read by Ray's tasks.

    Args:
        table: What to read.
        override_num_blocks: The number of read tasks, each of which reads one shard.
            Left out, it follows from the table's size.
        ray_remote_args: Options for those tasks, as for `ray.remote`.
        settings: Those that `Loader` takes. They are settled here, from keywords and this process's
            `FASTCASS_*` variables. On a cluster, `concurrency` and the rate caps bound all tasks
            together.

    Example:
        >>> import fastcass.ray
        >>> fastcass.ray.read_cassandra(table).count()
        600
    """
    check_keywords(settings, read_cassandra)
    tasks = parsing.argument(
        "override_num_blocks", override_num_blocks, parsing.optional(parsing.integer(1))
    )
    remote = _remote_keywords(ray_remote_args or {})
    request = arrow_request(checked_table(table), settings_for(table.cluster, settings))
    source = _CassandraDatasource(request, tasks)
    return ray.data.read_datasource(
        source, concurrency=source.max_tasks, override_num_blocks=tasks, **remote
    )


def _remote_keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords by which this version of `read_datasource` takes options of `ray.remote`.

    Ray is replacing its `ray_remote_args` with a parameter for each option. It passes over a
    keyword that it does not know in silence, so an option that has no way in is refused here.
    """
    parameters = inspect.signature(ray.data.read_datasource).parameters
    named = {name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    named -= {*_NOT_REMOTE_OPTIONS, "ray_remote_args"}
    keywords = {name: value for name, value in options.items() if name in named}
    others = {name: value for name, value in options.items() if name not in named}
    if not others:
        return keywords
    if "ray_remote_args" not in parameters:
        raise ConfigError(
            f"Ray {ray.__version__} does not take {', '.join(others)} for its read tasks. Give "
            f"ray_remote_args= only these: {', '.join(sorted(named))}."
        )
    return keywords | {"ray_remote_args": others}


class _CassandraDatasource(ray.data.Datasource):  # type: ignore[misc]
    """A Ray datasource. Not a dataclass, and no repr: Ray would export them, with any password."""

    def __init__(self, request: OpenRequest, tasks: int | None) -> None:
        super().__init__()
        self._request, self._tasks = copy.deepcopy(request), tasks  # Fails now if it cannot pickle.
        with closing(TableHandle(request)) as handle:
            table = handle.open()
            self._schema, self._size = schema_of(table), estimate_of(table)
        self.max_tasks, self._pages = None, None  # A snapshot has no cluster to spare.
        if nodes := table.source.info.nodes:
            self._pages = (
                request.settings.concurrency or _PAGES_PER_TASK * Concurrency(None, nodes).limit
            )
            self.max_tasks = max(self._pages // _PAGES_PER_TASK, 1)
        rows, size = self._size
        self._batch_rows = batch_rows(size // rows if rows else table.profile.density.row_bytes)

    def get_name(self) -> str:
        return "Cassandra"

    def estimate_inmemory_data_size(self) -> int:
        return self._size.bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, **others: Any
    ) -> list[Any]:
        context = others.get("data_context") or ray.data.DataContext.get_current()
        # A task whose rows fit one of Ray's blocks hands over all of them or none.
        fitting = math.ceil(2 * self._size.bytes / (context.target_max_block_size or math.inf))
        count = self._tasks or max(parallelism, fitting, 1)
        share = whole = self._request.settings
        if self.max_tasks:
            share = replace(whole, concurrency=self._pages).shared_by(min(count, self.max_tasks))
        request = self._request._replace(settings=replace(share, queue_bytes=whole.queue_bytes))
        # Ray would take a number of rows for exact, and answer count() with it.
        metadata = BlockMetadata(
            num_rows=None, size_bytes=self._size.bytes // count, exec_stats=None, input_files=None
        )
        tasks = []
        for index in range(count):
            read = _reader(request, Shard(index, count), self._schema, self._batch_rows)
            tasks.append(ray.data.ReadTask(read, metadata, self._schema, per_task_row_limit))
        return tasks


def _reader(request: OpenRequest, shard: Shard, schema: Any, rows: int) -> Any:
    """Return the function of one read task.

    Ray drops as many blocks of a retried task as it has received, so a retry must give the same
    blocks. They therefore end after a number of rows that the driver fixed, and never with a page.
    """

    def read_token_slice() -> Iterator[Any]:
        with closing(TableHandle(request)) as handle:
            if schema_of(table := handle.open()) != schema:
                raise SchemaError(
                    f"The columns of {table.spec.name} have changed since read_cassandra was "
                    "called. Call it again."
                )
            batch = None
            with closing(batches_of(table, rows, shard)) as batches:
                for batch in batches:
                    yield pa.Table.from_batches([batch])
            if batch is None:  # Ray takes a dataset's schema from its blocks.
                yield pa.Table.from_batches([], schema)

    return read_token_slice
