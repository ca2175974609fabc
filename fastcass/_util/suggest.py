"""The "did you mean" of error messages."""

import inspect
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from functools import wraps
from typing import Any, TypeVar

from fastcass.errors import ConfigError

T = TypeVar("T")

_MAX_LISTED = 20
_SYNONYMS = dict.fromkeys(["host", "hosts", "contact_points", "session"], "cluster")


def nearest(wrong: str, known: Iterable[str]) -> str | None:
    by_folded = {name.lower(): name for name in known}
    matches = get_close_matches(wrong.strip().lower(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest of `known`, or lists them if none is near."""
    names = sorted(set(known))
    if match := nearest(wrong, names):
        return f"Did you mean {match!r}?"
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return f"Choose from: {', '.join(names[:_MAX_LISTED])}{more}." if names else "There are none."


def keywords_of(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return [name for name in named if name != "self"]


def refuse_unknown(given: Iterable[str], known: Collection[str], kind: str) -> None:
    """Raise a `ConfigError` with a suggestion for the first name in `given` that is unknown."""
    for name in given:
        if name not in known:
            public = [name for name in known if not name.startswith("_")]
            meant = _SYNONYMS[name] if _SYNONYMS.get(name) in public else name
            raise ConfigError(f"{name!r} is no {kind}. {suggest(meant, public)}")


def suggests_keywords(cls: type[T]) -> type[T]:
    """Make a dataclass answer a misspelt keyword with the nearest of its own."""
    known, construct = keywords_of(cls), cls.__init__

    @wraps(construct)
    def checked(self: T, /, *arguments: Any, **keywords: Any) -> None:
        refuse_unknown(keywords, known, f"argument of {cls.__name__}")
        construct(self, *arguments, **keywords)

    cls.__init__ = checked  # type: ignore[method-assign, assignment]
    return cls
