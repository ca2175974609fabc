"""Tables on a real node, written and read back with cassandra-driver."""

from itertools import count

from cassandra.concurrent import execute_concurrent_with_args

import fastcass

_numbers = count()


class Database:
    def __init__(self, address, session, replication_factor=1, server=None):
        self.address, self.session, self.server = address, session, server
        session.execute(
            "CREATE KEYSPACE IF NOT EXISTS test WITH replication = "
            f"{{'class': 'SimpleStrategy', 'replication_factor': {replication_factor}}}"
        )

    def create(self, definition, names="", rows=(), options=""):
        """A new table's name. `rows` hold values for the columns in `names`."""
        name = f"test.t{next(_numbers)}"
        self.session.execute(f"CREATE TABLE {name} ({definition}) {options}")
        self.insert(name, names, rows)
        return name

    def insert(self, name, names, rows):
        if rows := list(rows):
            markers = ", ".join("?" * len(rows[0]))
            statement = self.session.prepare(f"INSERT INTO {name} ({names}) VALUES ({markers})")
            execute_concurrent_with_args(self.session, statement, rows)

    def select(self, name, names):
        """The oracle: the driver's own rows, in token order."""
        return [tuple(row) for row in self.session.execute(f"SELECT {names} FROM {name}")]

    def table(self, name, columns=None, **options):
        return fastcass.Table(name, columns, cluster=self.address, **options)
