"""`fastcass.write`: its arguments, its result, and the choice of a source and a layout."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Unpack

from fastcass._ops.write.copies import table_feed
from fastcass._ops.write.feed import OpenFeed, memory_feed
from fastcass._ops.write.files import FileOptions, file_feed, is_path
from fastcass._ops.write.packed import write_packed
from fastcass._ops.write.request import TimeToLive, WriteRequest
from fastcass._ops.write.samples import samples_of_feed, samples_of_table
from fastcass._ops.write.session import NO_UPSERTS, Session
from fastcass._sources.packed.opening import ordinal_name
from fastcass._spec.cluster import ClusterLike, settings_for
from fastcass._spec.settings import SettingKeywords, Settings, check_keywords
from fastcass._spec.table import TableSpec
from fastcass._util import parsing
from fastcass.errors import ConfigError

_LIMITS = ("concurrency", "max_rows_per_s", "max_bytes_per_s", "queue_bytes", "request_timeout")


@dataclass(frozen=True)
class Written:
    """What `write` has done.

    Attributes:
        table: The table's name.
        rows: How many rows were written.
        key: The columns of the primary key.
        created: Whether the table is new.
        repeats: How many rows had the key of an earlier one. None if that was not counted: the
            table is not new, or its rows expire.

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
    types: Mapping[str, str] | None = None,
    ttl: TimeToLive = None,
    add_columns: bool = False,
    replication: int | Mapping[str, Any] | None = None,
    packed: bool = False,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    cluster: ClusterLike = None,
    **settings: Unpack[SettingKeywords],
) -> Written:
    """Store `data` in a table, from which it is read with the same dtypes and shapes.

    Args:
        name: `keyspace.table`, spelled as in CQL.
        data: A dict of arrays, a DataFrame, an Arrow table or record batch, or an iterable of such
            batches or of rows as dicts. Or a path: a Parquet, CSV or JSON Lines file, a folder of
            those, or a folder of images by class. Or a `Table`, whose columns are copied as they
            are stored. The first batch decides the types of a new table.
        key: The primary key's columns, as in CQL: the first entry is the partition key. None keeps
            the key of a copied table, and otherwise generates `row_block` and `row_number`, which
            counts the rows of `data` from zero.
        if_exists: `"fail"`, or `"upsert"` to add and replace rows by the keys in `data`.
        types: The CQL types of some columns, as in `{"id": "uuid", "emb": "vector<float, 384>"}`.
        ttl: The time after which the written values expire: seconds, `"30d"` or a `timedelta`.
        add_columns: With `"upsert"`, add the columns of `data` that the table lacks.
        replication: Creates the keyspace if it is missing: the number of replicas in each data
            centre, or CQL's replication options.
        packed: Store many samples in each cell. Such a table is read many times as fast, but only
            by fastcass. It takes no `key`, is never changed, and cannot be read with `where`.
        columns: For a path, the columns to store. None takes all.
        delimiter: For CSV, the character between cells. None takes a comma, or a tab for `.tsv`.
        quote: For CSV, the character around a cell: a double quote by default, or `"none"`.
        decimal: For CSV, the decimal mark: `"."`, the default, or `","`.
        encoding: For CSV and JSON Lines, the encoding. None takes UTF-8.
        skip_rows: For CSV, the number of lines above the header.
        cluster: As for `Table`. Left out, a copy of a `Table` is made on that table's cluster.
        settings: As for `Loader`. The default consistency is LOCAL_QUORUM.

    Example:
        >>> fastcass.write("shop.images", {"image": np.zeros((100, 8, 8), "uint8")}).rows
        100
        >>> fastcass.Table("shop.images", "image").read().shape
        (100, 8, 8)
    """
    check_keywords(settings, write)
    request = WriteRequest.parse(
        name,
        key=key,
        if_exists=if_exists,
        replication=replication,
        types=types,
        ttl=ttl,
        add_columns=add_columns,
    )
    if is_packed := parsing.argument("packed", packed, parsing.flag):
        _refuse_for_packs(request)
    options = FileOptions(columns, delimiter, quote, decimal, encoding, skip_rows)
    if not is_path(data):
        options.refuse_all_but((), "data that is not a path")
    open_samples = None
    if isinstance(data, TableSpec):
        # Where the copy has a cluster of its own, hosts and logins are meant for that one alone.
        shared = {k: v for k, v in settings.items() if cluster is None or k in _LIMITS}
        reading = settings_for(data.cluster, shared)
        cluster = data.cluster if cluster is None else cluster
        open_feed: OpenFeed = partial(table_feed, data, reading)
        open_samples = None if request.types else partial(samples_of_table, data, reading)
    elif is_path(data):
        open_feed = file_feed(data, options)
    else:
        open_feed = memory_feed(data, has_keys=bool(request.key) or request.upsert)
    resolved = settings_for(cluster, settings, consistency="LOCAL_QUORUM")
    if not is_packed:
        with _storing(request, open_feed, resolved) as session:
            pass
        return _written(request, session, session.count_repeats())
    samples = open_samples or partial(samples_of_feed, open_feed, request)
    manifest = write_packed(request.table, samples, request.replication, resolved)
    rows = sum(stripe.samples for stripe in manifest.stripes)
    return Written(str(request.table), rows, (ordinal_name(manifest),), created=True, repeats=0)


@contextmanager
def _storing(request: WriteRequest, open_feed: OpenFeed, settings: Settings) -> Iterator[Session]:
    with Session(request, settings) as session:
        with session.explaining(), ExitStack() as stack:
            session.store(open_feed(session.types, stack))
        if session.key is None:
            raise ConfigError("data has no batches, so the table's columns are unknown.")
        yield session


def _written(request: WriteRequest, session: Session, repeats: int | None) -> Written:
    rows = session.inserter.rows if session.inserter else 0
    return Written(str(request.table), rows, session.key or (), bool(session.creation), repeats)


def _refuse_for_packs(request: WriteRequest) -> None:
    if request.upsert:
        raise ConfigError(f"if_exists='upsert' does not go with packed=True. {NO_UPSERTS}")
    if request.key:
        raise ConfigError(
            "key= does not go with packed=True: the key of a packed sample is its number. Leave "
            "key= out. Those columns are then stored like any other."
        )
    if request.ttl is not None:
        raise ConfigError(
            "ttl= does not go with packed=True: its packs would expire one by one, and leave a "
            "damaged table. Drop the table when it has served."
        )
