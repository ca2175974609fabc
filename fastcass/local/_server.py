"""The public face of the local server."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from cassandra.cluster import Session
from platformdirs import user_data_path

from fastcass.errors import ConfigError, LocalServerError
from fastcass.local._config import NodeSettings, prepare_launch
from fastcass.local._jars import cassandra_jars
from fastcass.local._java import find_java
from fastcass.local._login import USERNAME, answers, open_session
from fastcass.local._node import Launch, Node
from fastcass.local._ports import LOOPBACK, choose_ports

CASSANDRA_VERSION = "5.0.9"


class LocalCassandra:
    """An Apache Cassandra server that listens on loopback only.

    A server is identified by its folder: objects and programs that name the same folder share
    one server. It runs until it is stopped, and its data stays.

    Args:
        directory: Where the data and the log are kept. By default, a folder for `port` among
            the user's application data. With `port=0` the default is a temporary folder, which
            goes away with its server on `stop()` or when Python exits.
        port: The CQL port, or 0 for any free one.
        password: Makes clients log in as `cassandra` with this password.
        heap: The size of Java's heap, such as "512M" or "4G".
    """

    def __init__(
        self,
        *,
        directory: str | os.PathLike[str] | None = None,
        port: int = 9042,
        password: str | None = None,
        heap: str = "1G",
    ) -> None:
        _check_arguments(port, password, heap)
        self._wanted_port = port
        self._password = password
        self._heap = heap
        self._temporary = directory is None and port == 0
        self._node: Node | None = None  # A temporary server has a folder only while it runs.
        self._own_launch: Launch | None = None
        if directory is not None:
            self._node = Node(Path(directory).expanduser().resolve())
        elif not self._temporary:
            self._node = Node(user_data_path("fastcass") / f"server-{port}")

    @property
    def host(self) -> str:
        return LOOPBACK

    @property
    def port(self) -> int:
        """The port that the server listens on, or will. With `port=0`, known once started."""
        if launch := self._running() or self._own_launch:
            return launch.settings.cql_port
        if self._wanted_port == 0:
            raise LocalServerError("With port=0, the port is chosen by start(). Call that first.")
        return self._wanted_port

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def username(self) -> str | None:
        """The user to log in as, or None when there is no password."""
        return None if self._password is None else USERNAME

    @property
    def directory(self) -> Path | None:
        """The server's folder, or None for a temporary server that is not running."""
        return self._node.directory if self._node else None

    @property
    def running(self) -> bool:
        return self._running() is not None

    @property
    def pid(self) -> int | None:
        launch = self._running()
        return launch.process.pid if launch else None

    def start(self) -> Self:
        """Return once a query succeeds. If the folder's server is running already, use it."""
        try:
            node = self._node or self._create_temporary_node()
            with node.lock():
                if launch := node.running():
                    self._check_same_login(node, launch)
                    self._wait_for_answer(node, launch)
                else:
                    self._launch(node)
        except OSError as error:
            raise LocalServerError(f"Could not start the local server: {error}") from error
        finally:
            if self._temporary and not self.running:
                self._release_temporary_node(keep_log=True)  # The error points to the log.
        return self

    def stop(self) -> None:
        """Shut the folder's server down, whichever program started it. Without one, do nothing."""
        self._stop(self._running())

    @contextmanager
    def connect(self) -> Iterator[Session]:
        """Give a logged-in cassandra-driver session, which is shut down after the block."""
        launch = self._running()
        if self._node is None or launch is None:
            raise LocalServerError("The local server is not running. Start it first.")
        self._check_same_login(self._node, launch)
        with open_session(launch.settings.cql_port, self._password) as session:
            yield session

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self._stop(self._own_launch)

    def __repr__(self) -> str:
        directory = self.directory and str(self.directory)
        return f"LocalCassandra(directory={directory!r}, port={self._wanted_port})"

    def _running(self) -> Launch | None:
        return self._node.running() if self._node else None

    def _launch(self, node: Node) -> None:
        java = find_java()
        choose_ports(self._wanted_port)  # Report a taken port before a long download.
        jars = cassandra_jars(CASSANDRA_VERSION)
        cql_port, storage_port = choose_ports(self._wanted_port)
        settings = NodeSettings(cql_port, storage_port, self._heap, self._password is not None)
        command = prepare_launch(node.directory, settings, java, jars)
        with node.launching(command, settings) as launch:
            self._wait_for_answer(node, launch)
            self._own_launch = launch

    def _wait_for_answer(self, node: Node, launch: Launch) -> None:
        port = launch.settings.cql_port
        node.wait_until(launch, lambda: answers(node.directory, port, self._password))

    def _check_same_login(self, node: Node, launch: Launch) -> None:
        if launch.settings.needs_login and self._password is None:
            raise LocalServerError(
                f"The server in {node.directory} is running with a password. "
                "Give it (`--auth` on the command line, `password=` in Python)."
            )
        if not launch.settings.needs_login and self._password is not None:
            raise LocalServerError(
                f"The server in {node.directory} is running without a password. "
                "Stop it, then start it with one."
            )

    def _stop(self, launch: Launch | None) -> None:
        if self._node and launch:
            try:
                with self._node.lock():
                    if self._node.running() == launch:
                        self._node.stop(launch)
            except OSError as error:
                raise LocalServerError(f"Could not stop the local server: {error}") from error
        if self._temporary:
            self._release_temporary_node(keep_log=False)

    def _create_temporary_node(self) -> Node:
        self._node = Node(Path(tempfile.mkdtemp(prefix="fastcass-")))
        self._creator_pid = os.getpid()
        atexit.register(self._stop_at_exit)  # No other program would know where to find it.
        return self._node

    def _stop_at_exit(self) -> None:
        if os.getpid() == self._creator_pid:  # A forked child inherits exit handlers.
            self.stop()

    def _release_temporary_node(self, *, keep_log: bool) -> None:
        node, self._node = self._node, None
        atexit.unregister(self._stop_at_exit)
        if node and not (keep_log and node.log.exists()):
            shutil.rmtree(node.directory, ignore_errors=True)


def _check_arguments(port: object, password: object, heap: object) -> None:
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise ConfigError(f"port must be a whole number from 0 to 65535, not {port!r}.")
    if password is not None and (not isinstance(password, str) or not password or "\0" in password):
        raise ConfigError("password must be a string that is not empty and has no NUL character.")
    if not isinstance(heap, str) or not re.fullmatch(r"[1-9][0-9]*[MmGg]", heap):
        raise ConfigError(f"heap must be a size such as '512M' or '4G', not {heap!r}.")
