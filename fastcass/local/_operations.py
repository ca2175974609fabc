"""Flushes, compacts and snapshots the tables of a local server, as `nodetool` would.

Each function acts on every running node at once, and returns when all have finished. The server
may have been started by another process.
"""

import re
import tempfile
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, cast

from fastcass._cql.statements import TableName
from fastcass.errors import ConfigError, LocalServerError
from fastcass.local._agent import agent_jar
from fastcass.local._attach import load_agent
from fastcass.local._folder import ServerFolder, trying_to
from fastcass.local._node import Launch, NodeFolder


class Server(Protocol):
    """The part of `LocalCassandra` that is needed here."""

    @property
    def directory(self) -> Path | None: ...


def flush(server: Server, keyspace: str) -> None:
    """Write the memtables of each table in `keyspace` to new SSTables."""
    _run(server, f"flush {keyspace}", ["flush", _checked(keyspace)])


def compact(server: Server, keyspace: str, *tables: str) -> None:
    """Run a major compaction of these tables, or of all in `keyspace`. It does not flush first."""
    _run(server, f"compact {keyspace}", ["compact", *map(_checked, (keyspace, *tables))])


def snapshot_tables(server: Server, names: Iterable[str]) -> dict[str, list[str]]:
    """Flush and snapshot tables. Return each name with its folders, in the order of the nodes.

    A node has one folder for a table, or one in each of its `data_file_directories`.
    """
    tables = {name: TableName.parse(name) for name in names}
    if not tables:
        return {}  # Given no table, Cassandra would take a snapshot of all.
    tag = f"fastcass-{uuid.uuid4().hex[:12]}"
    entities = sorted({".".join(map(_checked, table)) for table in tables.values()})
    nodes = _run(server, f"take a snapshot of {', '.join(tables)}", ["snapshot", tag, *entities])
    roots = [root for node, launch in nodes.items() for root in _data_folders(node, launch)]
    return {
        name: [
            str(folder)
            for root in roots
            for folder in root.glob(f"{table.keyspace}/{table.table}-*/snapshots/{tag}")
        ]
        for name, table in tables.items()
    }


def _checked(name: str) -> str:
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise ConfigError(
            f"{name!r} cannot be a keyspace or a table, whose names have only letters, digits and "
            "underscores."
        )
    return name


def _data_folders(node: NodeFolder, launch: Launch) -> list[Path]:
    chosen = cast("list[str] | None", launch.settings.options.get("data_file_directories"))
    return [node.directory / folder for folder in chosen or ["storage/data"]]


def _run(server: Server, action: str, words: list[str]) -> dict[NodeFolder, Launch]:
    """Have the agent run the operation `words` on each running node, and return those nodes."""
    folder = ServerFolder(server.directory) if server.directory else None
    if folder is None or not folder.running():
        raise LocalServerError(
            f"Could not {action}: the local server is not running. Start it, or give the "
            "directory= with which it was started."
        )
    # A start holds the lock until its nodes serve, so none of them is still starting.
    with trying_to(action), folder.lock():
        nodes = {node: launch for node in folder.nodes() if (launch := node.running())}
        if not nodes:
            raise LocalServerError(f"Could not {action}: the local server has just been stopped.")
        for node, launch in nodes.items():
            if launch.process.frozen:
                raise LocalServerError(
                    f"Could not {action}: node {node.host} is frozen. Send it SIGCONT, or stop it."
                )
        with ThreadPoolExecutor(len(nodes)) as pool:
            errors = pool.map(lambda launch: _run_on(launch, words), nodes.values())
            for node, error in zip(nodes, errors, strict=True):
                if error:
                    raise LocalServerError(f"Could not {action} on node {node.host}: {error}")
    return nodes


def _run_on(launch: Launch, words: list[str]) -> str:
    """Run an operation on one node. Return its error, which is empty on success."""
    jar = agent_jar(launch.settings.release)
    with tempfile.TemporaryDirectory(prefix="fastcass-") as scratch:
        Path(scratch, "request").write_text(" ".join(words))
        answer = load_agent(launch.process, jar, scratch)
        reply = Path(scratch, "reply")
        if not reply.exists():
            return f"Java did not run the agent, and answered {answer!r}. See the node's log."
        return reply.read_text(encoding="utf-8")
