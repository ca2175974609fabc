"""Options that stand for settings, and those that choose a table's columns."""

import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from fastcass._spec.settings import DEFINITIONS, read_variable, variable
from fastcass._util import parsing
from fastcass.errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])

# The settings of a connection. The password is left out: other users can read a command line.
CONNECTION = (
    "hosts",
    "port",
    "username",
    "local_dc",
    "consistency",
    "tls",
    "tls_ca_file",
    "tls_cert_file",
    "tls_key_file",
    "tls_server_name",
    "secure_connect_bundle",
)
LOGIN_HELP = f"The password comes from {variable('password')}, or else from a prompt."

_METAVARS: dict[object, str] = {
    parsing.path: "FILE",
    parsing.text: "NAME",
    parsing.rate: "N",
    parsing.byte_rate: "SIZE",
}


def parsed_by(parse: Callable[[Any], Any]) -> Callable[[Any, click.Parameter, Any], Any]:
    """Return a click callback that parses an option like its environment variable."""

    def callback(context: click.Context, option: click.Parameter, typed: object) -> Any:
        if typed is None or not (bare := parsing.unquoted(str(typed))):
            return None
        try:
            return parsing.argument(option.opts[0], bare, parse)
        except ConfigError as mistake:
            raise click.UsageError(str(mistake), context) from None

    return callback


def setting_options(*names: str) -> Callable[[F], F]:
    """Add an option for each named setting. The command gets None for one that is not given."""

    def decorate(command: F) -> F:
        for name in reversed(names):
            parse, default, meaning = DEFINITIONS[name]
            flag, is_switch = name.replace("_", "-"), parse is parsing.switch
            fallback = variable(name) + (f", or {default}" if default else "")
            command = click.option(
                f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
                default=None,
                callback=parsed_by(parse),
                metavar=_METAVARS.get(parse, name.upper()),
                help=f"{meaning}  [default: {fallback}]",
            )(command)
        return command

    return decorate


def with_password(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that were given, and prompt for a password if the login lacks one."""
    given = {name: value for name, value in options.items() if value is not None}
    username = given.get("username") or read_variable("username")
    if username and not read_variable("password"):
        if not (sys.stdin and sys.stdin.isatty()):
            raise ConfigError(f"There is no password for {username!r}: set {variable('password')}.")
        given["password"] = click.prompt(f"Password for {username}", hide_input=True, err=True)
    return given


def _split_names(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> Any:
    """Split the values of `--columns` at commas, except those inside double quotes."""
    names = re.findall(r'(?:"[^"]*"|[^,])+', ",".join(typed))
    return [name.strip() for name in names if name.strip()] or None


columns_option = click.option(
    "--columns",
    multiple=True,
    metavar="A,B",
    callback=_split_names,
    help="The columns to read.  [default: all]",
)
