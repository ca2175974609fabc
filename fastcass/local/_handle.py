"""`LocalNode`, the public handle of one node."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from fastcass.errors import LocalServerError
from fastcass.local._folder import ServerFolder, trying_to
from fastcass.local._node import NodeFolder
from fastcass.local._startup import check_same_login, start_nodes


class LocalNode:
    """One node of a local server. Get it from `LocalCassandra.nodes`.

    Once the server has been started, a node can be stopped and started on its own.

    Example:
        >>> from fastcass.local import LocalCassandra
        >>> server = LocalCassandra(nodes=2, directory="two-nodes", port=0)
        >>> [(node.host, node.running) for node in server.nodes]
        [('127.0.0.1', False), ('127.0.0.2', False)]
    """

    def __init__(
        self, folder: ServerFolder, node: NodeFolder, password: str | None, port: Callable[[], int]
    ) -> None:
        self._folder = folder
        self._node = node
        self._password = password
        self._port = port

    @property
    def host(self) -> str:
        return self._node.host

    @property
    def port(self) -> int:
        return self._port()

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def directory(self) -> Path:
        return self._node.directory

    @property
    def running(self) -> bool:
        """Whether the node has a process, even one that is frozen (suspended by SIGSTOP)."""
        return self._node.running() is not None

    @property
    def pid(self) -> int | None:
        launch = self._node.running()
        return launch.process.pid if launch else None

    def start(self) -> Self:
        """Bring the node back with the address and the settings that it had.

        Returns once all nodes see each other as up. While another node is down or frozen, it
        returns once this node's CQL port is open.
        """
        if self._folder.settings() is None:  # Locking would recreate a deleted folder.
            raise LocalServerError("Start the whole server before you restart one of its nodes.")
        with trying_to(f"start node {self.host}"), self._folder.lock():
            if settings := self._folder.settings():
                check_same_login(self._folder, settings, self._password)
                start_nodes(self._folder, settings, [self._node], self._password)
        return self

    def stop(self) -> None:
        """Shut the node down, even if it is frozen. Its data stays."""
        if self.running:
            with trying_to(f"stop node {self.host}"), self._folder.lock():
                self._folder.stop([self._node])

    def __repr__(self) -> str:
        return f"<LocalNode {self.host} in {self.directory}>"
