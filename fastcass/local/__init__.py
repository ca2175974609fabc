"""A real Apache Cassandra server on this machine, for trying things out, tests and benchmarks."""

from fastcass._extras import needs_extra

with needs_extra("local"):
    from fastcass.local._server import LocalCassandra

__all__ = ["LocalCassandra"]
