"""Tells whether the nodes of a cluster all see each other as up."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from cassandra import ConsistencyLevel
from cassandra.cluster import Session
from cassandra.query import SimpleStatement

from fastcass.local._login import NOT_READY, SessionTarget, open_session

# No table shows which peers a node considers up. But system_auth is replicated to every node, so a
# node serves this read only if it considers them all up.
_READ_FROM_ALL = SimpleStatement(
    "SELECT role FROM system_auth.roles", consistency_level=ConsistencyLevel.ALL
)


def all_see_each_other(cluster: SessionTarget, password: str | None) -> bool:
    """Return whether the nodes agree on gossip and schema, and each sees all others as up.

    False means "not yet". `cluster` must name every node.
    """
    with suppress(*NOT_READY), ExitStack() as stack:
        nodes = (replace(cluster, hosts=(host,)) for host in cluster.hosts)
        sessions = [stack.enter_context(open_session(node, password)) for node in nodes]
        first, *others = map(_gossip, sessions)
        schemas = {schema for _, _, schema in first}
        if len(schemas) == 1 and all(other == first for other in others):
            for session in sessions:
                session.execute(_READ_FROM_ALL)
            return True
    return False


def _gossip(session: Session) -> set[tuple[str, int, str]]:
    """Return the address, generation and schema version that a node knows for each node.

    A node that has not yet heard of a peer's restart shows an old generation. It is about to mark
    that peer down and up again.
    """
    rows = session.execute("SELECT * FROM system_views.gossip_info")
    return {(row.address, row.generation, row.schema) for row in rows}
