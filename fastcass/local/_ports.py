"""Chooses the loopback ports that a node listens on."""

import errno
import socket

from fastcass.errors import LocalServerError

LOOPBACK = "127.0.0.1"


def choose_ports(cql_port: int) -> tuple[int, int]:
    """Return a CQL port and a storage port that are free now. A `cql_port` of 0 means any."""
    # Both stay bound until the end, so that the system cannot hand out one port twice.
    with _bind(cql_port) as cql, _bind(0) as storage:
        return cql.getsockname()[1], storage.getsockname()[1]


def _bind(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {port} is already in use. Stop the program that listens there, or"
        else:
            problem = f"Port {port} cannot be used: {error.strerror}. Please"
        raise LocalServerError(
            f"{problem} choose another port (`--port` on the command line, `port=` in Python)."
        ) from error
