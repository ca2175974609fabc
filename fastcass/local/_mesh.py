"""Tells whether the nodes of a cluster all see each other as up."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from cassandra import ConsistencyLevel
from cassandra.cluster import Session
from cassandra.query import SimpleStatement

from fastcass.local._login import NOT_READY, SessionTarget, open_session

# No table shows which peers a node takes to be up. But system_auth is on every node, so a node
# serves this read only if it takes them all to be.
_READ_FROM_ALL = SimpleStatement(
    "SELECT role FROM system_auth.roles", consistency_level=ConsistencyLevel.ALL
)


def all_see_each_other(cluster: SessionTarget, password: str | None) -> bool:
    """False means "not yet". `cluster` names every node."""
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
    """A peer that has yet to hear of a restart shows an old generation, and is about to flap."""
    rows = session.execute("SELECT * FROM system_views.gossip_info")
    return {(row.address, row.generation, row.schema) for row in rows}
