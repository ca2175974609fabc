"""`fastcass server start|stop|status`."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from fastcass.local import LocalCassandra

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


@click.group()
def server() -> None:
    """Run Apache Cassandra on this machine."""


@server.command()
@_port_option
@_directory_option
@click.option("--heap", default="1G", show_default=True, help="The size of Java's heap.")
@click.option("--auth", is_flag=True, help="Require a password: FASTCASS_PASSWORD, or a prompt.")
def start(port: int, directory: Path | None, heap: str, auth: bool) -> None:
    """Start the server and leave it running."""
    local = _local_server(directory, port, heap=heap, password=_read_password() if auth else None)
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
def status(port: int, directory: Path | None) -> None:
    """Say whether the server is running. The exit status is 3 if it is not."""
    local = _local_server(directory, port)
    click.echo(_describe(local))
    if not local.running:
        raise click.exceptions.Exit(_NOT_RUNNING_STATUS)


def _local_server(directory: Path | None, port: int, **options: Any) -> "LocalCassandra":
    from fastcass.local import LocalCassandra

    if port == 0 and directory is None:
        raise click.UsageError("--port 0 needs --directory, by which later commands find it.")
    return LocalCassandra(directory=directory, port=port, **options)


def _read_password() -> str:
    return os.environ.get("FASTCASS_PASSWORD") or str(
        click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    )


def _describe(local: "LocalCassandra") -> str:
    if pid := local.pid:
        return f"Cassandra is running at {local.address} (pid {pid}) in {local.directory}"
    return f"Cassandra is not running in {local.directory}"


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Make `kill` and a closed terminal act like Ctrl-C, which takes a starting JVM down too."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
