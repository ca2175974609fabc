"""`fastcass server start|stop|status`."""

import json
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastcass._spec.settings import read_variable
from fastcass.cli._output import echo_json, json_option

if TYPE_CHECKING:
    from fastcass.local import LocalCassandra, LocalNode, ServerTLS

_NOT_RUNNING_STATUS = 3  # As for `systemctl status`, and distinct from an error's 1.

_port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=9042,
    show_default=True,
    help="The CQL port. With --directory, 0 means any free port.",
)
_directory_option = click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the data and the log.  [default: one for each user and port]",
)
_pem_file = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def server() -> None:
    """Run Apache Cassandra on this machine."""


@server.command()
@_port_option
@_directory_option
@click.option("--nodes", default=1, show_default=True, help="How many nodes to run.")
@click.option("--version", default="5.0", show_default=True, help="5.0, 4.1 or an exact release.")
@click.option("--heap", default="1G", show_default=True, help="The size of each node's heap.")
@click.option(
    "--option",
    "options",
    multiple=True,
    metavar="KEY=VALUE",
    help="An entry of cassandra.yaml. VALUE is JSON or plain text. Repeatable.",
)
@click.option("--auth", is_flag=True, help="Require a password: FASTCASS_PASSWORD, or a prompt.")
@click.option("--tls-cert", type=_pem_file, help="Require TLS, with this server certificate.")
@click.option("--tls-key", type=_pem_file, help="The certificate's key, as unencrypted PKCS#8.")
@click.option("--tls-client-ca", type=_pem_file, help="Require client certificates from this CA.")
def start(
    port: int,
    directory: Path | None,
    nodes: int,
    version: str,
    heap: str,
    options: tuple[str, ...],
    auth: bool,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
) -> None:
    """Start the server and leave it running."""
    local = _local_server(
        directory,
        port,
        nodes=nodes,
        version=version,
        heap=heap,
        options=dict(map(_parse_option, options)),
        tls=_server_tls(tls_cert, tls_key, tls_client_ca),
        password=_read_password() if auth else None,
    )
    if not local.running:
        click.echo("Starting Cassandra...", err=True)
    with _termination_as_interrupt():
        local.start()
    click.echo(_describe(local))
    if local.username:
        click.echo(f"Log in as {local.username!r} with your password.")


@server.command()
@_port_option
@_directory_option
def stop(port: int, directory: Path | None) -> None:
    """Stop the server. Its data stays."""
    local = _local_server(directory, port)
    if local.running:
        local.stop()
        click.echo(f"Cassandra has stopped. Its data stays in {local.directory}")
    else:
        click.echo(_describe(local))


@server.command()
@_port_option
@_directory_option
@json_option
def status(port: int, directory: Path | None, as_json: bool) -> None:
    """Say whether the server is running. The exit status is 3 unless every node is."""
    local = _local_server(directory, port)
    nodes = [*map(_state_of, local.nodes)]
    running = all(node["running"] for node in nodes)
    if as_json:
        echo_json({"running": running, "nodes": nodes})
    else:
        click.echo(_describe(local))
    if not running:
        raise click.exceptions.Exit(_NOT_RUNNING_STATUS)


def _local_server(directory: Path | None, port: int, **options: Any) -> "LocalCassandra":
    from fastcass.local import LocalCassandra

    if port == 0 and directory is None:
        raise click.UsageError("--port 0 needs --directory, by which later commands find it.")
    return LocalCassandra(directory=directory, port=port, **options)


def _parse_option(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError(f"--option takes KEY=VALUE, not {text!r}.")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _server_tls(cert: Path | None, key: Path | None, client_ca: Path | None) -> "ServerTLS | None":
    from fastcass.local import ServerTLS

    if cert and key:
        return ServerTLS(cert, key, client_ca)
    if cert or key or client_ca:
        raise click.UsageError("TLS needs both --tls-cert and --tls-key.")
    return None


def _read_password() -> str:
    return read_variable("password") or str(
        click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    )


def _describe(local: "LocalCassandra") -> str:
    return "\n".join(map(_describe_node, local.nodes))


def _describe_node(node: "LocalNode") -> str:
    if pid := node.pid:
        return f"Cassandra is running at {node.address} (pid {pid}) in {node.directory}"
    return f"Cassandra is not running in {node.directory}"


def _state_of(node: "LocalNode") -> dict[str, object]:
    pid = node.pid
    address = node.address if pid else None
    return {"running": bool(pid), "address": address, "pid": pid, "directory": str(node.directory)}


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Make `kill` and a closed terminal act like Ctrl-C, which takes a starting JVM down too."""
    with ExitStack() as restore:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                restore.callback(signal.signal, number, signal.SIG_DFL)
        yield
