"""One Cassandra node: a folder, and at most one process that runs on it.

All state is kept in the folder, so separate programs agree on what is running.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from fastcass._util.atomic import AtomicFile
from fastcass.errors import LocalServerError
from fastcass.local._ports import node_host
from fastcass.local._process import POLL_SECONDS, Process
from fastcass.local._settings import LaunchSettings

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
    settings: LaunchSettings

    def dump(self) -> dict[str, Any]:
        """The fields' names are keys in users' files. A stored sample in the tests pins them."""
        return asdict(self)

    @classmethod
    def load(cls, record: Mapping[str, Any]) -> Self:
        return cls(Process(**record["process"]), LaunchSettings(**record["settings"]))


@dataclass(frozen=True)
class NodeFolder:
    directory: Path
    index: int

    @property
    def host(self) -> str:
        return node_host(self.index)

    @property
    def log(self) -> Path:
        return self.directory / "cassandra.log"

    @property
    def awake(self) -> bool:
        """Whether the node has a process that is not frozen."""
        launch = self.running()
        return launch is not None and not launch.process.frozen

    @property
    def _record(self) -> Path:
        return self.directory / "launch.json"

    def running(self) -> Launch | None:
        """Return the node's launch record if its process is alive, and otherwise None."""
        try:
            launch = Launch.load(json.loads(self._record.read_text()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LocalServerError(
                f"Cannot tell whether a server is running, because {self._record} is unreadable "
                f"({error}). If none is, delete that file."
            ) from error
        return launch if launch.process.alive else None

    @contextmanager
    def launching(self, command: list[str], settings: LaunchSettings) -> Iterator[Launch]:
        """Start the process, and stop it again if the block raises."""
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".previous.log"))
        process = Process.spawn(command, directory=self.directory, output=self.log)
        try:
            launch = Launch(process, settings)
            write_record(self._record, launch.dump())
            yield launch
        except BaseException:
            process.stop(_ABORT_SECONDS)
            self._record.unlink(missing_ok=True)
            raise

    def stop(self, launch: Launch) -> None:
        launch.process.stop(_STOP_SECONDS)
        self._record.unlink(missing_ok=True)

    def failure(self, summary: str) -> LocalServerError:
        """Return an error with `summary` and the relevant lines of the node's log."""
        lines = [line for line in self.log.read_text(errors="replace").splitlines() if line.strip()]
        # A short log means that the JVM refused to start, and then every line is relevant.
        trouble = [line for line in lines if _TROUBLE.match(line)]
        relevant = trouble if trouble and len(lines) > _QUOTED_LINES else lines
        quoted = [f"  {line[:_QUOTED_WIDTH]}" for line in relevant[-_QUOTED_LINES:]]
        return LocalServerError("\n".join([summary, *quoted, f"The full log is {self.log}"]))


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Replace a JSON file atomically. It holds no secret, so the umask decides who can read it."""
    with closing(AtomicFile(path, mode=0o666)) as file:
        file.write(json.dumps(record).encode())
        file.commit()


def wait_until(launches: Mapping[NodeFolder, Launch], ready: Callable[[], bool]) -> None:
    """Poll `ready` until it is true. Raise if a node exits or the start times out.

    `ready` is called only once each node's own process listens on its CQL port, so that it never
    talks to some other server.
    """
    deadline = time.monotonic() + _START_SECONDS
    while True:
        closed = [
            node
            for node, launch in launches.items()
            if not launch.process.listens_on(launch.settings.cql_port)
        ]
        if not closed and ready():
            return
        for node, launch in launches.items():
            if not launch.process.alive:
                raise node.failure("Cassandra exited while starting.")
        if time.monotonic() > deadline:
            late = next(iter(closed or launches))
            raise late.failure(f"Cassandra did not answer in {_START_SECONDS:.0f} seconds.")
        time.sleep(POLL_SECONDS * 2)
