"""Loads a Java agent into a running JVM, through HotSpot's attach mechanism.

This is the mechanism behind `jcmd`. It needs no option at launch and no network port: on request,
the JVM listens on a Unix socket that only its own user can open. Speaking to that socket from
Python saves starting a second JVM for each call.
"""

import os
import socket
import sys
import time
from pathlib import Path

from fastcass.errors import LocalServerError
from fastcass.local._process import POLL_SECONDS, Process

_LISTEN_SECONDS = 30.0
_CS_DARWIN_USER_TEMP_DIR = 65537
# The JVM ignores TMPDIR here, so that every tool looks in the same place.
_MEETING_PLACE = Path(
    str(os.confstr(_CS_DARWIN_USER_TEMP_DIR)) if sys.platform == "darwin" else "/tmp"
)


def load_agent(process: Process, jar: Path, argument: str) -> str:
    """Run the agent's `agentmain` in `process`, and return the JVM's reply once it has ended.

    The JVM must have finished starting, because until then the request's signal would end it.
    """
    words = ["1", "load", "instrument", "false", f"{jar}={argument}"]  # 1 is the protocol version.
    with _connect(process) as connection:
        connection.sendall(b"".join(os.fsencode(word) + b"\0" for word in words))
        with connection.makefile(errors="replace") as reply:
            return reply.read()


def _connect(process: Process) -> socket.socket:
    address = _MEETING_PLACE / f".java_pid{process.pid}"
    if not address.exists():
        _ask_to_listen(process, address)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(address))
    except OSError:
        connection.close()
        raise
    return connection


def _ask_to_listen(process: Process, address: Path) -> None:
    """SIGQUIT makes a JVM print its threads, unless it finds a file that asks it to listen."""
    request = _MEETING_PLACE / f".attach_pid{process.pid}"
    request.touch(mode=0o600)
    try:
        process.send_quit()
        deadline = time.monotonic() + _LISTEN_SECONDS
        while not address.exists():
            if not process.alive or time.monotonic() > deadline:
                raise LocalServerError(
                    f"Process {process.pid} did not accept an attachment at {address}. "
                    "Stop the server and start it again."
                )
            time.sleep(POLL_SECONDS / 5)
    finally:
        request.unlink(missing_ok=True)
