from functools import partial

import pytest

from fastcass.local import LocalCassandra
from tests.support.database import Database


@pytest.fixture(scope="session")
def cassandra(request):
    """Makes servers of the version under test."""
    version = request.config.getoption("--cassandra")
    # On a busy machine, a fixture's inserts can take a new node longer than the usual 2 s.
    options = {"write_request_timeout": "10s"}
    return partial(LocalCassandra, port=0, version=version, options=options)


@pytest.fixture(scope="session")
def db(cassandra):
    with cassandra() as server, server.connect() as session:
        yield Database(server.address, session, server=server)


@pytest.fixture(scope="session")
def large(db):
    """A table with the ids 0 to 29,999, and those ids in token order."""
    rows = ((i, i / 2) for i in range(30_000))
    name = db.create("id int PRIMARY KEY, half float", "id, half", rows)
    return name, [key for (key,) in db.select(name, "id")]
