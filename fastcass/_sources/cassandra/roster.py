"""The nodes of the local data centre, and the choice of which one to ask."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeVar

from fastcass._sources.cassandra.catalog import Host, Topology, read_topology
from fastcass._sources.cassandra.contact import Contact
from fastcass._sources.cassandra.node import Node
from fastcass._sources.cassandra.retry import FAILURES, describe
from fastcass._util.metrics import Traffic
from fastcass.errors import Error

T = TypeVar("T")
_log = logging.getLogger("fastcass")

# Sends a request to a node. The flag says whether another node is still working on the same one.
Send = Callable[[Node, bool], Awaitable[T]]

_OPENING_SECONDS = 1  # How long a page waits for its replica to connect, before another reads it.
_REFRESH_SECONDS = 10
_MIN_HEDGE_SECONDS = 0.25


class Roster:
    def __init__(self, contact: Contact, topology: Topology) -> None:
        self.topology = topology
        self._contact = contact
        self._nodes: dict[Host, Node] = {}
        self._refresh: asyncio.Task[None] | None = None
        self._refreshed_at = time.monotonic()

    async def choose(self, replicas: Collection[Host], failed: Node | None = None) -> Node:
        """Return the least busy replica that is fit, or else any node, to coordinate the read.

        `failed` is the node of the last attempt, which is avoided.
        """
        now = time.monotonic()
        if failed and failed.backs_off_until > now:
            self._refresh_soon()
        if node := self._fittest(replicas, avoid=failed):
            return node
        nodes = [self._node(host) for host in replicas]
        openings = {task: node.opening_since for node in nodes if (task := node.wake(now))}
        if openings and (left := max(openings.values()) + _OPENING_SECONDS - now) > 0:
            await asyncio.wait(openings, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        if node := self._fittest(replicas):
            return node
        everyone = [self._node(host) for host in self.topology.hosts]
        return _least_busy(everyone, time.monotonic()) or min(
            everyone, key=lambda node: (node.is_unreachable, node.backs_off_until)
        )

    def hedged(
        self, send: Send[T], node: Node, replicas: Collection[Host], traffic: Traffic
    ) -> Awaitable[T]:
        """Ask `node`. If it takes far longer than another replica has of late, ask that one too."""
        if len(replicas) < 2:
            return send(node, False)
        return self._race(send, node, replicas, traffic)

    async def _race(
        self, send: Send[T], node: Node, replicas: Collection[Host], traffic: Traffic
    ) -> T:
        started = time.monotonic()
        tasks = [first := asyncio.ensure_future(send(node, False))]
        try:
            while not (await asyncio.wait(tasks, timeout=_MIN_HEDGE_SECONDS))[0]:
                rival = self._fittest(replicas, avoid=node)
                if rival and time.monotonic() - started > 2 * rival.slowest:
                    traffic.retries += 1
                    tasks.append(second := asyncio.ensure_future(send(rival, True)))
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    if not first.done() and not second.exception():
                        _log.info("%s lags, so %s has read its page", node.endpoint, rival.endpoint)
                        node.back_off(lagging=True)
                        return second.result()
                    break
            return await first
        finally:
            for task in tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Marks it as seen, so that asyncio does not log it.

    def _fittest(self, replicas: Iterable[Host], avoid: Node | None = None) -> Node | None:
        now = time.monotonic()
        nodes = [node for host in replicas if (node := self._node(host)) is not avoid]
        for node in nodes:
            node.wake(now)
        return _least_busy(nodes, now)

    def _refresh_soon(self) -> None:
        """Read the ring again in the background: a node that failed may have been replaced."""
        if time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            self._refresh = asyncio.create_task(self._read_ring())

    async def _read_ring(self) -> None:
        contact = self._contact
        try:
            local_dc = contact.nodes.settings.local_dc or self.topology.hosts[0].datacenter
            node = _least_busy(contact.nodes.made, time.monotonic()) or min(
                contact.nodes.made, key=lambda node: node.backs_off_until
            )
            keyspace = contact.table.keyspace
            self.topology = await read_topology(node, keyspace, local_dc, self.topology)
        except (*FAILURES, Error) as failure:
            _log.info("Could not read the ring again: %s", describe(failure))

    def _node(self, host: Host) -> Node:
        """Return the host's `Node`. One that answered at a contact point keeps that address."""
        if host not in self._nodes:
            nodes, given = self._contact.nodes, self._contact.answered.get(host.id)
            endpoint = nodes.access.endpoint_of(str(host.id), host.address)
            self._nodes[host] = given or nodes.make(endpoint, host.id.bytes)
        return self._nodes[host]


def _least_busy(nodes: Iterable[Node], now: float) -> Node | None:
    fit = [node for node in nodes if node.is_fit(now)]
    if len(fit) < 2:
        return fit[0] if fit else None
    return min(fit, key=lambda node: (node.load, node.requests))
