"""The public face of one node."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from fastcass.errors import LocalServerError
from fastcass.local._folder import ServerFolder, trying_to
from fastcass.local._node import NodeFolder
from fastcass.local._startup import check_same_login, start_nodes


class LocalNode:
    """One node of a local server. Get it from `LocalCassandra.nodes`."""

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
        """Whether the node has a process, even a frozen one."""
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
        if self._folder.settings() is None:  # Locking would bring a removed folder back.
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
