"""Prepares the tables that mode `server` reads, on the benchmark's node or a user's cluster.

On a user's cluster, statements change only tables in the given keyspace that bear our mark.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from cassandra import ConsistencyLevel, DriverException
from cassandra.cluster import (
    EXEC_PROFILE_DEFAULT,
    Cluster,
    ExecutionProfile,
    NoHostAvailable,
    Session,
)
from cassandra.policies import DCAwareRoundRobinPolicy, TokenAwarePolicy
from cassandra.protocol import ErrorMessage

from bench.harness import load, observe
from bench.harness.options import Options
from bench.harness.timing import BenchError
from bench.harness.workloads import Workload

PREFIX, MARK = "fastcass_bench_", "Made by the fastcass benchmark, and safe to drop"

_log = logging.getLogger(__name__)


class Site(NamedTuple):
    host: str
    port: int
    workloads: list[Workload]
    facts: dict[str, Any]  # For the report.
    uses_tls: bool = False


@contextmanager
def loaded_site(options: Options, workloads: Sequence[Workload]) -> Iterator[Site]:
    if options.hosts and options.keyspace:
        yield _users_cluster(options.hosts, options.keyspace, workloads)
        return
    with load.loaded_server(workloads) as server:
        with server.connect() as session:
            facts = _facts(session) | {"heap": load.HEAP}
        yield Site(server.host, server.port, list(workloads), facts)


def write_missing_tables(session: Session, workloads: Sequence[Workload]) -> None:
    """Nothing is changed if one of the names is taken by a table without the mark."""
    comments = {workload: load.comment(session, workload) for workload in workloads}
    for workload, comment in comments.items():
        if comment is not None and not comment.startswith(MARK):
            raise BenchError(
                f"{workload.table_name} exists, and the benchmark did not make it. "
                "Give another --keyspace."
            )
    for workload, comment in comments.items():
        complete = f"{MARK}: {load.seal(workload)}"
        if comment == complete:
            continue
        _log.info("Writing %s: %s rows", workload.table_name, f"{workload.rows:,}")
        if comment is not None:
            session.execute(f"DROP TABLE {workload.table_name}")
        session.execute(f"{load.create_table(workload)} WITH comment = '{MARK}'")
        load.fill(session, workload, batched=workload.rows_per_partition > 1)
        session.execute(f"ALTER TABLE {workload.table_name} WITH comment = '{complete}'")


def _users_cluster(hosts: str, keyspace: str, workloads: Sequence[Workload]) -> Site:
    if not re.fullmatch(r"\w+", keyspace, re.ASCII):
        raise BenchError(f"{keyspace!r} is no keyspace's name: it has letters, digits and _ only.")
    workloads = [replace(each, keyspace=keyspace, prefix=PREFIX) for each in workloads]
    addresses, local_dc, security = observe.access(hosts)
    # Every replica must have every row, since the timed reads ask only one.
    profile = ExecutionProfile(
        TokenAwarePolicy(DCAwareRoundRobinPolicy(local_dc or "")),
        consistency_level=ConsistencyLevel.ALL,
        request_timeout=60,
    )
    try:
        with Cluster(
            addresses,
            port=addresses[0][1],
            protocol_version=4,
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            **security,
        ) as cluster:
            session = cluster.connect()
            if keyspace not in cluster.metadata.keyspaces:
                raise BenchError(
                    f"There is no keyspace {keyspace!r}. Create it first: the benchmark does not."
                )
            write_missing_tables(session, workloads)
            node = cluster.get_control_connection_host().endpoint
            uses_tls = security["ssl_context"] is not None
            return Site(node.address, node.port, workloads, _facts(session), uses_tls)
    except (DriverException, ErrorMessage, NoHostAvailable) as error:
        raise BenchError(f"The tables could not be set up on {hosts}: {error}") from error


def _facts(session: Session) -> dict[str, Any]:
    (version,) = session.execute("SELECT release_version FROM system.local").one()
    return {"cassandra": version, "nodes": len(session.cluster.metadata.all_hosts())}
