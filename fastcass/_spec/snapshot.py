"""The places that `Table(snapshot=...)` names."""

import os
import re
from collections.abc import Iterable
from typing import Any

from fastcass._util import parsing
from fastcass.errors import ConfigError

Place = str | os.PathLike[str]
SnapshotLike = Place | Iterable[Place] | None


def checked_places(snapshot: Any) -> tuple[str, ...] | None:
    """Return URLs as they are, and folders as absolute paths."""
    if snapshot is None:
        return None
    is_many = isinstance(snapshot, Iterable) and not isinstance(snapshot, str | bytes)
    try:
        places = tuple(map(_place, snapshot if is_many else [snapshot]))
    except ValueError:
        places = ()
    if not places:
        raise ConfigError("snapshot is not valid: give a folder or a URL, or a list of them.")
    return places


def without_secrets(text: str) -> str:
    """Remove the login and the query from each URL in `text`."""
    return re.sub(r"(://\S*?)\?\S*", r"\1", re.sub(r"://\S*@", "://", text))


def _place(place: object) -> str:
    is_url = isinstance(place, str) and "://" in place
    return str(place).strip() if is_url else parsing.path(place)
