"""The `fastcass` command.

Commands import optional packages only when they run, so that `--help` always works.
"""

from typing import Any

import click

from fastcass.cli._demo import demo
from fastcass.cli._server import server
from fastcass.errors import Error

__all__ = ["main"]


class _ReportingGroup(click.Group):
    """Shows an error of fastcass as its message alone, and exits with status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_ReportingGroup)
def main() -> None:
    """Feed model training straight from Apache Cassandra."""


main.add_command(demo)
main.add_command(server)
