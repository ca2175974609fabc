"""A real Apache Cassandra server on this machine, for trying things out, tests and benchmarks."""

from fastcass._util.extras import needs_extra

with needs_extra("local"):
    from fastcass.local._handle import LocalNode
    from fastcass.local._server import LocalCassandra
    from fastcass.local._tls import ServerTLS

__all__ = ["LocalCassandra", "LocalNode", "ServerTLS"]
