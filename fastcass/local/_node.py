"""One Cassandra node: a folder, and at most one process that runs on it.

The folder is the only memory, so separate programs agree on what is running. Whoever launches
or stops the node holds `lock()`; looking needs no lock.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from fastcass.errors import LocalServerError
from fastcass.local._config import NodeSettings
from fastcass.local._process import POLL_SECONDS, Process

_START_SECONDS = 240.0
_STOP_SECONDS = 120.0
_ABORT_SECONDS = 10.0

_QUOTED_LINES = 8
_QUOTED_WIDTH = 300
_TROUBLE = re.compile(r"ERROR|Error|Exception|Caused by|[\w.$]+(Error|Exception)\b")


@dataclass(frozen=True)
class Launch:
    """A node's process, and the settings that it was given."""

    process: Process
    settings: NodeSettings


class Node:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.log = directory / "cassandra.log"
        self._record = directory / "launch.json"

    def lock(self) -> FileLock:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self.directory / "launch.lock")

    def running(self) -> Launch | None:
        try:
            record = json.loads(self._record.read_text())
            launch = Launch(Process(**record["process"]), NodeSettings(**record["settings"]))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LocalServerError(
                f"Cannot tell whether a server is running, because {self._record} is unreadable "
                f"({error}). If none is, delete that file."
            ) from error
        return launch if launch.process.alive else None

    @contextmanager
    def launching(self, command: list[str], settings: NodeSettings) -> Iterator[Launch]:
        """Start the process, and end it again unless the block runs to its end."""
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".previous.log"))
        process = Process.spawn(command, directory=self.directory, output=self.log)
        try:
            launch = Launch(process, settings)
            draft = self._record.with_suffix(".partial")
            draft.write_text(json.dumps(asdict(launch)))
            draft.replace(self._record)
            yield launch
        except BaseException:
            process.stop(_ABORT_SECONDS)
            self._record.unlink(missing_ok=True)
            raise

    def wait_until(self, launch: Launch, ready: Callable[[], bool]) -> None:
        """Poll `ready`, but only once the CQL port is this node's and not some other server's."""
        deadline = time.monotonic() + _START_SECONDS
        while not (launch.process.listens_on(launch.settings.cql_port) and ready()):
            if not launch.process.alive:
                raise self._failure("Cassandra exited while starting.")
            if time.monotonic() > deadline:
                raise self._failure(f"Cassandra did not answer in {_START_SECONDS:.0f} seconds.")
            time.sleep(POLL_SECONDS * 2)

    def stop(self, launch: Launch) -> None:
        launch.process.stop(_STOP_SECONDS)
        self._record.unlink(missing_ok=True)

    def _failure(self, summary: str) -> LocalServerError:
        lines = [line for line in self.log.read_text(errors="replace").splitlines() if line.strip()]
        # A short log is the JVM refusing to start, and every line of that counts.
        trouble = [line for line in lines if _TROUBLE.match(line)]
        relevant = trouble if trouble and len(lines) > _QUOTED_LINES else lines
        quoted = [f"  {line[:_QUOTED_WIDTH]}" for line in relevant[-_QUOTED_LINES:]]
        return LocalServerError("\n".join([summary, *quoted, f"The full log is {self.log}"]))
