"""`LocalCassandra`, the public handle of a local server."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from cassandra.cluster import Session
from platformdirs import user_data_path

from fastcass.errors import LocalServerError
from fastcass.local._folder import ServerFolder, trying_to
from fastcass.local._handle import LocalNode
from fastcass.local._login import USERNAME, open_session
from fastcass.local._operations import snapshot_tables
from fastcass.local._ports import node_host
from fastcass.local._settings import LaunchSettings, ServerSpec, checked_options
from fastcass.local._startup import check_same_login, start_server
from fastcass.local._tls import ServerTLS
from fastcass.local._versions import exact_release


class LocalCassandra:
    """An Apache Cassandra server, of one node or several, that listens on loopback only.

    A server is identified by its folder: objects and programs that name the same folder share
    one server. It runs until it is stopped, and its data stays.

    Args:
        nodes: How many nodes to run, on 127.0.0.1, 127.0.0.2 and so on.
        directory: Where the data and the log are kept. By default, a folder for `port` among
            the user's application data. With `port=0` the default is a temporary folder, which
            goes away with its server on `stop()` or when Python exits.
        port: The CQL port, or 0 for any free one.
        password: Makes clients log in as `cassandra` with this password.
        heap: The size of each node's heap, such as "512M" or "4G".
        version: "5.0", "4.1", or an exact release of either.
        options: Top-level entries of cassandra.yaml, which replace the defaults.
        tls: Makes clients use TLS.

    Example:
        >>> from fastcass.local import LocalCassandra
        >>> with LocalCassandra(port=0) as server, server.connect() as session:
        ...     session.execute("SELECT cluster_name FROM system.local").one().cluster_name
        'fastcass local'
    """

    def __init__(
        self,
        nodes: int = 1,
        *,
        directory: str | os.PathLike[str] | None = None,
        port: int = 9042,
        password: str | None = None,
        heap: str = "1G",
        version: str = "5.0",
        options: Mapping[str, object] | None = None,
        tls: ServerTLS | None = None,
    ) -> None:
        self._spec = ServerSpec(
            nodes, port, password, heap, exact_release(version), checked_options(options), tls
        )
        self._temporary = directory is None and port == 0
        self._folder: ServerFolder | None = None  # A temporary server has one only while it runs.
        self._own_run: LaunchSettings | None = None
        if directory is not None:
            self._folder = ServerFolder(Path(directory).expanduser().resolve())
        elif not self._temporary:
            self._folder = ServerFolder(user_data_path("fastcass") / f"server-{port}")

    @property
    def host(self) -> str:
        """The first node's host."""
        return node_host(0)

    @property
    def port(self) -> int:
        """The port that every node listens on, or will. With `port=0`, known once started."""
        if settings := self._running() or self._own_run:
            return settings.cql_port
        if self._spec.port == 0:
            raise LocalServerError("With port=0, the port is chosen by start(). Call that first.")
        return self._spec.port

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def username(self) -> str | None:
        """The user to log in as, or None when there is no password."""
        return None if self._spec.password is None else USERNAME

    @property
    def directory(self) -> Path | None:
        """The server's folder, or None for a temporary server that is not running."""
        return self._folder.directory if self._folder else None

    @property
    def nodes(self) -> tuple[LocalNode, ...]:
        """The folder's nodes, running or not. A temporary server has them only once started."""
        if not (folder := self._folder):
            return ()
        nodes = folder.nodes() or map(folder.node, range(self._spec.nodes))
        password = self._spec.password
        return tuple(LocalNode(folder, node, password, lambda: self.port) for node in nodes)

    @property
    def running(self) -> bool:
        """Whether any node has a process."""
        return self._running() is not None

    @property
    def pid(self) -> int | None:
        """The process id of the first node, or None if it is not running."""
        nodes = self.nodes
        return nodes[0].pid if nodes else None

    def start(self) -> Self:
        """Start the nodes that are down, and return once all answer and see each other."""
        try:
            with trying_to("start the local server"):
                folder = self._folder or self._create_temporary_folder()
                with folder.lock():
                    self._own_run = start_server(folder, self._spec) or self._own_run
        finally:
            if self._temporary and not self.running:
                self._release_temporary_folder(keep_log=True)  # The error points to the log.
        return self

    def stop(self) -> None:
        """Shut the folder's nodes down, whichever program started them, even frozen ones."""
        self._stop(self._running())

    @contextmanager
    def connect(self) -> Iterator[Session]:
        """Open a logged-in cassandra-driver session, which is shut down after the block.

        It uses the nodes that are running, and not frozen, when it is opened.
        """
        folder, settings = self._folder, self._running()
        if folder is None or settings is None:
            raise LocalServerError("The local server is not running. Start it first.")
        check_same_login(folder, settings, self._spec.password)
        hosts = [node.host for node in folder.nodes() if node.awake]
        if not hosts:
            raise LocalServerError("Every running node of the local server is frozen.")
        with open_session(folder.session_target(settings, hosts), self._spec.password) as session:
            yield session

    def snapshot(self, table: str) -> str | list[str]:
        """Take a snapshot of a table on each running node, and return it for `Table(snapshot=)`.

        The result is the snapshot's folder, or a list of folders if there are several nodes. It
        holds every write that came before the call. The folders lie inside `directory` and stay
        until you delete them, or until a temporary server is stopped. The server may have been
        started by another program.

        Args:
            table: The table's name with its keyspace, as in "shop.samples".

        Example:
            >>> from pathlib import Path
            >>> from fastcass.local import LocalCassandra
            >>> with LocalCassandra(port=0) as server:
            ...     data = {"x": np.arange(9)}
            ...     _ = fastcass.write("shop.points", data, replication=1, cluster=server.address)
            ...     folder = server.snapshot("shop.points")
            ...     len(list(Path(folder).glob("*-Data.db")))
            1
        """
        folders = snapshot_tables(self, [table])[table]
        return folders[0] if len(folders) == len(self.nodes) == 1 else folders

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self._stop(self._own_run)

    def __repr__(self) -> str:
        directory = self.directory and str(self.directory)
        return f"LocalCassandra(directory={directory!r}, port={self._spec.port})"

    def _running(self) -> LaunchSettings | None:
        return self._folder.running() if self._folder else None

    def _stop(self, run: LaunchSettings | None) -> None:
        """Stop the server if it is still the one that was launched with the settings `run`."""
        if self._folder and run:
            with trying_to("stop the local server"), self._folder.lock():
                if self._folder.settings() == run:  # Otherwise someone has started it again since.
                    self._folder.stop(self._folder.nodes())
        if self._temporary:
            self._release_temporary_folder(keep_log=False)

    def _create_temporary_folder(self) -> ServerFolder:
        self._folder = ServerFolder(Path(tempfile.mkdtemp(prefix="fastcass-")))
        self._creator_pid = os.getpid()
        atexit.register(self._stop_at_exit)  # No other program would know where to find it.
        return self._folder

    def _stop_at_exit(self) -> None:
        if os.getpid() == self._creator_pid:  # A forked child inherits exit handlers.
            self.stop()

    def _release_temporary_folder(self, *, keep_log: bool) -> None:
        folder, self._folder = self._folder, None
        atexit.unregister(self._stop_at_exit)
        if folder is None:
            return
        if keep_log and folder.node(0).log.exists():
            folder.tls.store(None)
        else:
            shutil.rmtree(folder.directory, ignore_errors=True)
