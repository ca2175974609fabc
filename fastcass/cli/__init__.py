"""The `fastcass` command.

Commands import optional packages only when they run, so that `--help` always works.
"""

import warnings
from typing import Any

import click

from fastcass._spec.settings import warn_of_unknown_variables
from fastcass.cli._cache import cache
from fastcass.cli._demo import demo
from fastcass.cli._import import import_
from fastcass.cli._inspect import inspect
from fastcass.cli._server import server
from fastcass.cli._settings import settings
from fastcass.cli._tune import tune
from fastcass.errors import Error

__all__ = ["main"]


class _ReportingGroup(click.Group):
    """Shows a warning or a user's mistake as its message alone. A mistake exits with status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly on it.
        except (Error, OSError) as error:
            raise click.ClickException(str(error)) from error


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(cls=_ReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fastcass")
def main() -> None:
    """Feed model training straight from Apache Cassandra."""
    warn_of_unknown_variables()


for command in (cache, demo, import_, inspect, server, settings, tune):
    main.add_command(command)
