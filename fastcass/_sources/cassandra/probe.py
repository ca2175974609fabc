"""A few small reads at the start of the ring, which tell how dense a table is.

The server's own estimates are missing for fresh tables and change by the minute. The probe takes
fixed numbers of rows, so an unchanged table always gives the same answer, and with it the same
shuffled order. The settings and the `PageLimit` decide only how many pages those rows come in.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from fastcass._cql.page import Row
from fastcass._cql.statements import token_of
from fastcass._plan.ring import Arc
from fastcass._plan.sizing import Density
from fastcass._sources.cassandra.client import Client, Query
from fastcass._sources.cassandra.retry import UnreadableError
from fastcass.errors import ConfigError

_log = logging.getLogger("fastcass")

_UNKNOWN = Density(partitions=1 << 16, rows_per_partition=1, row_bytes=1024)
_LISTED_PARTITION_ROWS = 256
_SIZED_ROWS = 8
_PROBE_BYTES = 2 << 20
_MIN_ROWS, _MAX_PARTITIONS, _MAX_ROWS = 16, 128, 8192
_MAX_UNIFORM = 1 << 42
_MAX_ORDERED = 1 << 14  # Ordered keys crowd together, so their spacing says nothing of the ring.
_UNSEEN_FACTOR = 64  # A partition that outlasts the probe is taken to be far larger.
_OUTLIER_FACTOR = 4  # How much one partition or row must add to the size to count as an outlier.


async def probe_keys(client: Client, queries: Iterable[Query], count: int) -> Density:
    """Measure a table whose filter lists `count` partitions. It reads no other partition."""
    sized = await client.first_rows(queries, _SIZED_ROWS)
    rows_per_partition = _LISTED_PARTITION_ROWS if client.schema.clustering_key else 1
    return Density.rounded(count, rows_per_partition, _mean_bytes(sized))


async def probe(client: Client, columns: Iterable[str]) -> Density:
    """Measure the table without the user's filter: rows that it rejects cost the server too."""
    try:
        return await _probe(client, columns)
    except UnreadableError as error:  # The scan may never meet those rows.
        _log.warning(
            "The plan, and a shuffle's order, rest on a guess of the table's size. %s", error
        )
        return _UNKNOWN


async def first_tokens(client: Client, arc: Arc, count: int) -> list[int]:
    """Return the tokens of the first `count` partitions in `arc`, or of rows without DISTINCT."""
    try:
        return await _tokens(client, arc, count, distinct=bool(client.schema.clustering_key))
    except ConfigError:  # Amazon Keyspaces.
        return await _tokens(client, arc, count)


async def _probe(client: Client, columns: Iterable[str]) -> Density:
    partitioner = client.topology.partitioner
    ring = Arc((partitioner.ring,))

    statement = await client.prepare_scan(map(client.schema.selector, columns))
    sized = await client.first_rows(
        client.queries(statement, (), ring.growing_ranges()), _SIZED_ROWS
    )
    row_bytes = _mean_bytes(sized)
    affordable = max(_MIN_ROWS, _PROBE_BYTES // row_bytes)

    limit = min(affordable, _MAX_PARTITIONS)
    firsts = await first_tokens(client, ring, limit) if sized else []
    partitions = Fraction(len(firsts))
    if len(firsts) == limit:
        covered = firsts[-1] - partitioner.ring.start
        partitions = Fraction((limit - 1) * ring.size, max(covered, 1))
        partitions = min(
            partitions, Fraction(_MAX_UNIFORM if partitioner.is_uniform else _MAX_ORDERED)
        )

    rows = typical_rows = Fraction(1)
    if client.schema.clustering_key and sized:
        limit = min(affordable, _MAX_ROWS)
        tokens = await _tokens(client, ring, limit)
        rows = typical_rows = _rows_per_partition(tokens, limit)
        if len(tokens) == limit and 2 * max(Counter(tokens).values()) > limit:
            # One partition fills most of the sample. Those after it tell whether it is usual.
            rest = ring.between(tokens[-1] - partitioner.ring.start, ring.size)
            others = _rows_per_partition(await _tokens(client, rest, limit), limit)
            typical_rows = min(rows, others + limit / max(partitions, Fraction(1)))

    density = Density.rounded(partitions, rows, row_bytes)
    smaller_rows = sorted(sized, key=_size_of)[:-1] or sized
    typical = Density.rounded(partitions, typical_rows, _mean_bytes(smaller_rows))
    has_outlier = density.size > _OUTLIER_FACTOR * typical.size
    return density._replace(without_outlier=typical) if has_outlier else density


def _rows_per_partition(tokens: list[int], limit: int) -> Fraction:
    """Estimate the rows in a partition, from the tokens of a sample of up to `limit` rows."""
    distinct = len(set(tokens))
    outlasts = distinct == 1 and len(tokens) == limit
    return Fraction(len(tokens), distinct or 1) * (_UNSEEN_FACTOR if outlasts else 1)


async def _tokens(client: Client, arc: Arc, count: int, *, distinct: bool = False) -> list[int]:
    selector = token_of(client.schema.partition_key)
    statement = await client.prepare_scan([selector], distinct=distinct)
    rows = await client.first_rows(client.queries(statement, (), arc.growing_ranges()), count)
    return [client.topology.partitioner.decode(cell or b"") for (cell,) in rows]


def _mean_bytes(rows: list[Row]) -> Fraction:
    return Fraction(sum(map(_size_of, rows)), len(rows)) if rows else Fraction(_UNKNOWN.row_bytes)


def _size_of(row: Row) -> int:
    return sum(4 + len(cell or b"") for cell in row)
