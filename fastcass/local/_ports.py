"""Chooses the loopback addresses and ports that nodes listen on."""

import errno
import socket
from collections.abc import Sequence
from contextlib import ExitStack

from fastcass.errors import LocalServerError

_CQL_REMEDY = "choose another port (`--port` on the command line, `port=` in Python)"
_STORAGE_REMEDY = "delete the server's folder, whose nodes know each other by that port"


def node_host(index: int) -> str:
    return f"127.0.0.{index + 1}"


def choose_ports(hosts: Sequence[str], cql_port: int, storage_port: int) -> tuple[int, int]:
    """Return a CQL port and a storage port that are free now on all `hosts`. 0 means any."""
    # All stay bound until the end, so that the system cannot hand out one port twice.
    with ExitStack() as bound:
        for host in hosts:
            cql_port = bound.enter_context(_bind(host, cql_port, _CQL_REMEDY)).getsockname()[1]
            storage = bound.enter_context(_bind(host, storage_port, _STORAGE_REMEDY))
            storage_port = storage.getsockname()[1]
    return cql_port, storage_port


def _bind(host: str, port: int, remedy: str) -> socket.socket:
    try:
        return socket.create_server((host, port))
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            message = (
                f"This machine lacks the loopback address {host}. "
                f"On macOS, add it with `sudo ifconfig lo0 alias {host}`."
            )
        elif error.errno == errno.EADDRINUSE:
            message = (
                f"Port {port} is already in use on {host}. "
                f"Stop the program that listens there, or {remedy}."
            )
        else:
            message = f"Port {port} cannot be used: {error.strerror}. Please {remedy}."
        raise LocalServerError(message) from error
