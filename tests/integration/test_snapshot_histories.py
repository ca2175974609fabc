"""A snapshot's rows equal the server's, byte for byte, after random histories.

`--histories` sets their number for each format of SSTables.
"""

import os
from contextlib import contextmanager
from unittest import mock

import pytest

import fastcass
from tests.support.histories import FORMATS, compared_columns, play, raw_rows

AT_ONCE = 24
WITHOUT_SYNCING = "-Dcassandra.skip_sync=true -Dcassandra.test.flush_local_schema_changes=false"


@contextmanager
def server_of(cassandra, version):
    """A flush uses the table's own compressor only if it is told to."""
    options = FORMATS[version] | {"flush_compression": "table", "auto_snapshot": False}
    with (
        mock.patch.dict(os.environ, JAVA_TOOL_OPTIONS=WITHOUT_SYNCING),
        cassandra(options=options | {"write_request_timeout": "20s"}) as server,
        server.connect() as session,
    ):
        yield server, session


def histories(server, session, seeds, is_5):
    """Yield a table of each snapshot, and the rows that the server gives for it."""
    for start in range(0, len(seeds), AT_ONCE):
        keyspace = f"history{seeds[start]}"
        for name, folders in play(
            server, session, keyspace, seeds[start : start + AT_ONCE], is_5
        ).items():
            for columns in compared_columns(name, folders, is_5):
                expected = raw_rows(fastcass.Table(name, columns, cluster=server.address))
                yield fastcass.Table(name, columns, snapshot=folders), expected


@pytest.mark.timeout(3000)
@pytest.mark.parametrize(
    "version",
    [
        "nb",
        pytest.param("oa", marks=[pytest.mark.vectors, pytest.mark.slow]),
        pytest.param("da", marks=pytest.mark.vectors),
    ],
)
def test_a_snapshot_has_the_rows_of_its_server(cassandra, version, request):
    count, is_5 = (
        request.config.getoption("--histories"),
        request.config.getoption("--cassandra") >= "5",
    )
    first, rows = 10_000 * list(FORMATS).index(version), 0
    with server_of(cassandra, version) as (server, session):
        for table, expected in histories(server, session, range(first, first + count), is_5):
            assert raw_rows(table) == raw_rows(table, shards=5) == expected, table.name
            rows += len(expected)
        assert {path.name[:2] for path in server.directory.rglob("history*/*/*-Data.db")} == {
            version
        }
    assert rows > 4 * count
