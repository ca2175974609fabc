"""`fastcass.write`: its arguments, its result, and the steps of writing a plain table."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Unpack

from fastcass._cql.statements import TableName
from fastcass._ops.count import count
from fastcass._ops.write.batches import batches_of, first_batch, is_one_batch, length_of
from fastcass._ops.write.creation import Creation, already_exists, create
from fastcass._ops.write.failures import append_to, explain
from fastcass._ops.write.job import Job
from fastcass._ops.write.keys import PrimaryKey
from fastcass._ops.write.packed import write_packed
from fastcass._ops.write.samples import samples_of_data, samples_of_table
from fastcass._sources.cassandra.contact import connect
from fastcass._sources.cassandra.creating import table_exists
from fastcass._sources.cassandra.writing import WritingClient
from fastcass._sources.packed.opening import is_packed, ordinal_name
from fastcass._spec.cluster import ClusterLike, settings_for
from fastcass._spec.columns import match_name
from fastcass._spec.recorded import read_comment, spelled_out
from fastcass._spec.settings import SettingKeywords, Settings, check_keywords
from fastcass._spec.table import TableSpec
from fastcass._util import parsing
from fastcass._util.lifetime import Lifetime
from fastcass._util.progress import progress_bar
from fastcass.errors import ConfigError, Error, SchemaError

_LIMITS = ("concurrency", "max_rows_per_s", "max_bytes_per_s", "queue_bytes", "request_timeout")
_NO_UPSERTS = (
    "The server cannot see the samples inside a pack, so it cannot add or replace one. Write a new "
    "packed table, or keep the rows in a plain one and write a packed copy of that."
)


@dataclass(frozen=True)
class Written:
    """What `write` has done.

    Attributes:
        table: The table's name.
        rows: How many rows were written.
        key: The columns of the primary key.
        created: Whether the table is new.
        repeats: How many rows had the key of an earlier one. None unless the table is new.

    Example:
        >>> fastcass.write("shop.prices", {"item": [1, 2], "price": [9.5, 3.0]}, key="item")
        Written(table='shop.prices', rows=2, key=('item',), created=True, repeats=0)
    """

    table: str
    rows: int
    key: tuple[str, ...]
    created: bool
    repeats: int | None


def write(
    name: str,
    data: Any,
    *,
    key: str | Sequence[str | Sequence[str]] | None = None,
    if_exists: Literal["fail", "upsert"] = "fail",
    replication: int | Mapping[str, Any] | None = None,
    packed: bool = False,
    cluster: ClusterLike = None,
    **settings: Unpack[SettingKeywords],
) -> Written:
    """Store `data` in a table, from which it is read with the same dtypes and shapes.

    Args:
        name: `keyspace.table`, spelled as in CQL.
        data: A dict of arrays, a DataFrame, an Arrow table or record batch, or an iterable of such
            batches. The first batch decides the types of a new table. With `packed`, it may also
            be a `Table`, whose columns are copied as they are stored.
        key: The primary key's columns, as in CQL: the first entry is the partition key. None
            generates `row_block` and `row_number`, which counts the rows of `data` from zero.
        if_exists: `"fail"`, or `"upsert"` to add and replace rows by the keys in `data`.
        replication: Creates the keyspace if it is missing: the number of replicas in each data
            centre, or CQL's replication options.
        packed: Store many samples in each cell. Such a table is read many times as fast, but only
            by fastcass. It takes no `key`, is never changed, and cannot be read with `where`.
        cluster: As for `Table`. Left out, a copy of a `Table` is made on that table's cluster.
        settings: As for `Loader`. The default consistency is LOCAL_QUORUM.

    Example:
        >>> fastcass.write("shop.images", {"image": np.zeros((100, 8, 8), "uint8")}).rows
        100
        >>> fastcass.Table("shop.images", "image").read().shape
        (100, 8, 8)
    """
    if "ttl" in settings:
        raise ConfigError(
            "'ttl' is no argument of write: rows get the table's own time to live. Run `ALTER "
            f"TABLE {TableName.parse(name).quoted} WITH default_time_to_live = <seconds>`, and "
            "then write with if_exists='upsert'. That applies only to later writes, so create a "
            "new table first, by writing arrays of no rows with key=."
        )
    check_keywords(settings, write)
    table, wanted = TableName.parse(name), None if key is None else PrimaryKey.parse(key)
    mode = parsing.argument("if_exists", if_exists, parsing.one_of(["fail", "upsert"]))
    options = parsing.argument("replication", replication, parsing.optional(_replication))
    if parsing.argument("packed", packed, parsing.flag):
        _refuse_for_packs(wanted, mode)
        return _write_packed(table, data, options, cluster, settings)
    if isinstance(data, TableSpec):
        raise ConfigError(
            "data is a Table, which can be copied only with packed=True. For a plain copy, pass "
            "fastcass.Loader(table, 1024), with the table's columns= as a dict."
        )
    resolved = settings_for(cluster, settings, consistency="LOCAL_QUORUM")
    with stored(table, data, wanted, options, resolved, upsert=mode == "upsert") as (written, job):
        if not (job and written.created):
            return written
    repeats = _count_repeats(written, resolved) if job.batches > 1 and wanted else 0
    if repeats:
        warnings.warn(
            f"{repeats:,} of the {job.rows:,} rows written to {table} had the key of a row in an "
            f"earlier batch, and overwrote its values. The table holds {job.rows - repeats:,}.",
            stacklevel=2,
        )
    return replace(written, repeats=repeats)


def _refuse_for_packs(key: PrimaryKey | None, mode: str) -> None:
    if mode == "upsert":
        raise ConfigError(f"if_exists='upsert' does not go with packed=True. {_NO_UPSERTS}")
    if key:
        raise ConfigError(
            "key= does not go with packed=True: the key of a packed sample is its number. Leave "
            "key= out. Those columns are then stored like any other."
        )


def _write_packed(
    table: TableName,
    data: Any,
    replication: Mapping[str, str] | None,
    cluster: ClusterLike,
    keywords: Mapping[str, object],
) -> Written:
    if isinstance(data, TableSpec):
        # Where the copy has a cluster of its own, hosts and logins are meant for that one alone.
        shared = {k: v for k, v in keywords.items() if cluster is None or k in _LIMITS}
        open_samples = partial(samples_of_table, data, settings_for(data.cluster, shared))
        cluster = data.cluster if cluster is None else cluster
    else:
        open_samples = partial(samples_of_data, data)
    settings = settings_for(cluster, keywords, consistency="LOCAL_QUORUM")
    manifest = write_packed(table, open_samples, replication, settings)
    rows = sum(stripe.samples for stripe in manifest.stripes)
    return Written(str(table), rows, (ordinal_name(manifest),), created=True, repeats=0)


@contextmanager
def stored(
    table: TableName,
    data: Any,
    key: PrimaryKey | None,
    replication: Mapping[str, str] | None,
    settings: Settings,
    *,
    upsert: bool,
) -> Iterator[tuple[Written, Job | None]]:
    """Do all of `write` but the final count. The job is still connected inside the block."""
    batches = batches_of(data)
    with closing(Lifetime()) as lifetime:
        engine, contact = connect(table, settings, lifetime, "MODIFY and SELECT")
        exists = engine.run(table_exists(contact))
        if exists and not upsert:  # Before any data is taken from the user.
            raise already_exists(table)
        creation = job = None
        try:
            batch = first_batch(batches)
            if not exists:
                if batch is None:
                    raise ConfigError("data has no batches, so the table's columns are unknown.")
                creation = create(engine, contact, batch, key, replication, upsert=upsert)
            client = engine.run(WritingClient.open(contact))
            _check_table(client, key, creation)
            if batch:
                job = Job(engine, client, batch, creation, upsert=upsert)
                total = length_of(batch) if is_one_batch(data) else None
                with progress_bar(f"Writing {table}", total) as bar:
                    while batch is not None:
                        job.add(batch, lambda rows: bar.update(rows - bar.n))
                        batch = next(batches, None)
                    job.drain()
        except BaseException as error:
            if job and isinstance(error, Exception):
                with suppress(Error):  # Good rows that are on their way may as well arrive.
                    job.drain()
            lifetime.close()  # So that the counts in the message are final.
            explain(error, table, creation, job)
            raise
        rows, names = job.rows if job else 0, client.schema.primary_key
        yield Written(str(table), rows, names, creation is not None, None), job


def _check_table(client: WritingClient, key: PrimaryKey | None, creation: Creation | None) -> None:
    """Raise if the table has another key, and warn if the server has dropped its comment."""
    schema, table = client.schema, client.table
    if is_packed(schema):
        raise SchemaError(f"{table} is packed, so it takes no upserts. {_NO_UPSERTS}")
    own = PrimaryKey(schema.partition_key, schema.clustering_key)
    if key and own != tuple(
        tuple(match_name(name, schema.columns, table) for name in part) for part in key
    ):
        raise SchemaError(f"{table} has the key {own}, and not {key}. Leave key= out.")
    if creation and creation.arrays and not read_comment(schema.comment, schema.types, table):
        columns = ", ".join(map(spelled_out, creation.arrays.values()))
        warnings.warn(
            f"The server has not kept the comment of {table}, in which fastcass records dtypes and "
            "shapes. The rows are written as usual, but they will be read as bytes or wider "
            f"numbers unless columns= says what they are: {columns}. A later upsert must give "
            "those very dtypes and shapes, since nothing will check them.",
            stacklevel=5,
        )


def _count_repeats(written: Written, settings: Settings) -> int:
    try:
        held = count(TableSpec(written.table), settings, expected=written.rows)
    except BaseException as error:
        append_to(
            error, f"All {written.rows:,} rows were written. Only the count of repeats failed."
        )
        raise
    return max(written.rows - held, 0)


def _replication(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        with suppress(ValueError):
            value = {"replication_factor": parsing.integer(1)(value)}
    if not isinstance(value, Mapping) or not value:
        raise ValueError("a number of replicas such as 3, or options such as {'dc1': 3, 'dc2': 2}")
    return {"class": "NetworkTopologyStrategy"} | {str(k): str(v) for k, v in value.items()}
