"""The nodes of the local data centre, and the choice of which one to ask."""

import asyncio
import logging
import ssl
import time
import uuid
from collections.abc import Collection, Iterable

from fastcass._cql.messages import ServerError
from fastcass._cql.wire import MalformedReplyError
from fastcass._native.pool import Pool
from fastcass._sources.cassandra.access import Access, Endpoint
from fastcass._sources.cassandra.catalog import Host, Topology, read_host_id, read_topology
from fastcass._sources.cassandra.node import Node
from fastcass._sources.cassandra.retry import (
    FAILURES,
    MORE_DESCRIPTORS,
    describe,
    lacks_descriptors,
)
from fastcass._spec.settings import Settings, spellings
from fastcass.errors import ClusterError, Error

_log = logging.getLogger("fastcass")

_STRAGGLER_SECONDS = 2  # How long other contact points get, once one has answered.
_OPENING_SECONDS = 1  # How long a page waits for its replica to connect, before another reads it.
_REFRESH_SECONDS = 10


class Roster:
    topology: Topology

    def __init__(self, keyspace: str, access: Access, settings: Settings) -> None:
        self._keyspace, self._access, self._settings = keyspace, access, settings
        self._buffers = Pool(keep_bytes=settings.queue_bytes)
        self._contacts = [self._new_node(endpoint, None) for endpoint in access.contact_points]
        self._given: dict[uuid.UUID, Node] = {}  # The contact points that answered, by host id.
        self._nodes: dict[Host, Node] = {}
        self._refresh: asyncio.Task[None] | None = None
        self._refreshed_at = time.monotonic()

    async def greet(self) -> Node:
        """Find out which node is behind each contact point. Returns the first that answered."""
        tasks = [asyncio.create_task(read_host_id(node)) for node in self._contacts]
        pending, patience = set(tasks), None
        try:
            while pending:
                done, pending = await asyncio.wait(
                    pending, timeout=patience, return_when=asyncio.FIRST_COMPLETED
                )
                if not done:
                    break
                if any(not task.exception() for task in done):
                    patience = _STRAGGLER_SECONDS
        finally:
            for task in pending:
                task.cancel()
        failures = {}
        for node, task in zip(self._contacts, tasks, strict=True):
            if task not in pending and (failure := task.exception()):
                failures[node.endpoint] = failure
            elif task not in pending:
                self._given.setdefault(task.result(), node)
        if not self._given:
            raise _nobody_answered(failures, self._access)
        return next(iter(self._given.values()))

    async def learn(self, node: Node) -> None:
        self.topology = await read_topology(node, self._keyspace, self._settings.local_dc)
        self._refreshed_at = time.monotonic()

    def refresh_soon(self) -> None:
        """After a failure, the ring may have changed: a node may have been replaced or moved."""
        if time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            self._refresh = asyncio.create_task(self._learn_again())

    async def choose(self, replicas: Collection[Host], avoid: Node | None = None) -> Node:
        """The least busy replica that is fit. Failing that, any node can coordinate the read."""
        if node := self.fittest(replicas, avoid):
            return node
        now = time.monotonic()
        nodes = [self._node(host) for host in replicas]
        openings = {task: node.opening_since for node in nodes if (task := node.wake(now))}
        if openings and (left := max(openings.values()) + _OPENING_SECONDS - now) > 0:
            await asyncio.wait(openings, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        if node := self.fittest(replicas):
            return node
        everyone = [self._node(host) for host in self.topology.hosts]
        return _least_busy(everyone, time.monotonic()) or min(
            everyone, key=lambda node: (node.is_unreachable, node.rests_until)
        )

    def fittest(self, replicas: Iterable[Host], avoid: Node | None = None) -> Node | None:
        now = time.monotonic()
        nodes = [node for host in replicas if (node := self._node(host)) is not avoid]
        for node in nodes:
            node.wake(now)
        return _least_busy(nodes, now)

    def close(self) -> None:
        for node in (*self._contacts, *self._nodes.values()):
            node.close()

    async def _learn_again(self) -> None:
        try:
            pinned = self._settings.local_dc or self.topology.hosts[0].datacenter
            known = [*self._nodes.values(), *self._contacts]
            node = _least_busy(known, time.monotonic()) or min(
                self._contacts, key=lambda n: n.rests_until
            )
            self.topology = await read_topology(node, self._keyspace, pinned, self.topology)
        except (*FAILURES, Error) as failure:
            _log.info("Could not read the ring again: %s", describe(failure))

    def _node(self, host: Host) -> Node:
        """One that answered where the user said is reached there, whatever it announces."""
        if host not in self._nodes:
            endpoint = self._access.endpoint_of(str(host.id), host.address)
            self._nodes[host] = self._given.get(host.id) or self._new_node(endpoint, host.id.bytes)
        return self._nodes[host]

    def _new_node(self, endpoint: Endpoint, host_id: bytes | None) -> Node:
        return Node(endpoint, host_id, self._access, self._settings, self._buffers)


def _least_busy(nodes: Iterable[Node], now: float) -> Node | None:
    fit = [node for node in nodes if node.is_fit(now)]
    if len(fit) < 2:
        return fit[0] if fit else None
    return min(fit, key=lambda node: (node.load, node.requests))


def _nobody_answered(failures: dict[Endpoint, BaseException], access: Access) -> BaseException:
    for failure in failures.values():
        if not isinstance(failure, (*FAILURES, MalformedReplyError)):
            return failure  # A refused login, for one.
    causes = ", ".join(
        f"{endpoint} ({describe(failure)})" for endpoint, failure in failures.items()
    )
    if any(map(lacks_descriptors, failures.values())):
        remedy = MORE_DESCRIPTORS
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
