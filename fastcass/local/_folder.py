"""A server's folder: its nodes, and the settings that they share.

The first node lives in the folder itself and the others in `node-2`, `node-3` and so on. Hold
`lock()` to launch or stop any node. Reading their state needs no lock.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock

from fastcass.errors import LocalServerError
from fastcass.local._login import SessionTarget
from fastcass.local._node import NodeFolder, write_record
from fastcass.local._settings import LaunchSettings
from fastcass.local._tls import TLSFolder


@contextmanager
def trying_to(action: str) -> Iterator[None]:
    """Turn an `OSError` in the block into a `LocalServerError` that names `action`."""
    try:
        yield
    except OSError as error:
        raise LocalServerError(f"Could not {action}: {error}") from error


class ServerFolder:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.tls = TLSFolder(directory / "tls")
        self._record = directory / "server.json"

    def lock(self) -> FileLock:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self.directory / "launch.lock")

    def settings(self) -> LaunchSettings | None:
        """The settings of the latest start, or None if there has been none."""
        try:
            return LaunchSettings(**json.loads(self._record.read_text()))
        except (FileNotFoundError, NotADirectoryError):
            launch = self.node(0).running()
            return launch.settings if launch else None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LocalServerError(
                f"The server's record {self._record} is unreadable ({error}). "
                "End any Java process that runs there, and delete the folder."
            ) from error

    def remember(self, settings: LaunchSettings) -> None:
        write_record(self._record, asdict(settings))

    def node(self, index: int) -> NodeFolder:
        return NodeFolder(self.directory / f"node-{index + 1}" if index else self.directory, index)

    def nodes(self) -> list[NodeFolder]:
        settings = self.settings()
        return [self.node(index) for index in range(settings.nodes if settings else 0)]

    def running(self) -> LaunchSettings | None:
        """The server's settings, if any of its nodes runs."""
        return self.settings() if any(node.running() for node in self.nodes()) else None

    def session_target(self, settings: LaunchSettings, hosts: Iterable[str]) -> SessionTarget:
        tls = self.tls.client_context() if settings.tls_digest else None
        return SessionTarget(tuple(hosts), settings.cql_port, tls)

    def stop(self, nodes: Iterable[NodeFolder]) -> None:
        """Stop `nodes` concurrently. If one fails to stop, the others are still stopped."""
        with ExitStack() as waits:
            for node in nodes:
                if launch := node.running():
                    waits.callback(node.stop, launch)
                    launch.process.ask_to_stop()
