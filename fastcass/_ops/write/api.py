"""`fastcass.write`: its arguments, its result, and what it says after a failure."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from fastcass._cql.statements import TableName
from fastcass._ops import count as _census
from fastcass._ops.write.batches import batches_of, is_one_batch, length_of
from fastcass._ops.write.job import Job
from fastcass._ops.write.keys import PrimaryKey
from fastcass._spec.cluster import settings_for
from fastcass._spec.recorded import spelled_out
from fastcass._spec.settings import check_keywords
from fastcass._table import Table
from fastcass._util import parsing
from fastcass._util.progress import progress_bar
from fastcass.errors import ConfigError, Error


@dataclass(frozen=True)
class Written:
    """What `write` did."""

    table: str
    rows: int
    key: tuple[str, ...]  # The primary key's columns.
    created: bool
    repeats: int | None  # Rows with the key of an earlier one. None unless the table is new.


def write(
    name: str,
    data: Any,
    *,
    key: str | Sequence[str | Sequence[str]] | None = None,
    if_exists: str = "fail",
    replication: int | Mapping[str, Any] | None = None,
    cluster: Any = None,
    **settings: Any,
) -> Written:
    """Store `data` in a table, from which it is read with the same dtypes and shapes.

    Args:
        name: `keyspace.table`, spelled as in CQL.
        data: A dict of arrays, a DataFrame, an Arrow table or record batch, or an iterable of such
            batches. The first batch decides the types of a new table.
        key: The primary key's columns, as in CQL: the first entry is the partition key. None
            generates `row_block` and `row_number`, which counts the rows of `data` from zero.
        if_exists: `"fail"`, or `"upsert"` to add and replace rows by the keys in `data`.
        replication: Creates the keyspace if it is missing: the number of replicas in each data
            centre, or CQL's replication options.
        cluster: As for `Table`.
        settings: As for `Loader`. The default consistency is LOCAL_QUORUM.

    Returns:
        A record with `table`, `rows`, `key`, `created` and `repeats`.
    """
    if "ttl" in settings:
        raise ConfigError(
            "'ttl' is no argument of write: rows get the table's own time to live. Run `ALTER "
            f"TABLE {TableName.parse(name).quoted} WITH default_time_to_live = <seconds>`, and "
            "then write with if_exists='upsert'. That applies only to later writes, so create a "
            "new table first, by writing arrays of no rows with key=."
        )
    check_keywords(settings, write)
    with stored(name, data, key, if_exists, replication, cluster, settings) as job:
        repeats = _count_repeats(job) if job.created else None
    if repeats:
        warnings.warn(
            f"{repeats:,} of the {job.rows:,} rows written to {job.table} had the key of a row in "
            f"an earlier batch, and overwrote its values. The table holds {job.rows - repeats:,}.",
            stacklevel=2,
        )
    return Written(str(job.table), job.rows, job.key.names, job.created, repeats)


@contextmanager
def stored(
    name: str,
    data: Any,
    key: object,
    if_exists: str,
    replication: object,
    cluster: object,
    keywords: Mapping[str, object],
) -> Iterator[Job]:
    """All of `write` but the final count. The job is still connected inside the block."""
    table, wanted = TableName.parse(name), None if key is None else PrimaryKey.parse(key)
    upsert = (
        parsing.argument("if_exists", if_exists, parsing.one_of(["fail", "upsert"])) == "upsert"
    )
    options = parsing.argument("replication", replication, parsing.optional(_replication))
    batches = batches_of(data)
    with Job(
        table, settings_for(cluster, keywords, consistency="LOCAL_QUORUM"), upsert=upsert
    ) as job:
        exists = job.find_table()
        try:
            batch = next(batches, None)
            while batch and not length_of(batch) and (following := next(batches, None)):
                batch = following  # An empty list does not show its type.
            if not exists:
                if batch is None:
                    raise ConfigError("data has no batches, so the table's columns are unknown.")
                job.create(batch, wanted, options)
            job.learn(wanted)
            if job.unrecorded:
                _warn_of_lost_comment(job)
            if batch:
                job.open(batch)
            total = length_of(batch) if batch and is_one_batch(data) else None
            with progress_bar(f"Writing {table}", total) as bar:
                while batch is not None:
                    job.add(batch, lambda rows: bar.update(rows - bar.n))
                    batch = next(batches, None)
                job.drain()
        except BaseException as error:
            _explain(error, job)
            raise
        yield job


def _warn_of_lost_comment(job: Job) -> None:
    columns = ", ".join(map(spelled_out, job.unrecorded.values()))
    warnings.warn(
        f"The server has not kept the comment of {job.table}, in which fastcass records dtypes and "
        "shapes. The rows are written as usual, but they will be read as bytes or wider numbers "
        f"unless columns= says what they are: {columns}. A later upsert must give those very "
        "dtypes and shapes, since nothing will check them.",
        stacklevel=5,
    )


def _count_repeats(job: Job) -> int:
    if job.numbering or job.batches < 2:
        return 0
    try:
        held = _census.count(Table(str(job.table)), job.settings, expected=job.rows)
    except BaseException as error:
        _append(error, f"All {job.rows:,} rows were written. Only the count of repeats failed.")
        raise
    return max(job.rows - held, 0)


def _explain(error: BaseException, job: Job) -> None:
    if isinstance(error, Exception):
        with suppress(Error):  # Good rows that are on their way may as well arrive.
            job.drain()
    job.close()
    done, complete = (job.outflow.stored, job.outflow.complete) if job.outflow else (0, 0)
    if not job.created and not job.rows:
        return
    if job.numbering:
        remedy = (
            f"Its keys are generated, so start over: run `DROP TABLE {job.table}`, or choose "
            "another name, and write all of the data again."
        )
    else:
        remedy = (
            f"To go on, write again with if_exists='upsert', from row {complete:,} (counting from "
            "0) or any earlier one: writing a row twice does no harm."
        )
    amount = f"{done:,} rows were written to {job.table}"
    if job.rows and not done:
        amount = f"No row was confirmed, but some may be in {job.table}"
    elif complete < job.rows:
        amount = f"At least {amount}, with no gap in the first {complete:,}"
    _append(error, f"{amount}. {remedy}")


def _append(error: BaseException, text: str) -> None:
    """Somebody else's exception keeps its type and its message."""
    if isinstance(error, Error):
        error.args = (f"{error} {text}",)
    else:
        error.add_note(text)


def _replication(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        with suppress(ValueError):
            value = {"replication_factor": parsing.integer(1)(value)}
    if not isinstance(value, Mapping) or not value:
        raise ValueError("a number of replicas such as 3, or options such as {'dc1': 3, 'dc2': 2}")
    return {"class": "NetworkTopologyStrategy"} | {str(k): str(v) for k, v in value.items()}
