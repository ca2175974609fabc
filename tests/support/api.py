"""Prints what the modules that it is given promise, one line for each name."""

import dataclasses
import importlib
import inspect
import sys

import click

from fastcass._spec.settings import _OTHER_VARIABLES, DEFINITIONS, Settings, variable


def promises(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if isinstance(value, click.Command):
            yield from _command(value, "fastcass")
        elif inspect.isclass(value):
            yield from _class(value, path)
        else:
            yield path + (_signature(value) if callable(value) else "")
    if module.__name__ == "fastcass":
        yield from (f"setting {setting.name}" for setting in dataclasses.fields(Settings))
        yield from (f"variable {variable(name)}" for name in [*DEFINITIONS, *_OTHER_VARIABLES])


def _signature(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


def _class(cls, path):
    if issubclass(cls, Exception):
        yield f"{path} is a {', '.join(base.__name__ for base in cls.__bases__)}"
        return
    own = [base for base in cls.__mro__ if base.__module__.startswith("fastcass")]
    is_made = any({"__init__", "__new__"} & vars(base).keys() for base in own)
    yield path + (_signature(cls) if is_made else "")
    for name in sorted({name for base in own for name in vars(base) if name[0] != "_"}):
        member = inspect.getattr_static(cls, name)
        if inspect.isfunction(member):
            yield f"{path}.{name}{_signature(member)}"
        elif isinstance(member, property):
            yield f"{path}.{name}"


def _command(command, path):
    yield " ".join([path, *("/".join(option.opts) for option in command.params)])
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _command(inner, f"{path} {name}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(*promises(importlib.import_module(name)), sep="\n")
