"""`fastcass settings`."""

from itertools import starmap
from typing import Any, NamedTuple

import click

from fastcass._spec.settings import DEFINITIONS, Settings, read_variable, variable
from fastcass._util import parsing
from fastcass.cli._options import CONNECTION, setting_options
from fastcass.cli._output import echo_json, echo_table, json_option
from fastcass.errors import ConfigError

_HIDDEN = "(hidden)"


class _State(NamedTuple):
    variable: str
    value: Any  # Parsed, as JSON holds it.
    text: str | None  # As it was typed.
    source: str
    error: str | None = None


@click.command()
@setting_options(*CONNECTION)
@json_option
def settings(as_json: bool, **options: Any) -> None:
    """Show each setting, its value and its source.

    It connects to nothing, and hides the password. The exit status is 1 if a loader would refuse
    these settings.
    """
    states = {name: _state_of(name, options.get(name)) for name in DEFINITIONS}
    if as_json:
        echo_json({name: state._asdict() for name, state in states.items()})
    else:
        echo_table(["SETTING", "FROM", "VALUE"], starmap(_row, states.items()))
    if (password := read_variable("password")) and password != parsing.unquoted(password):
        note = f"The quotes or spaces around {variable('password')} count as part of it."
        click.echo(note, err=True)
    if errors := [state.error for state in states.values() if state.error]:
        raise ConfigError("\n".join(errors))
    Settings.resolve(options)  # Values that are each valid may not go together.


def _state_of(name: str, option: object) -> _State:
    parse, default, _ = DEFINITIONS[name]
    if option is not None:
        return _State(variable(name), _plain(option), _as_text(option), "option")
    typed = read_variable(name)
    text, source = (typed, "variable") if typed else (default, "default")
    if text and parse is parsing.secret:
        return _State(variable(name), _HIDDEN, _HIDDEN, source)
    try:
        value = text and parsing.argument(variable(name), text, parse)
    except ConfigError as mistake:
        shown = _HIDDEN if "@" in str(text) else text  # As in user:password@host.
        return _State(variable(name), None, shown, source, str(mistake))
    return _State(variable(name), _plain(value), text, source)


def _plain(value: object) -> object:
    return [*map(str, value)] if isinstance(value, tuple) else value


def _as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _row(name: str, state: _State) -> list[str]:
    meaning = DEFINITIONS[name].help.partition("Unset, ")[2].removesuffix(".")
    unset = f"unset: {meaning}" if meaning else "unset"
    shown = f"{state.text} (NOT VALID)" if state.error else state.text or unset
    return [state.variable, state.source, shown]
