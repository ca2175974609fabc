"""First contact with a cluster: which node is behind each address that the user gave."""

import asyncio
import ssl
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from fastcass._cql.messages import ServerError
from fastcass._cql.statements import TableName
from fastcass._cql.wire import MalformedReplyError
from fastcass._native.pool import Pool
from fastcass._sources.cassandra import retry
from fastcass._sources.cassandra.access import Access, Endpoint
from fastcass._sources.cassandra.catalog import read_host_id
from fastcass._sources.cassandra.engine import Engine
from fastcass._sources.cassandra.node import Node
from fastcass._sources.cassandra.retry import FAILURES, Retries
from fastcass._spec.settings import Settings, spellings
from fastcass._util.lifetime import Lifetime
from fastcass.errors import ClusterError

T = TypeVar("T")

_STRAGGLER_SECONDS = 2  # How long other contact points get, once one has answered.


class Nodes:
    """Makes the nodes of one cluster, which share their page buffers, and closes them all."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.access = Access.of(settings)
        self.made: list[Node] = []
        self.buffers = Pool(keep_bytes=settings.queue_bytes - settings.read_ahead_bytes)

    def make(self, endpoint: Endpoint, host_id: bytes | None = None) -> Node:
        self.made.append(Node(endpoint, host_id, self.access, self.settings, self.buffers))
        return self.made[-1]

    def close(self) -> None:
        for node in self.made:
            node.close()


@dataclass(frozen=True)
class Contact:
    """The contact points that answered. The first is asked for the schema and for the ring."""

    table: TableName
    nodes: Nodes
    answered: Mapping[uuid.UUID, Node]  # By host id.
    permission: str  # What a role needs on the table, for the message if it lacks it.

    @property
    def node(self) -> Node:
        return next(iter(self.answered.values()))

    def retries(self, task: str) -> Retries[Node]:
        return Retries(task, self.nodes.settings.request_timeout, self.permission)

    async def ask(self, read: Callable[[Node], Awaitable[T]]) -> T:
        """Read from the first node's system tables, and try again where that can help."""

        async def same_node(failed: Node | None) -> Node:
            return self.node

        return await self.retries(f"look up {self.table}").run(same_node, read)


def connect(
    table: TableName, settings: Settings, lifetime: Lifetime, permission: str = "SELECT"
) -> tuple[Engine, Contact]:
    """Start an engine and connect to the contact points. One must answer at the first attempt."""
    nodes = Nodes(settings)
    engine = Engine(at_close=nodes.close)
    lifetime.on_close(engine.close)
    return engine, Contact(table, nodes, engine.run(_greet(nodes)), permission)


async def _greet(nodes: Nodes) -> dict[uuid.UUID, Node]:
    contacts = [nodes.make(endpoint) for endpoint in nodes.access.contact_points]
    tasks = [asyncio.create_task(read_host_id(node)) for node in contacts]
    pending, timeout = set(tasks), None
    try:
        while pending:
            done, pending = await asyncio.wait(
                pending, timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                break
            if any(not task.exception() for task in done):
                timeout = _STRAGGLER_SECONDS
    finally:
        for task in pending:
            task.cancel()
    answered: dict[uuid.UUID, Node] = {}
    failures = {}
    for node, task in zip(contacts, tasks, strict=True):
        if task not in pending and (failure := task.exception()):
            failures[node.endpoint] = failure
        elif task not in pending:
            answered.setdefault(task.result(), node)
    if not answered:
        raise _nobody_answered(failures, nodes.access)
    return answered


def _nobody_answered(failures: dict[Endpoint, BaseException], access: Access) -> BaseException:
    for failure in failures.values():
        if not isinstance(failure, (*FAILURES, MalformedReplyError)):
            return failure  # A refused login, for one.
    causes = ", ".join(
        f"{endpoint} ({retry.describe(failure)})" for endpoint, failure in failures.items()
    )
    if any(map(retry.lacks_descriptors, failures.values())):
        remedy = retry.MORE_DESCRIPTORS
    elif any(isinstance(failure, ServerError) for failure in failures.values()):
        return ClusterError(f"The first request was refused by {causes}. Check the node's log.")
    elif any(isinstance(failure, ssl.SSLCertVerificationError) for failure in failures.values()):
        remedy = (
            f"Set {spellings('tls_ca_file')} to the authority that signed the node's certificate, "
            f"and use a host that it names, or set {spellings('tls_server_name')} to that name."
        )
    elif all(isinstance(failure, ConnectionRefusedError) for failure in failures.values()):
        remedy = (
            f"Set {spellings('hosts')} to a node that is up, or start a local one with "
            "`fastcass server start`."
        )
    else:
        tls = f"needs TLS, set {spellings('tls')}"
        tls = f"needs a client certificate, set {spellings('tls_cert_file')}" if access.tls else tls
        remedy = f"Check {spellings('hosts')}. If the node {tls}."
    return ClusterError(f"No Cassandra node answered at {causes}. {remedy}")
